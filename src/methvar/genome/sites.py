"""One cell's calls, site by site, and their sums over regions or windows."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal, TypeAlias

import numpy as np

from .chromosomes import chrom_key
from .intervals import run_members, run_starts

Unit: TypeAlias = Literal["sites", "reads"]
POSITION_BITS = 32


@dataclass(frozen=True)
class Sites:
    """Distinct sites, grouped by chromosome and sorted within each. Make them with `from_rows`."""

    chroms: tuple[str, ...]
    """Names as the file spells them. No two have the same `chrom_key`, and each has a site."""
    bounds: np.ndarray
    """The sites of ``chroms[i]`` are ``bounds[i]:bounds[i + 1]``."""
    pos: np.ndarray
    """0-based, int64, below ``2**POSITION_BITS``."""
    mc: np.ndarray
    cov: np.ndarray

    @classmethod
    def from_rows(
        cls, names: Sequence[str], codes: np.ndarray, pos: np.ndarray, mc: np.ndarray, cov: np.ndarray
    ) -> "Sites":
        """Sort rows, whose chromosome is ``names[code]``, and add the counts of those at one site."""
        if not len(pos):
            return cls((), np.zeros(1, np.int64), np.zeros(0, np.int64), mc, cov)
        firsts = run_starts(codes)
        ranks: dict[str, int] = {}
        spelling: dict[int, str] = {}
        rank = np.zeros(len(names), np.int64)
        for code in dict.fromkeys(codes[firsts].tolist()):
            rank[code] = ranks.setdefault(chrom_key(names[code]), len(ranks))
            spelling.setdefault(rank[code], names[code])
        bounds, descents = np.append(firsts, len(pos)), np.flatnonzero(pos[1:] <= pos[:-1]) + 1
        if len(firsts) > len(ranks) or len(descents) > len(firsts) or not set(descents) <= set(firsts):
            keys = np.repeat(rank[codes[firsts]] << POSITION_BITS, np.diff(bounds)) + pos
            order = np.argsort(keys, kind="stable")
            firsts = run_starts(keys := keys[order])
            bounds = np.searchsorted(keys[firsts], np.arange(len(ranks) + 1) << POSITION_BITS)
            pos, mc, cov = pos[order[firsts]], np.add.reduceat(mc[order], firsts), np.add.reduceat(cov[order], firsts)
        return cls(tuple(spelling.values()), bounds, pos.astype(np.int64, copy=False), mc, cov)

    @classmethod
    def join(cls, parts: Sequence["Sites"]) -> "Sites":
        """Pool several sets of sites, which may be none."""
        if len(parts) == 1:
            return parts[0]
        names = [name for part in parts for name in part.chroms]
        sizes = [size for part in parts for size in np.diff(part.bounds)]
        columns = (
            np.concatenate([np.zeros(0, np.int32), *(getattr(part, name) for part in parts)])
            for name in ("pos", "mc", "cov")
        )
        return cls.from_rows(names, np.repeat(np.arange(len(names)), np.array(sizes, int)), *columns)

    def __len__(self) -> int:
        return len(self.pos)

    def spans(self) -> Iterator[tuple[str, slice]]:
        """Yield each chromosome's name and its slice of the arrays."""
        return zip(self.chroms, (slice(*ends) for ends in pairwise(self.bounds.tolist())), strict=True)

    def where(self, keep: np.ndarray) -> "Sites":
        """Return the sites for which `keep` is true."""
        kept = np.flatnonzero(keep)
        bounds = np.searchsorted(kept, self.bounds)
        chroms = tuple(name for name, size in zip(self.chroms, np.diff(bounds), strict=True) if size)
        return Sites(chroms, np.unique(bounds), self.pos[kept], self.mc[kept], self.cov[kept])

    def on(self, keys: Collection[str]) -> np.ndarray:
        """Tell which sites lie on the chromosomes with these keys."""
        return np.repeat(np.array([chrom_key(name) in keys for name in self.chroms], bool), np.diff(self.bounds))

    def in_unit(self, unit: Unit) -> "Sites":
        """From read counts, return those or their `votes`."""
        mc, cov = (self.mc, self.cov) if unit == "reads" else votes(self.mc, self.cov)
        return replace(self, mc=mc, cov=cov)


