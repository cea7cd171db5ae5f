"""Log-likelihood curves that each lie on a small grid of their own, and their sums.

No grid can serve both three cells, whose likelihood is wide and skewed, and thousands of deeply covered ones. So each
feature's grid is centred on its mode and scaled to its curvature.
"""

from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import DTypeLike
from scipy.special import softmax

from methvar._compile import compiled

_STRETCH = 2.6
NODES = _STRETCH * np.sinh(np.arange(-4, 5) / _STRETCH)
"""In posterior standard deviations: one apart at the centre, and stretched to reach almost six."""
WIDTHS = np.cosh(np.arange(-4, 5) / _STRETCH)
"""The length of the axis that each node stands for."""

_NEWTON_STEPS = 3
"""A sum is nearly a parabola, and its grid need only be roughly centred."""
_INVERSE_1, _INVERSE_2, _INVERSE_3 = (1 / (NODES[apart:] - NODES[:-apart]) for apart in (1, 2, 3))
"""One over the distance between nodes that lie one, two and three apart."""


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

    def at(self, index: Any, dtype: DTypeLike | None = None) -> "Curves":
        """Index every field alike."""
        return Curves(*(np.ascontiguousarray(field[index], dtype) for field in self))


def summed(curves: Curves, parts: np.ndarray, sd: float) -> Curves:
    """Add the curves at `parts` of the first axis, on a grid around their common mode.

    `sd` is that of a normal prior around zero, which places the grid and gives the mean, but is not in the values.
    """
    result = Curves.flat(curves.centre.shape[1:])
    _add(curves.centre, 1 / curves.scale, curves.values, parts, sd, result.centre, result.scale, result.values)
    points = result.centre[:, None] + result.scale[:, None] * NODES
    mass = softmax(result.values - 0.5 * (points / sd) ** 2 + np.log(WIDTHS), axis=1)
    return result._replace(mean=(mass * points).sum(axis=1))


@numba.njit(inline="always")
def _interpolate(y: np.ndarray, z: float) -> tuple[float, float, float]:
    """Return the value, slope and half the curvature at `z` of the cubic through the four nodes around it.

    A parabola would misjudge the slope of every skewed curve in the same direction, and those errors add up.
    """
    a = np.uint64(0)  # unsigned indices spare the test for negative ones
    for node in range(2, len(NODES) - 2):
        a += np.uint64(z > NODES[node])
    b, c, d = a + np.uint64(1), a + np.uint64(2), a + np.uint64(3)
    # Newton's divided differences, named by their nodes.
    ab, bc, cd = (y[b] - y[a]) * _INVERSE_1[a], (y[c] - y[b]) * _INVERSE_1[b], (y[d] - y[c]) * _INVERSE_1[c]
    abc, bcd = (bc - ab) * _INVERSE_2[a], (cd - bc) * _INVERSE_2[b]
    abcd = (bcd - abc) * _INVERSE_3[a]
    at = min(max(z, NODES[0]), NODES[-1])
    from_a, from_b, from_c = at - NODES[a], at - NODES[b], at - NODES[c]
    value = y[a] + from_a * (ab + from_b * (abc + from_c * abcd))
    slope = ab + (from_a + from_b) * abc + (from_a * from_b + from_a * from_c + from_b * from_c) * abcd
    half_curvature = abc + (from_a + from_b + from_c) * abcd
    # Past the last node a curve may go on falling, but never rises.
    beyond, half_curvature = z - at, min(half_curvature, 0.0)
    if slope * beyond > 0:
        return value, 0.0, 0.0
    return value + beyond * (slope + half_curvature * beyond), slope + 2 * half_curvature * beyond, half_curvature


@compiled(fastmath=True)
def _add(
    centres: np.ndarray,
    inverse_scales: np.ndarray,
    values: np.ndarray,
    parts: np.ndarray,
    sd: float,
    centre: np.ndarray,
    scale: np.ndarray,
    total: np.ndarray,
) -> None:
    for _ in range(_NEWTON_STEPS):
        gradient, precision = -centre / sd**2, np.full(len(centre), 1 / sd**2)
        for part in parts:
            for row in range(len(centre)):
                stretch = inverse_scales[part, row]
                _, slope, half_curvature = _interpolate(values[part, row], (centre[row] - centres[part, row]) * stretch)
                gradient[row] += slope * stretch
                precision[row] -= 2 * half_curvature * stretch**2
        centre += gradient / precision
        scale[:] = 1 / np.sqrt(precision)
    for part in parts:
        for row in range(len(centre)):
            y, stretch = values[part, row], inverse_scales[part, row]
            offset, ratio = (centre[row] - centres[part, row]) * stretch, scale[row] * stretch
            for node in range(len(NODES)):
                total[row, node] += _interpolate(y, offset + ratio * NODES[node])[0]
