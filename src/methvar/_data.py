"""From an AnnData or MuData to validated inputs, and results back."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.abc import CSCDataset, CSRDataset
from anndata.experimental import read_elem_lazy
from scipy.special import logit

from ._checks import listing
from ._logging import warn
from ._records import records
from .core.contexts import context_name, context_pattern, within
from .core.counts import Counts
from .core.offsets import LIMIT, Offsets, estimate_offsets

if TYPE_CHECKING:
    from mudata import MuData

Data: TypeAlias = "AnnData | MuData"
Mask: TypeAlias = "str | np.ndarray | pd.Series | None"
CellOffset: TypeAlias = bool | str | None
Seed: TypeAlias = "int | np.random.Generator | None"


def modality(data: Data, mod: str | None) -> AnnData:
    """Return the AnnData to work on."""
    if isinstance(data, AnnData):
        if mod is not None:
            raise ValueError(f"`mod` is {mod!r}, but the data are an AnnData. Leave `mod` out, or pass a MuData.")
        return data
    if not hasattr(data, "mod"):
        raise ValueError(f"Expected an AnnData or a MuData, not {type(data).__name__}.")
    if mod not in data.mod:
        raise ValueError(f"`mod` is {mod!r}; name one of this MuData's modalities: {listing(data.mod)}.")
    return data.mod[mod]


def get_counts(adata: AnnData, *, min_cov: int | None = None) -> Counts:
    """Return the count layers. `min_cov` defaults to the one that :func:`methvar.pp.filter` recorded."""
    missing = [name for name in ("mc", "cov") if name not in adata.layers]
    if missing:
        raise ValueError(
            f"Missing layers: {listing(missing)}. Put methylated counts in `layers['mc']` and total counts in "
            f"`layers['cov']`, or use a reader in `methvar.io`. Found: {listing(filter(None, adata.layers))}."
        )
    if 0 in adata.shape:
        raise ValueError(f"The data have {adata.n_obs} cells and {adata.n_vars} features; check earlier subsetting.")
    if min_cov is None:
        min_cov = recorded_min_cov(adata)
    mc, cov = (adata.layers[name] for name in ("mc", "cov"))
    mc, cov = (read_elem_lazy(x.group) if isinstance(x, CSRDataset | CSCDataset) else x for x in (mc, cov))
    return Counts(mc, cov, min_cov, (adata.obs_names, adata.var_names))


def recorded_min_cov(adata: AnnData) -> int:
    """Return the `min_cov` of an earlier :func:`methvar.pp.filter`, or else 1."""
    entry = records(adata).get("filter")
    return int(entry["params"]["min_cov"]) if entry and entry["tool"] == "filter" else 1


def _contexts(adata: AnnData) -> set[str]:
    return set(map(str, column(adata, "var", "context").dropna().unique())) if "context" in adata.var else set()


def context(adata: AnnData) -> str | None:
    """Return the features' sequence context, or None if it is unrecorded or mixed."""
    found = _contexts(adata)
    return found.pop() if len(found) == 1 else None


def _all_within(adata: AnnData, outer: str) -> bool:
    try:
        names = [context_name(name) for name in _contexts(adata) or ["CG"]]
    except ValueError:  # not a context of cytosine, such as m6A
        return False
    return all(name != "GpC" and within(context_pattern(name), context_pattern(outer)) for name in names)


def is_cg(adata: AnnData) -> bool:
    """Tell whether the features count CG methylation, as those without a context are taken to."""
    return _all_within(adata, "CG")


def is_non_cg(adata: AnnData) -> bool:
    """Tell whether the features count non-CG methylation (CH, CHG, CHH, CA and so on), which NOMe's GpC is not."""
    return _all_within(adata, "CH")


def check_not_merip(adata: AnnData, step: str) -> None:
    """Refuse MeRIP-seq counts, whose rows are libraries and not cells."""
    if "m6a" in {name.lower() for name in _contexts(adata)}:
        raise ValueError(
            f"These are MeRIP-seq counts (`var['context']` is 'm6A'), to which `{step}` does not apply: the share of "
            "IP reads depends on how deeply each library was sequenced, which would be reported as a difference in "
            "methylation. Cluster the peaks with `methvar.tl.peak_clusters`."
        )


def warn_if_like_ch(means: np.ndarray) -> None:
    """Say so if features without a context have the low means of non-CG methylation."""
    if len(means) >= 10 and np.nanquantile(means, 0.95) < 0.12:
        warn(
            "`var['context']` is not set, so CG is assumed, but the means are as low as those of CH methylation. "
            "If it is CH, set `adata.var['context'] = 'CH'`, which changes the filter and allows for cells' levels."
        )


