"""Turn one cell's files into its sites in each context."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import NamedTuple

import numpy as np

from methvar._checks import check_choice, check_unused, listing
from methvar._paths import StrPath, as_path
from methvar.genome.contexts import context_name, context_pattern, overlap, pattern, within
from methvar.genome.sites import Sites, Unit

from .cells import CallFile, Cell
from .formats import FORMATS, recognise
from .genome import mapped_genome
from .parsed import CG, ParsedFile, parse_file
from .rows import one_modification, read_rows

_QC_CONTEXTS = ("CG", "CH", "CCC")


class CellSites(NamedTuple):
    """What one cell's files hold."""

    sites: dict[str, Sites]
    """Read counts for every context that was asked for, without the spike-in."""
    totals: dict[str, int]
    """Columns of ``obs``: ``n_sites_<context>``, ``mc_<context>`` and ``cov_<context>``, in the reader's unit."""


@dataclass(frozen=True)
class Reader:
    """How to parse calls. It pickles, and its ``repr`` identifies the result. Make one with `make_reader`."""

    contexts: tuple[str, ...]
    unit: Unit
    format: str | None
    modification: str
    pool_strands: bool
    fasta: Path | None
    spike_in: str | None

    def files(self, cell: Cell) -> list[CallFile]:
        """Return those of a cell's files that can hold a context that was asked for."""
        return [file for file in cell.files if any(_may_hold(file.context, name) for name in self.contexts)]

    def check(self, cells: Iterable[Cell]) -> None:
        """Refuse, before any reading, options without effect, and cells whose files are all for other contexts."""
        if not any(within(context_pattern(name), CG) for name in self.contexts):
            check_unused(make_reader, "without the context CG", pool_strands=self.pool_strands)
        if self.modification == "a":
            check_unused(make_reader, "on adenines", fasta=self.fasta)
        for cell in cells:
            if not self.files(cell):
                raise _wrong_context(cell.files[0].path, str(cell.files[0].context), self.contexts)

    def read(self, cell: Cell) -> CellSites:
        """Parse a cell's files, each once."""
        tables = [table for file in self.files(cell) if (table := self._parse(file))]
        if tables and not any(_may_hold(table.context, name) for table in tables for name in self.contexts):
            raise _wrong_context(tables[0].path, tables[0].context, self.contexts)
        sites, totals = {}, dict[str, int]()
        for name in dict.fromkeys([*self.contexts, *_QC_CONTEXTS]):
            holders = [table for table in tables if _may_hold(table.context, name)]
            if name in self.contexts:
                sites[name] = Sites.join([table.sites(name, pool_strands=self.pool_strands) for table in holders])
                totals |= site_totals(name, sites[name], self.unit)
            elif holders and all(table.tells(name) for table in holders):
                sums = np.sum([table.sums(name, self.unit) for table in holders], axis=0).tolist()
                totals |= dict(zip((f"n_sites_{name}", f"mc_{name}", f"cov_{name}"), sums, strict=True))
        if self.spike_in:
            control = Sites.join([table.spike_in() for table in tables]).in_unit(self.unit)
            totals |= {"mc_spike_in": int(control.mc.sum()), "cov_spike_in": int(control.cov.sum())}
        return CellSites(sites, totals)

    def _parse(self, file: CallFile) -> ParsedFile | None:
        if (layout := recognise(file.path, self.format)) is None:
            return None
        rows = one_modification(read_rows(file.path, layout, strands=self.pool_strands), self.modification, file.path)
        return parse_file(file, layout, rows, self.contexts, self.fasta, self.spike_in)


def make_reader(
    *,
    context: str | Sequence[str] = "CG",
    unit: Unit = "sites",
    format: str | None = None,
    modification: str = "m",
    pool_strands: bool = False,
    fasta: StrPath | None = None,
    spike_in: str | None = None,
) -> Reader:
    """Check the options that `read_calls` documents, and bundle them."""
    contexts = tuple(dict.fromkeys(map(context_name, [context] if isinstance(context, str) else context)))
    if not contexts:
        raise ValueError("`context` is empty. Give one, such as 'CG'.")
    check_choice("unit", unit, ("sites", "reads"))
    if format is not None:
        check_choice("format", format := str(format).lower(), FORMATS)
    if modification == "a" and contexts != ("any",):
        raise ValueError("Adenines have no cytosine context. With `modification='a'`, pass `context='any'`.")
    if spike_in is not None and not (isinstance(spike_in, str | Integral) and str(spike_in).strip()):
        raise ValueError(f"`spike_in` is {spike_in!r}. Give the name of one contig, such as 'lambda'.")
    genome = None if fasta is None else as_path(fasta).absolute()
    if genome:
        mapped_genome(genome)
    return Reader(contexts, unit, format, str(modification), bool(pool_strands), genome, spike_in)


def site_totals(name: str, sites: Sites, unit: Unit) -> dict[str, int]:
    """Return the columns of ``obs`` that sum up a cell's read counts in one context."""
    counted = sites.in_unit(unit)
    return {f"n_sites_{name}": len(sites), f"mc_{name}": int(counted.mc.sum()), f"cov_{name}": int(counted.cov.sum())}


def _may_hold(stated: str | None, name: str) -> bool:
    """Tell whether a file that is named for one context can hold another. GpC files hold no native methylation."""
    if stated in (None, "any") or name == "any":
        return True
    return (stated == "GpC") == within(context_pattern(name), pattern("GC", offset=1)) and overlap(
        context_pattern(str(stated)), context_pattern(name)
    )


def _wrong_context(path: Path, found: str, wanted: Sequence[str]) -> ValueError:
    return ValueError(
        f"{path} is taken to hold {found} sites only, and its cell has no file for {listing(wanted)}. Change "
        "`context`, or state what the files hold with `file_context=`."
    )
