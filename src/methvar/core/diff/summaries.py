"""The summaries that comparisons need, in memory that is bounded and follows what is observed."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from methvar.core.counts.nodes import LADDER, offset_nodes
from methvar.core.counts.offsets import Offsets
from methvar.core.counts.summary import Summary, summarise_observed
from methvar.core.counts.tiles import Counts, Tile

from .plan import Parts, Unit, spread_sample

SUMMARY_BYTES = 2**30
"""A larger summary is made a block of features at a time, in blocks of a quarter of this."""
_BYTES_PER_NODE = 3 * 8
_NARROWEST_BLOCK = 256
_PILOT_FEATURES = 2**14


@dataclass(frozen=True)
class Summaries:
    """Summaries of the features at `columns`. If all fit in `SUMMARY_BYTES`, they are made once."""

    counts: Counts
    parts: Parts
    offsets: Offsets | None
    columns: np.ndarray
    whole: tuple[Summary, np.ndarray] | None = None
    """The summary of all those features, and each cell's totals, if that fits."""

    @classmethod
    def observed(
        cls, counts: Counts, parts: Parts, offsets: Offsets | None, mask: np.ndarray, sides: np.ndarray
    ) -> tuple["Summaries", np.ndarray]:
        """Keep the features in `mask` that some cell covers.

        `sides` flags parts along its last axis. Also return, for every feature, the covered cells of each side.
        """
        stored = _stored_columns(counts)
        source, cells = cls(counts, parts, offsets, stored), np.zeros((len(mask), *sides.shape[:-1]), np.int32)
        # Where everything is wanted and fits, the summary tells what is covered, which spares a pass over the counts.
        whole = source._summarise(stored) if mask[stored].all() and 0 < len(stored) <= source.width else None
        seen = np.zeros(len(stored), bool)
        for positions, by_part in [(slice(None), whole[0].cells)] if whole else source._covered_cells():
            covered = by_part.any(axis=1)
            seen[positions] |= covered
            cells[stored[positions][covered]] += np.inner(by_part[covered].astype(float), sides).astype(np.int32)
        columns = stored[seen & mask[stored]]
        if whole and not seen.all():
            whole = whole[0].take(np.flatnonzero(seen)), whole[1]
        elif not whole and 0 < len(columns) <= source.width:
            whole = source._summarise(columns)
        return cls(counts, parts, offsets, columns, whole), cells

    @cached_property
    def width(self) -> int:
        """How many features the whole summary may have."""
        nodes = LADDER[2].size if self.offsets is None else LADDER[3].size * offset_nodes(*self.offsets.span).size
        return max(SUMMARY_BYTES // (_BYTES_PER_NODE * nodes * len(self.parts.size)), _NARROWEST_BLOCK)

    def pilot(self, classes: np.ndarray) -> tuple[np.ndarray, Summary, np.ndarray]:
        """Return positions in `columns` from which to learn global parameters, their summary, and cells' totals."""
        if self.whole is not None:
            return np.arange(len(self.columns)), *self.whole
        chosen = spread_sample(classes, min(self.width, _PILOT_FEATURES))
        return chosen, *self._summarise(self.columns[chosen])

    def blocks(self) -> Iterator[tuple[np.ndarray, Summary]]:
        """Yield positions in `columns` and their summary, until all are done."""
        width = self.width if self.whole else max(self.width // 4, _NARROWEST_BLOCK)
        for first in range(0, len(self.columns), width):
            positions = np.arange(first, min(first + width, len(self.columns)))
            yield positions, (self.whole or self._summarise(self.columns[positions]))[0]

    def pooled(self, members: list[np.ndarray]) -> list[Summary]:
        """Return a summary of all features for each of these sets of parts, which do not overlap."""
        if self.whole is not None:
            return [self.whole[0].pooled(parts) for parts in members]
        codes = np.select([np.isin(self.parts.of_cell, parts) for parts in members], list(range(len(members))), -1)
        summary = self._summarise(self.columns, codes)[0]
        return [summary.pooled([code]) for code in range(len(members))]

    def sides(self, units: list[Unit], min_cells: int) -> tuple[np.ndarray, list[Summary]]:
        """Return the testable features of a comparison without donors or batches, and both sides' summaries of them."""
        sides = self.pooled([unit.parts for unit in units])
        features = np.flatnonzero(np.minimum(*(side.cells[:, 0] for side in sides)) >= min_cells)
        return features, [side.take(features) for side in sides]

    def _summarise(self, columns: np.ndarray, codes: np.ndarray | None = None) -> tuple[Summary, np.ndarray]:
        codes = self.parts.of_cell if codes is None else codes
        offsets = self.offsets and self.offsets.select(columns)
        observed, summary, halves = summarise_observed(self.counts.select(columns), groups=codes, offsets=offsets)
        return summary.among_all(observed, len(columns)), halves.sum(axis=1)

    def _covered_cells(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield positions in `columns`, and the covered cells that one tile has there, as features x parts."""
        count = partial(_count_covered, self.parts.of_cell, len(self.parts.size))
        for _, positions, cells in self.counts.select(self.columns).map(count, "Finding covered features"):
            yield positions, cells


def _stored_columns(counts: Counts) -> np.ndarray:
    """Return the features that may have counts. Sparse layers rule the others out without reading them."""
    if sparse.issparse(counts.mc) and sparse.issparse(counts.cov):
        return np.union1d(*(np.flatnonzero(layer.sum(axis=0)) for layer in (counts.mc, counts.cov)))
    return np.arange(counts.shape[1])


def _count_covered(of_cell: np.ndarray, n_parts: int, tile: Tile) -> np.ndarray:
    membership = sparse.csr_array(of_cell[tile.rows] == np.arange(n_parts)[:, None], dtype=np.int32)
    return (membership @ (tile.cov > 0)).T
