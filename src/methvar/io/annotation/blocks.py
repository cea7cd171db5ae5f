"""Tables of regions on one axis, with the blocks of spliced peaks and reads as BED12 lists them."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import polars as pl

from methvar.genome.intervals import Axis
from methvar.io.tables.text import to_polars


def on_axis(axis: Axis, regions: pd.DataFrame, *columns: str) -> np.ndarray:
    """Return these columns of positions as places on `axis`, a row for each column."""
    chrom = pd.Categorical(regions["chrom"])
    return regions[list(columns)].to_numpy(np.int64).T + axis.origins(chrom.categories)[chrom.codes]


def blocks_on(
    axis: Axis, regions: pd.DataFrame, error: Callable[[int, str], ValueError] | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the row, start and end of every block. A region without ``block_sizes`` is one block."""
    start, end = on_axis(axis, regions, "start", "end")
    if not {"block_sizes", "block_starts"} <= set(regions.columns):
        return np.arange(len(regions)), start, end
    sizes = number_lists(to_polars(regions["block_sizes"]).cast(pl.String).fill_null(pl.Series(end - start)), ",")
    shifts = number_lists(to_polars(regions["block_starts"]).cast(pl.String).fill_null("0"), ",")
    row = np.repeat(np.arange(len(regions)), sizes.list.len().to_numpy())
    bad = np.flatnonzero((sizes.list.len() != shifts.list.len()).to_numpy())
    if not len(bad):
        size, shift = (lists.explode().fill_null(-1).to_numpy() for lists in (sizes, shifts))
        bad = row[(size <= 0) | (shift < 0) | (shift + size > (end - start)[row])]
    if len(bad):
        problem = "its blocks do not fit. List as many sizes as starts, which count from its start, all within it."
        raise error(bad[0], problem) if error else ValueError(f"Peak {regions.index[bad[0]]!r}: {problem}")
    return row, start[row] + shift, start[row] + shift + size


def number_lists(text: pl.Series, separator: str) -> pl.Series:
    """Split text into lists of whole numbers; anything else in a list becomes null."""
    return text.str.strip_chars_end(separator).str.split(separator).cast(pl.List(pl.Int64), strict=False)


def strand_signs(regions: pd.DataFrame) -> np.ndarray:
    """Return 1 for the plus strand, -1 for minus and 0 for none."""
    if "strand" not in regions:
        return np.zeros(len(regions), np.int64)
    return regions["strand"].isin(["+"]).to_numpy(np.int64) - regions["strand"].isin(["-"]).to_numpy(np.int64)
