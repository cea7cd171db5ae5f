"""Count sequenced fragments in stranded, spliced peaks."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from methvar.genome.intervals import Intervals

_READS_PER_PEAK = 30
_STRANDED_SHARE = 0.75


class Segments(NamedTuple):
    """Aligned stretches of reads, on an `Axis`."""

    start: np.ndarray
    end: np.ndarray
    fragment: np.ndarray
    """A number that the stretches of one read or pair share."""
    reverse: np.ndarray
    """Whether the fragment's first read lies on the minus strand."""
    n_fragments: int
    """How many fragments these add to the library's size, wherever they lie."""


class PeakCounter:
    """Peaks with `strand` 1, -1 or 0 for none, made of blocks that each belong to a `peak`."""

    def __init__(self, peak: np.ndarray, start: np.ndarray, end: np.ndarray, strand: np.ndarray) -> None:
        self._peak, self._blocks, self._strand = peak, Intervals(start, end), strand
        one, other = (peak[blocks] for blocks in self._blocks.overlaps(start, end))
        self._telling = strand != 0
        self._telling[one[strand[one] * strand[other] < 0]] = False

    def count(self, batches: Iterable[Segments]) -> tuple[np.ndarray, int]:
        """Return the fragments in each peak on its own and on the other strand, 2 x peaks, and the library's size."""
        # A hit packs fragment, peak and strand into 64 bits, so one sort finds the mates and blocks that repeat it.
        # No mate is held back to wait for the other, so the order of the file does not matter.
        bits = (2 * len(self._strand)).bit_length()
        pieces, size = [np.empty(0, np.int64)], 0
        for batch in batches:
            segment, block = self._blocks.overlaps(batch.start, batch.end)
            peak = self._peak[block]
            antisense = batch.reverse[segment] != (self._strand[peak] < 0)
            pieces.append(batch.fragment[segment] << bits | peak << 1 | antisense)
            size += batch.n_fragments
        hits = np.concatenate(pieces)
        pieces.clear()
        hits.sort()
        is_new = np.ones(len(hits), bool)
        is_new[1:] = (hits[1:] ^ hits[:-1]).view(np.uint64) > 1
        hits &= 2**bits - 1
        return np.bincount(hits[is_new], minlength=2 * len(self._strand)).reshape(-1, 2).T, size

    def sense_share(self, counts: np.ndarray) -> tuple[float, float]:
        """Return the share of fragments on their peak's strand, and its distance from a half in standard errors.

        Peaks that overlap one on the other strand are left out, and no deep peak can outvote the rest.
        """
        sense, antisense = counts[:, self._telling & counts.any(axis=0)]
        if not len(sense):
            return np.nan, 0.0
        weight = np.minimum(sense + antisense, _READS_PER_PEAK)
        share = float(np.average(sense / (sense + antisense), weights=weight))
        return share, abs(2 * share - 1) * float(np.sqrt(weight.sum()))

    def select(self, counts: np.ndarray, strandedness: str) -> np.ndarray:
        """Keep the fragments that belong to each peak in this kind of library. Peaks without a strand take all."""
        both = counts.sum(axis=0)
        return np.where(self._strand == 0, both, {"forward": counts[0], "reverse": counts[1]}.get(strandedness, both))


def infer_strandedness(share: float, evidence: float) -> str:
    """Name the kind of library from the result of `PeakCounter.sense_share`."""
    if evidence < 2.5 or max(share, 1 - share) < _STRANDED_SHARE:
        return "unstranded"
    return "forward" if share > 0.5 else "reverse"
