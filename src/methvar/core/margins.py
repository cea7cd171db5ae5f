"""Sums over cells and over features, in one pass."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from .._compile import compiled
from .counts import Counts, Tile


class Margins(NamedTuple):
    """Totals over the observed entries of each feature and of each cell."""

    feature_cells: np.ndarray
    feature_mc: np.ndarray
    feature_cov: np.ndarray
    feature_censored: np.ndarray
    """Entries that have counts, but too few to be taken as observed."""
    feature_censored_cov: np.ndarray
    feature_rates: np.ndarray
    feature_squared_rates: np.ndarray
    cell_features: np.ndarray
    cell_mc: np.ndarray
    cell_cov: np.ndarray

    def per_cell(self, total: np.ndarray) -> np.ndarray:
        """Divide a feature total by the cells that cover the feature; NaN where none does."""
        return total / np.where(self.feature_cells > 0, self.feature_cells, np.nan)


def margins(counts: Counts) -> Margins:
    """Sum the counts, and the rates ``mc / cov``, along both axes."""
    by_feature, by_cell = np.zeros((7, counts.shape[1])), np.zeros((3, counts.shape[0]), np.int64)
    work = partial(_tile_margins, counts.min_cov)
    for rows, cols, (feature_sums, cell_sums) in replace(counts, min_cov=1).map(work, "Summing counts"):
        by_feature[:, cols] += feature_sums
        by_cell[:, rows] += cell_sums
    return Margins(*by_feature[:5].astype(np.int64), *by_feature[5:], *by_cell)


def _tile_margins(min_cov: int, tile: Tile) -> tuple[np.ndarray, np.ndarray]:
    sums = np.zeros((7, tile.cov.shape[1])), np.zeros((3, tile.cov.shape[0]), np.int64)
    observed = tile.censored(min_cov)
    _add_margins(observed.mc, observed.cov, tile.cov, *sums)
    return sums


@compiled(error_model="numpy")
def _add_margins(mc: np.ndarray, cov: np.ndarray, raw: np.ndarray, by_feature: np.ndarray, by_cell: np.ndarray) -> None:
    # Short loops that each touch few arrays are the ones that the compiler vectorises.
    for row in range(cov.shape[0]):
        hits, totals = mc[row], cov[row]
        for col in range(len(totals)):
            by_feature[0, col] += totals[col] > 0
            by_feature[1, col] += hits[col]
            by_feature[2, col] += totals[col]
        for col in range(len(totals)):
            by_feature[3, col] += raw[row, col] > totals[col]
            by_feature[4, col] += raw[row, col] - totals[col]
        for col in range(len(totals)):
            rate = hits[col] / max(totals[col], 1)
            by_feature[5, col] += rate
            by_feature[6, col] += rate * rate
        observed = hit_sum = total_sum = 0
        for col in range(len(totals)):
            observed += totals[col] > 0
            hit_sum += hits[col]
            total_sum += totals[col]
        by_cell[0, row], by_cell[1, row], by_cell[2, row] = observed, hit_sum, total_sum
