"""The blocks of spliced peaks and reads, as BED12 lists them."""

from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd
import polars as pl

from methvar.genome.chromosomes import chrom_key
from methvar.genome.overlaps import CHROM_SPAN
from methvar.io.tables.text import to_polars


class Axis:
    """The chromosomes of some regions, laid end to end."""

    def __init__(self, chroms: Iterable[object]) -> None:
        self.names = list(dict.fromkeys(map(str, chroms)))
        self._origins = {chrom_key(name): index * CHROM_SPAN for index, name in enumerate(self.names)}

    def origins(self, chroms: Iterable[object]) -> np.ndarray:
        """Return where each of `chroms` starts. Unknown ones lie below zero, where they meet nothing."""
        labels = pd.Categorical(chroms)
        known = [self._origins.get(chrom_key(name), -CHROM_SPAN) for name in labels.categories]
        return np.array(known, np.int64)[labels.codes]

    def blocks(
        self, regions: pd.DataFrame, error: Callable[[int, str], ValueError] | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the row, start and end of every block. A region without ``block_sizes`` is one block."""
        origin = self.origins(regions["chrom"])
        start, end = origin + regions["start"].to_numpy(), origin + regions["end"].to_numpy()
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
