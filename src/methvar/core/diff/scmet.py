"""The separate fits that the paper's rule compares."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from methvar._logging import progress, warn
from methvar.core.counts.summary import Summary, moments
from methvar.core.scmet.likelihood import BetaBinomial
from methvar.core.scmet.posterior import DISPERSION, EPSILON, LEVEL
from methvar.core.scmet.problem import Design, Priors, Problem
from methvar.core.scmet.svi import fit_svi, posterior
from methvar.core.scmet.trend import Basis

from .curves import Trend
from .summaries import Summaries


@dataclass(frozen=True)
class SideFit:
    """The paper's model, fitted to some cells alone, at the sorted positions `features`."""

    features: np.ndarray
    cells: np.ndarray
    median: np.ndarray
    """Features x tests."""
    variance: np.ndarray
    """Features x tests."""
    trends: list[tuple[Trend, float]]
    """The trend of each group among the cells, with its weight."""

    @classmethod
    def of(cls, summary: Summary, features: np.ndarray, design: Design, basis: Basis, priors: Priors) -> "SideFit":
        """Fit a summary of these features. `design` has all features."""
        problem = Problem.of(BetaBinomial.of(summary), moments(summary), design.take(features), basis, priors)
        fit, order = posterior(problem, fit_svi(problem)), [LEVEL, EPSILON, DISPERSION]
        if not fit.diagnostics["converged"]:
            warn("The fit of a group has not converged. Drop thinly covered features with `methvar.pp.filter`.")
        trend, cells = Trend(basis, problem.spans, fit.weights, priors.s_mu, fit.s_gamma), summary.cells[:, 0]
        return cls(features, cells, fit.median[:, order], fit.covariance[:, order, order], [(trend, cells.sum())])

    def at(self, features: np.ndarray) -> "SideFit":
        """Look these features up. Those that were not fitted get no cells, and their other values mean nothing."""
        rows = np.minimum(np.searchsorted(self.features, features), len(self.features) - 1)
        cells = self.cells[rows] * (self.features[rows] == features)
        return SideFit(features, cells, self.median[rows], self.variance[rows], self.trends)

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
        return replace(self, median=median, variance=variance, trends=trends)

    def trend(self, level: np.ndarray, design: Design) -> np.ndarray:
        """Return the logit overdispersion that is expected at these levels."""
        trends, weights = zip(*self.trends, strict=True)
        return np.average([trend.at(level, design) for trend in trends], axis=0, weights=weights)


def fit_groups(source: Summaries, fit: Callable[[Summary, np.ndarray], SideFit], min_cells: int) -> dict[int, SideFit]:
    """Fit each group at the features that it covers in `min_cells` cells, if there are any."""
    fits = {}
    for group in progress(np.unique(source.parts.group), "Fitting groups"):
        (summary,) = source.pooled([np.flatnonzero(source.parts.group == group)])
        if len(features := np.flatnonzero(summary.cells[:, 0] >= min_cells)):
            fits[group] = fit(summary.take(features), features)
    return fits
