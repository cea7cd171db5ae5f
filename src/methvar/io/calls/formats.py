"""The layouts that files of calls have, and which of them could have written a file's first rows."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from math import isnan
from numbers import Integral
from typing import TypeAlias

from methvar._checks import listing
from methvar.io.tables.headers import HEADERS, name_key
from methvar.io.tables.layout import MISSING

from .head import NAMED_BY_HEADER, Head, NotCalls

Columns: TypeAlias = Sequence[str | None] | Mapping[str, int]


@dataclass(frozen=True)
class Format:
    """A layout of calls.

    `columns` gives each column's role: ``chrom``, ``pos``, ``end``, ``strand`` (or the reference ``base``), the counts
    ``mc``, ``uc`` and ``cov`` (their sum), ``fraction`` or ``percent``, the unmethylated ``rest`` of that percent, and
    the labels of a context: ``kind``, ``bases`` and ``code``. Those that start with ``_`` are not used.
    """

    name: str
    columns: str
    origin: int
    """The number of a chromosome's first base."""
    widths: tuple[int, int] = (1, 1)
    """The least and greatest ``end - pos``."""
    pooled: bool = False
    optional: int = 0
    """The number of further columns, which are not used and may be blank."""
    rounded: bool = False
    """Whether the rate may be rounded to all or nothing."""
    vocabulary: tuple[str, ...] = ()
    """The only labels that ``bases`` may have, if the format fixes them."""
    alien: tuple[str, ...] = ()
    """Labels of ``bases`` that give away another tool, which writes a rate in the place of ``mc``."""
    nome: bool = False
    """Whether the labels are those of a caller's mode for NOMe-seq."""
    context: str | None = None
    """The context that a track line states."""
    marked: bool = False
    """Whether something besides the numbers, such as the file's name, speaks for this layout."""

    @property
    def roles(self) -> list[str]:
        """The columns' roles, in order."""
        return self.columns.split()

    def __str__(self) -> str:
        used = ", ".join(role for role in self.roles if role[0] != "_")
        return f"{self.name} ({used}; {self.origin}-based{', strands pooled' * self.pooled})"


FORMATS = (
    *("bismark", "bismark_zero", "bismark_merged", "methyldackel", "biscuit", "bismark_report", "bismark_report_zero"),
    *("allc", "methylkit", "bedmethyl", "cgmap", "scnmt", "premethyst", "scalemethyl", "dss"),
)
_BED9 = "chrom pos end {} _score strand _start _end _colour"
_MODKIT_CODE = re.compile(r"[mhfcaC](,.+)?")
_DUPLEX_CODE = re.compile(r"[^,]+,[^,]+,[ACGT]")
_SCALE_BARCODE = re.compile(r"[ACGT]+\+[ACGT]+\+[ACGT]+")
_FFS_COLUMNS = 3  # what Bismark's --ffs adds, blank at the end of a contig
_DNMTOOLS_LABELS = ("CpG", "CpGx", "CXG", "CXGx")
# Words that tell what a column holds. The first that is found decides, as in "percent_methylated".
_HEADER_WORDS = {
    "fraction": "ratio|rate|level|beta|frac|freq|prop|perc|pct|%",
    "uc": "(un|non)me|numts",
    "mc": "methylated|(meth?|mc)(count|reads)|numcs",
    "cov": "cov|total|depth",
}
_ALIKE = {"percent": "fraction", "rest": "fraction", "kind": "bases", "code": "bases", "base": "strand"}


def possible_formats(head: Head, stated: str | None = None) -> list[Format]:
    """Return the layouts whose columns are of the kinds that the first row has. `stated` is the user's `format`."""
    found = _by_header(head) or _by_shape(head, stated)
    if not found:
        raise NotCalls(f"{head.path}, line {head.skip + 1}: {_why_not(head.rows[0])}")
    if stated is None:
        return found
    if not (named := [layout for layout in found if layout.name == stated]):
        names = dict.fromkeys(layout.name for layout in found)
        raise ValueError(f"{head.path} is not laid out as {stated!r}; it could be {listing(names)}.")
    # A format that the user states needs no vocabulary to tell it from another.
    return [replace(layout, vocabulary=()) for layout in named]