def votes(mc: np.ndarray, cov: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Count each site once: as methylated if most of its reads are, and not at all on a tie."""
    unmethylated = cov - mc
    return (mc > unmethylated).view(np.uint8), (mc != unmethylated).view(np.uint8)


class Regions:
    """Half-open intervals in any order, which may overlap, arranged for counting sites."""

    def __init__(self, chroms: Sequence[str], codes: np.ndarray, start: np.ndarray, end: np.ndarray) -> None:
        """Take the regions' chromosomes as ``chroms[code]``."""
        keys, merged = np.unique([chrom_key(name) for name in chroms], return_inverse=True)
        codes = merged[codes]
        order = np.lexsort((start, codes))  # sorted searches are several times faster
        groups = np.split(order, np.searchsorted(codes[order], np.arange(1, len(keys))))
        self.size = len(order)
        self.by_key = {str(key): (at, start[at], end[at]) for key, at in zip(keys, groups, strict=True) if len(at)}

    def count(self, sites: Sites) -> np.ndarray:
        """Return the sums of mc and cov in each region, as 2 x regions."""
        counts = np.zeros((2, self.size), np.int64)
        for span, at, first, stop in self.hits(sites):
            counts[:, at] = _sums(sites, span, first, stop)
        return counts

    def contain(self, sites: Sites) -> np.ndarray:
        """Tell which sites lie in any region."""
        inside = np.zeros(len(sites), bool)
        for span, _, first, stop in self.hits(sites):
            size = span.stop - span.start + 1
            inside[span] = np.cumsum(np.bincount(first, minlength=size) - np.bincount(stop, minlength=size))[:-1] > 0
        return inside

    def hits(self, sites: Sites) -> Iterator[tuple[slice, np.ndarray, np.ndarray, np.ndarray]]:
        """Yield each chromosome's slice of `sites`, its regions, and where their sites start and stop in that slice."""
        for name, span in sites.spans():
            if found := self.by_key.get(chrom_key(name)):
                at, start, end = found
                yield span, at, np.searchsorted(sites.pos[span], start), np.searchsorted(sites.pos[span], end)


def window_runs(pos: np.ndarray, width: int, step: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the windows that hold any of the sorted `pos`, as disjoint runs: the first number and length of each.

    Window ``k`` starts at ``k * step``, so a site is in those with ``(pos - width) / step < k <= pos / step``.
    """
    last = pos // step
    leaders = run_starts(last)
    last = last[leaders]
    first = np.maximum((pos[leaders] - width) // step, np.append(-1, last[:-1])) + 1
    return first, last - first + 1


def count_windows(
    sites: Sites, width: int, step: int, numbers: Mapping[str, np.ndarray] | None = None
) -> dict[str, np.ndarray]:
    """Return each chromosome's sums of mc and cov, as 2 x windows: those `numbers`, or all up to its last site."""
    counts = {}
    for name, span in sites.spans():
        pos = sites.pos[span]
        start = np.arange(0, pos[-1] + 1, step) if numbers is None else numbers[name] * step
        counts[name] = _sums(sites, span, np.searchsorted(pos, start), np.searchsorted(pos, start + width))
    return counts


def _sums(sites: Sites, span: slice, first: np.ndarray, stop: np.ndarray) -> np.ndarray:
    running = np.zeros((2, span.stop - span.start + 1), np.int64)
    running[0, 1:], running[1, 1:] = sites.mc[span], sites.cov[span]
    np.cumsum(running, axis=1, out=running)
    return running.take(stop, axis=1) - running.take(first, axis=1)


class Anchors:
    """Positions with a direction, arranged for counting sites by their distance downstream of them."""

    def __init__(
        self, chroms: Sequence[str], codes: np.ndarray, pos: np.ndarray, minus: np.ndarray, flank: int
    ) -> None:
        """Take the chromosomes as ``chroms[code]``, and reach from `flank` bases upstream to just short of as many."""
        self._pos, self._sign, self._flank = pos, np.where(minus, -1, 1), flank
        self._around = Regions(chroms, codes, pos + minus - flank, pos + minus + flank)

    def count(self, sites: Sites, bin_size: int) -> np.ndarray:
        """Return the sums of mc and cov by distance, as 2 x bins."""
        n_bins = 2 * self._flank // bin_size
        counts = np.zeros((2, n_bins), np.int64)
        for span, anchors, first, stop in self._around.hits(sites):
            anchor, site = np.repeat(anchors, stop - first), span.start + run_members(first, stop - first)
            bins = (self._sign[anchor] * (sites.pos[site] - self._pos[anchor]) + self._flank) // bin_size
            counts += np.array([np.bincount(bins, values[site], n_bins) for values in (sites.mc, sites.cov)], np.int64)
        return counts
