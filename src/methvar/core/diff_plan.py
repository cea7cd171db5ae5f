"""Which cells stand against which, and the summaries of them, in bounded memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .counts import Counts
from .nodes import LADDER, offset_nodes
from .offsets import Offsets
from .summary import Summary, summarise_with_halves

TESTS = ("mu", "epsilon", "gamma")
SUMMARY_BYTES = 2**30
"""A larger summary is made a block of features at a time."""


class Unit(NamedTuple):
    """The cells of one side of a comparison that share a donor and a batch."""

    side: int
    """0 for the group and 1 for its reference."""
    stratum: int
    """Units are compared only within a stratum: a batch, or a donor with cells on both sides."""
    paired: bool
    donor: int
    size: int
    parts: np.ndarray
    """Its groups in the summary."""


class Results(NamedTuple):
    """One comparison, with features along the first axis. NaN means not tested."""

    effect: np.ndarray
    """Features x tests."""
    prob: np.ndarray
    """Features x tests."""
    estimate: np.ndarray
    """Features x tests x sides, on link scales."""

    @classmethod
    def blank(cls, n_features: int) -> "Results":
        """Return results in which nothing is tested."""
        return cls(*(np.full((n_features, len(TESTS), *sides), np.nan) for sides in ((), (), (2,))))

    def fill(self, features: np.ndarray, other: "Results") -> None:
        """Write the results of some features."""
        for mine, theirs in zip(self, other, strict=True):
            mine[features] = theirs


def plan(side: np.ndarray, donor: np.ndarray, batch: np.ndarray, sizes: np.ndarray) -> list[Unit]:
    """Form units from the summary's groups, leaving out those that have nothing to be compared with.

    A `side` of -1 takes no part, and a `donor` of -1 means that there are no donors.
    """
    strata = []
    for code in np.unique(batch):
        here = [(batch == code) & (side == index) for index in range(2)]
        shared = np.intersect1d(donor[here[0]], donor[here[1]])
        strata += [(bool(one >= 0), [mask & (donor == one) for mask in here]) for one in shared]
        strata.append((False, [mask & ~np.isin(donor, shared) for mask in here]))
    usable = [(paired, masks) for paired, masks in strata if all(mask.any() for mask in masks)]
    return [
        Unit(index, stratum, paired, int(one), int(sizes[parts].sum()), parts)
        for stratum, (paired, masks) in enumerate(usable)
        for index, mask in enumerate(masks)
        for one in np.unique(donor[mask])
        for parts in [np.flatnonzero(mask & (donor == one))]
    ]


def side_parts(units: list[Unit], side: int) -> np.ndarray:
    """Return the summary's groups that make up one side."""
    return np.concatenate([unit.parts for unit in units if unit.side == side])


def side_sizes(units: list[Unit]) -> np.ndarray:
    """Count the cells of each side."""
    return np.array([sum(unit.size for unit in units if unit.side == side) for side in range(2)])


def side_cells(units: list[Unit], summary: Summary) -> np.ndarray:
    """Count the covered cells, as features x sides."""
    return np.column_stack([summary.cells[:, side_parts(units, side)].sum(axis=1) for side in range(2)])


def well_covered(units: list[Unit], summary: Summary, min_cells: int) -> np.ndarray:
    """Find the features seen in enough cells on each side and, if there are donors, in two of them."""
    enough = (side_cells(units, summary) >= min_cells).all(axis=1)
    for side in range(2):
        if len(donors := {unit.donor for unit in units if unit.side == side}) > 1:
            own = ([unit for unit in units if unit.donor == donor] for donor in donors)
            enough &= sum(summary.cells[:, side_parts(part, side)].any(axis=1) for part in own) >= 2
    return np.flatnonzero(enough)


def spread_sample(classes: np.ndarray, size: int) -> np.ndarray:
    """Choose about `size` positions, the same at every call: a fair sample, topped up for rare classes."""
    order = np.random.default_rng(0).permutation(len(classes))
    codes = np.unique(classes)
    least = [order[classes[order] == code][: max(size // (4 * len(codes)), 1)] for code in codes]
    return np.unique(np.concatenate([order[:size], *least]))


@dataclass
class Source:
    """Summaries of the features at `columns`. If all fit in `SUMMARY_BYTES`, the counts are read once."""

    counts: Counts
    parts: np.ndarray
    """Each cell's group in the summary, or -1."""
    offsets: Offsets | None
    columns: np.ndarray

    @cached_property
    def width(self) -> int:
        """How many features to summarise at once."""
        per_group = 24 * LADDER[2].size
        if self.offsets is not None:
            per_group = 24 * LADDER[3].size * offset_nodes(*self.offsets.span).size
        return max(SUMMARY_BYTES // (per_group * (int(self.parts.max()) + 1)), 256)

    @cached_property
    def whole(self) -> tuple[Summary, np.ndarray] | None:
        """The summary of all features, and each cell's totals, if that fits."""
        if self.counts.shape[1] > self.width:
            return self._summarise(self.columns) if len(self.columns) <= self.width else None
        # Summarising unwanted features is cheaper than copying the counts of the wanted ones.
        summary, totals = self._summarise(np.arange(self.counts.shape[1]))
        return summary.take(self.columns) if len(self.columns) < len(summary.cells) else summary, totals

    def drop_unobserved(self) -> None:
        """Leave out features that no cell covers, if that is known without a further pass."""
        if self.whole is not None and not (seen := self.whole[0].cells.any(axis=1)).all():
            self.columns, self.whole = self.columns[seen], (self.whole[0].take(np.flatnonzero(seen)), self.whole[1])

    def pilot(self, classes: np.ndarray) -> tuple[np.ndarray, Summary, np.ndarray]:
        """Return positions in `columns` from which to learn global parameters, their summary, and cells' totals."""
        if self.whole is not None:
            return np.arange(len(self.columns)), *self.whole
        chosen = spread_sample(classes, min(self.width, 2**14))
        return chosen, *self._summarise(self.columns[chosen])

    def blocks(self) -> Iterator[tuple[np.ndarray, Summary]]:
        """Yield positions in `columns` and their summary, until all are done."""
        for first in range(0, len(self.columns), self.width):
            positions = np.arange(first, min(first + self.width, len(self.columns)))
            yield positions, (self.whole or self._summarise(self.columns[positions]))[0]

    def _summarise(self, columns: np.ndarray) -> tuple[Summary, np.ndarray]:
        offsets = self.offsets and self.offsets.select(columns)
        summary, halves = summarise_with_halves(self.counts.select(columns), groups=self.parts, offsets=offsets)
        return summary, halves.sum(axis=1)
