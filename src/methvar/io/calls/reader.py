"""Turn one cell's files into its sites in each context."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from numbers import Integral
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from methvar._checks import check_choice, check_unused, listing
from methvar._paths import StrPath, as_path
from methvar.genome.chromosomes import chrom_key, chrom_name
from methvar.genome.contexts import ANY, NOT_AFTER_G, context_name, context_pattern, overlap, pattern, within
from methvar.genome.sites import Sites, Unit, votes
from methvar.io.tables.layout import NOT_CHROMS
from methvar.io.tables.text import category

from .cells import CallFile, Cell
from .formats import FORMATS, Format, recognise
from .genome import PATTERNS, UNKNOWN, mapped_genome
from .rows import LABELS, read_rows

_QC_CONTEXTS = ("CG", "CH", "CCC")
_CG = context_pattern("CG")
_MOSTLY = 0.9
_LEAST_SITES, _SAMPLE_SITES = 1000, 20_000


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
        if not any(within(context_pattern(name), _CG) for name in self.contexts):
            check_unused(make_reader, "without the context CG", pool_strands=self.pool_strands)
        if self.modification == "a":
            check_unused(make_reader, "on adenines", fasta=self.fasta)
        for cell in cells:
            if not self.files(cell):
                raise _wrong_context(cell.files[0].path, str(cell.files[0].context), self.contexts)

    def read(self, cell: Cell) -> CellSites:
        """Parse a cell's files, each once."""
        opened = ((file, recognise(file.path, self.format)) for file in self.files(cell))
        tables = [_ParsedFile(file, layout, self) for file, layout in opened if layout]
        if tables and not any(table.holds(name) for table in tables for name in self.contexts):
            raise _wrong_context(tables[0].path, tables[0].context, self.contexts)
        sites, totals = {}, dict[str, int]()
        for name in dict.fromkeys([*self.contexts, *_QC_CONTEXTS]):
            holders = [table for table in tables if table.holds(name)]
            if name in self.contexts:
                sites[name] = Sites.join([table.sites(name) for table in holders])
                totals |= site_totals(name, sites[name], self.unit)
            elif holders and all(table.tells(name) for table in holders):
                sums = np.sum([table.sums(name) for table in holders], axis=0).tolist()
                totals |= dict(zip((f"n_sites_{name}", f"mc_{name}", f"cov_{name}"), sums, strict=True))
        if self.spike_in:
            control = Sites.join([table.spike_in() for table in tables])
            totals |= {key: n for key, n in site_totals("spike_in", control, self.unit).items() if key[0] != "n"}
        return CellSites(sites, totals)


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


