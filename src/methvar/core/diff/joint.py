"""The joint model: both sides share a feature's level and epsilon, but for differences whose prior is learned."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, expit

from methvar._parallel import ordered_map
from methvar.core.counts.summary import Summary
from methvar.core.scmet.problem import Design, Priors
from methvar.core.scmet.trend import Basis

from .curves import Curves, Trend
from .groups import GroupCurves
from .lattice import LAGS, STEP, bump
from .plan import Results, Unit, shows_variability, side_parts, side_sizes, spread_sample
from .prior import Estimate, learn_prior, probability_beyond, shift_posterior
from .sides import side_curves, side_trend
from .units import BROAD, Contrast

_PRIOR_FEATURES = 6144
_POOLED_TREND_FEATURES = 1024
"""A rough trend will do for a pooled rest, where it only centres the prior of the epsilon that is integrated out."""
_WEAK_PRIORS = BROAD, bump(LAGS, 1.0)
_NO_SHIFT = bump(LAGS, STEP / 100)[None]


class Cells(NamedTuple):
    """What is known of each cell."""

    part: np.ndarray
    """Its group in the summary."""
    totals: np.ndarray
    """Its methylated and total counts."""


@dataclass(frozen=True)
class Joint:
    """One comparison's global parameters. Pairs hold the group and the reference, or the level and epsilon."""

    units: list[Unit]
    trends: list[Trend]
    contrasts: list[Contrast]
    priors: list[np.ndarray]
    mean_shift: list[Estimate]
    """Empty if cells' global levels have been taken out, so that effects are measured from the bulk of features."""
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
        cells: Cells,
        basis: Basis,
        priors: Priors,
        net: bool,
    ) -> "Joint":
        """Learn from a sample of testable features. `groups` is given if the reference holds several."""
        if groups is None:
            trends = [side_trend(units, side, summary, design, basis, priors) for side in range(2)]
        else:
            few = spread_sample(design.classes, _POOLED_TREND_FEATURES)
            rest = side_trend(units, 1, summary.take(few), design.take(few), basis, priors)
            trends = [groups.trend_of(units[0]), rest]
        pooled = [summary.pooled(unit.parts) for unit in units]
        curves = _curves(units, trends, pooled, design, groups)
        origins = _origins(trends, design)
        levels = _side_means(units, pooled, curves[0])
        departures = levels.mean(axis=1) - origins[0]
        s_gammas = [trends[0].s_gamma, groups.s_gamma if groups else trends[1].s_gamma]
        sds = max(float(departures.std()), 1.0), np.average(s_gammas, weights=side_sizes(units))

        bounds = _evidence_bounds(units, pooled)

        def learn(parameter: int) -> tuple[Contrast, np.ndarray]:
            contrast = Contrast.learn(units, curves[parameter], origins[parameter], sds[parameter])
            likelihood = contrast.likelihood(curves[parameter], origins[parameter])
            leaky = parameter == 1 and groups is not None and groups.groups.leaks(side_parts(units, 1))
            return contrast, learn_prior(_bounded(likelihood, *bounds, parameter), leaky=leaky)

        contrasts, learned = map(list, zip(*ordered_map(learn, range(2)), strict=True))
        noise = _sampling_noise(units, cells, levels)
        mean_shift, epsilon_shift = (contrasts[at].shift(noise[at]) for at in range(2))
        gap = trends[0].at(levels.mean(axis=1), design) - trends[1].at(levels.mean(axis=1), design)
        gap += _between_groups(units, trends[1], levels[:, 1], design, groups)
        shifts = dict(zip(("mean_shift", "mean_shift_se"), _pooled(mean_shift), strict=True))
        shifts["trend_shift"] = gap.mean() + _pooled(epsilon_shift)[0]
        return cls(units, trends, contrasts, learned, [] if net else mean_shift, epsilon_shift, shifts)

    @staticmethod
    def sample(design: Design) -> np.ndarray:
        """Choose the features to learn from."""
        return spread_sample(design.classes, _PRIOR_FEATURES)

    @property
    def shift(self) -> np.ndarray:
        """The posterior of the genome-wide shift of the mean, over `LAGS`."""
        return shift_posterior(self.mean_shift, np.zeros(1)) if self.mean_shift else _NO_SHIFT

    def test(
        self, pooled: list[Summary], design: Design, groups: GroupCurves | None, tolerances: np.ndarray
    ) -> Results:
        """Test each feature's mean, epsilon and gamma, given each unit's summary."""
        curves, origins = _curves(self.units, self.trends, pooled, design, groups), _origins(self.trends, design)
        likelihoods = [self.contrasts[at].likelihood(curves[at], origins[at]) for at in range(2)]
        bounds = _evidence_bounds(self.units, pooled)
        bounded = [_bounded(likelihoods[at], *bounds, at) for at in range(2)]
        levels, epsilons = (_side_means(self.units, pooled, parameter) for parameter in curves)
        dispersions = epsilons + np.column_stack([self.trends[at].at(levels[:, at], design) for at in range(2)])
        between = _between_groups(self.units, self.trends[1], levels[:, 1], design, groups)
        dispersions[:, 1] -= between

        # The trends are read at the means that the learned prior supports, since their slopes magnify noise.
        half = (_mean(bounded[0], self.priors[0]) + self.shift @ LAGS) / 2
        midway = levels.mean(axis=1)
        gap = self.trends[0].at(midway + half, design) - self.trends[1].at(midway - half, design) + between
        gaps, back = np.unique(np.rint(np.clip(gap, -8, 8) * 5 / STEP), return_inverse=True)
        shifts = self.shift, _NO_SHIFT, shift_posterior(self.epsilon_shift, gaps * STEP / 5)[back]

        result = Results.blank(len(levels))
        for test, at in enumerate([0, 1, 1]):
            result.prob[:, test] = probability_beyond(bounded[at], self.priors[at], tolerances[test], shifts[test])
            result.effect[:, test] = _mean(likelihoods[at], _WEAK_PRIORS[at]) + shifts[test] @ LAGS
        result.estimate[:] = np.stack([levels, epsilons, dispersions], axis=1)
        visible = shows_variability(self.units, pooled)
        if groups:
            visible &= groups.cells[side_parts(self.units, 1)].any(axis=0)
        result.forget_variability(~visible)
        return result


