import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit

from methvar.core.diff.fisher import fisher_exact
from methvar.core.diff.grid import NODES, Curves, summed
from methvar.core.diff.lattice import LAGS, POINTS, difference, on_lattice
from methvar.core.diff.plan import plan


def gaussian_curves(centre, scale):
    centre = np.atleast_1d(centre).astype(float)
    return Curves(centre, np.full(len(centre), scale), np.tile(-0.5 * NODES**2, (len(centre), 1)), centre)


def mean_and_sd(x, weights):
    mean = np.average(x, weights=weights)
    return mean, np.sqrt(np.average((x - mean) ** 2, weights=weights))


@given(st.floats(-3, 3), st.floats(-3, 3), st.floats(0.002, 0.7), st.floats(0.002, 0.7))
def test_difference_of_gaussians_keeps_its_mean_and_width_at_any_resolution(a, b, sd_a, sd_b):
    first, second = on_lattice(gaussian_curves(a, sd_a), 0.0), on_lattice(gaussian_curves(b, sd_b), 0.0)
    mean, sd = mean_and_sd(LAGS, difference(first, second, np.zeros(1), 1e3, 0.5)[0])
    assert mean == pytest.approx(a - b, abs=2e-3)
    assert np.hypot(sd_a, sd_b) - 2e-3 < sd < np.sqrt(sd_a**2 + sd_b**2 + 0.0051)


@pytest.mark.parametrize("share", [0.03, 0.5])
def test_difference_integrates_the_prior_on_the_weighted_mean(share):
    first, second = np.random.default_rng(0).random((2, 1, len(POINTS)))
    joint = np.outer(first, second) * np.exp(-0.5 * (share * POINTS[:, None] + (1 - share) * POINTS - 0.4) ** 2)
    expected = [np.trace(joint, offset) for offset in range(len(POINTS) - 1, -len(POINTS), -1)]
    np.testing.assert_allclose(difference(first, second, np.array([0.4]), 1.0, share)[0], expected)


@pytest.mark.parametrize("centres", [[0.1, -0.3, 0.4], [-3, 0, 2.5]])
def test_sum_of_gaussian_curves_is_their_product_even_where_they_conflict(centres):
    scales = np.array([0.05, 0.5, 0.1])
    parts = [gaussian_curves(9, 0.01), *map(gaussian_curves, centres, scales)]
    found = summed(Curves(*map(np.array, zip(*parts, strict=True))), np.arange(1, 4), 0.6)
    exact = stats.norm.logpdf(found.centre + found.scale * NODES[:, None], centres, scales).sum(axis=1)
    np.testing.assert_allclose(found.values[0] - found.values[0, 4], exact - exact[4], atol=1e-6)
    precision = np.sum(scales**-2) + 0.6**-2
    assert (found.mean[0], found.scale[0]) == pytest.approx((centres @ scales**-2 / precision, precision**-0.5))


def test_sum_of_skewed_curves_matches_the_sum_of_their_functions():
    hits, size = np.array([1, 0, 4, 2, 0, 9]), 12
    centre, scale = np.log((hits + 1) / (size - hits + 1)), np.full(6, 0.55)
    values = stats.binom.logpmf(hits[:, None], size, expit(centre[:, None] + scale[:, None] * NODES))
    found = summed(Curves(centre[:, None], scale[:, None], values[:, None], centre[:, None]), np.arange(6), 1.0)
    exact = stats.binom.logpmf(hits, size, expit(found.centre + found.scale * NODES[:, None])).sum(axis=1)
    np.testing.assert_allclose((found.values[0] - found.values[0, 4])[2:-2], (exact - exact[4])[2:-2], atol=0.1)


@given(st.lists(st.integers(0, 12), min_size=4, max_size=4), st.sampled_from([1, 7, 300]))
def test_fisher_matches_scipy(counts, scale):
    table = np.reshape(counts, (2, 2)) * scale + [[0, 1], [scale % 2, 1]]
    found = fisher_exact(table[None, :, 0], table.sum(axis=1)[None])[0]
    assert found == pytest.approx(stats.fisher_exact(table).pvalue, rel=1e-6, abs=1e-290)


def test_fisher_takes_the_counts_of_an_atlas():
    mc, cov = np.array([[20_000_000, 40_015_000]]), np.array([[10**9, 2 * 10**9]])
    expected = stats.chi2_contingency(np.vstack([mc, cov - mc]), correction=False).pvalue
    assert fisher_exact(mc, cov)[0] == pytest.approx(expected, rel=0.01)


def test_plan_pairs_shared_donors_and_drops_batches_with_one_side():
    side, donor, batch = np.array([[0, 1, 0, 1, 1, 0, -1], [0, 0, 1, 2, 3, 4, 5], [0, 0, 0, 0, 0, 1, 1]])
    units = plan(side, donor, batch, np.ones(7, int))
    expected = [(0, 0, True, 0), (1, 0, True, 0), (0, 1, False, 1), (1, 1, False, 2), (1, 1, False, 3)]
    assert [unit[:4] for unit in units] == expected
