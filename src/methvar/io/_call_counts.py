"""Count cells one by one into compressed rows, then lay the rows out as matrices.

The shape, type and density of a result are known only after the last cell, so rows wait on disk until then.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numcodecs import Zstd
from scipy import sparse

from .._checks import listing
from .._logging import warn
from ..core.genome import check_shared_chroms, chrom_key
from ..core.sites import Regions, Unit
from ._call_plan import Features, Plan, Windows, window_table
from ._call_reader import CellSites
from ._call_sources import Source
from ._cells import Cell, natural_key

_CODEC = Zstd(1, checksum=True)
_ROOMY_ENTRIES = 2**22  # a result up to this size is dense int32, however empty
_TRIAL_CELLS = 50  # regions that miss this many cells with calls will miss the rest


@dataclass(frozen=True)
class RowCounter:
    """Count a cell into a row: a line of JSON that describes it, then each modality's compressed counts."""

    unit: Unit
    plan: Plan

    def __call__(self, found: CellSites) -> bytes:
        counted = {context: self.plan.keep(sites).in_unit(self.unit) for context, sites in found.sites.items()}
        pieces, payloads = [], []
        for name, sites in product(self.plan.sets, counted.values()):
            segments = self.plan.count(name, sites)
            counts = np.concatenate([np.zeros((2, 0), np.int64), *segments.values()], axis=1)
            if (largest := int(counts.max(initial=0))) > np.iinfo(np.int32).max:
                raise ValueError(f"A cell has {largest:,} reads in one feature, too many to hold. Use smaller regions.")
            counts = counts.astype(np.min_scalar_type(largest))
            payloads.append(_CODEC.encode(counts.tobytes() or b"\0"))
            lengths = {chrom: values.shape[1] for chrom, values in segments.items()}
            filled = [int(np.count_nonzero(layer)) for layer in counts]
            pieces.append({"lengths": lengths, "largest": largest, "filled": filled, "bytes": len(payloads[-1])})
        chroms = list(dict.fromkeys(chrom for sites in found.sites.values() for chrom in sites.chroms))
        return b"".join(
            [json.dumps({"totals": found.totals, "chroms": chroms, "pieces": pieces}).encode(), b"\n", *payloads]
        )


