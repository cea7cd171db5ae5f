import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import methvar as mv
from methvar.core.peaks import mixture
from methvar.core.peaks.families import BetaBinomials, TwoLevels
from methvar.core.peaks.replicates import Replicates

OFFSETS = np.array([-0.4, 0.1, 0.3])
REPLICATES = Replicates(OFFSETS, np.array([3.0, 4.0, 5.0]), np.array([0.5, -0.2]), np.array([0.0, 2.0]))
GRID = np.arange(-60, 81) / 10


def counts(seed=0, depth=100.0):
    adata = mv.datasets.simulate_peaks(n_peaks=150, n_replicates=3, spread=0.3, offsets=OFFSETS, depth=depth, rng=seed)
    return adata.layers["mc"], adata.layers["cov"]


def family(name, ip, total):
    if name == "two_level":
        return TwoLevels(ip, total, REPLICATES, GRID), np.full(3, -1.0)
    return BetaBinomials(ip, total, OFFSETS * (name == "offsets")), np.array([2.0, 3.0, 4.5])


def scipy_log_likelihood(ip, total, logit, log_precision):
    mean, precision = special.expit(logit), np.exp(log_precision)
    return stats.betabinom.logpmf(ip, total, mean * precision, (1 - mean) * precision).sum(axis=0)


@pytest.mark.parametrize("depth", [1, 100, 3e6])
@pytest.mark.parametrize("offsets", [OFFSETS, np.zeros(3)])
def test_beta_binomial_densities_equal_scipys(depth, offsets):
    ip, total = counts(depth=depth)
    location, spread = np.array([-1.0, 2.0]), np.array([0.5, 6.0])
    expected = [scipy_log_likelihood(ip, total, offsets[:, None] + a, b) for a, b in zip(location, spread, strict=True)]
    np.testing.assert_allclose(BetaBinomials(ip, total, offsets).log_density(location, spread), expected, atol=1e-5)


def test_two_level_densities_equal_a_fine_integral():
    ip, total = counts()
    logit = np.linspace(-6.04, 8.04, 705)
    mean, log_precision = REPLICATES.parameters(logit)
    curves = scipy_log_likelihood(ip[..., None], total[..., None], mean[:, None], log_precision[:, None])
    prior = 0.999 * stats.norm.pdf(logit, 0.73, 0.4) + 0.001 / (0.1 * len(GRID))
    expected = special.logsumexp(curves + np.log(prior), axis=1) + np.log(0.02)
    found = TwoLevels(ip, total, REPLICATES, GRID).log_density(np.array([0.73]), np.log([0.4]))
    np.testing.assert_allclose(found[0], expected, atol=1e-4)


def test_a_far_outlier_joins_the_nearest_cluster():
    total = np.full((3, 1), 10**6)
    precise = Replicates(np.zeros(3), np.full(3, 9.0), np.zeros(2), np.array([0.0, 2.0]))
    narrow = mixture.Mixture(np.log([0.5, 0.5]), np.array([-4.0, -3.0]), np.log([0.05, 0.05]))
    far = TwoLevels(total - 10**4, total, precise, GRID).without_outliers()
    likelihood, membership = mixture.expectation(far, narrow)
    assert np.isfinite(likelihood).all()
    assert membership[1, 0] > 0.99


@pytest.mark.parametrize("name", ["plain", "offsets", "two_level"])
def test_derivatives_equal_finite_differences(name):
    model, spread = family(name, *counts())
    point, membership = np.array([[0.1, 1.0, 2.0], spread]), np.random.default_rng(0).random((3, 150))
    scores, hessian = model.derivatives(*point, membership)
    for axis, step in enumerate(1e-4 * np.eye(2)[:, :, None]):
        slope = (model.log_density(*point + step) - model.log_density(*point - step)) / 2e-4
        np.testing.assert_allclose(scores[:, axis], slope, rtol=1e-4, atol=1e-4)
        above, below = (model.derivatives(*point + sign * step, membership)[0] for sign in (1, -1))
        np.testing.assert_allclose(hessian[:, axis], np.einsum("kin,kn->ki", above - below, membership) / 2e-4, 0.01)


@given(st.integers(0, 10**6), st.sampled_from(["plain", "offsets", "two_level"]), st.sampled_from([2, 100, 1e6]))
def test_em_never_lowers_the_likelihood(seed, name, depth):
    model, spread = family(name, *counts(seed, depth))
    start = mixture.Mixture(np.log(np.full(3, 1 / 3)), np.random.default_rng(seed).normal(1, 1.5, 3), spread)
    fit = mixture.fit(model, np.ones(150), start, tolerance=1e-2)
    assert fit.converged
    assert (np.diff(fit.trace) >= 0).all()
    assert fit.trace[-1] > fit.trace[0]
    assert fit.trace[-1] == pytest.approx(mixture.expectation(model, fit.mixture)[0].sum())


def test_copies_count_like_repeated_peaks():
    ip, total = counts()
    copies = np.arange(150) % 3 + 1
    start = mixture.Mixture(np.log([0.5, 0.5]), np.array([0.0, 2.0]), np.array([3.0, 3.0]))
    weighted = mixture.fit(BetaBinomials(ip, total, OFFSETS), copies, start, tolerance=1e-8)
    repeated = BetaBinomials(ip.repeat(copies, axis=1), total.repeat(copies, axis=1), OFFSETS)
    np.testing.assert_allclose(
        weighted.mixture, mixture.fit(repeated, np.ones(300), start, tolerance=1e-8).mixture, 1e-4
    )
