"""Half-open intervals, with all chromosomes laid end to end on one axis: which overlap, and which is nearest."""

from collections.abc import Iterable

import numpy as np

from .chromosomes import chrom_key

CHROM_SPAN = 2**40
"""The room for each chromosome on the axis. Anything further away than half of it is on another chromosome."""


class Axis:
    """Some chromosomes, laid end to end. Spellings of one chromosome share a place."""

    def __init__(self, chroms: Iterable[object]) -> None:
        self.names = list(dict.fromkeys(map(str, chroms)))
        self._origins = {chrom_key(name): index * CHROM_SPAN for index, name in enumerate(self.names)}

    def origins(self, chroms: Iterable[object]) -> np.ndarray:
        """Return where each of `chroms` starts. Unknown ones lie below zero, where they meet nothing."""
        return np.array([self._origins.get(chrom_key(name), -CHROM_SPAN) for name in chroms], np.int64)


class Intervals:
    """Intervals, which may overlap each other, indexed for searching."""

    def __init__(self, start: np.ndarray, end: np.ndarray) -> None:
        self._order = np.argsort(start, kind="stable")
        self._start, self._end = start[self._order], end[self._order]
        self._reach = np.maximum.accumulate(self._end)

    def overlaps(self, start: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions of the query and of the interval, for every pair that shares a base."""
        first = np.searchsorted(self._reach, start, side="right")
        near = np.flatnonzero(np.append(self._start, np.iinfo(np.int64).max)[first] < end)
        sizes = np.searchsorted(self._start, end[near]) - first[near]
        query, found = np.repeat(near, sizes), run_members(first[near], sizes)
        real = self._end[found] > start[query]
        return query[real], self._order[found[real]]

    def nearest(self, start: np.ndarray, end: np.ndarray, anchor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each query's nearest interval, and the distance between their closest bases: 0 if they overlap.

        Ties go to the interval whose `anchor` is nearest the query's middle, and then to the first.
        """
        n_before, far = np.searchsorted(self._start, end), np.iinfo(np.int64).max // 2
        gap_before = start - np.append(-far, self._reach)[n_before] + 1
        gap_after = np.append(self._start, far)[n_before] - end + 1
        distance = np.minimum(gap_before, gap_after).clip(min=0)
        query, tied = self.overlaps(start - distance, end + distance)
        off_centre = np.abs(2 * anchor[tied] - (start + end - 1)[query])
        ranked = np.lexsort((tied, off_centre, query))
        return tied[ranked[np.searchsorted(query, np.arange(len(start)))]], distance


def overlap_groups(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Label the chains of intervals that overlap each other, from 0. `start` must be sorted."""
    reached = np.maximum.accumulate(end)
    return np.cumsum(start >= np.append(start[:1], reached[:-1])) - 1


def run_starts(values: np.ndarray) -> np.ndarray:
    """Return where each run of equal values begins."""
    return np.append(0, np.flatnonzero(values[1:] != values[:-1]) + 1)


def run_members(first: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return the numbers in runs of consecutive numbers."""
    return np.arange(lengths.sum()) + np.repeat(first + lengths - np.cumsum(lengths), lengths)
