"""Step 4: limit the evidence for a change by the number of cells that show it.

Real features have the odd cell in the opposite state, which the beta-binomial takes for overwhelming evidence.
"""

import numpy as np
from scipy.special import betaln

from methvar.core.counts.summary import Summary

from .curves import EPSILON
from .lattice import BROAD

_DF_PER_CELL = 1.5
"""More than one, since the binomial part of the variance is known, and epsilon has a prior."""
_ODD = 0.5
"""The chance of one more odd cell. The more carriers there are, the less they can be called odd."""


def chance_of_odd_cells(summary: Summary, rising: np.ndarray, parameter: int) -> np.ndarray:
    """Return the chance that the carriers of the rarer state would all fall where they explain the change.

    The two sides are the units at which `rising`, features x units, is positive and negative.
    """
    membership, points = np.stack([rising > 1e-6, rising < -1e-6], axis=1).astype(float), summary.nodes.points
    # A summary sums over k < y, for a cell's count y. There the terms 1 and 2k + 1 add up to y and to its square.
    by_unit = summary.weights[:, :, :, :2].sum(axis=2)
    sums, squares = (membership @ np.tensordot(by_unit, terms, 1) for terms in (1 + 0 * points, 2 * points + 1))
    rarer = sums.sum(axis=1).argmin(axis=1)
    cells = np.einsum("fsu,fu->fs", membership, summary.cells)
    carriers = np.minimum((sums**2 / np.maximum(squares, 1))[np.arange(len(rarer)), :, rarer], cells)
    log_chance = _log_choose(cells, carriers) - _log_choose(cells.sum(axis=1, keepdims=True), carriers)
    chance = np.exp(log_chance) * _ODD**carriers
    # Odd cells raise their side's variability, and its level if they are methylated.
    return np.where((rarer == 0) | (parameter == EPSILON), *chance.T)


def with_unknown_variance(likelihood: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Give the level's likelihood the tails of a t-test, given the `cells` of features x units.

    Each unit's curve allows for an error of its own in epsilon. These errors would average out over the units, although
    all share that of the feature's estimate.
    """
    half_df = _DF_PER_CELL * (cells.sum(axis=1, keepdims=True) + 1) / (1 - 1 / cells.shape[1]) / 2
    return np.exp(-half_df * np.log1p(np.log(likelihood.max(axis=1, keepdims=True) / likelihood) / half_df))


def limited(likelihood: np.ndarray, chance: np.ndarray) -> np.ndarray:
    """Raise the likelihood to a floor, so that features with odd cells do not shape the prior."""
    return likelihood + (chance * (likelihood @ BROAD))[:, None]


def _log_choose(n: np.ndarray, k: np.ndarray) -> np.ndarray:
    return -np.log(n + 1) - betaln(n - k + 1, k + 1)
