"""The steps of the default test in order, for one comparison: first to learn from a sample, then to test."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from methvar._parallel import ordered_map
from methvar.core.counts.summary import Summary
from methvar.core.diff.grid import Curves
from methvar.core.diff.lattice import BROAD, LAGS, SPIKE, STEP, bump
from methvar.core.diff.outcome import Options
from methvar.core.diff.plan import Unit, shows_variability, side_parts, side_sizes, spread_sample
from methvar.core.scmet.problem import Design
from methvar.core.scmet.trend import expected_level

from .baseline import Trend, side_trend
from .curves import side_curves
from .difference import Contrast
from .evidence import chance_of_odd_cells, limited
from .genome_wide import Estimate, combined, estimate_shift, sampling_noise, shift_posterior
from .prior import learn_prior
from .probability import posterior_mean, probability_beyond
from .rest import GroupCurves

LEVEL, EPSILON = PARAMETERS = range(2)
_WEAK_PRIORS = BROAD, bump(LAGS, 1.0)
"""Under which effects are reported."""
_POOLED_TREND_FEATURES = 1024
"""A rough trend will do for a pooled rest, where it only centres the prior of the epsilon that is integrated out."""
_LARGE_UNIT, _FAR_LARGER = 1000, 8
"""The narrow curves of so many cells are taken for Gaussian, which is faster, beside a side so many times smaller."""
_LEAST_LEVEL_SD = 1.0
"""Leaves room for a feature's level to differ between batches, even where all features have much the same level."""
_GAP_STEP, _LARGEST_GAP = STEP / 5, 8
"""Gaps between the trends are rounded, so that features can share the posterior of their shift."""