def true_to_header(head: Head, layouts: list[Format]) -> list[Format]:
    """Return the layouts that use no column for something other than the header says. There must be one."""

    def clashes(layout: Format) -> list[str]:
        return [
            name
            for name, role in zip(head.header, layout.roles, strict=False)
            if role[0] != "_" and _role_named(name) not in (None, _ALIKE.get(role, role))
        ]

    if kept := [layout for layout in layouts if not clashes(layout)]:
        return kept
    raise ValueError(
        f"{head.path} has rows like those of {layouts[0]}, but its header has {listing(clashes(layouts[0]))} where "
        "that format has something else. Name the columns with `columns=`."
    )


def stated_columns(columns: Columns) -> str:
    """Check the user's `columns`, and return them as `Format.columns`, but for a ``start`` that has no ``end``."""
    if isinstance(columns, str):
        columns = columns.replace(",", " ").split()
    if isinstance(columns, Mapping):
        by_place = {at: name for name, at in columns.items() if isinstance(at, Integral) and at >= 0}
        if len(by_place) < len(columns):
            raise ValueError(f"`columns` is {columns!r}. Give each name a position of its own, counted from 0.")
        columns = [by_place.get(at) for at in range(max(by_place, default=0) + 1)]
    synonyms, roles = _synonyms("calls"), []
    for at, name in enumerate(columns):
        key = name_key("" if name is None else str(name))
        if key and key not in synonyms:
            known = listing([names[0] for names in HEADERS["calls"].values()], 20)
            raise ValueError(f"`columns` has {name!r}. Call each column one of {known}, or '_' to skip it.")
        roles.append(synonyms.get(key, f"_{at}"))
    counts, rates = {"mc", "uc", "cov"}.intersection(roles), {"fraction", "percent"}.intersection(roles)
    has_counts = len(counts) >= 2 or (counts == {"cov"} and rates)
    if not ({"chrom", "pos"} <= set(roles) and has_counts) or len(set(roles)) < len(roles) or len(rates) > 1:
        raise ValueError(
            f"`columns` is {list(columns)}. It needs 'chrom', 'pos', and either two of 'mc', 'uc' and 'cov', or 'cov' "
            "with one of 'fraction' and 'percent'; none may be repeated."
        )
    if "end" not in roles and name_key(str(columns[at := roles.index("pos")])) == "start":
        roles[at] = "start"
    return " ".join(roles)


def stated_formats(head: Head, columns: str) -> list[Format]:
    """Return the layout of `stated_columns`, or two if its ``start`` or ``end`` leaves the origin open."""
    roles = columns.replace("start", "pos").split()
    if (n_fields := head.numbered + len(head.values)) < len(roles):
        raise NotCalls(
            f"{head.path} has {n_fields} columns, and `columns` names {len(roles)}. Name no more than it has."
        )
    while roles[-1][0] == "_":
        roles.pop()
    n_optional = n_fields - len(roles)
    roles = _after_row_numbers(head, roles) if head.numbered else roles
    layout = Format("columns", " ".join(roles), 1, (0, 0), optional=n_optional)
    if "end" not in roles:  # a start counts from 0 in BED, and from 1 in Bismark's files
        return [layout, replace(layout, origin=0)] if "start" in columns else [layout]
    width = head.values[roles.index("end"), 0] - head.values[roles.index("pos"), 0]
    if width == 0:
        return [layout]
    from_zero, pooled = replace(layout, origin=0, widths=(1, 3)), replace(layout, widths=(1, 1), pooled=True)
    return [from_zero, pooled] if width == 1 else [from_zero]


def _after_row_numbers(head: Head, roles: list[str]) -> list[str]:
    """Return the roles of the columns that `head` has, unless the user has not counted the row numbers before them."""
    first, *others = roles
    named = [_role_named(name) for name in head.header]
    if first[0] != "_" or ("chrom" in named and ("chrom", "chrom") not in zip(named, others, strict=False)):
        raise ValueError(
            f"{head.path} begins with a column of row numbers, which `columns` must count too. Put '_' first, or add "
            "1 to every position. If that column holds data, give it a name in the header."
        )
    return others


