"""Each feature's likelihood in its level and in its epsilon, the other integrated out, on a grid of its own.

A grid shared by all features cannot serve both three cells, whose likelihood is wide and skewed, and thousands of
deeply covered ones. So each feature's grid is centred on its mode and scaled to its curvature.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike

from methvar.core.counts.summary import Summary, moments
from methvar.core.scmet.gaussian import Symmetric
from methvar.core.scmet.likelihood import BetaBinomial
from methvar.core.scmet.model import padded
from methvar.core.scmet.problem import Design, Priors, Problem
from methvar.core.scmet.svi import block_size, fit_svi
from methvar.core.scmet.trend import Basis

_STEPS = np.arange(-4, 5) / 2.6
NODES = 2.6 * np.sinh(_STEPS)
"""In posterior standard deviations: one apart at the centre, and reaching almost six."""
WIDTHS = np.cosh(_STEPS)
"""The stretch of the axis that each node stands for."""

# Leaves room on the grid for the changed features of a group whose other features hug the trend.
NARROWEST_EPSILON_PRIOR = 0.6
_LEVEL_SD_BETWEEN_UNITS = 1.0
_MOST_NEWTON_STEPS = 10
_MOST_TREND_STEPS = 30


class Curves(NamedTuple):
    """Log-likelihoods, features x nodes, at ``centre + scale * NODES``, and the posterior mean."""

    centre: np.ndarray
    scale: np.ndarray
    values: np.ndarray
    mean: np.ndarray

    @classmethod
    def flat(cls, shape: tuple[int, ...], dtype: DTypeLike = float) -> "Curves":
        """Return the curves of no data."""
        values = np.zeros((*shape, len(NODES)), dtype)
        return cls(np.zeros(shape, dtype), np.ones(shape, dtype), values, np.zeros(shape, dtype))


class _Prior(NamedTuple):
    level: Any
    span: Any
    trend_weights: Any
    covariates: Any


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
        """Fit the scMET model to a sample of features. The global parameters settle long before the last feature."""
        problem = Problem.of(BetaBinomial.of(summary), moments(summary), design, basis, priors)
        fit = fit_svi(problem, max_steps=_MOST_TREND_STEPS)
        if not np.isfinite(fit.shared).all():
            raise ValueError(
                "A group's trend could not be fitted. Drop thinly covered features with `methvar.pp.filter`."
            )
        return cls(basis, problem.spans, fit.weights, priors.s_mu, fit.s_gamma)

    def prior(self, design: Design) -> _Prior:
        """Spell the parameters out for each feature."""
        ends = [design.mean.shape[1], len(self.weights) - design.dispersion.shape[1]]
        w_mu, w_trend, w_covariates = np.split(self.weights, ends)
        w_trend = w_trend.reshape(len(self.spans), -1)[design.classes]
        return _Prior(design.mean @ w_mu, self.spans[design.classes], w_trend, design.dispersion @ w_covariates)

    def at(self, level: np.ndarray, design: Design) -> np.ndarray:
        """Return the logit overdispersion that is expected at these levels."""
        return _trend(self.basis, self.prior(design), level)

    def curves(
        self,
        summary: Summary,
        design: Design,
        *,
        near: np.ndarray | None = None,
        level_sd: np.ndarray | float = _LEVEL_SD_BETWEEN_UNITS,
        gaussian: bool = False,
    ) -> tuple[Curves, Curves]:
        """Return the curves of the level and of epsilon for one group. `gaussian` keeps only their mode and width.

        `near`, 2 x features, centres the priors on values that are known from other cells, and the level lies within
        about `level_sd` of its own.
        """
        level, dispersion, cells = moments(summary)
        prior = self.prior(design)
        sd = np.outer([self.s_mu, max(self.s_gamma, NARROWEST_EPSILON_PRIOR)], np.ones(len(level)))
        if near is None:
            near = np.stack([prior.level, np.zeros(len(level))])
        else:
            sd[0] = level_sd
        scale = (sd**-2 + cells / np.array([[1], [6]])) ** -0.5
        level = np.where(cells > 0, level, near[0])
        excess = np.clip(dispersion - _trend(self.basis, prior, level) - near[1], -2, 2)
        centre, pieces = np.stack([level, near[1] + excess * (1 - (scale[1] / sd[1]) ** 2)]), []
        for at, _ in padded(len(level), block_size()):
            block = BetaBinomial.of(summary.take(at)), _Prior(*(part[at] for part in prior)), near[:, at], sd[:, at]
            with jax.enable_x64(True):
                pieces.append(np.asarray(_curves(*block, centre[:, at], scale[:, at], gaussian, self.basis)))
        of_level, of_epsilon = (
            Curves(part[0], part[1], np.ascontiguousarray(part[3:].T), part[2])
            for part in np.concatenate(pieces, axis=-1)[..., : len(level)].swapaxes(0, 1)
        )
        return of_level, of_epsilon


def _trend(basis: Basis, prior: _Prior, level: Any) -> Any:
    return (basis(level, prior.span) * prior.trend_weights).sum(axis=-1) + prior.covariates


@partial(jax.jit, static_argnames="basis")
def _curves(
    likelihood: BetaBinomial, prior: _Prior, near: Any, sd: Any, centre: Any, scale: Any, gaussian: Any, basis: Basis
) -> Any:
    """Return the grid's centre and scale, the posterior mean and the values at the nodes, each 2 x features."""

    def axes(centre: Any, scale: Any, nodes: np.ndarray) -> tuple[Any, Any]:
        points = centre + scale * nodes[:, None, None]
        return points, -0.5 * ((points - near) / sd) ** 2

    def surface(points: Any, log_prior: Any) -> Any:
        """Return the log posterior as levels x epsilons x features."""
        dispersion = _trend(basis, prior, points[:, 0])[:, None] + points[:, 1]
        log_likelihood = jax.vmap(jax.vmap(likelihood.log_prob, (None, 0)))(points[:, 0], dispersion)
        return log_likelihood + log_prior[:, None, 0] + log_prior[:, 1]

    def newton(state: tuple[Any, ...]) -> tuple[Any, ...]:
        centre, scale, step, _ = state
        f = surface(*axes(centre, scale, np.arange(-1.0, 2)))
        twist = (f[2, 0] + f[0, 2] - f[0, 0] - f[2, 2]) / 4
        curvature = Symmetric(2 * f[1, 1] - f[0, 1] - f[2, 1], twist, 2 * f[1, 1] - f[1, 0] - f[1, 2])
        covariance = curvature.floored(0.25).inverse()
        move = scale * jnp.stack(covariance.times((f[2, 1] - f[0, 1]) / 2, (f[1, 2] - f[1, 0]) / 2))
        new_scale = jnp.minimum(scale * jnp.sqrt(jnp.stack([covariance.aa, covariance.ee])), 1.2 * sd)
        unsettled = (jnp.abs(move) > 1.5 * new_scale) | (jnp.abs(jnp.log(new_scale / scale)) > 0.69)
        longest = jnp.maximum(jnp.abs(move).max(axis=0) * (1 + step / 4), 1)
        return centre + move / longest, new_scale, step + 1, unsettled.any()

    centre, scale, _, _ = jax.lax.while_loop(
        lambda state: state[3] & (state[2] < _MOST_NEWTON_STEPS), newton, (centre, scale, 0, True)
    )
    (points, log_prior), widths = axes(centre, scale, NODES), WIDTHS[:, None]

    def integrated() -> Any:
        log_posterior = surface(points, log_prior)
        density = jnp.exp(jnp.maximum(log_posterior - log_posterior.max(axis=(0, 1)), -300))
        return jnp.stack([(density * widths).sum(axis=1), (density * widths[:, None]).sum(axis=0)], axis=1)

    marginal = jax.lax.cond(gaussian, lambda: np.exp(-0.5 * NODES[:, None, None] ** 2) + 0 * points, integrated)
    mass = marginal * widths[:, None]
    mean = (mass * points).sum(axis=0) / mass.sum(axis=0)
    return jnp.concatenate([jnp.stack([centre, scale, mean]), jnp.log(marginal) - log_prior])
