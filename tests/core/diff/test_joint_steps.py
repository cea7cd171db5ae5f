"""Each step of the default test, against brute force, a closed form or SciPy."""

import numpy as np
import pytest
from scipy import optimize, stats
from scipy.special import expit, logsumexp

from methvar.core.counts.summary import summarise
from methvar.core.counts.tiles import Counts
from methvar.core.diff.grid import NODES, Curves
from methvar.core.diff.joint.baseline import Trend, side_trend
from methvar.core.diff.joint.curves import unit_curves
from methvar.core.diff.joint.difference import Contrast, locate
from methvar.core.diff.joint.evidence import chance_of_odd_cells, limited
from methvar.core.diff.joint.genome_wide import Estimate, estimate_shift, sampling_noise, shift_posterior
from methvar.core.diff.joint.prior import learn_prior
from methvar.core.diff.joint.probability import probability_beyond
from methvar.core.diff.joint.rest import spread_between
from methvar.core.diff.lattice import BROAD, LAGS, SPIKE, bump
from methvar.core.diff.outcome import Options
from methvar.core.diff.plan import plan
from methvar.core.scmet.problem import Design, Priors
from methvar.core.scmet.trend import Basis


def units_of(side, donor=-1, size=50):
    side, donor, size = np.broadcast_arrays(side, donor, size)
    return plan(side, donor, 0 * side, size)


def gaussian_curves(centre, scale):
    return Curves(centre, np.full(len(centre), scale), np.tile(-0.5 * NODES**2, (len(centre), 1)), centre)


def mean_and_sd(x, weights):
    mean = np.average(x, weights=weights)
    return mean, np.sqrt(np.average((x - mean) ** 2, weights=weights))


def test_the_trend_is_that_within_donors():
    rng, donor = np.random.default_rng(0), np.repeat(np.arange(4), 60)
    mu, cov = expit(rng.normal(0, 1, 500) + np.array([-1.2, 1.2, 0, 0])[donor, None]), np.full((240, 500), 12)
    mc = rng.binomial(cov, rng.beta(mu * np.exp(2.5), (1 - mu) * np.exp(2.5)))
    design, summary = Design.of(500), summarise(Counts(mc, cov), groups=donor)
    options = Options(design, Basis(), Priors(), np.zeros(3), 0.05, 3)
    trend = side_trend(units_of([0, 0, 1, 1], range(4), 60), 0, summary, design, options)
    np.testing.assert_allclose(trend.at(np.linspace(-1.5, 1.5, 500), design), -2.5, atol=0.15)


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
    curves = unit_curves(trend, summarise(Counts(mc, cov)), design)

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


@pytest.mark.parametrize("donors", [range(6), [0, 1, 2] * 2])
def test_donors_give_the_likelihood_of_a_normal_model(donors):
    side, values = np.repeat([0, 1], 3), np.array([0.9, 0.4, 1.1, 0.2, -0.5, 0.6])
    units = units_of(side, donors)
    contrast = Contrast(units, 50.0, np.zeros(6), np.zeros(6), {units[0].paired: {0.4: 1.0}})
    likelihood = contrast.likelihood([gaussian_curves(values[unit.parts], 0.3) for unit in units], np.zeros(1))
    assert mean_and_sd(LAGS, likelihood[0]) == pytest.approx((0.7, np.sqrt(2 / 3 * (0.3**2 + 0.4**2))), abs=0.01)


def test_units_levels_and_their_spread_are_recovered():
    rng, levels = np.random.default_rng(0), np.array([0.5, -0.3, 0.0, 1.0, 0.2, -0.8])
    values = rng.normal(0, 1, 1000) + levels[:, None] + rng.normal(0, np.hypot(0.2, 0.4), (6, 1000))
    curves = [gaussian_curves(row, 0.2) for row in values]
    contrast = Contrast.learn(units_of(np.repeat([0, 1], 3), range(6)), curves, np.zeros(1000), 1.0)
    np.testing.assert_allclose(contrast.offsets - contrast.offsets.mean(), levels - levels.mean(), atol=0.05)
    assert contrast.spreads[False][0.4] > 0.8


