"""Assemble an AnnData from the entries or layers of a count matrix."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from anndata import AnnData
from scipy import sparse

from methvar._checks import listing
from methvar.core.counts.types import count_type

from .columns import beside, storable
from .text import Table, to_polars

# Below this, dense layers are kept however empty they are, since every tool reads them fastest.
_DENSE_ENTRIES = 2**27
_INDEX_BYTES = 4


class RepeatedEntry(Exception):
    """The first row that repeats a cell and feature, and the row that it repeats."""


def is_dense(shape: tuple[int, int], n_stored: int, dtype: np.dtype, *, roomy: int) -> bool:
    """Choose dense layers up to `roomy` entries, and beyond unless CSR with `n_stored` values halves their memory."""
    dense_bytes, csr_bytes = 2 * shape[0] * shape[1] * dtype.itemsize, n_stored * (dtype.itemsize + _INDEX_BYTES)
    return shape[0] * shape[1] <= roomy or dense_bytes <= 2 * csr_bytes


def csr_from_rows(
    rows: Iterable[tuple[np.ndarray, np.ndarray]], shape: tuple[int, int], filled: tuple[int, int], dtype: np.dtype
) -> dict[str, Any]:
    """Join each cell's rising columns and 2 x columns counts, given how many values of each layer are not zero."""
    index = np.int32 if max(filled) < 2**31 else np.int64
    layers = [(np.empty(n, dtype), np.empty(n, index), np.zeros(shape[0] + 1, index)) for n in filled]
    for at, (columns, counts) in enumerate(rows):
        for values, (data, indices, indptr) in zip(counts, layers, strict=True):
            kept = np.flatnonzero(values != 0)
            span = slice(indptr[at], indptr[at] + len(kept))
            data[span], indices[span], indptr[at + 1] = values[kept], columns[kept], span.stop
    return {name: sparse.csr_matrix(layer, shape) for name, layer in zip(("mc", "cov"), layers, strict=True)}


def layers_from_entries(
    cells: np.ndarray, features: np.ndarray, mc: np.ndarray, cov: np.ndarray, *, shape: tuple[int, int]
) -> dict[str, Any]:
    """Place counts at their cells and features: densely, or as CSR if the matrix is large and mostly unobserved."""
    if is_dense(shape, 2 * len(cov), np.dtype(np.int32), roomy=_DENSE_ENTRIES):
        layers: dict[str, Any] = {"mc": np.zeros(shape, np.int32), "cov": np.zeros(shape, np.int32)}
        listed = np.zeros(shape, bool)
        for first in range(0, len(cov), 2**20):
            rows = slice(first, first + 2**20)
            places = cells[rows].astype(np.int64) * shape[1] + features[rows]
            for matrix, values in [(layers["mc"], mc[rows]), (layers["cov"], cov[rows]), (listed, True)]:
                matrix.ravel()[places] = values
        distinct = np.count_nonzero(listed)
    else:
        layers = {name: sparse.csr_matrix((v, (cells, features)), shape) for name, v in [("mc", mc), ("cov", cov)]}
        distinct = layers["cov"].nnz
    if distinct < len(cov):
        keys = pl.Series(cells.astype(np.int64) * shape[1] + features)
        again = (~keys.is_first_distinct()).arg_true()[0]
        raise RepeatedEntry(again, (keys == keys[again]).arg_true()[0])
    return layers


def repeat_error(table: Table, repeat: RepeatedEntry, entry: str) -> ValueError:
    """Name both lines of an `entry` that a table has twice."""
    again, first = repeat.args
    return table.error(
        again, f"{entry} is a duplicate of line {table.line(first):,}. Sum or remove the rows, or make names unique."
    )


def coordinates_from_names(names: pd.Index, *, source: object) -> pd.DataFrame:
    """Split names such as ``chr1:100-200`` into ``chrom``, ``start`` and ``end``, with the numbers as they stand."""
    parts = to_polars(names).str.extract_groups(r"^(.+)[:_-](\d{1,15})[:_-](\d{1,15})$").struct.unnest()
    chrom, start, end = parts.get_columns()
    if chrom.has_nulls():
        odd = names[chrom.is_null().to_numpy()]
        raise ValueError(f"{source}: the feature names {listing(odd, 3)} are not of the form chrom:start-end.")
    numbers = {"start": start.cast(pl.Int64).to_numpy(), "end": end.cast(pl.Int64).to_numpy()}
    return pd.DataFrame({"chrom": pd.Categorical(chrom.to_numpy(), chrom.unique(maintain_order=True))} | numbers, names)


def count_data(layers: dict[str, Any], obs: pd.DataFrame, var: pd.DataFrame, **constants: str | None) -> AnnData:
    """Build the object that readers return. `constants`, such as the context, become ``var`` columns unless None."""
    own = {
        name: pd.Categorical.from_codes(np.zeros(len(var), np.int8), [value])
        for name, value in constants.items()
        if value is not None
    }
    layers = {name: widened(layer) for name, layer in layers.items()}
    return AnnData(obs=storable(obs), var=beside(var, own), layers=layers)


def widened(layer: Any) -> Any:
    """Return a dense, sparse or dask layer in at least its `count_type`. Layers of floats stay as they are."""
    if layer.dtype.kind not in "iu" or 0 in layer.shape:
        return layer
    is_lazy = hasattr(layer, "dask")
    if layer.dtype == np.int64 or (is_lazy and layer.dtype == np.int32):
        return layer
    largest = np.iinfo(layer.dtype).max if is_lazy else layer.max()  # which is not worth a pass over a store
    wanted = count_type(int(largest))
    return layer if layer.dtype == wanted else layer.astype(wanted)