class Measured(NamedTuple):
    """What the units say of some features. Lists hold the level and epsilon."""

    curves: list[list[Curves]]
    origins: list[np.ndarray]
    """Where the curves are expected to lie."""
    estimates: list[np.ndarray]
    """Features x sides."""
    between_groups: np.ndarray
    """By how much the reference's pooled trend lies above the trends within its groups."""
    odd_chance: np.ndarray
    odd_cells_raise: list[np.ndarray | bool]

    @classmethod
    def of(
        cls, units: list[Unit], trends: list[Trend], pooled: list[Summary], design: Design, groups: GroupCurves | None
    ) -> "Measured":
        """Compute the curves, given each unit's summary. `groups` is given if the reference holds several."""
        curves = _unit_curves(units, trends, pooled, design, groups)
        origin = np.mean([expected_level(trend.weights, design) for trend in trends], axis=0)
        estimates, zeros = [_side_means(units, pooled, one) for one in curves], np.zeros(len(origin))
        between = zeros
        if groups:
            within = groups.expected_dispersion(side_parts(units, 1))
            between = np.nan_to_num(trends[1].at(estimates[LEVEL][:, 1], design) - within)
        chance, rarely_methylated = chance_of_odd_cells(units, pooled)
        return cls(curves, [origin, zeros], estimates, between, chance, [rarely_methylated, True])

    def likelihoods(self, contrast: Contrast, parameter: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the likelihood of the difference, as it is and with its evidence limited."""
        likelihood = contrast.likelihood(self.curves[parameter], self.origins[parameter])
        return likelihood, limited(likelihood, self.odd_chance, self.odd_cells_raise[parameter])

    def trend_gap(self, trends: list[Trend], design: Design, apart: np.ndarray | float = 0.0) -> np.ndarray:
        """Return the group's trend less the reference's, at levels that lie so far `apart` around the feature's."""
        midway = self.estimates[LEVEL].mean(axis=1)
        return trends[0].at(midway + apart / 2, design) - trends[1].at(midway - apart / 2, design) + self.between_groups


@dataclass(frozen=True)
class Joint:
    """One comparison's global parameters. Lists hold the group and the reference, or the level and epsilon."""

    units: list[Unit]
    trends: list[Trend]
    contrasts: list[Contrast]
    priors: list[np.ndarray]
    mean_shift: np.ndarray
    """Its posterior over `LAGS`. It is zero if cells' global levels have been taken out."""
    epsilon_shift: list[Estimate]
    """What the trends leave of the genome-wide difference in overdispersion."""
    shifts: dict[str, float]
    """The genome-wide differences, for the record."""

    @classmethod
    def learn(
        cls,
        units: list[Unit],
        summary: Summary,
        design: Design,
        groups: GroupCurves | None,
        cell_rates: list[np.ndarray],
        options: Options,
        net_of_levels: bool,
    ) -> "Joint":
        """Learn from a sample of testable features, and from the global rates of each unit's cells."""
        if groups is None:
            trends = [side_trend(units, side, summary, design, options) for side in range(2)]
        else:
            few = spread_sample(design.classes, _POOLED_TREND_FEATURES)
            trends = [groups.trend_of(units[0]), side_trend(units, 1, summary.take(few), design.take(few), options)]
        measured = Measured.of(units, trends, [summary.pooled(unit.parts) for unit in units], design, groups)
        levels = measured.estimates[LEVEL]
        s_gammas = [trends[0].s_gamma, groups.groups.s_gamma if groups else trends[1].s_gamma]
        level_sd = max(float(np.std(levels.mean(axis=1) - measured.origins[LEVEL])), _LEAST_LEVEL_SD)
        sds = level_sd, np.average(s_gammas, weights=side_sizes(units))

        def learn(parameter: int) -> tuple[Contrast, np.ndarray]:
            contrast = Contrast.learn(units, measured.curves[parameter], measured.origins[parameter], sds[parameter])
            leaky = parameter == EPSILON and groups is not None and groups.groups.leaks(side_parts(units, 1))
            return contrast, learn_prior(measured.likelihoods(contrast, parameter)[1], leaky=leaky)

        contrasts, priors = map(list, zip(*ordered_map(learn, PARAMETERS), strict=True))
        mean_shift, epsilon_shift = map(estimate_shift, contrasts, sampling_noise(units, cell_rates, levels))
        shifts = dict(zip(("mean_shift", "mean_shift_se"), combined(mean_shift), strict=True))
        shifts["trend_shift"] = measured.trend_gap(trends, design).mean() + combined(epsilon_shift)[0]
        posterior = SPIKE[None] if net_of_levels else shift_posterior(mean_shift, np.zeros(1))
        return cls(units, trends, contrasts, priors, posterior, epsilon_shift, shifts)

    def test(
        self, pooled: list[Summary], design: Design, groups: GroupCurves | None, tolerances: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Test each feature's mean, epsilon and gamma, given each unit's summary, for `Outcome.fill`."""
        measured = Measured.of(self.units, self.trends, pooled, design, groups)
        likelihoods, limits = zip(*map(measured.likelihoods, self.contrasts, PARAMETERS), strict=True)

        # Gamma is epsilon plus the trend, whose slope would magnify noise in the means, so these are shrunk.
        mean_effect = posterior_mean(limits[LEVEL], self.priors[LEVEL]) + self.mean_shift @ LAGS
        gap = np.clip(measured.trend_gap(self.trends, design, mean_effect), -_LARGEST_GAP, _LARGEST_GAP)
        gaps, of_feature = np.unique(np.rint(gap / _GAP_STEP), return_inverse=True)
        gamma_shift = shift_posterior(self.epsilon_shift, gaps * _GAP_STEP)[of_feature]

        effect, prob = np.zeros((2, len(gap), len(tolerances)))
        for test, (at, shift) in enumerate([(LEVEL, self.mean_shift), (EPSILON, SPIKE[None]), (EPSILON, gamma_shift)]):
            prob[:, test] = probability_beyond(limits[at], self.priors[at], tolerances[test], shift)
            effect[:, test] = posterior_mean(likelihoods[at], _WEAK_PRIORS[at]) + shift @ LAGS

        levels, epsilons = measured.estimates
        dispersions = epsilons + np.column_stack([self.trends[side].at(levels[:, side], design) for side in range(2)])
        dispersions[:, 1] -= measured.between_groups
        variable = shows_variability(self.units, pooled)
        if groups:
            variable &= groups.cells[side_parts(self.units, 1)].any(axis=0)
        return effect, prob, np.stack([levels, epsilons, dispersions], axis=1), variable


def _unit_curves(
    units: list[Unit], trends: list[Trend], pooled: list[Summary], design: Design, groups: GroupCurves | None
) -> list[list[Curves]]:
    """Return the units' curves of the level, and of epsilon. The rest's level is pooled, but not its epsilon."""
    sizes = side_sizes(units)
    pairs = {index: groups.of_part(unit.parts[0]) for index, unit in enumerate(units) if groups and unit.side == 0}
    for side in [1] if groups else [0, 1]:
        own = [index for index, unit in enumerate(units) if unit.side == side]
        gaussian = [bool(units[index].size >= max(_FAR_LARGER * sizes[1 - side], _LARGE_UNIT)) for index in own]
        found = side_curves(trends[side], [pooled[index] for index in own], design, gaussian)
        for index, (level, epsilon) in zip(own, found, strict=True):
            pairs[index] = level, groups.common_epsilon(units[index].parts) if groups else epsilon
    return [[pairs[index][parameter] for index in range(len(units))] for parameter in PARAMETERS]


def _side_means(units: list[Unit], pooled: list[Summary], curves: list[Curves]) -> np.ndarray:
    """Average the units' estimates, as features x sides, with each stratum weighing the same on both sides."""
    cells = np.array([one.cells[:, 0] for one in pooled]) + 1e-6
    stratum, side = np.array([(unit.stratum, unit.side) for unit in units]).T
    totals = np.zeros((stratum.max() + 1, 2, cells.shape[1]))
    for index in range(len(units)):
        totals[stratum[index], side[index]] += cells[index]
    weights = cells * totals[stratum, 1 - side] / totals.sum(axis=1)[stratum]
    means = np.array([unit.mean for unit in curves])
    return np.column_stack([np.average(means[side == at], 0, weights[side == at]) for at in range(2)])
