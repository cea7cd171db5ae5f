"""The paper's rule: fit each side alone, and compare the two posteriors."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import ndtr

from methvar.core.counts.summary import Summary, moments
from methvar.core.scmet.likelihood import BetaBinomial
from methvar.core.scmet.posterior import DISPERSION, EPSILON, LEVEL
from methvar.core.scmet.problem import Design, Problem
from methvar.core.scmet.svi import fit_svi, posterior
from methvar.core.scmet.trend import expected_dispersion

from .outcome import GAMMA, MU, Options, Outcome
from .plan import Unit, shows_variability
from .summaries import Summaries


def scmet(source: Summaries, comparisons: list[list[Unit]], options: Options) -> list[Outcome]:
    """Run each comparison. A reference of several groups is pooled for the mean, and averaged for its variability."""
    outcomes, groups = [], None
    if any(map(source.parts.several_in_reference, comparisons)):
        groups = _fit_groups(source, options)
    for units in options.track(comparisons, "Testing"):
        outcome, (features, sides) = Outcome.blank(len(source.columns)), source.sides(units, options.min_cells)
        if len(features):
            reference = SideFit.of(sides[1], features, options)
            if groups is None:
                fits = [SideFit.of(sides[0], features, options), reference]
            else:
                own, others = (source.parts.group[unit.parts] for unit in units)
                rest = [groups[group] for group in others if group in groups]
                fits = [groups[own[0]].at(features), reference.with_variability_of(rest)]
            estimate = np.stack([one.median for one in fits], axis=-1)
            effect, variance = estimate @ [1, -1], fits[0].variance + fits[1].variance
            prob = ndtr((np.array([effect, -effect]) - options.tolerances) / np.sqrt(variance)).sum(axis=0)
            variable = shows_variability(sides) & ~np.isnan(effect[:, GAMMA])
            outcome.fill(features, effect, np.maximum(1 - prob, 0), estimate, variable)
            midway = estimate[:, MU].mean(axis=1)
            gap = np.subtract(*(one.trend(midway, options.design.take(features)) for one in fits))
            outcome.shifts = {"mean_shift": np.median(effect[:, MU]), "trend_shift": gap.mean()}
            outcome.converged = all(one.converged for one in fits)
            outcome.decide(options.efdr)
        outcomes.append(outcome)
    return outcomes


def _fit_groups(source: Summaries, options: Options) -> dict[int, "SideFit"]:
    """Fit each group at the features that it covers in `min_cells` cells, if there are any."""
    fits = {}
    for group in options.track(np.unique(source.parts.group), "Fitting groups"):
        (summary,) = source.pooled([np.flatnonzero(source.parts.group == group)])
        if len(features := np.flatnonzero(summary.cells[:, 0] >= options.min_cells)):
            fits[group] = SideFit.of(summary.take(features), features, options)
    return fits


@dataclass(frozen=True)
class SideFit:
    """The paper's model, fitted to some cells alone, at the sorted positions `features`."""

    features: np.ndarray
    cells: np.ndarray
    median: np.ndarray
    """Features x tests."""
    variance: np.ndarray
    """Features x tests."""
    trends: list[tuple[Callable[..., np.ndarray], float]]
    """The trend of each group among the cells, with its weight."""
    converged: bool

    @classmethod
    def of(cls, summary: Summary, features: np.ndarray, options: Options) -> "SideFit":
        """Fit a summary of these features."""
        design, basis, cells = options.design.take(features), options.basis, summary.cells[:, 0]
        problem = Problem.of(BetaBinomial.of(summary), moments(summary), design, basis, options.priors)
        fit, order = posterior(problem, fit_svi(problem)), [LEVEL, EPSILON, DISPERSION]
        trend = partial(expected_dispersion, weights=fit.weights, spans=problem.spans, basis=basis)
        median, variance = fit.median[:, order], fit.covariance[:, order, order]
        return cls(features, cells, median, variance, [(trend, cells.sum())], bool(fit.diagnostics["converged"]))

    def at(self, features: np.ndarray) -> "SideFit":
        """Look these features up. Those that were not fitted get no cells, and their other values mean nothing."""
        rows = np.minimum(np.searchsorted(self.features, features), len(self.features) - 1)
        cells = self.cells[rows] * (self.features[rows] == features)
        return replace(self, features=features, cells=cells, median=self.median[rows], variance=self.variance[rows])

    def with_variability_of(self, groups: list["SideFit"]) -> "SideFit":
        """Replace epsilon and gamma by their averages over the cells of separately fitted groups; NaN without any."""
        cells, (median, variance) = np.zeros((len(self.features), 1)), np.zeros((2, *self.median.shape))
        for group in (group.at(self.features) for group in groups):
            weight = group.cells[:, None]
            cells += weight
            median += weight * group.median
            variance += weight**2 * group.variance
        with np.errstate(invalid="ignore"):
            median, variance = median / cells, variance / cells**2
        median[:, 0], variance[:, 0] = self.median[:, 0], self.variance[:, 0]
        trends = [trend for group in groups for trend in group.trends] or self.trends
        converged = all(one.converged for one in (self, *groups))
        return replace(self, median=median, variance=variance, trends=trends, converged=converged)

    def trend(self, level: np.ndarray, design: Design) -> np.ndarray:
        """Return the logit overdispersion that is expected at these levels."""
        trends, weights = zip(*self.trends, strict=True)
        return np.average([trend(level, design=design) for trend in trends], axis=0, weights=weights)
