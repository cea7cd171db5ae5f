"""Each unit's trend of overdispersion against the level, from which its epsilon is measured."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from methvar.core.diff.outcome import Options
from methvar.core.scmet.problem import Design, Priors
from methvar.core.scmet.trend import Basis

from .curves import NODES, Curves

_UNIT_SD = 0.5
"""Of a unit's weights, around those that all units share."""
_LEAST_S_GAMMA = 0.5
"""Leaves room for changed features where the others hug the trend."""
_NEWTON_STEPS = 4
_LEVEL_STEP = 0.01
"""Over which the slope is taken."""
_FEWEST_CELLS = 2
"""A lone cell's level absorbs its deviation, so it would seem to have no overdispersion."""


@dataclass(frozen=True)
class Trends:
    """The trends of a study's units. Levels and results are features x units."""

    basis: Basis
    spans: np.ndarray
    weights: np.ndarray
    """Units x regressors."""
    s_gamma: float = _LEAST_S_GAMMA

    @classmethod
    def start(
        cls, level: np.ndarray, dispersion: np.ndarray, cells: np.ndarray, design: Design, options: Options
    ) -> "Trends":
        """Fix each class's basis, and fit moment estimates of the `dispersion`."""
        members = (design.classes == code for code in range(options.design.classes.max() + 1))
        known = (one if one.any() else ~one for one in members)
        spans = np.array([options.basis.span(level[one], cells[one].sum(axis=1, keepdims=True)) for one in known])
        flat = cls(options.basis, spans, np.zeros((level.shape[1], 1)))
        information = np.minimum(cells / 8, 1) * (cells >= _FEWEST_CELLS)
        return flat._stepped(flat._regressors(level, design), information * dispersion, information, options.priors)

    def improved(
        self, curves: Curves, level: np.ndarray, cells: np.ndarray, design: Design, priors: Priors
    ) -> "Trends":
        """Maximise the evidence of curves of epsilon that were traced under these trends, with normal epsilons."""
        regressors, result = self._regressors(level, design), self
        for _ in range(_NEWTON_STEPS):
            sd, moved = result.s_gamma, np.einsum("fub,ub->fu", regressors, result.weights - self.weights)
            away = (curves.centre - moved)[..., None] + curves.spacing[..., None] * NODES
            mass = softmax(curves.values - 0.5 * (away / sd) ** 2, axis=-1)
            mean, square = (mass * away).sum(axis=-1), (mass * away**2).sum(axis=-1)
            score, information = np.array([mean, 1 - (square - mean**2) / sd**2]) / sd**2 * (cells >= _FEWEST_CELLS)
            # Fisher scoring of log s_gamma, under its inverse gamma prior.
            rise = sd**2 * np.sum(score**2 - information) - priors.s_gamma_shape + priors.s_gamma_rate / sd
            bend = 2 * sd**4 * np.sum(information**2) + priors.s_gamma_rate / sd
            sd = max(sd * np.exp(np.clip(rise / bend, -0.3, 0.3)), _LEAST_S_GAMMA)
            result = replace(result._stepped(regressors, score, information, priors), s_gamma=sd)
        return result

    def at(self, level: np.ndarray, design: Design) -> np.ndarray:
        """Return the logit overdispersion that is expected at these levels."""
        return (self._regressors(level, design) * self.weights).sum(axis=-1)

    def with_slope(self, level: np.ndarray, design: Design) -> tuple[np.ndarray, np.ndarray]:
        """Return that, and its slope in the level."""
        value = self.at(level, design)
        return value, (self.at(level + _LEVEL_STEP, design) - value) / _LEVEL_STEP

    def _regressors(self, level: np.ndarray, design: Design) -> np.ndarray:
        values = self.basis(level, self.spans[design.classes, None])
        by_class = values[:, :, None] * np.eye(len(self.spans))[design.classes, None, :, None]
        covariates = np.repeat(design.dispersion[:, None], level.shape[1], axis=1)
        return np.concatenate([by_class.reshape(*level.shape, -1), covariates], axis=-1)

    def _stepped(self, regressors: np.ndarray, score: np.ndarray, information: np.ndarray, priors: Priors) -> "Trends":
        """Take a Newton step in each unit's weights, and in the shared ones around which they scatter."""
        by_unit = regressors.swapaxes(0, 1)
        gram = (by_unit * np.maximum(information, 0).T[..., None]).mT @ by_unit
        identity, tie = np.eye(gram.shape[1]), _UNIT_SD**-2
        target = np.einsum("ufb,fu->ub", by_unit, score) + (gram * self.weights[:, None]).sum(axis=-1)
        covariance = np.linalg.inv(gram + tie * identity)
        alone = np.einsum("uab,ub->ua", covariance, target)
        precision = identity / priors.s_w_gamma**2 + tie * (identity - tie * covariance).sum(axis=0)
        return replace(self, weights=alone + tie * covariance @ np.linalg.solve(precision, tie * alone.sum(axis=0)))
