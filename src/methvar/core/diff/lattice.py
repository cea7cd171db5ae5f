"""Likelihoods on an even lattice of logits, where convolutions give the likelihood of a difference."""

from collections.abc import Iterable
from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np

from methvar._compile import compiled

from .grid import NODES, Curves

STEP = 0.1
POINTS = STEP * np.arange(-80, 81)
LAGS = STEP * np.arange(-160, 161)
"""The differences between two points."""

_NEGLIGIBLE = -25.0
_NARROWEST_PRIOR = 0.3
"""Keeps the factors of `difference` finite."""
_AGREEMENT = 0.4
"""Blurs the curves of a consensus, so that no narrow one overrules the others."""


def bump(x: np.ndarray, sd: np.ndarray | float) -> np.ndarray:
    """Return normal densities along the last axis, scaled to sum to one."""
    # The floor keeps products of conflicting curves above zero, and clear of slow denormal numbers.
    values = np.exp(np.maximum(-0.5 * (x / sd) ** 2, -60))
    return values / values.sum(axis=-1, keepdims=True)


SPIKE, BROAD = bump(LAGS, STEP / 100), bump(LAGS, 2.5)
"""Distributions of a difference: none at all, and any that is plausible."""


def on_lattice(curves: Curves, origin: np.ndarray | float) -> np.ndarray:
    """Return the likelihood around ``origin + POINTS``, as features x points, up to a factor per feature.

    A curve that is narrower than a step is shared between the two nearest points, which keeps its mean.
    """
    centre = np.clip(curves.centre - origin, POINTS[1], POINTS[-2])
    result = np.zeros((len(centre), len(POINTS)))
    values = curves.values - curves.values.max(axis=1, keepdims=True)
    _deposit((centre - POINTS[0]) / STEP, curves.scale / STEP, values, NODES, result)
    return result


@compiled()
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
                    slope_behind = (y[near] - y[back]) / (nodes[near] - nodes[back])
                    half_curvature = (slope - slope_behind) / (nodes[far] - nodes[back])
                    value = min(y[near] + (z - nodes[near]) * (slope + half_curvature * (z - nodes[far])), 1.0)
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


def difference(first: np.ndarray, second: np.ndarray, centre: np.ndarray, sd: float, share: float) -> np.ndarray:
    """Return the likelihood of `first` minus `second` at `LAGS`, given a normal prior on their weighted mean.

    With `share`, the weight of `first`, set by its part of the data, that mean says nothing about the difference.
    The result then holds whichever side has changed.
    """
    # The prior splits into a factor for each side and one for the lag.
    precision = max(sd, _NARROWEST_PRIOR) ** -2
    log_prior = np.maximum(-0.5 * precision * (POINTS - centre[:, None]) ** 2, -400)
    result = np.zeros((len(first), len(LAGS)))
    _correlate(first * np.exp(share * log_prior), second * np.exp((1 - share) * log_prior), result)
    result *= np.exp(0.5 * share * (1 - share) * precision * LAGS**2)
    return result


@compiled()
def _correlate(first: np.ndarray, second: np.ndarray, out: np.ndarray) -> None:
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
                lags = out[row, size - 1 + low - other :]
                for point in range(len(support)):
                    lags[point] += weight * support[point]


class Scaled(NamedTuple):
    """Likelihoods, features x points, with each row's scale kept apart so that long products do not underflow."""

    values: np.ndarray
    log_scale: Any = 0.0

    def normalised(self) -> "Scaled":
        """Bring each row's peak to one."""
        top = self.values.max(axis=1, keepdims=True) + 1e-290
        return Scaled(self.values * (1 / top), self.log_scale + np.log(top))

    def times(self, other: "Scaled") -> "Scaled":
        """Multiply."""
        return Scaled(self.values * other.values, self.log_scale + other.log_scale).normalised()

    @staticmethod
    def mixture(parts: list["Scaled"], weights: Iterable[float]) -> "Scaled":
        """Add likelihoods with these weights, which sum to one."""
        if len(parts) == 1:
            return parts[0]
        top = np.max([part.log_scale for part in parts], axis=0)
        terms = (weight * np.exp(one.log_scale - top) * one.values for weight, one in zip(weights, parts, strict=True))
        return Scaled(reduce(np.add, terms), top)


def product(factors: Iterable[Scaled]) -> Scaled:
    """Multiply one or more likelihoods."""
    return reduce(Scaled.times, factors)


def blur(lattice: np.ndarray, sd: float) -> np.ndarray:
    """Return the likelihood of a value from which each curve's own departs normally, by `sd`."""
    return lattice @ _kernel(sd)


@cache
def _kernel(sd: float) -> np.ndarray:
    return bump(POINTS - POINTS[:, None], sd).T


def consensus(lattices: list[np.ndarray], sd: float) -> np.ndarray:
    """Return the value on which curves roughly agree, under a normal prior around zero."""
    density = product([Scaled(bump(POINTS, sd)), *(Scaled(blur(one, _AGREEMENT)) for one in lattices)]).values
    return density @ POINTS / density.sum(axis=1)
