"""Recognise the results of release 0.1.0, which left no list of its files, by the h5ad that they came with."""

from collections.abc import Collection
from pathlib import Path

import anndata as ad
import h5py
import pandas as pd

from methvar.io.commit import files_under
from methvar.io.store.view import view_store
from methvar.io.tables.text import open_table

# By h5ad, the results that it always had, and what came with it beside a site store.
_RECORDS = {"methvar.h5ad": ("qc", "filter", "fit", "hvf"), "peaks.h5ad": ("peak_clusters",)}
_FILES = {
    "methvar.h5ad": {"features.tsv", "cells.tsv", "differential.tsv", "summary.png", "regions.bed"},
    "peaks.h5ad": {"peaks.tsv", "clusters.tsv", "peaks.png"},
}
# Columns that tell each table from a user's own.
_HEADERS = {
    "features.tsv": ("feature", "hvf_prob"),
    "differential.tsv": ("group", "significant"),
    "peaks.tsv": ("peak", "degree"),
    "clusters.tsv": ("cluster", "degree"),
}


def unlisted_results(h5ad: Path, writes: Collection[str], present: Collection[str]) -> list[str]:
    """Return those of the entries `present` beside `h5ad` that its command wrote. Any doubt counts against an entry."""
    if h5ad.name not in present:
        return []
    try:
        with h5py.File(h5ad) as file:
            if any(file[f"uns/{tool}/version"].asstr()[()] != "0.1.0" for tool in _RECORDS[h5ad.name]):
                return []
            obs, var = (ad.io.read_elem(file[axis]) for axis in ("obs", "var"))
    except (OSError, KeyError):
        return []
    # A store may have been the run's input, so it gives way only to a new one.
    possible = _FILES[h5ad.name] | set(writes)
    others = [name for name in present if name in possible - {h5ad.name}]
    return [h5ad.name, *(name for name in others if _belongs(h5ad.with_name(name), obs, var))]


def _belongs(path: Path, obs: pd.DataFrame, var: pd.DataFrame) -> bool:
    try:
        if path.name == "sites":
            store = view_store(path, context=None).store
            return set(files_under(path)) == store.files and list(store.obs.index) == list(obs.index)
        if path.suffix == ".png":
            return b"Software\0Matplotlib" in path.read_bytes()
        if path.name == "regions.bed":  # discovered regions, and no others, have q-values
            return "qvalue" in var and [row.split("\t")[3] for row in path.read_text().splitlines()] == list(var.index)
        columns = open_table(path).columns
        if path.name == "cells.tsv":
            return columns == ["cell", *obs.rename(columns={"cell": "obs_cell"})]
        return set(_HEADERS[path.name]) <= set(columns)
    except (OSError, ValueError, IndexError):
        return False
