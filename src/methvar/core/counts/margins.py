"""Sums over cells and over features, in one pass."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from methvar._compile import compiled

from .observed import ObservedSums, among_all
from .tiles import Counts, Tile


class _FeatureTotal:
    """One of the sums, spread over all features only when it is asked for."""

    def __init__(self, index: int, dtype: type) -> None:
        self.index, self.dtype = index, dtype

    def __get__(self, sums: "Margins", owner: type) -> np.ndarray:
        return among_all(sums.by_feature[:, self.index].astype(self.dtype), sums.features, sums.n_features)


@dataclass(frozen=True)
class Margins:
    """Totals over the observed entries of each feature and of each cell."""

    n_features: int
    features: np.ndarray
    """The features that have any count, and so a row in `by_feature`."""
    by_feature: np.ndarray
    cell_features: np.ndarray
    cell_mc: np.ndarray
    cell_cov: np.ndarray

    feature_cells = _FeatureTotal(0, np.int64)
    feature_mc = _FeatureTotal(1, np.int64)
    feature_cov = _FeatureTotal(2, np.int64)
    feature_censored = _FeatureTotal(3, np.int64)
    """Entries that have counts, but too few to be taken as observed."""
    feature_censored_cov = _FeatureTotal(4, np.int64)
    feature_rates = _FeatureTotal(5, np.float64)
    feature_squared_rates = _FeatureTotal(6, np.float64)

    def per_cell(self, total: np.ndarray) -> np.ndarray:
        """Divide a feature total by the cells that cover the feature; NaN where none does."""
        cells = self.by_feature[:, 0]
        mean = total[self.features] / np.where(cells > 0, cells, np.nan)
        return among_all(mean, self.features, self.n_features, np.nan)


def margins(counts: Counts) -> Margins:
    """Sum the counts, and the rates ``mc / cov``, along both axes."""
    sums, by_cell = ObservedSums(counts.shape[1]), np.zeros((3, counts.shape[0]), np.int64)
    work = partial(_tile_margins, counts.min_cov)
    for rows, _, (features, feature_sums, cell_sums) in replace(counts, min_cov=1).map(work, "Summing counts"):
        sums.add(features, feature_sums)
        by_cell[:, rows] += cell_sums
    features, (by_feature,) = sums.finish()
    return Margins(counts.shape[1], features, by_feature, *by_cell)


def _tile_margins(min_cov: int, tile: Tile) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    by_feature, by_cell = np.zeros((7, tile.cov.shape[1])), np.zeros((3, tile.cov.shape[0]), np.int64)
    observed = tile.censored(min_cov)
    _add_margins(observed.mc, observed.cov, tile.cov, by_feature, by_cell)
    columns = np.flatnonzero(by_feature.any(axis=0))
    return tile.cols.start + columns, by_feature.T[columns], by_cell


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
