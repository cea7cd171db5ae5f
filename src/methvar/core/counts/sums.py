"""Add up the counts of sets of cells."""

from functools import partial

import numpy as np

from methvar._compile import compiled

from .tiles import Counts, Tile


def summed(counts: Counts, sets: np.ndarray, n_sets: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the methylated counts, the total counts and the covered cells, each as sets x features, in one pass.

    `sets` codes the cells from 0; cells coded -1 are left out.
    """
    mc, cov, cells = (np.zeros((n_sets, counts.shape[1]), np.int64) for _ in range(3))
    for _, cols, (present, sums) in counts.map(partial(_tile_sums, sets), "Adding counts"):
        for total, part in zip((mc, cov, cells), sums, strict=True):
            total[present, cols] += part
    return mc, cov, cells


def _tile_sums(sets: np.ndarray, tile: Tile) -> tuple[np.ndarray, np.ndarray]:
    rows = np.flatnonzero(sets[tile.rows] >= 0)
    present, codes = np.unique(sets[tile.rows][rows], return_inverse=True)
    sums = np.zeros((3, len(present), tile.cov.shape[1]), np.int64)
    _add_rows(tile.mc, tile.cov, rows, codes, *sums)
    return present, sums


@compiled()
def _add_rows(
    mc: np.ndarray,
    cov: np.ndarray,
    rows: np.ndarray,
    codes: np.ndarray,
    mc_sums: np.ndarray,
    cov_sums: np.ndarray,
    cells: np.ndarray,
) -> None:
    for at in range(len(rows)):
        row, code = rows[at], codes[at]
        for col in range(cov.shape[1]):
            mc_sums[code, col] += mc[row, col]
            cov_sums[code, col] += cov[row, col]
            cells[code, col] += cov[row, col] > 0