def _mean(likelihood: np.ndarray, prior: np.ndarray) -> np.ndarray:
    return likelihood @ (prior * LAGS) / (likelihood @ prior)


def _evidence_bounds(units: list[Unit], pooled: list[Summary]) -> tuple[np.ndarray, np.ndarray]:
    """Return the chance that the cells which carry a side's rarer state all fall on that side by luck, for each side.

    Real features have the odd cell in the opposite state, which the beta-binomial takes for overwhelming evidence.
    Also return whether the rarer state is the methylated one.
    """
    membership, powers = np.eye(2)[[unit.side for unit in units]], 2 * pooled[0].nodes.points + 1
    parts = np.array([one.weights[:, 0, :, :2].sum(axis=1) @ np.column_stack([powers**0, powers]) for one in pooled])
    sums, squares = np.einsum("us,ufpm->mfsp", membership, parts)
    rare = sums.sum(axis=1).argmin(axis=1)
    carriers = (sums**2 / np.maximum(squares, 1))[np.arange(len(rare)), :, rare]
    cells = np.hstack([one.cells for one in pooled]) @ membership
    everyone, carriers = cells.sum(axis=1, keepdims=True), np.minimum(carriers, cells)
    log_luck = betaln(everyone - carriers + 1, carriers + 1) - betaln(cells - carriers + 1, carriers + 1)
    log_luck += np.log((everyone + 1) / (cells + 1))
    # Many carriers on a much larger side are no odd cells, although luck would often put them there.
    return np.exp(np.minimum(log_luck, -np.log(2) * carriers)), rare == 0


def _bounded(likelihood: np.ndarray, luck: np.ndarray, rarely_methylated: np.ndarray, parameter: int) -> np.ndarray:
    """Raise the likelihood to a floor, so that a few cells cannot give more evidence than their number allows."""
    higher = likelihood @ (BROAD * LAGS) > 0
    in_group = higher == rarely_methylated if parameter == 0 else higher
    return likelihood + (np.where(in_group, *luck.T) * (likelihood @ BROAD))[:, None]


def _pooled(estimates: list[Estimate]) -> tuple[float, float]:
    values, errors, _ = np.array(estimates).T
    precisions = np.maximum(errors, 1e-6) ** -2
    return np.average(values, weights=precisions), precisions.sum() ** -0.5


def _origins(trends: list[Trend], design: Design) -> tuple[np.ndarray, np.ndarray]:
    level = np.mean([trend.prior(design).level for trend in trends], axis=0)
    return level, np.zeros(len(level))


def _curves(
    units: list[Unit], trends: list[Trend], pooled: list[Summary], design: Design, groups: GroupCurves | None
) -> list[list[Curves]]:
    """Return the units' curves of the level, and of epsilon. The rest's level is pooled, but not its epsilon."""
    sizes = side_sizes(units)
    pairs = {index: groups.of_part(unit.parts[0]) for index, unit in enumerate(units) if groups and unit.side == 0}
    for side in [1] if groups else [0, 1]:
        own = [index for index, unit in enumerate(units) if unit.side == side]
        # Beside a far smaller side, the shape of a large one's narrow curves makes no difference.
        gaussian = [bool(units[index].size >= max(8 * sizes[1 - side], 1000)) for index in own]
        found = side_curves(trends[side], [pooled[index] for index in own], design, gaussian)
        for index, (level, epsilon) in zip(own, found, strict=True):
            pairs[index] = level, groups.common_epsilon(units[index].parts) if groups else epsilon
    return [[pairs[index][parameter] for index in range(len(units))] for parameter in range(2)]


def _between_groups(
    units: list[Unit], trend: Trend, level: np.ndarray, design: Design, groups: GroupCurves | None
) -> np.ndarray:
    """Return by how much the reference's pooled `trend` lies above the trends within its groups."""
    if groups is None:
        return np.zeros(len(level))
    return np.nan_to_num(trend.at(level, design) - groups.expected_dispersion(side_parts(units, 1)))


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


def _sampling_noise(units: list[Unit], cells: Cells, levels: np.ndarray) -> tuple[Estimate, Estimate]:
    """Return the errors that the draw of cells gives the genome-wide differences in the mean and in overdispersion.

    Cells differ in their global level, so these errors do not average out over features. That of overdispersion is
    taken at its worst, as if all features varied together.
    """
    covered = cells.totals[:, 1] > 0
    rates, part = cells.totals[covered, 0] / cells.totals[covered, 1], cells.part[covered]
    variances, dfs = np.zeros(2), np.zeros(2)
    for side, size in enumerate(side_sizes(units)):
        members = [rates[np.isin(part, unit.parts)] for unit in units if unit.side == side]
        dfs[side] = max(size - len(members), 1)
        slope = np.mean(expit(levels[:, side]) * expit(-levels[:, side]))
        variances[side] = sum(len(one) * one.var() for one in members if len(one)) / dfs[side] / size / slope**2
    df = min(dfs.sum(), 100)
    return Estimate(0, float(np.sqrt(variances.sum())), df), Estimate(0, float(np.sqrt((2 / dfs).sum())), df)
