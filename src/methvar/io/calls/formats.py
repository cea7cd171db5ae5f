"""Recognise a file of per-site calls from its first lines, and say what its columns mean."""

import csv
import gzip
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import polars as pl

from methvar._checks import listing
from methvar.genome.contexts import overlap, pattern

_HEAD_LINES, _LONGEST_LINE = 30, 2**16
_BGZF_END = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")
_NUMBER = re.compile(r"[-+]?\d+([.,]\d*)?([eE][-+]?\d+)?")
REMARK = r'(?i)^[\s"]*(#|track\s|browser\s|[,;\s"]*$)'


class NotCalls(ValueError):
    """The file is readable text, but holds no calls with counts."""


@dataclass(frozen=True)
class Format:
    """A layout of calls.

    `columns` gives each column's role: ``chrom``, ``pos``, ``end``, ``strand`` (or the reference ``base``), the counts
    ``m``, ``u`` and ``n`` (their sum), ``fraction`` or ``percent``, and the labels that `describe` turns into the
    pattern of a context: ``kind``, ``bases`` and ``code``. Those that start with ``_`` are not used.
    """

    name: str
    columns: str
    origin: int
    """The number of a chromosome's first base."""
    widths: tuple[int, int] = (1, 1)
    """The least and greatest ``end - pos``."""
    pooled: bool = False
    describe: Callable[..., int] | None = None
    skip: int = 0
    """Lines above the first row."""
    separator: str | None = "\t"
    """None for any run of blanks."""
    quoted: bool = False
    nome: bool = False
    """Whether the labels show that GpC sites were methylated in vitro."""
    context: str | None = None
    """The context that a track line states."""

    @property
    def roles(self) -> list[str]:
        """The columns' roles, in order."""
        return self.columns.split()


def _observed(bases: str, offset: int = 0) -> int:
    return pattern(bases.upper().replace("N", "X"), offset=offset)


def _allc_offset(rows: list[list[str]]) -> int:
    """Return the number of bases before the cytosine, which is an option of the tools that write ALLC."""
    usual = int(len(rows[0][3]) == 4)
    return next((at for at in (usual, 0, 1, 2) if all(row[3][at : at + 1].upper() == "C" for row in rows)), usual)


def _classed_context(kind: str, bases: str) -> int:
    """Combine a class, such as CHG or HCG, with the bases themselves, where the two agree."""
    general = pattern(kind.upper(), offset=int(kind[0] in "HGhg"))
    exact = pattern(bases.upper(), offset=2 if len(bases) == 5 else 0) & general
    return exact if overlap(exact, general) else general


def _motif_context(code: str) -> int:
    _, motif, offset = code.split(",")
    return pattern(motif.upper(), offset=int(offset))


_COV = "chrom pos end _ m u"
_REPORT = "chrom pos strand m u kind bases"
_BEDMETHYL = "chrom pos end code _score strand _start _end _colour n _ m _u _other _deleted _failed _differ _none"
_SCNMT = {"chr": "chrom", "chrom": "chrom", "pos": "pos", "met_reads": "m", "nonmet_reads": "u"}
_SIX_COLUMNS = [
    Format("bismark", _COV, 1, (0, 0)),
    Format("bismark_zero", _COV, 0, (0, 2)),
    Format("bismark_merged", _COV, 1, (1, 1), pooled=True),
    Format("methyldackel", _COV, 0, (1, 3)),
    Format("biscuit", _COV, 0, (1, 2)),
]
FORMATS = (
    *(layout.name for layout in _SIX_COLUMNS),
    *("bismark_report", "bismark_report_zero", "allc", "methylkit", "bedmethyl", "cgmap", "scnmt", "premethyst"),
)


@contextmanager
def intact(path: Path) -> Iterator[None]:
    """Turn a failure to decompress or decode into an error that names the file."""
    try:
        yield
    except (FileNotFoundError, PermissionError):
        raise
    except (OSError, EOFError, zlib.error, UnicodeError, pl.exceptions.PolarsError) as error:
        raise ValueError(
            f"{path} is truncated or corrupt ({str(error).splitlines()[0]}). Copy or write it again, or leave it out."
        ) from error