class _ParsedFile:
    """The covered rows of one file, each with a label that stands for a pattern of bases."""

    def __init__(self, file: CallFile, layout: Format, reader: Reader) -> None:
        self.path, self.reader, self.layout = file.path, reader, layout
        rows = _one_modification(read_rows(file.path, layout, strands=reader.pool_strands), reader, file.path)
        lengths, chroms = rows.drop_in_place("chrom").rle().struct.unnest()  # cheaper than hashing every row
        names, runs = _factorised(chroms.cast(category()))
        self.names = list(map(chrom_name, names))
        if odd := [name for name in names if name.lower() in NOT_CHROMS]:
            raise ValueError(f"{file.path} has {odd[0]!r} for a chromosome. Remove rows of totals or missing values.")
        self.codes = np.repeat(runs.astype(np.min_scalar_type(len(self.names))), lengths.to_numpy())
        self.pos, self.mc, self.cov = (rows[name].to_numpy() for name in ("pos", "mc", "cov"))
        self.minus = rows["strand"].is_in(["-", "R", "G"]).to_numpy() if "strand" in rows else None
        self.label: np.ndarray | None = None
        self.patterns = [ANY]
        self.nome = layout.nome or bool(re.search(r"(?i)(?<![a-z])nome", file.path.name))
        stated = file.context or layout.context
        if layout.describe:
            roles = [role for role in LABELS if role in rows]
            values, codes = zip(*(_factorised(rows[role]) for role in roles), strict=True)
            self.patterns = [layout.describe(*labels) for labels in product(*values)]
            label = codes[0] if len(codes) == 1 else codes[0] * len(values[1]) + codes[1]
            self.label = label.astype(np.min_scalar_type(len(self.patterns)))
            if reader.fasta and len(rows):  # the labels stand, but a wrong genome or coordinate convention is refused
                sample = slice(None, None, len(rows) // _SAMPLE_SITES + 1)
                mapped_genome(reader.fasta).label(file.path, self.names, self.codes[sample], self.pos[sample])
        elif reader.fasta and len(rows):
            self.label, minus = mapped_genome(reader.fasta).label(file.path, self.names, self.codes, self.pos)
            self.patterns, self.minus = PATTERNS, minus if self.minus is None else self.minus
            self.nome |= "GpC" in reader.contexts
            if not stated and self._rows(_CG)[self.label != UNKNOWN].mean() > _MOSTLY:
                stated = "CG"
        elif not stated and reader.contexts != ("any",):
            _check_like_cpg(file.path, self.pos, self.mc, self.cov)
            stated = "CG"
        self.context = context_name(stated or "any")
        self.patterns = [found & context_pattern(self.context) for found in self.patterns]
        if self.label is not None:  # labels that no row has must not count as evidence
            used = set(pl.Series(self.label).unique())
            self.patterns = [found if at in used else 0 for at, found in enumerate(self.patterns)]
        control = [reader.spike_in is not None and chrom_key(n) == chrom_key(reader.spike_in) for n in self.names]
        self.is_control = np.array(control)[self.codes] if any(control) else None

    def holds(self, name: str) -> bool:
        """Tell whether the file can have sites of a context."""
        return _may_hold(self.context, name)

    def tells(self, name: str) -> bool:
        """Tell whether the labels are fine enough to pick out a context."""
        wanted = context_pattern(name)
        unsure = any(overlap(found, wanted) and not within(found, wanted) for found in self.patterns)
        return not unsure or any(within(found, wanted) for found in self.patterns)

    def sites(self, name: str) -> Sites:
        """Return the sites of a context."""
        if not self.tells(name):
            raise ValueError(
                f"{self.path} mixes contexts without labels that would pick out {name}. If it has no labels at all, "
                "pass `fasta=` to look them up, or `file_context=` if it holds one context only; `context='any'` "
                "reads every site."
            )
        pos = self.pos
        if self.reader.pool_strands and within(context_pattern(name), _CG) and not self.layout.pooled and len(pos):
            if self.minus is None:
                raise ValueError(f"{self.path} gives no strands. To pool them, pass the genome as `fasta=`.")
            pos = pos - (self.minus & (pos > 0))
        return self._sites(self._selected(name), pos)

    def sums(self, name: str) -> list[int]:
        """Return the number of rows in a context, and their mc and cov. It spares sorting sites that nobody wants."""
        keep = self._selected(name)
        keep = np.ones(len(self.pos), bool) if keep is None else keep
        counts = (self.mc, self.cov) if self.reader.unit == "reads" else votes(self.mc, self.cov)
        return [int(np.count_nonzero(keep)), *(int((values * keep).sum()) for values in counts)]

    def spike_in(self) -> Sites:
        """Return the sites on the unmethylated control, but for those that a GpC methyltransferase reaches."""
        if self.is_control is None or self.context == "GpC":
            return Sites.join([])
        native = True if self.label is None else self._rows(ANY, native=self.nome)
        return self._sites(self.is_control & native, self.pos)

    def _selected(self, name: str) -> np.ndarray | None:
        """Tell which rows are the cell's own and of a context; None stands for all."""
        keep = None if self.label is None else self._rows(context_pattern(name), native=self.nome and name[0] == "C")
        if self.is_control is None:
            return keep
        return ~self.is_control if keep is None else keep & ~self.is_control

    def _rows(self, wanted: int, *, native: bool = False) -> np.ndarray:
        chosen = [within(p, wanted) and (not native or overlap(p, NOT_AFTER_G)) for p in self.patterns]
        return np.array(chosen, bool).take(self.label)  # type: ignore[arg-type]

    def _sites(self, keep: np.ndarray | None, pos: np.ndarray) -> Sites:
        columns = [self.codes, pos, self.mc, self.cov]
        if keep is not None:
            at = np.flatnonzero(keep)
            if "code" in self.layout.roles:  # overlapping motifs list a site once each
                at = at[pl.DataFrame([self.codes[at], self.pos[at]]).to_struct().is_first_distinct().to_numpy()]
            columns = [values.take(at) for values in columns]
        return Sites.from_rows(self.names, *columns)


def _check_like_cpg(path: Path, pos: np.ndarray, mc: np.ndarray, cov: np.ndarray) -> None:
    """Refuse a file with all cytosines, to which Bismark's ``--CX`` gives the same name as to one with CpGs."""
    gaps = np.diff(np.sort(pos[:_SAMPLE_SITES]))
    gaps = gaps[gaps > 1]  # not the two strands of a CpG
    # Even in CpG islands, under 40% of gaps are so short; between the cytosines of one strand, 60% are.
    if len(gaps) >= _LEAST_SITES and np.mean(gaps <= 5) > 0.5 and (rate := mc.sum() / cov.sum()) < 0.2:
        raise ValueError(
            f"{path} seems to mix contexts, as after Bismark's --CX: its sites are closer together than CpGs, and only "
            f"{rate:.0%} methylated. Pass `fasta=` to look the contexts up, or `file_context=` if it holds only one."
        )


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


def _factorised(column: pl.Series) -> tuple[list[str], np.ndarray]:
    """Return the values of a column that has categories of its own, and each row's place among them."""
    values = column.dtype.categories.to_series()  # type: ignore[attr-defined]
    return values.str.strip_chars().to_list(), column.to_physical().to_numpy()


def _one_modification(rows: pl.DataFrame, reader: Reader, path: Path) -> pl.DataFrame:
    """Keep one row per site and motif. In bedMethyl each modification has a row, and all repeat the coverage."""
    wanted = reader.modification.split("+")
    if "code" not in rows or rows.is_empty():
        if wanted != ["m"] and len(rows):
            raise ValueError(f"{path} does not tell modifications apart. Leave `modification` as 'm'.")
        return rows
    found = {label: label.partition(",")[0] for label in rows["code"].unique()}
    if wanted in (["m"], ["m", "h"], ["h", "m"]) and "C" in found.values() and "m" not in found.values():
        wanted = ["C"]  # modkit's code for every modification of cytosine together
    if missing := set(wanted) - set(found.values()):
        raise ValueError(
            f"{path} has no calls of the modification {listing(missing)}. "
            f"Set `modification` to one of {listing(sorted(set(found.values())))}."
        )
    rows = rows.filter(pl.col("code").is_in([label for label, code in found.items() if code in wanted]))
    if len(wanted) == 1:
        return rows
    motif = pl.col("code").cast(pl.String).str.extract("(,.*)").alias("motif")
    site = [name for name in ("chrom", "pos", "strand") if name in rows]
    return rows.group_by(*site, motif, maintain_order=True).agg(pl.sum("mc"), pl.max("cov"), pl.first("code"))
