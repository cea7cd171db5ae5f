"""What a result was computed from, and whether the object still matches that."""

from collections.abc import Iterable
from typing import Any

import pandas as pd
from anndata import AnnData

from .access import column
from .contexts import context
from .counts import recorded_min_cov
from .groups import as_labels
from .records import Record, records, step_of, stored


def inputs_of(
    adata: AnnData,
    *,
    counts: bool = True,
    pass_filter: bool = False,
    columns: Iterable[str | bool | None] = (),
    result: str | None = None,
) -> dict[str, Any]:
    """Describe what a tool read, for its record.

    That is these cells and, as the arguments say, their counts from the filter's `min_cov` on, the features that pass
    the filter, the labels in these `columns` of ``obs``, and the stored `result` with this key.
    """
    names = [name for name in columns if isinstance(name, str)]  # options that are off or automatic name none
    return {
        "n_cells": adata.n_obs,
        "min_cov": recorded_min_cov(adata) if counts else None,
        "context": (context(adata) or "CG") if counts else None,
        "filter": _filter_rules(adata) if pass_filter else None,
        "columns": names or None,
        "digests": [_digest(adata, name) for name in names] or None,
        "result": result,
    }


def _filter_rules(adata: AnnData) -> dict[str, Any]:
    params = records(adata).get("filter", {}).get("params", {})
    return {name: value for name, value in params.items() if name != "subset"}


def _digest(adata: AnnData, name: str) -> str:
    """Hash the labels by the cells' names and by their positions. One of the two survives sorting or renaming."""
    values = as_labels(column(adata, "obs", name))
    hashes = (pd.util.hash_pandas_object(pd.Series(values, index)) for index in (adata.obs_names, None))
    return " ".join(f"{by_cell.to_numpy().sum():016x}" for by_cell in hashes)


def what_changed(adata: AnnData, entry: Record) -> str | None:
    """Say how the object differs from what this result was computed from, or return None if it does not."""
    inputs = entry["inputs"]
    if inputs.get("n_cells", adata.n_obs) != adata.n_obs:
        return f"it was computed from {inputs['n_cells']:,} cells, and there are {adata.n_obs:,}"
    if "min_cov" in inputs and inputs["min_cov"] != recorded_min_cov(adata):
        return f"it used `min_cov={inputs['min_cov']}`, and the filter has {recorded_min_cov(adata)}"
    if "context" in inputs and inputs["context"] != (context(adata) or "CG"):
        return "`var['context']` has changed"
    if "filter" in inputs and inputs["filter"] != _filter_rules(adata):
        return "`methvar.pp.filter` has since chosen the features by other rules"
    if (source := records(adata).get(inputs.get("result"))) and what_changed(adata, source):
        return f"it comes from `uns[{inputs['result']!r}]`, which is outdated"
    return _relabelled(adata, entry)


def _relabelled(adata: AnnData, entry: Record) -> str | None:
    inputs = entry["inputs"]
    for name, digest in zip(inputs.get("columns", ()), inputs.get("digests", ()), strict=True):
        if name in adata.obs and set(_digest(adata, name).split()).isdisjoint(digest.split()):
            return f"the labels in `obs[{name!r}]` have changed"
    return None


def current(adata: AnnData, key: str, *tools: str) -> Record:
    """Return a stored result that something new is to be computed from. An outdated one is refused."""
    entry = stored(adata, key, *tools)
    _refuse(key, entry, what_changed(adata, entry))
    return entry


def check_labels(adata: AnnData, key: str, entry: Record) -> None:
    """Refuse to show a result beside other labels than it was computed from. A subset of the cells may be shown."""
    if entry["inputs"].get("n_cells") == adata.n_obs:
        _refuse(key, entry, _relabelled(adata, entry))


def _refuse(key: str, entry: Record, change: str | None) -> None:
    if change:
        raise ValueError(f"`uns[{key!r}]` is outdated: {change}. Call `{step_of(entry['tool'])}` again.")