def recognise(path: Path, name: str | None = None) -> Format | None:
    """Return the layout of a file, or None if it has no rows. `name` is the format that the user states."""
    lines = _head(path)
    content = [at for at, line in enumerate(lines) if not re.match(REMARK, line)]
    usual = lines[content[len(content) // 2]] if content else ""
    skip = next((at for at in content if _is_row(lines[at], usual)), None)
    if skip is None:
        if not content or (len(content) == 1 and re.match(r'(?i)"?chr\w*\W+(pos|start|chr)', lines[content[0]])):
            return None
        raise NotCalls(
            f"{path} holds no calls with counts: it begins {lines[content[0]][:80]!r}. Give calls as plain or gzipped "
            "text, or a sample sheet with the column 'path'."
        )
    separator = _separator(lines[skip])
    rows = [_fields(lines[at], separator) for at in content if at >= skip]
    if separator == " " or (len(rows[0]) == 10 and " " in rows[0][9]):
        rows = [_fields(lines[at], None) for at in content if at >= skip]
        separator = ""
    rows = [row for row in rows if len(row) == len(rows[0])]
    header = _fields(lines[skip - 1].lstrip("#").lower(), separator or None) if skip else []
    track = next((line for line in lines[:skip] if line.lower().startswith("track")), "")
    # R and pandas number the rows in a first column, which has no name.
    numbered = len(list(filter(None, header))) == len(rows[0]) - 1 and 1 < len(rows) == len({row[0] for row in rows})
    if numbered:
        rows, header = [row[1:] for row in rows], list(filter(None, header))

    options = _layouts(rows, header)
    if not options:
        raise NotCalls(f"{path}, line {skip + 1}: {_why_not(rows[0], lines[skip])}")
    if name is None:
        layout = _settle(path, options, rows, track)
    elif (stated := next((option for option in options if option.name == name), None)) is None:
        raise ValueError(f"{path} is not laid out as {name!r}; it could be {listing(o.name for o in options)}.")
    else:
        layout = stated
    if layout.columns == _COV:
        _check_count_order(path, rows)
    stated_context = re.search(r"\b(CpG|CHG|CHH) (merged )?methylation", track)
    wide = "end" in layout.roles and any(_width(row) > 1 for row in rows)
    return replace(
        layout,
        columns="_row " * numbered + layout.columns,
        skip=skip,
        separator=separator or None,
        quoted='"' in lines[skip],
        pooled=layout.pooled or wide,
        context=stated_context[1] if stated_context else None,
    )


def _head(path: Path) -> list[str]:
    with intact(path), path.open("rb") as file:
        magic = file.read(len(_BGZF_END))
        if magic[:4] == _BGZF_END[:4] and magic[12:14] == b"BC":  # cut between its blocks, bgzip is still valid gzip
            file.seek(-len(magic), 2)
            if file.read() != _BGZF_END:
                raise EOFError("the end mark of bgzip is missing")
        if not magic and path.suffix == ".gz":
            raise EOFError("it has 0 bytes")
    lines, content = [], 0
    opener = gzip.open if magic[:2] == _BGZF_END[:2] else open
    with intact(path), opener(path, "rt", encoding="utf-8-sig", errors="replace", newline="\n") as text:
        while content < _HEAD_LINES and (line := text.readline(_LONGEST_LINE)):
            lines.append(line)
            content += not re.match(REMARK, line)
    if any("\r" in line.strip() or "\0" in line for line in lines[:1]):
        raise NotCalls(f"{path} is not UTF-8 text with Unix or Windows line ends. Save it so, plain or gzipped.")
    return [line.rstrip("\r\n") for line in lines]


def _fields(line: str, separator: str | None) -> list[str]:
    line = line.strip().rstrip(",;")
    fields = (
        line.split(separator) if separator is None or '"' not in line else next(csv.reader([line], delimiter=separator))
    )
    return [field.strip(' "') for field in fields]


def _separator(line: str) -> str:
    commas = "," if "," in line.split()[0] else " "  # bedMethyl has commas in later fields
    return next((mark for mark in "\t;" if line.count(mark) > 1), commas)


def _words(line: str) -> list[str]:
    return re.findall(r'[^\s;"]+' if ";" in line else r'[^\s,"]+', line)


def _marks(line: str) -> set[str]:
    return set(line.strip()) & ({";"} if ";" in line else {"\t", ",", " "})


def _is_row(line: str, usual: str) -> bool:
    """Tell a row from a header or title. With tabs it may have any length, so that a damaged row is not passed over."""
    numbers = [bool(_NUMBER.fullmatch(word)) for word in _words(line)[1:]]
    alike = len(numbers) + 1 == len(_words(usual)) and _marks(line) == _marks(usual)
    return sum(numbers) >= 2 and ("\t" in line.strip() or alike)


def _number(field: str) -> float:
    return float(field.replace(",", ".")) if _NUMBER.fullmatch(field) else float("nan")


def _width(row: list[str]) -> float:
    return _number(row[2]) - _number(row[1])


def _is_percent(rows: list[list[str]], percent: int, part: int, *whole: int, scale: int = 1) -> bool:
    """Tell whether, in every row, one column times `scale` is another as a percentage of the columns `whole`."""
    totals = [sum(_number(row[at]) for at in whole) for row in rows]
    return all(
        abs(_number(row[percent]) * scale * total - 100 * _number(row[part])) <= total
        for row, total in zip(rows, totals, strict=True)
    )


def _check_count_order(path: Path, rows: list[list[str]]) -> None:
    """Refuse six columns whose rate shows that the last two are not the methylated and the unmethylated reads."""

    def is_rate(*columns: int) -> bool:
        return any(_is_percent(rows, 3, *columns, scale=scale) for scale in (1, 100))

    if is_rate(4, 4, 5):
        return
    if is_rate(4, 5):
        problem = "column 6 holds the total of reads"
    elif is_rate(5, 4, 5) and len({row[3] for row in rows}) > 1:
        problem = "column 6 holds the methylated reads"
    elif is_rate(5, 4) and len({row[3] for row in rows}) > 1:
        problem = "column 5 holds the total of reads"
    else:
        return
    raise ValueError(f"{path}: {problem}. Convert it, so that columns 5 and 6 hold methylated and unmethylated reads.")


def _layouts(rows: list[list[str]], header: list[str]) -> list[Format]:
    """Return the formats that could have written these rows."""
    first = rows[0]
    # A letter per field: a number, a strand or text. A lone dot is a missing number, or both strands.
    shape = "".join(
        "n" if _NUMBER.fullmatch(field) else "s" if field in ("+", "-") else "." if field == "." else "t"
        for field in first[1:]
    )

    def fits(expected: str) -> bool:
        return re.fullmatch(expected, shape) is not None

    named = [_SCNMT.get(name, f"_{at}") for at, name in enumerate(header)]
    if len(header) == len(first) and {"chrom", "pos", "m", "u"} <= set(named):
        return [Format("scnmt", " ".join(named), 1)]
    if fits("nstnnn?"):
        columns = "chrom pos strand bases m n" + " _" * (len(first) - 6)
        offset = _allc_offset(rows)
        return [Format("allc", columns, 1, describe=partial(_observed, offset=offset), nome=offset > 0)]
    if fits("nsnntt(ttt)?"):
        report = Format("bismark_report", _REPORT + " _4 _5 _6" * (len(first) > 7), 1, describe=_classed_context)
        return [report, replace(report, name="bismark_report_zero", origin=0)]
    if fits("[nt]n[ts.]nnn") and first[3] in ("F", "R", "+", "-", "*", "."):
        return [Format("methylkit", "_id chrom pos strand n percent _", 1)]
    if fits("tntt[nt]nn") and first[1] in ("C", "G"):
        return [Format("cgmap", "chrom base pos kind bases _ m n", 1, describe=_classed_context)]
    if fits("nn..[s.]nn.n{9}"):
        return [Format("bedmethyl", _BEDMETHYL, 0, describe=_motif_context if "," in first[3] else None)]
    if fits("nn..[s.]nn.nn"):
        return [Format("bedmethyl", "chrom pos end _name _score strand _start _end _colour n percent", 0, (1, 2))]
    if fits("nntttt[n.]nn?"):
        columns = "chrom pos end base kind _ bases " + ("fraction n" if len(first) == 9 else "_percent m u")
        return [Format("biscuit", columns, 0, describe=_classed_context, nome=first[4][0] in "HG")]
    if fits("nn[n.]nn?t") and first[-1].startswith("C:"):
        columns = "chrom pos end " + ("fraction n _" if len(first) == 6 else "_percent m u _")
        return [Format("biscuit", columns, 0, (1, 2), pooled=True)]
    if fits("nn[nt.]nn"):
        return [layout for layout in _SIX_COLUMNS if layout.widths[0] <= _width(first) <= layout.widths[1]]
    if fits("nn[n.]n"):
        spans = all(_width(row) in (1, 2) for row in rows[:5])
        if spans and ("." in first[3] or not _is_percent(rows[:5], 2, 4, 3, 4)):
            return [Format("biscuit", "chrom pos end fraction n", 0, (1, 2))]
        scnmt, premethyst = Format("scnmt", "chrom pos m u _", 1), Format("premethyst", "chrom pos _ u m", 1)
        # The rows of premethyst also pass for scNMT's with 0 or 100 reads, but not the other way round.
        if _is_percent(rows, 2, 4, 3, 4):
            return [premethyst, scnmt]
        if _is_percent(rows, 4, 2, 2, 3) or all(_number(row[4]) <= 1 and _number(row[2]) % 1 == 0 for row in rows):
            return [scnmt]
    return []


def _settle(path: Path, options: list[Format], rows: list[list[str]], track: str) -> Format:
    """Choose among formats with the same columns."""
    name = path.name.lower()
    if options[0].name == "premethyst" and ".cov" not in name and not any(_number(row[4]) for row in rows):
        raise ValueError(
            f"{path} has no header, and its first rows are all unmethylated, so the order of its counts is ambiguous. "
            "Pass `format='scnmt'` or `format='premethyst'`."
        )
    if options[0].columns != _COV:
        return options[0]
    if _width(rows[0]) == 0:
        choice = "bismark"
    elif track or ".bedgraph" in name or _width(rows[0]) == 3:
        choice = "methyldackel"
    elif ".zero." in name or any(_width(row) == 2 for row in rows):
        choice = "bismark_zero"
    elif "merged_cpg_evidence" in name:
        choice = "bismark_merged"
    elif name.removesuffix(".gz").endswith(".bed"):
        choice = "biscuit"
    else:
        raise ValueError(
            f"{path} has ambiguous coordinates: end is start + 1, which is one cytosine counted from 0 or a pooled CpG "
            "counted from 1. Pass `format='bismark_zero'` (or 'methyldackel', 'biscuit') for the first, and "
            "`format='bismark_merged'` for the second."
        )
    return next(option for option in options if option.name == choice)


def _why_not(row: list[str], line: str) -> str:
    if len(row) <= 4:
        return (
            f"{line[:80]!r} has no counts of methylated and unmethylated reads. Use Bismark's .cov file rather than "
            "its bedGraph, MethylDackel without --fraction, --counts or --logit, or scNMT tables with 'met_reads'."
        )
    return (
        f"{line[:80]!r} is in no known format of calls with counts ({listing(FORMATS, 20)}). "
        "Give one cell per file, as its caller wrote it."
    )
