"""Calls as residuals in small tiles, net of the tile's mean and each cell's level: "Tiles" in docs/regions.md."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d

from methvar._compile import compiled

TILE = 200
# Sites of one tile mostly come from one read, so n of them count as n / (1 + (n - 1) * this).
_TILE_CORRELATION = 0.2
# A tile's mean leans on that of its surroundings as if they gave it this many more sites.
_PSEUDO_SITES = 2.0
_SURROUNDINGS = 9
_MEAN_BINS = 12
# Without a cap, a shift that is due to a few strong regions would be explained away as global.
_STEEPEST = 2.0
# Shifts are shrunk towards 0, and slopes towards 1, as by this much exposure.
_SHIFT_PRIOR, _SLOPE_PRIOR = 10, 1


class Calls(NamedTuple):
    """Sites of one chromosome. Within a tile, the sites of one cell must not be interleaved with another's."""

    cell: np.ndarray
    pos: np.ndarray
    methylated: np.ndarray


class Tiles(NamedTuple):
    """Entries ``indptr[t]:indptr[t + 1]`` are the cells that cover tile ``t``."""

    indptr: np.ndarray
    cell: np.ndarray
    weight: np.ndarray
    """Effective number of sites."""
    residual: np.ndarray
    """Rate minus expected rate, times `weight`."""
    total: np.ndarray
    """Per tile, the sum of `weight`."""
    mean: np.ndarray
    slope: np.ndarray
    """Per tile, how far its rate moves with a cell's global level."""
    shift: np.ndarray
    """Per cell, that level."""


class Levels(NamedTuple):
    """A cell's expected rate in a tile is the tile's mean plus ``shift[cell] * slope[bin of that mean]``."""

    shift: np.ndarray
    slope: np.ndarray

    @classmethod
    def flat(cls, n_cells: int) -> "Levels":
        """Make all cells alike."""
        return cls(np.zeros(n_cells, np.float32), np.ones(_MEAN_BINS, np.float32))


def make_tiles(calls: Calls, origin: int, n_tiles: int, levels: Levels) -> Tiles:
    """Bin the calls, all of which lie in `n_tiles` tiles from position `origin`."""
    indptr, cell, weight, hits, total, methylated = _bin(*calls, origin, n_tiles)
    around = uniform_filter1d(methylated, _SURROUNDINGS) / np.maximum(uniform_filter1d(total, _SURROUNDINGS), 1e-3)
    mean = np.clip((methylated + _PSEUDO_SITES * around) / (total + _PSEUDO_SITES), 0, 1)
    tiles = Tiles(indptr, cell, weight, hits, total, mean, levels.slope[_mean_bin(mean)], levels.shift)
    _subtract_expected(tiles)  # which turns the hits into residuals, in place
    return tiles


def level_sums(tiles: Tiles) -> np.ndarray:
    """Sum residuals, and the exposure to a shift, by cell and bin of the mean. `tiles` must have flat levels."""
    sums = np.zeros((2, len(tiles.shift), _MEAN_BINS))
    _add_level_sums(tiles, _mean_bin(tiles.mean), sums)
    return sums


def fit_levels(parts: Iterable[np.ndarray]) -> Levels:
    """Learn each cell's shift, and how it depends on a tile's mean, from `level_sums`.

    Learning the dependence covers shifts on the logit scale, proportional losses and failed conversion alike.
    """
    residual, exposure = np.asarray(sum(parts))
    shift = residual.sum(axis=1) / (exposure.sum(axis=1) + _SHIFT_PRIOR)
    slope = np.clip((shift @ residual + _SLOPE_PRIOR) / (shift**2 @ exposure + _SLOPE_PRIOR), 0, _STEEPEST)
    shift = residual.sum(axis=1) / (exposure @ slope + _SHIFT_PRIOR)
    return Levels(shift.astype(np.float32), slope.astype(np.float32))


def _mean_bin(mean: np.ndarray) -> np.ndarray:
    return np.minimum((mean * _MEAN_BINS).astype(np.uint8), _MEAN_BINS - 1)


@compiled(error_model="numpy")
def _bin(
    cells: np.ndarray, pos: np.ndarray, is_methylated: np.ndarray, origin: int, n_tiles: int
) -> tuple[np.ndarray, ...]:
    ends = np.zeros(n_tiles + 1, np.int64)
    for site in range(len(pos)):
        ends[(pos[site] - origin) // TILE + 1] += 1
    for tile in range(n_tiles):
        ends[tile + 1] += ends[tile]
    # A counting sort by tile, with the state in the lowest bit. Entries then overwrite the sites that they sum.
    cell = np.empty(len(pos), np.int32)
    for site in range(len(pos)):
        tile = (pos[site] - origin) // TILE
        cell[ends[tile]] = 2 * cells[site] + is_methylated[site]
        ends[tile] += 1

    indptr = np.zeros(n_tiles + 1, np.int64)
    weight, value = np.empty(len(pos), np.float32), np.empty(len(pos), np.float32)
    total, methylated = np.zeros(n_tiles, np.float32), np.zeros(n_tiles, np.float32)
    site = entry = 0
    for tile in range(n_tiles):
        while site < ends[tile]:
            owner, n, hits = cell[site] >> 1, 0, 0
            while site < ends[tile] and cell[site] >> 1 == owner:
                n, hits, site = n + 1, hits + (cell[site] & 1), site + 1
            discount = 1 / (1 + (n - 1) * _TILE_CORRELATION)
            cell[entry], weight[entry], value[entry] = owner, n * discount, hits * discount
            total[tile] += weight[entry]
            methylated[tile] += value[entry]
            entry += 1
        indptr[tile + 1] = entry
    return indptr, cell[:entry], weight[:entry], value[:entry], total, methylated


@compiled(error_model="numpy")
def _subtract_expected(tiles: Tiles) -> None:
    indptr, cell, weight, residual, total, mean, slope, shift = tiles
    for tile in range(len(mean)):
        # The tile's mean already holds the shifts of the cells that happen to cover it.
        included = 0.0
        for entry in range(indptr[tile], indptr[tile + 1]):
            included += weight[entry] * shift[cell[entry]]
        included /= total[tile] + _PSEUDO_SITES
        for entry in range(indptr[tile], indptr[tile + 1]):
            residual[entry] -= weight[entry] * (mean[tile] + slope[tile] * (shift[cell[entry]] - included))


@compiled(error_model="numpy")
def _add_level_sums(tiles: Tiles, bins: np.ndarray, sums: np.ndarray) -> None:
    indptr, cell, weight, residual, total = tiles[:5]
    for tile in range(len(bins)):
        for entry in range(indptr[tile], indptr[tile + 1]):
            leverage = weight[entry] / (total[tile] + _PSEUDO_SITES)  # the share of a shift that the mean absorbs
            sums[0, cell[entry], bins[tile]] += residual[entry]
            sums[1, cell[entry], bins[tile]] += weight[entry] * (1 - leverage)