def column(adata: AnnData, axis: str, name: str, *, argument: str | None = None) -> pd.Series:
    """Return a column of ``obs`` or ``var`` in memory; `argument` is the option that named it."""
    frame = getattr(adata, axis)
    if name not in frame.columns:
        source = f" (from `{argument}`)" if argument else ""
        raise ValueError(
            f"`{axis}` has no column {name!r}{source}. Its columns are: {listing(frame.columns, 20)}. "
            f"In a MuData, the column must be in the modality's own `{axis}`."
        )
    return frame[name] if isinstance(frame, pd.DataFrame) else frame[[name]].to_memory()[name]


def labels(adata: AnnData, axis: str, name: str, *, argument: str, allow_missing: bool = False) -> pd.Categorical:
    """Return a column as a categorical of the strings in use; missing and blank labels have code -1."""
    values = pd.Categorical(column(adata, axis, name, argument=argument)).remove_unused_categories()
    values = values.remove_categories([label for label in values.categories if not str(label).strip()])
    if values.categories.dtype.kind == "f" and (values.categories % 1 == 0).all():  # integers that a NaN made floats
        values = values.rename_categories([int(label) for label in values.categories])
    if not allow_missing and values.isna().any():
        unlabelled = getattr(adata, f"{axis}_names")[values.isna()]
        raise ValueError(
            f"`{axis}[{name!r}]` (from `{argument}`) is missing for {listing(unlabelled)}. Label or drop them."
        )
    return values.rename_categories(values.categories.astype(str))


def feature_mask(adata: AnnData, mask_var: Mask, *, default: str | None = None) -> np.ndarray:
    """Resolve `mask_var` to booleans. None means the column `default` if it exists, else every feature."""
    if mask_var is None:
        if default is None or default not in adata.var:
            return np.ones(adata.n_vars, bool)
        mask_var = default
    values = column(adata, "var", mask_var, argument="mask_var") if isinstance(mask_var, str) else mask_var
    if isinstance(values, pd.Series) and adata.var_names.is_unique and set(values.index) == set(adata.var_names):
        values = values[adata.var_names]
    mask = np.asarray(values)
    if mask.dtype != bool or mask.shape != (adata.n_vars,):
        raise ValueError(f"`mask_var` must be {adata.n_vars:,} booleans, one per feature, or name such a `var` column.")
    if not mask.any():
        raise ValueError("`mask_var` selects no feature. Widen it.")
    return mask


def get_offsets(adata: AnnData, counts: Counts, *, cell_offset: CellOffset, batch_key: str | None) -> Offsets | None:
    """Resolve `cell_offset` and `batch_key` on all the features' counts; None if neither applies."""
    cell = uses_cell_offset(adata, cell_offset)
    if not cell and batch_key is None:
        return None
    batch = None if batch_key is None else labels(adata, "obs", batch_key, argument="batch_key")
    if batch is not None and len(batch.categories) > adata.n_obs / 2:
        raise ValueError(f"`batch_key={batch_key!r}` has under two cells per batch, which leaves no variation to see.")
    offsets = estimate_offsets(
        counts, cell=bool(cell) and known_levels(adata, cell), batch=None if batch is None else batch.codes
    )
    if (extreme := np.abs(offsets.cell) >= LIMIT).any():
        warn(
            f"The global levels of {listing(adata.obs_names[extreme])} are over {np.exp(LIMIT):.0f} times the "
            "median cell's, or as far below it, and will inflate every feature's variability. Drop these cells with "
            "`methvar.pp.filter_cells`."
        )
    return offsets


def known_levels(adata: AnnData, cell_offset: bool | str) -> np.ndarray | bool:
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
        rates = column(adata, "obs", totals[0]) / column(adata, "obs", totals[1])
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


def uses_cell_offset(adata: AnnData, cell_offset: CellOffset) -> bool | str:
    """Apply the default of `cell_offset`, which is on for non-CG methylation."""
    if not isinstance(cell_offset, bool | np.bool_ | str | None):
        raise ValueError("`cell_offset` must be True, False or the name of an `obs` column of global rates.")
    return is_non_cg(adata) if cell_offset is None else cell_offset


def check_resizable(data: Data, step: str) -> None:
    """Refuse objects whose shape or ``X`` cannot be changed in place."""
    if data.isbacked or (data.is_view and not isinstance(data, AnnData)):
        remedy = "`.to_memory()`, or open it with `methvar.io.read_zarr`" if data.isbacked else "`.copy()` first"
        raise ValueError(f"`{step}` cannot change a backed object or a view of a MuData. Call {remedy}.")


def keep_features(data: Data, mod: str | None, keep: np.ndarray) -> None:
    """Drop features in place, keeping a MuData's own index in step."""
    if keep.all():
        return
    modality(data, mod)._inplace_subset_var(keep)
    if not isinstance(data, AnnData):
        with mudata_defaults():
            data.update()


@contextmanager
def mudata_defaults() -> Iterator[None]:
    """Make mudata 0.3 behave as later versions do: it copies no columns up from the modalities, and does not warn."""
    import mudata

    options = mudata.set_options(pull_on_update=False) if hasattr(mudata, "set_options") else nullcontext()
    with options, warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # from mudata's own calls
        yield
