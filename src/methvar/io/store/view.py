"""Chosen cells of a site store, in groups, read one slice of a chromosome at a time."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import polars as pl

from methvar._checks import listing
from methvar._data import chosen_groups
from methvar._data.groups import as_labels, check_discrete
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
    annotations: Mapping[str, pd.Series]
    """Their further annotations, by the option that gave them."""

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
    **annotations: GroupBy,
) -> StoreView:
    """Open a store, and resolve the options that choose, group and annotate its cells.

    `annotations` take the forms of `groupby`. Cells that one of them does not name are left out.
    """
    opened = open_store(store)
    names = opened.obs.index
    labels = as_labels(["all"] * len(names)) if groupby is None else _labels(opened, groupby)
    keep = labels.notna()
    if groups is not None:
        if groupby is None and not (isinstance(groups, str) and groups == "all"):
            raise ValueError("`groups` chooses among the groups of `groupby`. Give that too.")
        keep &= labels.isin(chosen_groups(groups, labels.categories))
    if cells is not None:
        listed = pd.Index([cells] if isinstance(cells, str) else list(cells)).astype(str)
        _check_known(opened, listed, "cells")
        keep &= names.isin(listed)
    given = {option: _by_cell(opened, value, option) for option, value in annotations.items() if value is not None}
    for values in given.values():
        keep &= names.isin(values.index)
    if not keep.any():
        raise ValueError("`groupby`, `groups` and `cells` leave no cell. Widen them.")
    given = {option: values[names[keep]] for option, values in given.items()}
    return StoreView(
        opened, opened.context(context), np.flatnonzero(keep), labels[keep].remove_unused_categories(), given
    )


def _labels(store: SiteStore, groupby: GroupBy) -> pd.Categorical:
    """Return each cell's group as text, which is missing for cells to leave out."""
    values = _by_cell(store, groupby, "groupby").reindex(store.obs.index)
    remedy = "To scan along it, give it as `covariate` of `methvar.tl.variable_regions`."
    check_discrete(values, named("groupby", values), remedy)
    return as_labels(values)


def named(argument: str, values: pd.Series) -> str:
    """Quote an option for a message, with the column that gave its `values` if there is one."""
    return f"`{argument}`" if values.name is None else f"`{argument}` ({values.name!r})"


def _by_cell(store: SiteStore, given: GroupBy, argument: str) -> pd.Series:
    """Return a column of the sample sheet, or the values given, indexed by cell name."""
    names = store.obs.index
    if isinstance(given, str):
        if given not in store.obs:
            raise ValueError(
                f"`{argument}` is {given!r}, but the store's sample sheet had the columns: {listing(store.obs, 20)}. "
                f"Name one, or give values indexed by cell name, such as `adata.obs[{given!r}]`."
            )
        return store.obs[given]
    if isinstance(given, pd.Series | Mapping):
        values = pd.Series(given).rename(index=str)
        # Values of further cells are harmless, unless they may be misspelt names of cells that lack one.
        if not names.isin(values.index).all():
            _check_known(store, values.index, argument)
        if (twice := values.index.duplicated()).any():
            raise ValueError(f"`{argument}` names {listing(values.index[twice], 4)} twice. Give each cell once.")
        return values
    if np.shape(given) != (len(names),):  # type: ignore[arg-type]
        raise ValueError(
            f"`{argument}` must have a value for each of the store's {len(names):,} cells, or be indexed by name."
        )
    return pd.Series(given, names)


def _check_known(store: SiteStore, names: pd.Index, argument: str) -> None:
    if (unknown := ~names.isin(store.obs.index)).any():
        raise ValueError(
            f"`{argument}` names cells that {store.path} lacks: {listing(names[unknown].unique(), 4)}. Use the "
            f"store's names, which are {listing(store.obs.index, 4)}."
        )