@pytest.mark.parametrize(("sizes", "odd"), [((6, 6), 1), ((5, 20), 3), ((30, 4), 3)])
def test_the_chance_of_odd_cells_is_hypergeometric_and_at_most_a_half_each(sizes, odd):
    cov = np.full((sum(sizes), 1), 4)
    mc = cov * (np.arange(sum(sizes)) < odd)[:, None]
    summary = summarise(Counts(mc, cov), groups=np.repeat([0, 1], sizes))
    chance, rarely_methylated = chance_of_odd_cells(units_of([0, 1]), [summary.pooled([0]), summary.pooled([1])])
    expected = min(stats.hypergeom.pmf(odd, sum(sizes), sizes[0], odd), 0.5**odd)
    assert chance[0] == pytest.approx([expected, 1])
    assert rarely_methylated.all()


@pytest.mark.parametrize(("raises", "bayes_factor"), [(True, 101), (False, 3)])
def test_the_bayes_factor_is_limited_by_the_side_that_would_hold_the_odd_cells(raises, bayes_factor):
    likelihood = limited(bump(LAGS - 3, 0.1)[None], np.array([[0.01, 0.5]]), raises)[0]
    assert (likelihood @ BROAD) / (likelihood @ SPIKE) == pytest.approx(bayes_factor)


@pytest.mark.parametrize(("donors", "t_test"), [(range(8), stats.ttest_ind), ([0, 1, 2, 3] * 2, stats.ttest_rel)])
def test_the_shift_between_donors_is_a_t_test(donors, t_test):
    levels, units = np.random.default_rng(0).normal(size=8), units_of(np.repeat([0, 1], 4), donors)
    offsets = np.array([levels[unit.parts[0]] for unit in units])
    ((value, error, df),) = estimate_shift(Contrast(units, 1.0, offsets, np.zeros(8), {}), Estimate(0, 0, 100))
    expected = t_test(levels[:4], levels[4:])
    assert (value / error, df) == pytest.approx((expected.statistic, expected.df))


def test_sampling_noise_is_the_standard_error_of_cells_logit_levels():
    rng = np.random.default_rng(0)
    logits = [rng.normal(-1, 0.05, 30), rng.normal(-1, 0.1, 12)]
    noise, _ = sampling_noise(units_of([0, 1], size=[30, 12]), list(map(expit, logits)), np.full((5, 2), -1.0))
    assert noise.error == pytest.approx(np.hypot(*map(stats.sem, logits)), rel=0.05)


def test_the_posterior_of_a_shift_is_its_prior_times_a_t_density():
    expected = (0.25 * bump(LAGS, 1.5) + 0.75 * (LAGS == 0)) * stats.t.pdf(LAGS, 5, 1.2, 0.6)
    found = shift_posterior([Estimate(0.9, 0.6, 5)], np.array([0.3]))[0]
    np.testing.assert_allclose(found, expected / expected.sum(), atol=2e-3)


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


@pytest.mark.parametrize("shift", [0, 0.3])
def test_the_probability_is_the_tail_of_a_conjugate_posterior(shift):
    observed, variance = np.array([-1.5, 0.2, 0.9]), 1 / (0.4**-2 + 0.5**-2)
    posterior = stats.norm(observed * variance / 0.4**2 + shift, np.sqrt(variance))
    likelihood, shifts = bump(LAGS - observed[:, None], 0.4), bump(LAGS - shift, 1e-3)[None]
    found = probability_beyond(likelihood, bump(LAGS, 0.5), 0.69, shifts)
    np.testing.assert_allclose(found, posterior.sf(0.69) + posterior.cdf(-0.69), atol=3e-3)


def test_the_spread_between_groups_maximises_the_restricted_likelihood():
    rng = np.random.default_rng(0)
    variances = rng.uniform(0.02, 1, 12)
    values = rng.normal(-1, np.sqrt(variances + 1.5**2))

    def loss(sd):
        weights = 1 / (variances + sd**2)
        mean = np.average(values, weights=weights)
        return np.log(weights.sum()) / 2 - stats.norm.logpdf(values, mean, weights**-0.5).sum()

    sd = spread_between(values[:, None], variances[:, None])
    assert sd[0] == pytest.approx(optimize.minimize_scalar(loss, bounds=(0, 5)).x, abs=1e-3)
