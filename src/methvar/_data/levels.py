"""Each cell's global level: where it comes from, and when it is taken out."""

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.special import logit

from methvar._checks import listing
from methvar._logging import warn
from methvar.core.counts.margins import margins
from methvar.core.counts.offsets import LIMIT, Offsets, estimate_offsets
from methvar.core.counts.tiles import Counts

from .access import CellOffset, column
from .contexts import context, is_non_cg
from .groups import labels
from .records import records
from .results import Result


def uses_cell_offset(adata: AnnData, cell_offset: CellOffset) -> bool | str:
    """Apply the default of `cell_offset`, which is on for non-CG methylation."""
    if not isinstance(cell_offset, bool | np.bool_ | str | None):
        raise ValueError("`cell_offset` must be True, False or the name of an `obs` column of global rates.")
    return is_non_cg(adata) if cell_offset is None else cell_offset


def get_offsets(
    adata: AnnData,
    counts: Counts,
    *,
    cell_offset: CellOffset,
    batch_key: str | None,
    excluded: np.ndarray | None = None,
) -> Offsets | None:
    """Resolve `cell_offset` and `batch_key` on all the features' counts; None if neither applies.

    The features that `excluded` flags have no part in the cells' levels.
    """
    cell = uses_cell_offset(adata, cell_offset)
    if not cell and batch_key is None:
        return None
    batch = None if batch_key is None else labels(adata, "obs", batch_key, argument="batch_key")
    if batch is not None and len(batch.categories) > adata.n_obs / 2:
        raise ValueError(f"`batch_key={batch_key!r}` has under two cells per batch, which leaves no variation to see.")
    if cell and excluded is not None and excluded.any():
        levels = _known_levels(adata, cell, counts.select(np.flatnonzero(excluded)))
        if levels is True:
            levels = estimate_offsets(counts.select(np.flatnonzero(~excluded)), cell=True).cell
    else:
        levels = bool(cell) and _known_levels(adata, cell)
    offsets = estimate_offsets(counts, cell=levels, batch=None if batch is None else batch.codes)
    if (extreme := np.abs(offsets.cell) >= LIMIT).any():
        warn(
            f"The global levels of {listing(adata.obs_names[extreme])} are over {np.exp(LIMIT):.0f} times the "
            "median cell's, or as far below it, and will inflate every feature's variability. Drop these cells with "
            "`methvar.pp.filter_cells`."
        )
    return offsets


def _known_levels(adata: AnnData, cell_offset: bool | str, excluded: Counts | None = None) -> np.ndarray | bool:
    """Return the cells' logit levels, or True if they must be estimated from the features at hand.

    A few selected features would pass their own signal off as the cells' level, so wider sources come first.
    """
    totals = [f"{name}_{context(adata)}" for name in ("mc", "cov")]
    if isinstance(cell_offset, str):
        given = column(adata, "obs", cell_offset, argument="cell_offset")
        rates = pd.to_numeric(given, errors="coerce").astype(float)
        if (bad := given.notna() & ~rates.between(0, 1)).any() or rates.isna().all():
            raise ValueError(
                f"`obs[{cell_offset!r}]` (from `cell_offset`) must hold each cell's global rate, from 0 to 1. "
                f"Check {listing(adata.obs_names[bad | rates.isna()])}."
            )
    elif is_non_cg(adata) and set(totals) <= set(adata.obs.columns):
        mc, cov = (column(adata, "obs", name) for name in totals)
        if excluded is not None:
            sums = margins(excluded)
            # Features that overlap count some sites twice, which may leave nothing.
            is_left = (mc > sums.cell_mc) & (cov > sums.cell_cov)
            mc, cov = mc - is_left * sums.cell_mc, cov - is_left * sums.cell_cov
        rates = mc / cov
    elif name := _wider_levels(adata):
        return column(adata, "obs", name).to_numpy(float)
    else:
        return True
    return logit(rates.clip(1e-9, 1 - 1e-9).to_numpy(float))


def _wider_levels(adata: AnnData) -> str | None:
    """Name the column of levels that a tool estimated when the object had more features than it has now."""
    entry = records(adata).get("cell_offset")
    if entry is None or entry["tool"] != "cell_offset" or entry["n_features"] <= adata.n_vars:
        return None
    return next((name for name in entry["wrote"].get("obs", ()) if name in adata.obs), None)


def estimated_levels(adata: AnnData, offsets: Offsets | None, cell_offset: bool | str) -> Result | None:
    """Keep the cells' levels if they were estimated from the features at hand, for use after some are dropped."""
    if offsets is None or not cell_offset or _known_levels(adata, cell_offset) is not True:
        return None
    summary = {"n_features": adata.n_vars}
    return Result("cell_offset", "cell_offset", {}, summary=summary, obs={"estimated_level": offsets.cell})