@dataclass(frozen=True)
class Matrix:
    """Where the counts of one modality go."""

    piece: int
    offsets: dict[str, int]
    """The first column of each chromosome's windows, by its key."""
    width: int
    largest: int
    filled: tuple[int, int]

    def dtype(self, n_cells: int) -> type:
        """Return a type that holds the counts: a compact one where that matters."""
        return np.uint16 if n_cells * self.width > _ROOMY_ENTRIES and self.largest < 2**16 else np.int32

    def unpack(self, row: bytes, mc: np.ndarray, cov: np.ndarray) -> None:
        """Copy a row's counts into two vectors of zeros."""
        end = row.index(b"\n")
        pieces = json.loads(row[:end])["pieces"]
        first, piece = end + 1 + sum(earlier["bytes"] for earlier in pieces[: self.piece]), pieces[self.piece]
        raw = _CODEC.decode(row[first : first + piece["bytes"]])
        counts = np.frombuffer(raw, np.min_scalar_type(piece["largest"]), 2 * sum(piece["lengths"].values()))
        counts = counts.reshape(2, len(counts) // 2)
        for chrom, length in piece["lengths"].items():
            columns = slice(start := self.offsets[chrom_key(chrom)], start + length)
            (mc[columns], cov[columns]), counts = counts[:, :length], counts[:, length:]

    def assemble(self, rows: Iterable[bytes], n_cells: int) -> dict[str, Any]:
        """Return the layers: dense, or CSR where that takes under half the memory."""
        shape, dtype = (n_cells, self.width), np.dtype(self.dtype(n_cells))
        if n_cells * self.width <= max(_ROOMY_ENTRIES, sum(self.filled) * (1 + 4 / dtype.itemsize)):
            mc, cov = np.zeros(shape, dtype), np.zeros(shape, dtype)
            for at, row in enumerate(rows):
                self.unpack(row, mc[at], cov[at])
            return {"mc": mc, "cov": cov}
        index = np.int32 if self.filled[1] < 2**31 else np.int64
        layers = [(np.empty(n, dtype), np.empty(n, index), np.zeros(n_cells + 1, index)) for n in self.filled]
        for at, row in enumerate(rows):
            self.unpack(row, *(counts := np.zeros((2, self.width), dtype)))
            for values, (data, indices, indptr) in zip(counts, layers, strict=True):
                columns = np.flatnonzero(values != 0)
                span = slice(indptr[at], indptr[at] + len(columns))
                data[span], indices[span], indptr[at + 1] = values[columns], columns, span.stop
        return {name: sparse.csr_matrix(layer, shape) for name, layer in zip(("mc", "cov"), layers, strict=True)}


class Modality(NamedTuple):
    """One region set in one context."""

    name: str
    context: str
    var: pd.DataFrame
    matrix: Matrix


@dataclass
class Survey:
    """What the rows seen so far say about the result."""

    source: Source
    features: Features
    seen: int = 0
    chroms: dict[str, str] = field(default_factory=dict)
    """The first spelling of each chromosome, by its key."""

    def __post_init__(self) -> None:
        plan = self.features.plan
        self._pairs = list(product(plan.sets, self.source.contexts))
        self._totals: dict[str, np.ndarray] = defaultdict(lambda: np.full(len(self.source.cells), np.nan))
        self._lengths: dict[str, dict[str, int]] = {name: {} for name in plan.sets}
        self._largest = np.zeros(len(self._pairs), np.int64)
        self._filled = np.zeros((len(self._pairs), 2), np.int64)
        self._regions = {name: found for name, found in plan.sets.items() if isinstance(found, Regions)}
        self._strangers: dict[str, list[Cell]] = {name: [] for name in self._regions}
        self._with_calls: list[Cell] = []

    def add(self, row: bytes) -> None:
        """Take in the next cell's row, or just its first line."""
        header, cell = json.loads(row[: row.index(b"\n")]), self.source.cells[self.seen]
        for name, total in header["totals"].items():
            self._totals[name][self.seen] = total
        self.seen += 1
        keys = {chrom_key(name): name for name in header["chroms"]}
        self.chroms = keys | self.chroms
        for at, ((name, _), piece) in enumerate(zip(self._pairs, header["pieces"], strict=True)):
            self._largest[at] = max(self._largest[at], piece["largest"])
            self._filled[at] += piece["filled"]
            for chrom, length in piece["lengths"].items():
                self._lengths[name][chrom_key(chrom)] = max(length, self._lengths[name].get(chrom_key(chrom), 0))
        if keys:
            self._with_calls.append(cell)
            for name, regions in self._regions.items():
                if keys.keys().isdisjoint(regions.by_key):
                    self._strangers[name].append(cell)
            if len(self._with_calls) == _TRIAL_CELLS:
                self._check_chromosomes()

    def finish(self) -> tuple[pd.DataFrame, list[Modality]]:
        """Refuse a result that is empty by mistake, report doubtful cells, and return ``obs`` and the modalities."""
        cells = self.source.cells
        for context in self.source.contexts:
            empty = self._totals[f"n_sites_{context}"] == 0
            if empty.all():
                raise ValueError(
                    f"There are no calls in the context {context} in {listing(_paths(cells), 3)}. Check `context`, "
                    "and that the files were written in full."
                )
            if empty.any():
                names = listing(self.source.obs.index[empty])
                warn(f"These cells have no calls in {context}, and are kept as unobserved: {names}.")
        self._check_chromosomes()
        for name, strangers in self._strangers.items():
            if strangers:
                warn(f"No chromosome is shared between {self.features.sources[name]} and {listing(_paths(strangers))}.")
        if "cov_spike_in" in self._totals and not self._totals["cov_spike_in"].any():
            warn(
                f"No cell has a call on the `spike_in` contig. They have calls on {listing(self.chroms.values(), 30)}."
            )
        totals = {name: v if np.isnan(v).any() else v.astype(np.int64) for name, v in self._totals.items()}
        return self.source.obs.assign(**totals), list(self._modalities())

    def _check_chromosomes(self) -> None:
        plan, calls = self.features.plan, f"the calls in {listing(_paths(self._with_calls), 2)}"
        for name, regions in (self._regions | ({"": plan.blacklist} if plan.blacklist else {})).items():
            named = self.features.tables[name]["chrom"].cat.categories if name else regions.by_key
            check_shared_chroms(named, self.chroms.values(), names=(self.features.sources[name], calls))

    def _modalities(self) -> Iterator[Modality]:
        sets, contexts = self.features.plan.sets, self.source.contexts
        for at, (name, context) in enumerate(self._pairs):
            lengths = {key: self._lengths[name][key] for key in sorted(self._lengths[name], key=natural_key)}
            if not lengths:
                raise ValueError("`exclude_chroms` and `blacklist` leave no calls. Exclude less.")
            if isinstance(windows := sets[name], Windows):
                var = window_table({self.chroms[key]: n for key, n in lengths.items()}, *windows)
            else:
                var = self.features.tables[name].copy()
            if not self._filled[at, 1]:
                warn(f"No {context} call counts towards {self.features.sources.get(name, name)}. Check the genome.")
            offsets = dict(zip(lengths, np.cumsum([0, *lengths.values()])[:-1].tolist(), strict=True))
            matrix = Matrix(at, offsets, len(var), int(self._largest[at]), tuple(self._filled[at].tolist()))
            label = context if len(sets) == 1 else name if len(contexts) == 1 else f"{name}_{context}"
            yield Modality(label, context, var, matrix)


def _paths(cells: Sequence[Cell]) -> list[str]:
    return list(dict.fromkeys(str(cell.files[0].path) for cell in cells))
