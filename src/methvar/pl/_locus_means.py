"""The smoothed mean of each group of cells along a locus."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse
from scipy.ndimage import gaussian_filter1d

from methvar._data import get_counts, get_offsets, is_non_cg
from methvar._data.adjustment import Adjustment
from methvar.core.counts.rates import NetRates
from methvar.core.scan.tiles import Calls
from methvar.io.store.view import StoreView

_GRID = 400
_BANDWIDTH = _GRID / 60
# Under this many smoothed calls, the nearest site is about two bandwidths away.
_FEWEST_CALLS = 0.01


class GroupMeans(NamedTuple):
    """Each group's kernel average at `positions`, which is missing far from any site, with its axis's label and top."""

    positions: np.ndarray
    rates: np.ndarray
    label: str
    ceiling: float


def group_means(view: StoreView, calls: Calls, start: int, end: int, cell_offset: bool | None) -> GroupMeans:
    """Smooth the calls of each group."""
    binned = _binned(view, calls, start, end)
    counts, adjustment = get_counts(binned), Adjustment.of(binned, {}, cell_offset)
    offsets = get_offsets(binned, counts, cell_offset=bool(adjustment.cell_offset) and "global_rate", batch_key=None)
    net, codes = NetRates.of(counts, offsets), view.groups.codes
    members = sparse.csc_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))
    sums = np.zeros((2, len(view.groups.categories), _GRID))
    for rows, cols, layers in counts.map(lambda tile: (net.methylated(tile), tile.cov), "Averaging"):
        sums[:, :, cols] += [members[:, rows] @ layer for layer in layers]
    methylated, total = gaussian_filter1d(sums, _BANDWIDTH, mode="constant")
    positions = start + (np.arange(_GRID) + 0.5) * (end - start) / _GRID
    rates = methylated / np.where(total > _FEWEST_CALLS, total, np.nan)
    # Non-CG means would lie flat on an axis that runs to 1.
    ceiling = np.nanmax(rates, initial=0 if is_non_cg(binned) else 1) or 1
    return GroupMeans(positions, rates, adjustment.label(f"Mean {view.context}"), ceiling)


def _binned(view: StoreView, calls: Calls, start: int, end: int) -> AnnData:
    """Count each cell's calls along the grid. Its level comes from the whole genome, not from the locus."""
    at = calls.cell, (calls.pos.astype(np.int64) - start) * _GRID // (end - start)
    values = {"mc": calls.methylated.astype(np.int32), "cov": np.ones(len(calls.pos), np.int32)}
    layers = {name: sparse.csr_matrix((value, at), (len(view.chosen), _GRID)) for name, value in values.items()}
    totals = [view.store.cells[cell].totals for cell in view.chosen]
    mc, cov = (np.array([total[f"{name}_{view.context}"] for total in totals]) for name in layers)
    obs = pd.DataFrame({"global_rate": mc / np.where(cov, cov, np.nan)}, view.store.obs.index[view.chosen])
    return AnnData(obs=obs, var=pd.DataFrame({"context": view.context}, np.arange(_GRID).astype(str)), layers=layers)
