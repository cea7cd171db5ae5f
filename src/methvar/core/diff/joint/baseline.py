"""Step 1: what all features share in each unit, and from that, where each unit's curves lie."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit, softmax

from methvar.core.counts.summary import Summary, moments
from methvar.core.diff.outcome import Options
from methvar.core.diff.study import Study
from methvar.core.scmet.problem import Design

from .curves import EPSILON, LEVEL, Curves, Surface, binomial_curves
from .prior import learn_weights
from .regression import Model, fit
from .trends import Trends

COEFFICIENT_SD = 1.5, 0.6
"""Of the coefficients that are not tested, for the level and for epsilon."""
_LEVEL_SPREADS = np.array([0.15, 0.45, 1.3])
"""The standard deviations that units' levels may have around a feature's regression."""
_UNIT_SD = 1.0, 0.6
"""The most that the error of that regression adds to them, and all that is allowed for in a unit's epsilon."""
_TRACINGS = 2
"""The curves from which the trends are learned depend a little on the trends."""


class Measured(NamedTuple):
    """What the units say of some features. Arrays are features x units, and lists hold the level and epsilon."""

    summary: Summary
    curves: list[Curves]
    unit_of_curve: list[np.ndarray | None]
    """None if each unit has one curve."""
    bases: list[np.ndarray]
    """What the genome-wide parameters expect."""
    sds: list[float]
    """Of features around that."""
    estimates: list[np.ndarray]
    trend: np.ndarray
    """The logit overdispersion that each unit's trend gives at its level."""
    slope: np.ndarray
    trend_at_mean: np.ndarray
    """What it gives at the feature's mean level."""


class Rough(NamedTuple):
    """Moment estimates, features x units: counts of independent sites that are as informative, and logit gamma."""

    hits: np.ndarray
    misses: np.ndarray
    dispersion: np.ndarray

    @classmethod
    def of(cls, summary: Summary) -> "Rough":
        """Estimate from a summary of units."""
        weights = summary.weights.reshape(-1, 1, *summary.weights.shape[2:])
        singly = replace(summary, weights=weights, cells=summary.cells.reshape(-1, 1))
        _, dispersion, cells = (part.reshape(summary.cells.shape) for part in moments(singly))
        counts = np.maximum(summary.weights.sum(axis=-1), 0)
        hits, misses = 2 * counts[..., 0] @ expit(-summary.offsets), 2 * counts[..., 1] @ expit(summary.offsets)
        gamma = np.average(expit(dispersion), axis=1, weights=cells + 1e-9, keepdims=True)
        inflation = 1 + np.maximum(counts[..., 2].sum(axis=-1) / np.maximum(cells, 1) - 1, 0) * gamma
        return cls(hits / inflation, misses / inflation, dispersion)


class Levels(NamedTuple):
    """A rough regression of each feature's level, as features x units."""

    expected: np.ndarray
    sd: np.ndarray
    """Of a unit's level around that."""
    own: np.ndarray
    """With the unit's own departure."""
    evidence: np.ndarray
    """Features x `_LEVEL_SPREADS`, up to a factor for each feature."""


