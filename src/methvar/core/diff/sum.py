"""Add log-likelihood curves that each lie on a grid of their own."""

import numba
import numpy as np
from scipy.special import softmax

from methvar._compile import compiled

from .curves import NODES, WIDTHS, Curves

_NEWTON_STEPS = 3
"""The sum is nearly a parabola, and its grid need only be roughly centred."""
_INVERSE_1, _INVERSE_2, _INVERSE_3 = (1 / (NODES[apart:] - NODES[:-apart]) for apart in (1, 2, 3))
"""One over the distance between nodes that lie one, two and three apart."""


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
    bend = abc + (from_a + from_b + from_c) * abcd
    # Past the last node a curve may go on falling, but never rises.
    beyond, bend = z - at, min(bend, 0.0)
    if slope * beyond > 0:
        return value, 0.0, 0.0
    return value + beyond * (slope + bend * beyond), slope + 2 * bend * beyond, bend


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
                _, slope, bend = _interpolate(values[part, row], (centre[row] - centres[part, row]) * stretch)
                gradient[row] += slope * stretch
                precision[row] -= 2 * bend * stretch**2
        centre += gradient / precision
        scale[:] = 1 / np.sqrt(precision)
    for part in parts:
        for row in range(len(centre)):
            y, stretch = values[part, row], inverse_scales[part, row]
            offset, ratio = (centre[row] - centres[part, row]) * stretch, scale[row] * stretch
            for node in range(len(NODES)):
                total[row, node] += _interpolate(y, offset + ratio * NODES[node])[0]
