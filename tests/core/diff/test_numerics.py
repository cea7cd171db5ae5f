import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit, logsumexp

from methvar.core.counts.summary import summarise
from methvar.core.counts.tiles import Counts
from methvar.core.diff.curves import NODES, Curves, Trend
from methvar.core.diff.fisher import fisher_exact
from methvar.core.diff.lattice import LAGS, POINTS, bump, difference, on_lattice
from methvar.core.diff.plan import plan
from methvar.core.diff.prior import Estimate, learn_prior, locate, probability_beyond, shift_posterior
from methvar.core.diff.sum import summed
from methvar.core.scmet.problem import Design
from methvar.core.scmet.trend import Basis


def gaussian_curves(centre, scale):
    centre = np.atleast_1d(centre).astype(float)
    return Curves(centre, np.full(len(centre), scale), np.tile(-0.5 * NODES**2, (len(centre), 1)), centre)


def mean_and_sd(x, weights):
    mean = np.average(x, weights=weights)
    return mean, np.sqrt(np.average((x - mean) ** 2, weights=weights))


@pytest.mark.parametrize(
    ("n_cells", "depth", "level", "dispersion"),
    [(4, 6, -0.5, -1.0), (5, 30, -6, -3), (40, 10, 1.5, 0.5), (3000, 10, -2, -1), (300, 30_000, -5.5, -9)],
)
def test_curves_match_brute_force_from_few_cells_to_deep_ones(n_cells, depth, level, dispersion):
    rng = np.random.default_rng(1)
    cov = rng.choice([depth // 2, depth], (n_cells, 1))
    size = np.exp(-dispersion)
    mc = rng.binomial(cov, rng.beta(expit(level) * size, expit(-level) * size, cov.shape))
    weights = np.array([level + 1, dispersion - 0.7, 0.3, 0.5, -0.2])
    trend, design = Trend(Basis(), np.array([[0.0, 1.0]]), weights, 1.5, 0.8), Design.of(1)
    curves = trend.curves(summarise(Counts(mc, cov)), design)

    axes = [one.centre + one.scale * np.linspace(-7, 7, 57) for one in curves]
    size = np.exp(-trend.at(axes[0][:, None], design) - axes[1])
    pairs, repeats = np.unique(np.hstack([mc, cov]), axis=0, return_counts=True)
    shape = expit(axes[0])[:, None] * size, expit(-axes[0])[:, None] * size
    log_likelihood = stats.betabinom.logpmf(*pairs.T[..., None, None], *shape).T @ repeats
    priors = stats.norm.logpdf(axes[0], level + 1, 1.5), stats.norm.logpdf(axes[1], 0, 0.8)
    exact = logsumexp(log_likelihood + priors[1][:, None], axis=0), logsumexp(log_likelihood + priors[0], axis=1)
    for one, axis, expected, prior in zip(curves, axes, exact, priors, strict=True):
        at_nodes = np.interp(one.centre + one.scale * NODES, axis, expected)
        near = slice(2, -2)
        np.testing.assert_allclose((one.values[0] - one.values[0, 4])[near], (at_nodes - at_nodes[4])[near], atol=0.1)
        mean, sd = mean_and_sd(axis, np.exp(expected + prior - (expected + prior).max()))
        assert abs(one.mean[0] - mean) < 0.03 * sd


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


def test_bulk_and_prior_are_recovered():
    rng = np.random.default_rng(0)
    truth = np.where(rng.random(3000) < 0.2, 1.5, 0)
    observed = truth + rng.normal(0, 0.25, 3000)
    assert locate(bump(LAGS - observed[:, None] - 0.83, 0.25))[0] == pytest.approx(0.83, abs=0.05)
    assert learn_prior(bump(LAGS - observed[:, None], 0.25))[LAGS > 0.75].sum() == pytest.approx(0.19, abs=0.02)


def test_a_feature_without_evidence_is_not_called_even_if_nearly_all_differ():
    prior, shift = 0.99 * bump(LAGS - 2, 0.2) + 0.01 * bump(LAGS, 0.1), bump(LAGS, 1e-3)[None]
    flat, clear = probability_beyond(np.array([np.ones(len(LAGS)), bump(LAGS - 2, 0.3)]), prior, 0.7, shift)
    assert flat == pytest.approx(0.5)
    assert clear > 0.999


def test_a_shift_is_believed_only_on_clear_evidence():
    vague, clear = (shift_posterior([Estimate(1.2, error, 4)], np.zeros(1))[0] for error in (0.8, 0.05))
    assert vague[LAGS > 0.7].sum() < 0.3
    assert clear @ LAGS == pytest.approx(1.2, abs=0.01)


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
