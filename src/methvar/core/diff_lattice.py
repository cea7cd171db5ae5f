"""Likelihoods on an even lattice of logits, where convolutions give the likelihood of a difference."""

import numba
import numpy as np

from .diff_curves import NODES, Curves

STEP = 0.1
POINTS = STEP * np.arange(-80, 81)
LAGS = STEP * np.arange(-160, 161)
"""The differences between two points."""

_NEGLIGIBLE = -25.0


def bump(x: np.ndarray, sd: np.ndarray | float) -> np.ndarray:
    """Return normal densities along the last axis, scaled to sum to one."""
    # The floor keeps products of conflicting curves above zero, and clear of slow denormal numbers.
    values = np.exp(np.maximum(-0.5 * (x / sd) ** 2, -60))
    return values / values.sum(axis=-1, keepdims=True)


def on_lattice(curves: Curves, origin: np.ndarray | float) -> np.ndarray:
    """Return the likelihood around ``origin + POINTS``, as features x points, up to a factor per feature.

    A curve that is narrower than a step is shared between the two nearest points, which keeps its mean.
    """
    centre = np.clip(curves.centre - origin, POINTS[1], POINTS[-2])
    result = np.zeros((len(centre), len(POINTS)))
    values = curves.values - curves.values.max(axis=1, keepdims=True)
    _deposit((centre - POINTS[0]) / STEP, curves.scale / STEP, values, NODES, result)
    return result


@numba.njit(nogil=True, cache=True)
def _deposit(centre: np.ndarray, scale: np.ndarray, values: np.ndarray, nodes: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(out)):
        parts, y = int(np.ceil(1 / scale[row])), values[row]
        for direction in (-1, 1):
            sample, node = int(centre[row] * parts) + (direction > 0), len(nodes) // 2
            while 0 <= sample < (out.shape[1] - 1) * parts:
                z = (sample / parts - centre[row]) / scale[row]
                if 0 < node < len(nodes) - 1:
                    while 0 < node < len(nodes) - 1 and direction * (z - nodes[node + direction]) > 0:
                        node += direction
                if 0 < node < len(nodes) - 1:
                    near, far, back = node, node + direction, node - direction
                    slope = (y[far] - y[near]) / (nodes[far] - nodes[near])
                    bend = (slope - (y[near] - y[back]) / (nodes[near] - nodes[back])) / (nodes[far] - nodes[back])
                    value = min(y[near] + (z - nodes[near]) * (slope + bend * (z - nodes[far])), 1.0)
                else:
                    # Past the last node the curve runs straight and never rises, which errs towards no difference.
                    fall = max(y[node - direction] - y[node], 0.0) / (nodes[node] - nodes[node - direction])
                    value = y[node] - fall * (z - nodes[node])
                    if value < _NEGLIGIBLE:
                        break
                point, share = sample // parts, sample % parts / parts
                mass = np.exp(max(value, 2 * _NEGLIGIBLE)) / parts
                out[row, point] += mass * (1 - share)
                out[row, point + 1] += mass * share
                sample += direction


def difference(first: np.ndarray, second: np.ndarray, centre: np.ndarray, sd: float) -> np.ndarray:
    """Return the likelihood of `first` minus `second` at `LAGS`, given a normal prior on the value midway."""
    result = np.zeros((len(first), len(LAGS)))
    # One prior serves all features, moved along by a whole number of half steps.
    midway = bump(STEP / 2 * np.arange(1 - len(LAGS), len(LAGS)), sd)
    starts = len(POINTS) - 1 - np.rint(np.clip(centre, POINTS[0], POINTS[-1]) * 2 / STEP).astype(np.intp)
    _correlate(first, second, midway, starts, result)
    return result


@numba.njit(nogil=True, cache=True)
def _correlate(first: np.ndarray, second: np.ndarray, midway: np.ndarray, starts: np.ndarray, out: np.ndarray) -> None:
    size = first.shape[1]
    for row in range(len(out)):
        low, high = 0, size
        while low < high and first[row, low] == 0:
            low += 1
        while low < high and first[row, high - 1] == 0:
            high -= 1
        support = first[row, low:high]
        for other in range(size):
            weight = second[row, other]
            if weight > 0:
                prior, lags = midway[starts[row] + low + other :], out[row, size - 1 + low - other :]
                for point in range(len(support)):
                    lags[point] += weight * support[point] * prior[point]


class Product:
    """A product of many likelihoods, features x points, with each row's scale kept apart so that none underflows."""

    def __init__(self) -> None:
        self.values: np.ndarray = np.ones((1, 1))
        self.log_scale: np.ndarray = np.zeros((1, 1))

    def times(self, factor: np.ndarray, log_scale: np.ndarray | float = 0.0) -> "Product":
        """Multiply in place."""
        self.values = self.values * factor
        top = self.values.max(axis=1, keepdims=True) + 1e-290
        self.values /= top
        self.log_scale = self.log_scale + log_scale + np.log(top)
        return self