def _role_named(name: str) -> str | None:
    """Return the role that a name in a header stands for, with those that are `_ALIKE` as one."""
    key = name_key(name)
    by_word = (role for role, words in _HEADER_WORDS.items() if re.search(words, key))
    role = _synonyms("calls").get(key) or next(by_word, None)
    return role and _ALIKE.get(role, role)


@cache
def _synonyms(kind: str) -> dict[str, str]:
    return {name_key(name): role for role, names in HEADERS[kind].items() for name in names}


def _by_header(head: Head) -> list[Format]:
    """Return the layouts whose columns the header names, in any order."""
    if len(head.header) != len(head.rows[0]):
        return []
    for name in NAMED_BY_HEADER:
        synonyms = _synonyms(name)
        roles = [synonyms.get(name_key(column), f"_{at}") for at, column in enumerate(head.header)]
        if set(HEADERS[name]) - {"fraction"} <= set(roles) and len(set(roles)) == len(roles):
            layout = Format(name, " ".join(roles), 1)
            return _on_either_scale(replace(layout, rounded=True)) if name == "scnmt" else [layout]
    return []


def _on_either_scale(layout: Format) -> list[Format]:
    """Return a layout, and the same with its rate on the other scale. One file must keep to one of them."""
    swapped = [{"fraction": "percent", "percent": "fraction"}.get(role, role) for role in layout.roles]
    return list(dict.fromkeys([layout, replace(layout, columns=" ".join(swapped))]))


def _by_shape(head: Head, stated: str | None) -> list[Format]:
    first = head.rows[0]
    shape = "".join(map(_kind_of, first[1:], head.values[1:, 0]))

    def fits(expected: str) -> bool:
        return re.fullmatch(expected, shape) is not None

    if fits("nstnn.*"):
        return _allc(head, stated)
    if fits("nsnntt[t.]{0,3}"):
        report = Format("bismark_report", "chrom pos strand mc uc kind bases", 1)
        if len(head.values) > len(report.roles):
            report = replace(report, optional=_FFS_COLUMNS)
        # Nothing in the file shows --zero_based, so it is taken only on the user's word.
        return [replace(report, name=stated, origin=0)] if stated == "bismark_report_zero" else [report]
    if fits("[nt]n[ts.]nnn") and first[3] in ("F", "R", "+", "-", "*", "."):
        return [Format("methylkit", "_id chrom pos strand cov percent rest", 1)]
    if fits("tntt[nt.]nn") and first[1] in ("C", "G"):
        return [Format("cgmap", "chrom base pos kind bases fraction mc cov", 1)]
    if fits("nn..[s.]nn.n[n.](n{7}|ttn)?"):
        return [_bedmethyl(head)]
    if fits("nntttt[n.]nn?"):
        counts = "fraction cov" if len(first) == 9 else "percent mc uc"
        return [Format("biscuit", f"chrom pos end base kind _ bases {counts}", 0, nome=first[4][0] in "HG")]
    if fits("nn[n.]nn?t") and first[-1].startswith("C:"):
        counts = "fraction cov" if len(first) == 6 else "percent mc uc"
        return [Format("biscuit", f"chrom pos end {counts} _", 0, (1, 2), pooled=True)]
    if fits("nn[n.]nn") and not all(map(isnan, head.values[3])):
        return _six_columns(head, stated)
    if fits("n[n.][n.][n.]"):
        is_cov = ".cov" in head.path.name.lower()
        return [
            Format("biscuit", "chrom pos end fraction cov", 0, (1, 2)),
            Format("premethyst", "chrom pos percent uc mc", 1, marked=is_cov),
            Format("scalemethyl", "chrom pos fraction mc uc", 0, marked=is_cov),
            *_on_either_scale(Format("scnmt", "chrom pos mc uc fraction", 1, rounded=True)),
        ]
    # Without a header, DSS's N and X could as well be M and U.
    return [Format("dss", "chrom pos cov mc", 1)] if fits("nnn") and stated == "dss" else []


def _kind_of(field: str, value: float) -> str:
    """Return ``n`` for a number, ``s`` for a strand, ``.`` for a missing value or both strands, and ``t`` for text."""
    if not isnan(value):
        return "n"
    return "s" if field in ("+", "-") else "." if field == "." or field in MISSING else "t"


