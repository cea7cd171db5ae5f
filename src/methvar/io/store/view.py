"""Chosen cells of a site store, in groups, read one slice of a chromosome at a time."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import polars as pl

from methvar._checks import listing
from methvar._data import chosen_groups
from methvar._data.groups import as_labels
from methvar._paths import StrPath
from methvar.core.scan.tiles import Calls
from methvar.io.calls.cells import natural_key

from .sites import BLOCK, SiteStore, open_store

GroupBy: TypeAlias = "str | pd.Series | Mapping[str, Any] | Sequence[Any] | np.ndarray | None"

# A slice holds about this many sites, or more where it would otherwise take only a sliver from each of many files.
_SLICE_SITES, _SITES_PER_FILE = 2**21, 2**16
_WIDEST_SLICE = 40_000_000


@dataclass(frozen=True)
class StoreView:
    """Get one from `view_store`."""

    store: SiteStore
    context: str
    chosen: np.ndarray
    """The chosen cells' numbers in the store, in rising order."""
    groups: pd.Categorical
    """The chosen cells' groups; without `groupby`, one called ``all``."""

    @property
    def chroms(self) -> list[str]:
        """The chromosomes that have sites."""
        return sorted(self.store.runs(self.context), key=natural_key)

    def slices(self, chrom: str, multiple: int = BLOCK) -> list[tuple[int, int]]:
        """Cut a chromosome, up to its last site, into stretches that start at multiples of `multiple`."""
        runs = [run for _, run in self.store.runs(self.context)[chrom]]
        start, end = min(run.start for run in runs) // multiple * multiple, max(run.end for run in runs)
        pieces = -(-sum(run.rows for run in runs) // max(_SLICE_SITES, _SITES_PER_FILE * len(runs)))
        width = -(-min((end - start) // pieces + 1, _WIDEST_SLICE) // multiple) * multiple
        return [(at, min(at + width, end)) for at in range(start, end, width)]

    def read(self, chrom: str, start: int, end: int) -> pl.DataFrame:
        """Return ``cell`` (a position in `chosen`), ``pos``, and the read counts ``mc`` and ``cov``."""
        rows = self.store.read(self.context, chrom, start, end)
        if len(self.chosen) == len(self.store.cells):
            return rows
        numbers = pl.repeat(None, len(self.store.cells), dtype=pl.UInt32, eager=True)
        numbers.scatter(self.chosen, np.arange(len(self.chosen), dtype=np.uint32))
        return rows.with_columns(cell=numbers.gather(rows["cell"])).drop_nulls("cell")

    def calls(self, chrom: str, start: int, end: int) -> Calls:
        """Return the sites that most reads call methylated or unmethylated."""
        twice = 2 * pl.col("mc")
        rows = self.read(chrom, start, end).filter(twice != pl.col("cov"))
        rows = rows.select("cell", "pos", twice > pl.col("cov"))
        return Calls(*(column.to_numpy(writable=True) for column in rows))


def view_store(
    store: StrPath,
    *,
    context: str | None,
    groupby: GroupBy = None,
    groups: Sequence[str] | None = None,
    cells: Iterable[str] | None = None,
) -> StoreView:
    """Open a store, and resolve the options that choose and group its cells."""
    opened = open_store(store)
    names = opened.obs.index
    labels = _labels(opened, groupby)
    keep = labels.notna()
    if groups is not None:
        if groupby is None and not (isinstance(groups, str) and groups == "all"):
            raise ValueError("`groups` chooses among the groups of `groupby`. Give that too.")
        keep &= labels.isin(chosen_groups(groups, labels.categories))
    if cells is not None:
        named = pd.Index([cells] if isinstance(cells, str) else list(cells)).astype(str)
        _check_known(opened, named, "cells")
        keep &= names.isin(named)
    if not keep.any():
        raise ValueError("`groupby`, `groups` and `cells` leave no cell. Widen them.")
    return StoreView(opened, opened.context(context), np.flatnonzero(keep), labels[keep].remove_unused_categories())


def _labels(store: SiteStore, groupby: GroupBy) -> pd.Categorical:
    """Return each cell's group as text, which is missing for cells to leave out."""
    names = store.obs.index
    if groupby is None:
        return pd.Categorical(["all"] * len(names))
    if isinstance(groupby, str):
        if groupby not in store.obs:
            raise ValueError(
                f"`groupby` is {groupby!r}, but the store's sample sheet had the columns: {listing(store.obs, 20)}. "
                f"Name one, or give labels indexed by cell name, such as `adata.obs[{groupby!r}]`."
            )
        values = store.obs[groupby]
    elif isinstance(groupby, pd.Series | Mapping):
        values = pd.Series(groupby).rename(index=str)
        # Labels of further cells are harmless, unless they may be misspelt names of cells that lack one.
        if not names.isin(values.index).all():
            _check_known(store, values.index, "groupby")
        if (twice := values.index.duplicated()).any():
            raise ValueError(f"`groupby` names {listing(values.index[twice], 4)} twice. Give each cell once.")
        values = values.reindex(names)
    elif np.shape(groupby) == (len(names),):
        values = pd.Series(groupby)
    else:
        raise ValueError(
            f"`groupby` must have a label for each of the store's {len(names):,} cells, or be indexed by name."
        )
    return as_labels(values)


def _check_known(store: SiteStore, names: pd.Index, argument: str) -> None:
    if (unknown := ~names.isin(store.obs.index)).any():
        raise ValueError(
            f"`{argument}` names cells that {store.path} lacks: {listing(names[unknown].unique(), 4)}. Use the "
            f"store's names, which are {listing(store.obs.index, 4)}."
        )
