"""Each feature's mean and overdispersion, and from them the weighted entries that factors are fitted to."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from methvar._compile import compiled
from methvar.core.counts.summary import Summary, moments
from methvar.core.counts.tiles import TILE_ENTRIES, Tile, even_spans

from .factors import Entries

# Each feature's moment estimate of gamma is mixed with this many cells' worth of the average one.
_GAMMA_PRIOR_CELLS = 20


def variation(summary: Summary) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return each feature's logit mean, its gamma, the number of cells that tell of gamma, and whether it varies."""
    level, dispersion, cells = moments(summary)
    hits, misses, sites = summary.totals()[:, :, 0]
    # Cells with one site say nothing of gamma.
    return level, expit(dispersion), np.minimum(cells, sites - cells), (cells > 1) & (hits > 0) & (misses > 0)


class Baseline(NamedTuple):
    """Each feature's logit mean and overdispersion."""

    level: np.ndarray
    gamma_per_variance: np.ndarray
    """Variation that is constant on the logit scale makes gamma proportional to p (1 - p)."""

    @classmethod
    def pooled(cls, level: np.ndarray, gamma: np.ndarray, known: np.ndarray) -> "Baseline":
        """Draw the gammas of `variation` towards their average."""
        average = gamma @ known / max(known.sum(), 1)
        gamma = (known * gamma + _GAMMA_PRIOR_CELLS * average) / (known + _GAMMA_PRIOR_CELLS)
        return cls(level, np.divide(gamma, expit(level) * expit(-level), dtype=np.float32))

    def entries(self, expected: np.ndarray, tile: Tile) -> Entries:
        """Return a tile's working residuals from the `expected` rates, weighted by their beta-binomial precision."""
        entries = np.empty((2, *tile.cov.shape), np.float32)
        _fill(*map(np.ascontiguousarray, (tile.mc, tile.cov, expected)), self.gamma_per_variance[tile.cols], *entries)
        return Entries(*entries)


@compiled(error_model="numpy")
def _fill(
    mc: np.ndarray,
    cov: np.ndarray,
    expected: np.ndarray,
    gamma_per_variance: np.ndarray,
    weight: np.ndarray,
    weighted: np.ndarray,
) -> None:
    one = np.float32(1)
    for row in range(len(cov)):
        rates = expected[row % len(expected)]  # one row may serve all cells
        for col in range(len(rates)):
            total, variance = np.float32(cov[row, col]), rates[col] * (one - rates[col])
            worth = one / (one + (total - one) * min(gamma_per_variance[col] * variance, np.float32(0.999)))
            weight[row, col] = total * variance * worth
            weighted[row, col] = (np.float32(mc[row, col]) - total * rates[col]) * worth


def bands(mc: np.ndarray, cov: np.ndarray) -> list[Tile]:
    """Cut counts into bands of rows that stay in cache."""
    height = max(TILE_ENTRIES // 16 // max(cov.shape[1], 1), 1)
    return [Tile(rows, slice(None), mc[rows], cov[rows]) for rows in even_spans(len(cov), height)]