def _allc(head: Head, stated: str | None) -> list[Format]:
    first, n_extra = head.rows[0], len(head.values) - 6
    is_plain = len(first) == 6 or (n_extra == 1 and not isnan(head.values[6, 0]))
    is_telling = first[6:7] in (["0"], ["1"]) or re.fullmatch("[ACGTN]{3,}", first[3])
    if not is_plain and not (is_telling and first[4].isdigit() and first[5].isdigit()):
        return []  # such as BSMAP's table, which has a ratio here
    allc = Format("allc", "chrom pos strand bases mc cov" + " _" * (len(first) > 6), 1, optional=max(n_extra - 1, 0))
    # Rates of 0 and 1 would pass for methylated reads, unless the user or the header says which they are.
    if stated is None and "mc" not in map(_role_named, head.header[4:5]):
        if any("." in row[4] and "." not in row[5] for row in head.rows if len(row) > 5):
            return []
        allc = replace(allc, alien=_DNMTOOLS_LABELS)
    if len(first[3]) != 2 or n_extra != 1 or (head.values[6] != 1).any() or head.header:
        return [allc]
    # ScaleMethyl labels rows CG or CH, but so may anyone who counts from 1.
    is_marked = bool(_SCALE_BARCODE.search(head.path.name))
    return [allc, replace(allc, name="scalemethyl", origin=0, vocabulary=("CG", "CH"), marked=is_marked)]


def _bedmethyl(head: Head) -> Format:
    first = head.rows[0]
    if _DUPLEX_CODE.fullmatch(first[3]):
        raise ValueError(
            f"{head.path} is duplex output of `modkit pileup-hemi`: its rows count patterns on both strands, such as "
            f"{first[3]!r}, and not methylated reads. Give the output of `modkit pileup`."
        )
    if len(first) == 18:
        return Format("bedmethyl", _BED9.format("code") + " cov percent mc _u _other _deleted _failed _differ _none", 0)
    name = "code" if _MODKIT_CODE.fullmatch(first[3]) else "_name"
    genotypes = " bases _sample _quality" * (len(first) == 14)
    return Format("bedmethyl", f"{_BED9.format(name)} cov percent{genotypes}", 0, (1, 2))


def _six_columns(head: Head, stated: str | None) -> list[Format]:
    columns, name = "chrom pos end percent mc uc", head.path.name.lower()
    is_bedgraph = bool(head.track) or ".bedgraph" in name
    is_zero = not is_bedgraph and ".zero." in name
    layouts = [
        Format("bismark", columns, 1, (0, 0)),
        Format("bismark_zero", columns, 0, (0, 2), marked=is_zero),
        Format("methyldackel", columns, 0, (1, 3), marked=is_bedgraph),
        Format("biscuit", columns, 0, (1, 2), marked=name.removesuffix(".gz").endswith(".bed")),
        Format("bismark_merged", columns, 1, pooled=True, marked="merged_cpg_evidence" in name and not is_zero),
    ]
    width = head.values[2, 0] - head.values[1, 0]
    if width == 0:  # only the NOMe file of --zero_based is counted from 0, and that is taken on the user's word
        layouts = [replace(layouts[stated == "bismark_zero"], widths=(0, 0))]
    fitting = [layout for layout in layouts if layout.widths[0] <= width <= layout.widths[1]]
    in_track = re.search(r"\b(CpG|CHG|CHH) (merged )?methylation", head.track)
    context = in_track[1] if in_track else None
    return [scaled for layout in fitting for scaled in _on_either_scale(replace(layout, context=context))]


def _why_not(row: list[str]) -> str:
    shown = repr(" ".join(row)[:80])
    if len(row) <= 4:
        return (
            f"{shown} has no counts of methylated and unmethylated reads, or no header that names them. Use Bismark's "
            ".cov file rather than its bedGraph, MethylDackel without --fraction, --counts or --logit, or scNMT tables "
            "with 'met_reads'. If these are counts, pass `format='dss'` or name them with `columns=`."
        )
    return (
        f"{shown} is in no known format of calls with counts ({listing(FORMATS, 20)}). "
        "Give one cell per file, as its caller wrote it, or name its columns with `columns=`."
    )