@dataclass(frozen=True)
class Baseline:
    """The genome-wide parameters of a study's units."""

    x: np.ndarray
    """The study's scaled columns."""
    model: Model
    """With a column for each unit before those."""
    leverage: np.ndarray
    levels: np.ndarray
    """Each unit's genome-wide level."""
    w_mu: np.ndarray
    s_mu: float
    shares: np.ndarray
    """Of the features that have each of `_LEVEL_SPREADS`."""
    trends: Trends

    @classmethod
    def learn(cls, study: Study, summary: Summary, design: Design, options: Options) -> "Baseline":
        """Learn from a summary of the units at a sample of features."""
        rough, priors, x = Rough.of(summary), options.priors, study.scaled()
        if np.linalg.matrix_rank(x) == len(x):
            x = x[:, -1:]  # the units' own departures, whose spread is learned, can say all that the columns do
        of_units, of_features = _two_way_levels(rough.hits, rough.misses, study.size)
        ridge = (priors.s_mu / priors.s_w_mu) ** 2 * np.eye(design.mean.shape[1])
        w_mu = np.linalg.solve(design.mean.T @ design.mean + ridge, design.mean.T @ of_features)
        s_mu = max(float(np.std(of_features - design.mean @ w_mu)), priors.s_mu)
        weighted, even = x * np.sqrt(study.size)[:, None], np.full(len(_LEVEL_SPREADS), 1 / len(_LEVEL_SPREADS))
        leverage = np.minimum(np.diag(weighted @ np.linalg.pinv(weighted, 1e-9)), 1 - 1e-9)
        result = cls(x, Model.of(np.hstack([np.eye(len(x)), x])), leverage, of_units, w_mu, s_mu, even, None)
        result = replace(result, shares=learn_weights(result._levels(rough, design).evidence, even))

        levels = result._levels(rough, design)
        trends = Trends.start(levels.own, rough.dispersion, summary.cells, design, options)
        for _ in range(_TRACINGS):
            curves = _epsilon_curves(summary, rough, levels, *trends.with_slope(levels.own, design))[0]
            trends = trends.improved(curves, levels.own, design, priors)
        return replace(result, trends=trends)

    def measure(self, summary: Summary, design: Design) -> Measured:
        """Trace each unit's curves. The parameter that is integrated out lies around the feature's own regression."""
        rough, base = Rough.of(summary), self._base(design)
        levels = self._levels(rough, design)
        trend, slope = self.trends.with_slope(levels.own, design)
        of_epsilon, surface = _epsilon_curves(summary, rough, levels, trend, slope)
        expected, epsilon, _ = self._fitted(EPSILON, of_epsilon, 0 * base, _UNIT_SD[EPSILON])
        of_level = surface.curves(LEVEL, [levels.own, epsilon], [levels.own, expected], _UNIT_SD)
        by_parameter = [of_level, of_epsilon], [None, None], [base, 0 * base], [self.s_mu, self.trends.s_gamma]
        at_mean = self.trends.at(levels.own.mean(axis=1, keepdims=True), design)
        return Measured(summary, *by_parameter, [levels.own, epsilon], trend, slope, at_mean)

    def _base(self, design: Design) -> np.ndarray:
        return (design.mean @ self.w_mu)[:, None] + self.levels

    def _levels(self, rough: Rough, design: Design) -> Levels:
        curves, base = binomial_curves(rough.hits, rough.misses), self._base(design)
        fits = [self._fitted(LEVEL, curves, base, spread) for spread in _LEVEL_SPREADS]
        expected, own, evidence = map(np.array, zip(*fits, strict=True))
        posterior = softmax(evidence + np.log(self.shares)[:, None], axis=0)[..., None]
        expected, own = (posterior * expected).sum(axis=0), (posterior * own).sum(axis=0)
        between = posterior.T[0] @ _LEVEL_SPREADS[:, None] ** 2
        within = 1 / ((rough.hits + rough.misses) * expit(own) * expit(-own) + 1e-9)
        # The variance of what the other units predict.
        doubt = np.minimum(self.leverage / (1 - self.leverage) * (between + within), _UNIT_SD[LEVEL] ** 2)
        return Levels(expected, np.sqrt(between + doubt), own, softmax(evidence.T, axis=1))

    def _fitted(self, parameter: int, curves: Curves, base: np.ndarray, spread: float) -> tuple[np.ndarray, ...]:
        """Return each unit's value by the feature's regression, then with its own departure, and the log evidence."""
        n_units, n_columns = self.x.shape
        between_features = self.trends.s_gamma if parameter == EPSILON else self.s_mu
        sd = np.repeat([spread, COEFFICIENT_SD[parameter], between_features], [n_units, n_columns - 1, 1])
        coefficients, evidence = fit(curves, base, self.model, sd)
        expected = base + coefficients[:, n_units:] @ self.x.T
        return expected, expected + coefficients[:, :n_units], evidence


def _epsilon_curves(
    summary: Summary, rough: Rough, levels: Levels, trend: np.ndarray, slope: np.ndarray
) -> tuple[Curves, Surface]:
    surface = Surface.of(summary, levels.own, trend, slope)
    start = np.clip(rough.dispersion - trend, -3, 3) * summary.cells / (summary.cells + 20)
    centres, sds = [levels.expected, 0 * trend], (levels.sd.ravel(), _UNIT_SD[EPSILON])
    return surface.curves(EPSILON, [levels.own, start], centres, sds), surface


def _two_way_levels(hits: np.ndarray, misses: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit a level for each unit and for each feature, which add up on the logit scale, by Mantel-Haenszel steps."""
    of_units, of_features = np.zeros(hits.shape[1]), np.zeros(len(hits))
    for axis in (1, 0) * 8:
        rate = expit(of_features[:, None] + of_units)
        doubt = 0.25 * np.sqrt(rate * (1 - rate)).mean(axis=axis)
        step = np.log(((hits * (1 - rate)).sum(axis=axis) + doubt) / ((misses * rate).sum(axis=axis) + doubt))
        of_units, of_features = (of_units, of_features + step) if axis else (of_units + step, of_features)
    typical = np.average(of_units, weights=size)
    return of_units - typical, of_features + typical
