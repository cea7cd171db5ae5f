"""Step 2: each unit's likelihood of a feature's level with epsilon integrated out, and the other way round.

No grid can serve both three cells, whose likelihood is wide and skewed, and thousands of deeply covered ones. So each
curve has a few nodes of its own, centred on its mode and scaled to its curvature.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numba
import numpy as np
from scipy.special import expit, log_expit

from methvar._compile import compiled
from methvar.core.counts.summary import Summary

LEVEL, EPSILON = PARAMETERS = range(2)
_REACH = 4
NODES = np.arange(-_REACH, _REACH + 1.0)
_NODE_SPACING = 1.3
"""In posterior standard deviations, so that a curve reaches over five of them."""
_MOST_STEPS = 12
_MOST_CORRELATION = 0.85
"""Between the two parameters. Far from a narrow mode the surface is a saddle, on which steps would overshoot."""
_LEAST_PRECISION = 0.5
"""As a share of the prior's. Few cells can give a likelihood that curves upwards."""


class Curves(NamedTuple):
    """Log-likelihoods of features x units, and their slopes per node, at ``centre + spacing * NODES``."""

    centre: np.ndarray
    spacing: np.ndarray
    values: np.ndarray
    slopes: np.ndarray

    def take(self, features: np.ndarray | slice) -> "Curves":
        """Keep these features."""
        return Curves(*(np.ascontiguousarray(field[features]) for field in self))


@numba.njit(inline="always")
def interpolate(curves: Curves, feature: int, unit: int, x: float) -> tuple[float, float, float]:
    """Return a curve's value, slope and negative curvature at `x`, from the cubic between the nodes around it."""
    stretch = 1 / curves.spacing[feature, unit]
    position = (x - curves.centre[feature, unit]) * stretch + _REACH
    inside = min(max(position, 0.0), 2.0 * _REACH)
    node = min(np.uint64(inside), np.uint64(2 * _REACH - 1))  # unsigned indices spare the test for negative ones
    t, after = inside - node, node + np.uint64(1)
    start, first = curves.values[feature, unit, node], curves.slopes[feature, unit, node]
    rise, last = curves.values[feature, unit, after] - start, curves.slopes[feature, unit, after]
    square, cube = 3 * rise - 2 * first - last, first + last - 2 * rise
    value, slope = start + t * (first + t * (square + t * cube)), first + t * (2 * square + 3 * t * cube)
    # Past its ends a curve goes on as the parabola that has this slope there and is flat at the centre.
    beyond = position - inside
    bend = abs(slope) / _REACH if beyond != 0 else -2 * square - 6 * t * cube
    return value + beyond * (slope - 0.5 * bend * beyond), (slope - bend * beyond) * stretch, bend * stretch**2


def binomial_curves(hits: np.ndarray, misses: np.ndarray) -> Curves:
    """Return curves of the level for these independent counts, each features x units."""
    rate = (hits.sum(axis=1, keepdims=True) + 0.25) / ((hits + misses).sum(axis=1, keepdims=True) + 0.5)
    centre = np.log((hits + rate) / (misses + 1 - rate))
    spacing = _NODE_SPACING / np.sqrt(1 + (hits + misses) * expit(centre) * expit(-centre))
    points = centre[..., None] + spacing[..., None] * NODES
    hits, misses, log_rate = hits[..., None], misses[..., None], log_expit(points)
    slopes = (hits - (hits + misses) * np.exp(log_rate)) * spacing[..., None]
    return Curves(centre, spacing, (hits + misses) * log_rate - misses * points, slopes)


