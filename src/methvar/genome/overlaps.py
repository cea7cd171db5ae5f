"""Which half-open intervals overlap which, with all chromosomes laid end to end on one axis."""

import numpy as np

CHROM_SPAN = 2**40
"""The room for each chromosome on the axis."""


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
        first = first[near]
        sizes = np.searchsorted(self._start, end[near]) - first
        query = np.repeat(near, sizes)
        found = np.arange(len(query)) + np.repeat(first - np.cumsum(sizes) + sizes, sizes)
        real = self._end[found] > start[query]
        return query[real], self._order[found[real]]
