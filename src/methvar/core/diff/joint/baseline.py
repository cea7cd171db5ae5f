"""Step 1: fit the scMET model to a sample of features, for the trend from which a side's epsilon is measured."""

from dataclasses import dataclass, replace

import numpy as np

from methvar.core.counts.summary import Summary, moments
from methvar.core.diff.outcome import Options
from methvar.core.diff.plan import Unit, pooled_at, side_parts, spread_sample
from methvar.core.scmet.likelihood import BetaBinomial
from methvar.core.scmet.problem import Design, Priors, Problem
from methvar.core.scmet.svi import fit_svi
from methvar.core.scmet.trend import Basis, expected_dispersion

TREND_FEATURES = 3072
_MOST_STEPS = 30
"""The global parameters settle long before the last feature does."""
_LEVEL_SD_BETWEEN_SIDES = 0.7
"""Of a feature's level around what the other side predicts: a twofold change of the odds."""
_GOLDEN_RATIO = 0.6180339887
"""Its multiples spread evenly over (0, 1), in step with no order that the features may have."""


@dataclass(frozen=True)
class Trend:
    """One group's global parameters."""

    basis: Basis
    spans: np.ndarray
    weights: np.ndarray
    s_mu: float
    s_gamma: float

    @classmethod
    def fit(cls, summary: Summary, design: Design, basis: Basis, priors: Priors) -> "Trend":
        """Fit the scMET model."""
        problem = Problem.of(BetaBinomial.of(summary), moments(summary), design, basis, priors)
        fit = fit_svi(problem, max_steps=_MOST_STEPS)
        if not np.isfinite(fit.shared).all():
            raise ValueError("A group's trend could not be fitted. Drop its thinly covered features.")
        return cls(basis, problem.spans, fit.weights, priors.s_mu, fit.s_gamma)

    def at(self, level: np.ndarray, design: Design) -> np.ndarray:
        """Return the logit overdispersion that is expected at these levels."""
        return expected_dispersion(level, self.weights, design, self.spans, self.basis)


def side_trend(units: list[Unit], side: int, summary: Summary, design: Design, options: Options) -> Trend:
    """Fit one side's trend, guided by the other side's levels if they spread more than their prior allows."""
    basis, priors, own = options.basis, options.priors, [unit for unit in units if unit.side == side]
    levels = np.column_stack([moments(summary.pooled(side_parts(units, at))).level for at in range(2)])
    w_mu = np.linalg.lstsq(design.mean, levels)[0]
    departures = levels - design.mean @ w_mu
    spread = float(np.sqrt(max(departures.prod(axis=1).mean(), 0)))  # the sides' errors are independent, and cancel
    if spread <= priors.s_mu:
        return Trend.fit(*_within_units(own, summary, design), basis, priors)
    guided = design._replace(mean=np.column_stack([design.mean, departures[:, 1 - side] / spread]))
    trend = Trend.fit(*_within_units(own, summary, guided), basis, replace(priors, s_mu=_LEVEL_SD_BETWEEN_SIDES))
    return replace(trend, weights=np.delete(trend.weights, len(w_mu)), s_mu=spread)


def _within_units(units: list[Unit], summary: Summary, design: Design) -> tuple[Summary, Design]:
    """Deal the features out to the units, in proportion to their cells, so that the trend is that within units."""
    features, ends = spread_sample(design.classes, TREND_FEATURES), np.cumsum([unit.size for unit in units])
    rounds = np.clip(TREND_FEATURES // len(features), 1, len(units))
    turns = (np.arange(len(features)) * _GOLDEN_RATIO + np.arange(rounds)[:, None] / rounds) % 1
    owner = np.searchsorted(ends, turns * ends[-1], side="right")
    dealt = [features[(owner == index).any(axis=0)] for index in range(len(units))]
    pieces = [pooled_at(summary, unit.parts, chosen) for chosen, unit in zip(dealt, units, strict=True)]
    weights, cells = np.concatenate([one.weights for one in pieces]), np.concatenate([one.cells for one in pieces])
    return replace(summary, weights=weights, cells=cells), design.take(np.concatenate(dealt))
