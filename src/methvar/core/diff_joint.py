"""The joint model: both sides share a feature's level and epsilon, but for differences whose prior is learned."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from .._parallel import ordered_map
from .diff_curves import Curves, Trend
from .diff_lattice import LAGS, STEP, bump
from .diff_plan import Results, Unit, side_parts, spread_sample
from .diff_prior import Estimate, learn_prior, probability_beyond, shift_posterior
from .diff_units import BROAD, Contrast
from .problem import Design, Priors
from .summary import Summary
from .trend import Basis

_TREND_FEATURES, _PRIOR_FEATURES = 3072, 8192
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
        cls, units: list[Unit], summary: Summary, design: Design, cells: Cells, basis: Basis, priors: Priors, net: bool
    ) -> "Joint":
        """Learn from a sample of testable features."""
        sizes = np.array([np.isin(cells.part, unit.parts).sum() for unit in units])
        chosen = spread_sample(design.classes, _TREND_FEATURES)
        trends = [
            Trend.fit(_dealt(units, sizes, side, summary, chosen), design.take(chosen), basis, priors)
            for side in range(2)
        ]
        curves = _curves(units, trends, summary, design)
        origins = _origins(trends, design)
        levels = _side_means(units, summary, curves[0])
        departures = levels.mean(axis=1) - origins[0]
        sds = max(float(departures.std()), 1.0), float(np.sqrt(np.mean([trend.s_gamma**2 for trend in trends])))

        def learn(parameter: int) -> tuple[Contrast, np.ndarray]:
            contrast = Contrast.learn(units, curves[parameter], origins[parameter], sds[parameter])
            return contrast, learn_prior(contrast.likelihood(curves[parameter], origins[parameter]))

        contrasts, learned = map(list, zip(*ordered_map(learn, range(2)), strict=True))
        noise = _sampling_noise(units, cells, levels)
        mean_shift, epsilon_shift = (contrasts[at].shift(sizes, noise[at]) for at in range(2))
        gap = trends[0].at(levels.mean(axis=1), design) - trends[1].at(levels.mean(axis=1), design)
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

    def test(self, summary: Summary, design: Design, tolerances: np.ndarray) -> Results:
        """Test each feature's mean, epsilon and gamma."""
        curves, origins = _curves(self.units, self.trends, summary, design), _origins(self.trends, design)
        of_level, of_epsilon = (self.contrasts[at].likelihood(curves[at], origins[at]) for at in range(2))
        levels, epsilons = (_side_means(self.units, summary, parameter) for parameter in curves)
        dispersions = epsilons + np.column_stack([self.trends[at].at(levels[:, at], design) for at in range(2)])

        # The trends are read at the means that the learned prior supports, since their slopes magnify noise.
        half = (_mean(of_level, self.priors[0]) + self.shift @ LAGS) / 2
        midway = levels.mean(axis=1)
        gap = self.trends[0].at(midway + half, design) - self.trends[1].at(midway - half, design)
        gaps, back = np.unique(np.rint(np.clip(gap, -8, 8) * 5 / STEP), return_inverse=True)
        shifts = self.shift, _NO_SHIFT, shift_posterior(self.epsilon_shift, gaps * STEP / 5)[back]

        result = Results.blank(len(levels))
        for test, (likelihood, prior) in enumerate([(of_level, 0), (of_epsilon, 1), (of_epsilon, 1)]):
            result.prob[:, test] = probability_beyond(likelihood, self.priors[prior], tolerances[test], shifts[test])
            result.effect[:, test] = _mean(likelihood, BROAD if test == 0 else bump(LAGS, 1.0)) + shifts[test] @ LAGS
        result.estimate[:] = np.stack([levels, epsilons, dispersions], axis=1)
        return result


def _mean(likelihood: np.ndarray, prior: np.ndarray) -> np.ndarray:
    return likelihood @ (prior * LAGS) / (likelihood @ prior)


def _pooled(estimates: list[Estimate]) -> tuple[float, float]:
    values, errors, _ = np.array(estimates).T
    precisions = np.maximum(errors, 1e-6) ** -2
    return np.average(values, weights=precisions), precisions.sum() ** -0.5


def _origins(trends: list[Trend], design: Design) -> tuple[np.ndarray, np.ndarray]:
    level = np.mean([trend.prior(design).level for trend in trends], axis=0)
    return level, np.zeros(len(level))


def _curves(units: list[Unit], trends: list[Trend], summary: Summary, design: Design) -> list[list[Curves]]:
    """Return the units' curves of the level, and of epsilon."""
    pairs = [trends[unit.side].curves(summary.pooled(unit.parts), design) for unit in units]
    return [list(parameter) for parameter in zip(*pairs, strict=True)]


def _dealt(units: list[Unit], sizes: np.ndarray, side: int, summary: Summary, features: np.ndarray) -> Summary:
    """Show each feature through one of a side's units, so that the trend is that within donors and batches."""
    shares = np.cumsum(sizes * [unit.side == side for unit in units])
    # Multiples of the golden ratio spread evenly, in step with no order that the features may have.
    owner = np.searchsorted(shares, np.arange(len(features)) * 0.6180339887 % 1 * shares[-1], side="right")
    pieces = [summary.take(features[owner == index]).pooled(unit.parts) for index, unit in enumerate(units)]
    weights, cells = np.concatenate([one.weights for one in pieces]), np.concatenate([one.cells for one in pieces])
    return replace(summary, weights=weights, cells=cells).take(np.argsort(np.argsort(owner, kind="stable")))


def _side_means(units: list[Unit], summary: Summary, curves: list[Curves]) -> np.ndarray:
    """Average the units' estimates, as features x sides, with each stratum weighing the same on both sides."""
    cells = np.array([summary.cells[:, unit.parts].sum(axis=1) for unit in units]) + 1e-6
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
    for side in range(2):
        members = [rates[np.isin(part, unit.parts)] for unit in units if unit.side == side]
        size = np.isin(part, side_parts(units, side)).sum()
        dfs[side] = max(size - len(members), 1)
        slope = np.mean(expit(levels[:, side]) * expit(-levels[:, side]))
        variances[side] = sum(len(one) * one.var() for one in members if len(one)) / dfs[side] / size / slope**2
    df = min(dfs.sum(), 100)
    return Estimate(0, float(np.sqrt(variances.sum())), df), Estimate(0, float(np.sqrt((2 / dfs).sum())), df)
