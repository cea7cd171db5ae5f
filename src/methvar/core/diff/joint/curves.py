"""Step 2: each unit's likelihood of a feature's level with epsilon integrated out, and the other way round."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import expit, logit

from methvar.core.counts.summary import Summary, moments
from methvar.core.diff.grid import NODES, WIDTHS, Curves
from methvar.core.diff.lattice import consensus, on_lattice
from methvar.core.scmet.gaussian import Symmetric
from methvar.core.scmet.likelihood import BetaBinomial
from methvar.core.scmet.model import padded
from methvar.core.scmet.problem import Design
from methvar.core.scmet.svi import block_size
from methvar.core.scmet.trend import Basis, expected_dispersion, expected_level

from .baseline import Trend

NARROWEST_EPSILON_PRIOR = 0.6
"""Leaves room on the grid for the changed features of a group whose other features hug the trend."""
_LEVEL_SD_BETWEEN_UNITS = 1.0
"""Fixed, not estimated. It spans one feature's units and not all features, so it is under the default `s_mu`."""

# These only place the grid.
_CELLS_PER_PRECISION = np.array([[1], [6]])
"""Roughly how many cells add one to the precision of the level, and of epsilon."""
_LARGEST_START = 2.0
_MOST_NEWTON_STEPS = 10
_LEAST_CURVATURE, _WIDEST_GRID = 0.25, 1.2
"""A grid may double its width in a step, up to this multiple of the prior's standard deviation."""
_SETTLED_MOVE, _SETTLED_LOG_RATIO = 1.5, 0.69
"""It has settled once it moves by under so many standard deviations, and changes its width less than twofold."""


def side_curves(
    trend: Trend, pooled: list[Summary], design: Design, gaussian: list[bool]
) -> list[tuple[Curves, Curves]]:
    """Return the curves of each of a side's units.

    If there are several, the level's prior centres on their cells' mean rate, and epsilon's on their `consensus`.
    """
    near = None
    if len(pooled) > 1:
        levels, _, cells = np.array([moments(one) for one in pooled]).swapaxes(0, 1)
        near = np.stack([logit(np.average(expit(levels), axis=0, weights=cells + 1e-9)), np.zeros(levels.shape[1])])
        epsilons = [on_lattice(unit_curves(trend, one, design, near)[1], 0.0) for one in pooled]
        near[1] = consensus(epsilons, trend.s_gamma)
    return [unit_curves(trend, one, design, near, gaussian=rough) for one, rough in zip(pooled, gaussian, strict=True)]


def unit_curves(
    trend: Trend,
    summary: Summary,
    design: Design,
    near: np.ndarray | None = None,
    level_sd: np.ndarray | float = _LEVEL_SD_BETWEEN_UNITS,
    *,
    gaussian: bool = False,
) -> tuple[Curves, Curves]:
    """Return the curves of the level and of epsilon for one unit. `gaussian` keeps only their mode and width.

    The priors are the trend's, unless `near`, 2 x features, centres them on values that are known from other cells.
    The level then lies within about `level_sd` of its own.
    """
    level, dispersion, cells = moments(summary)
    sd = np.outer([trend.s_mu, max(trend.s_gamma, NARROWEST_EPSILON_PRIOR)], np.ones(len(level)))
    if near is None:
        near = np.stack([expected_level(trend.weights, design), np.zeros(len(level))])
    else:
        sd[0] = level_sd
    scale = (sd**-2 + cells / _CELLS_PER_PRECISION) ** -0.5
    level = np.where(cells > 0, level, near[0])
    excess = np.clip(dispersion - trend.at(level, design) - near[1], -_LARGEST_START, _LARGEST_START)
    centre, pieces = np.stack([level, near[1] + excess * (1 - (scale[1] / sd[1]) ** 2)]), []
    for at, _ in padded(len(level), block_size()):
        model = BetaBinomial.of(summary.take(at)), (trend.weights, design.take(at), trend.spans), trend.basis
        with jax.enable_x64(True):
            pieces.append(np.asarray(_curves(*model, near[:, at], sd[:, at], centre[:, at], scale[:, at], gaussian)))
    of_level, of_epsilon = (
        Curves(part[0], part[1], np.ascontiguousarray(part[3:].T), part[2])
        for part in np.concatenate(pieces, axis=-1)[..., : len(level)].swapaxes(0, 1)
    )
    return of_level, of_epsilon


@partial(jax.jit, static_argnames="basis")
def _curves(
    likelihood: BetaBinomial, trend: Any, basis: Basis, near: Any, sd: Any, centre: Any, scale: Any, gaussian: Any
) -> Any:
    """Return the grid's centre and scale, the posterior mean and the values at the nodes, each 2 x features."""

    def axes(centre: Any, scale: Any, nodes: np.ndarray) -> tuple[Any, Any]:
        points = centre + scale * nodes[:, None, None]
        return points, -0.5 * ((points - near) / sd) ** 2

    def surface(points: Any, log_prior: Any) -> Any:
        """Return the log posterior as levels x epsilons x features."""
        weights, design, spans = trend
        dispersion = expected_dispersion(points[:, 0], weights, design, spans, basis)[:, None] + points[:, 1]
        log_likelihood = jax.vmap(jax.vmap(likelihood.log_prob, (None, 0)))(points[:, 0], dispersion)
        return log_likelihood + log_prior[:, None, 0] + log_prior[:, 1]

    def newton(state: tuple[Any, ...]) -> tuple[Any, ...]:
        """Move the grid by finite differences over its own width, in steps of at most one logit that shorten."""
        centre, scale, step, _ = state
        f = surface(*axes(centre, scale, np.arange(-1.0, 2)))
        mixed = (f[2, 0] + f[0, 2] - f[0, 0] - f[2, 2]) / 4
        curvature = Symmetric(2 * f[1, 1] - f[0, 1] - f[2, 1], mixed, 2 * f[1, 1] - f[1, 0] - f[1, 2])
        covariance = curvature.floored(_LEAST_CURVATURE).inverse()
        move = scale * jnp.stack(covariance.times((f[2, 1] - f[0, 1]) / 2, (f[1, 2] - f[1, 0]) / 2))
        new_scale = jnp.minimum(scale * jnp.sqrt(jnp.stack([covariance.aa, covariance.ee])), _WIDEST_GRID * sd)
        moved = jnp.abs(move) > _SETTLED_MOVE * new_scale
        rescaled = jnp.abs(jnp.log(new_scale / scale)) > _SETTLED_LOG_RATIO
        longest = jnp.maximum(jnp.abs(move).max(axis=0) * (1 + step / 4), 1)
        return centre + move / longest, new_scale, step + 1, (moved | rescaled).any()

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