class Surface(NamedTuple):
    """The beta-binomial likelihoods of features x units, flattened along the last axis, in the level and epsilon.

    Logit gamma is ``intercept + slope * level + epsilon``: the trend is taken as straight around a unit's own level.
    """

    weights: np.ndarray
    k: np.ndarray
    offsets: np.ndarray
    intercept: np.ndarray
    slope: np.ndarray

    @classmethod
    def of(cls, summary: Summary, level: np.ndarray, trend: np.ndarray, slope: np.ndarray) -> "Surface":
        """View a summary of units, whose trend has this value and slope at `level`."""
        weights = np.ascontiguousarray(np.moveaxis(summary.weights.reshape(-1, *summary.weights.shape[2:]), 0, -1))
        return cls(weights, summary.nodes.points, summary.offsets, (trend - slope * level).ravel(), slope.ravel())

    def derivatives(self, point: np.ndarray) -> np.ndarray:
        """Return the two slopes, the two negative curvatures and the mixed one at `point`, which is 2 x entries."""
        odds, spread = np.exp(point[LEVEL]), np.exp(self.intercept + self.slope * point[LEVEL] + point[EPSILON])
        found = np.zeros((5, len(odds)))
        for weights, offset in zip(self.weights, self.offsets, strict=True):
            _add_derivatives(weights, self.k, odds * np.exp(offset), spread, self.slope, *found)
        return found

    def curves(self, parameter: int, start: list[np.ndarray], centres: list[np.ndarray], sd: Sequence[Any]) -> Curves:
        """Trace the likelihood of `parameter`, with the other integrated out by Laplace's method.

        `start`, and the `centres` and `sd` of the normal priors, have an entry for each of the two. The parameter's own
        prior only places the nodes.
        """
        other, shape, centre = 1 - parameter, start[0].shape, np.reshape(centres, (2, -1))

        def profile(point: np.ndarray) -> tuple[np.ndarray, ...]:
            """Move the other parameter towards its mode. Return the slope and negative curvature that are left."""
            found = self.derivatives(point)
            precision = np.maximum(found[2 + other] + sd[other] ** -2, _LEAST_PRECISION * sd[other] ** -2)
            move = np.clip((found[other] - (point[other] - centre[other]) / sd[other] ** 2) / precision, -1, 1)
            point[other] += move
            own_precision = np.maximum(found[2 + parameter], 0) + sd[parameter] ** -2
            largest = _MOST_CORRELATION * np.sqrt(precision * own_precision)
            mixed = np.clip(found[4], -largest, largest)
            drift = -mixed / precision
            return found[parameter] - mixed * move, found[2 + parameter] + mixed * drift, precision, drift

        def advance(point: np.ndarray, move: np.ndarray, drift: np.ndarray) -> None:
            point[parameter] += move
            point[other] += np.clip(drift * move, -1, 1)

        mode = np.reshape(start, (2, -1))
        for step in range(_MOST_STEPS):
            slope, bend, _, drift = profile(mode)
            precision = np.maximum(bend, 0) + sd[parameter] ** -2
            pull = (centre[parameter] - mode[parameter]) / sd[parameter] ** 2
            move = (slope + pull) / precision
            advance(mode, move / np.maximum(np.abs(move) * (1 + step / 2), 1), drift)
            if step and np.max(move**2 * precision) < 1:
                break
        spacing, found = _NODE_SPACING / np.sqrt(precision), np.zeros((len(NODES), 4, mode.shape[1]))
        found[_REACH] = profile(mode)
        for direction in (-1, 1):
            point = mode.copy()
            for node in _REACH + direction * np.arange(1, _REACH + 1):
                advance(point, direction * spacing, found[node - direction, 3])
                found[node] = profile(point)

        # The trapezoid rule with its end correction turns slopes into values, so no logarithm of a count is needed.
        slopes, bends, log_width = found[:, 0] * spacing, found[:, 1] * spacing**2, -0.5 * np.log(found[:, 2])
        rises = (slopes[1:] + slopes[:-1]) / 2 + (bends[1:] - bends[:-1]) / 12
        values = np.cumsum(np.insert(rises, 0, 0, axis=0), axis=0) + log_width
        slopes += np.gradient(log_width, axis=0)
        at_nodes = (np.ascontiguousarray(part.T).reshape(*shape, -1) for part in (values, slopes))
        return Curves(mode[parameter].reshape(shape), spacing.reshape(shape), *at_nodes)


@compiled(fastmath=True, error_model="numpy")
def _add_derivatives(
    weights: np.ndarray,
    k: np.ndarray,
    odds: np.ndarray,
    spread: np.ndarray,
    trend_slope: np.ndarray,
    by_level: np.ndarray,
    by_epsilon: np.ndarray,
    level_bend: np.ndarray,
    epsilon_bend: np.ndarray,
    mixed_bend: np.ndarray,
) -> None:
    """Differentiate ``hits log(mu + k t) + misses log(1 - mu + k t) - totals log(1 + k t)``, summed over k."""
    unmethylated = 1 / (1 + odds)
    for node in range(len(k)):
        hits, misses, totals = weights[0, node], weights[1, node], weights[2, node]
        for at in range(len(odds)):
            mu, kt = odds[at] * unmethylated[at], k[node] * spread[at]
            inverse = 1 / ((mu + kt) * (unmethylated[at] + kt) * (1 + kt))
            p, q = inverse * (unmethylated[at] + kt) * (1 + kt), inverse * (mu + kt) * (1 + kt)
            r = inverse * (mu + kt) * (unmethylated[at] + kt)
            hp, mq, nr, variance = hits[at] * p, misses[at] * q, totals[at] * r, mu * unmethylated[at]
            # In logit mu (a) and logit gamma (g), and then along the trend.
            a, g = variance * (hp - mq), kt * (hp + mq - nr)
            aa = variance**2 * (hp * p + mq * q) - (1 - 2 * mu) * a
            ag, gg = variance * kt * (hp * p - mq * q), kt**2 * (hp * p + mq * q - nr * r) - g
            by_level[at] += a + trend_slope[at] * g
            by_epsilon[at] += g
            level_bend[at] += aa + trend_slope[at] * (2 * ag + trend_slope[at] * gg)
            epsilon_bend[at] += gg
            mixed_bend[at] += ag + trend_slope[at] * gg
