"""Parse the rows of a file of calls into checked columns."""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, reduce
from operator import and_
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from methvar._checks import listing
from methvar.io.tables.layout import Layout
from methvar.io.tables.lines import LINE, SURPLUS, reading, scan_fields
from methvar.io.tables.text import category, numbers

from .formats import Format
from .head import Head

LABELS = ("kind", "bases", "code")
_STRANDS = ("strand", "base")
_TEXT = (*_STRANDS, *LABELS)
_COUNTS, _RATES = ("mc", "uc", "cov"), {"fraction": 1.0, "percent": 100.0}
_NUMBERS: dict[str, type[pl.DataType]] = {"pos": pl.UInt32, "end": pl.UInt32}
_NUMBERS |= dict.fromkeys(_COUNTS, pl.Int32) | dict.fromkeys([*_RATES, "rest"], pl.Float64)
_MEANINGS = {"mc": "the methylated reads", "uc": "the unmethylated reads", "cov": "the total of reads"}
_RATE_PRECISION = 0.01 + 1e-9  # the coarsest rates are percents cut to whole numbers
_LEAST_C_OR_T = 90  # methylKit's coverage includes other bases, and it keeps sites with this percent of C and T


class Misfit(ValueError):
    """A file does not fit a layout. Without a `line`, every row does, but the genome does not."""

    def __init__(self, message: str, line: float = np.inf) -> None:
        super().__init__(message)
        self.line = line


def read_rows(path: Path, head: Head, layout: Format, *, strands: bool) -> pl.DataFrame:
    """Return the covered rows: ``chrom``, 0-based ``pos``, ``mc``, ``cov``, any labels and, if asked for, ``strand``.

    Labels are categorical. The file is streamed, so memory holds only these columns.
    """
    with reading(path):
        if head.separator != " ":
            with suppress(pl.exceptions.ComputeError, pl.exceptions.SchemaError):
                rows = _checked(_scan_typed(head, layout, strands), layout, strands).collect(engine="streaming")
                if rows["valid"].all():
                    return rows
        # Splitting lines is slower, but takes padding, remarks and 1e+05, and knows the number of a bad line.
        rows = _checked(_scan_lines(head, layout), layout, strands, LINE).collect(engine="streaming")
        if rows["valid"].all():
            return rows
        at = rows[LINE][rows["valid"].arg_min() or 0]
        line = pl.scan_lines(head.source, glob=False).slice(at - 1, 1).collect().item()
    raise Misfit(
        f"{path}, line {at:,}: {line[:120]!r} is not a valid row of the format {layout}. That has "
        f"{len(layout.roles)} columns, whole counts with no more methylated reads than reads, and any rate agrees with "
        f"them. {_other_order(head, layout)}Write the file again if it is truncated or corrupt, or else name its "
        "columns with `columns=`.",
        at,
    )


def n_fitting(head: Head, layout: Format) -> int:
    """Return how many of a file's first rows fit a layout, before one does not. It spares parsing by a wrong one."""
    roles = layout.roles
    fits = _agree(layout, lambda role: head.values[roles.index(role)], np.isnan)

    def text(role: str) -> list[str]:
        at = roles.index(role)
        return ["".join(row[at : at + 1]) for row in head.rows]

    if {"mc", "uc"} <= set(roles):  # a program writes all its counts alike, so 1.0 beside 0 is a rate
        fits &= [("." in mc) == ("." in uc) for mc, uc in zip(text("mc"), text("uc"), strict=True)]
    if layout.vocabulary:
        fits &= np.isin(text("bases"), layout.vocabulary)
    return len(head.rows) if fits.all() else int(fits.argmin())


def _counts(roles: list[str], column: Callable[[str], Any]) -> tuple[Any, Any]:
    """Return the methylated and all reads. From a rate, the first is not yet rounded."""
    cov = column("cov") if "cov" in roles else column("mc") + column("uc")
    if "mc" in roles or "uc" in roles:
        return column("mc") if "mc" in roles else cov - column("uc"), cov
    rate = next(role for role in _RATES if role in roles)
    return column(rate) / _RATES[rate] * cov, cov


def _agree(layout: Format, column: Callable[[str], Any], is_missing: Callable[[Any], Any]) -> Any:
    """Tell in which rows the numbers are possible and bear each other out. Columns are arrays or polars expressions."""
    roles = layout.roles
    mc, cov = _counts(roles, column)
    has_counts = "mc" in roles or "uc" in roles
    checks = [column("pos") >= layout.origin]
    if "end" in roles:
        least, most = layout.widths
        width = column("end") - column("pos")
        checks.append(width == least if least == most else (width >= least) & (width <= most))
    if has_counts:
        checks.append((mc >= 0) & (mc <= cov))
    if set(_COUNTS) <= set(roles):
        checks.append(mc + column("uc") == cov)
    for role in _RATES.keys() & roles:
        rate, whole = column(role), _RATES[role]
        if has_counts:
            # Without methylated reads the rate is exactly 0, which tells a fraction of 1 from a percent.
            error, is_exact = abs(rate * cov - mc * whole), (mc > 0) | (rate == 0)
            agrees = (error <= cov * (whole * _RATE_PRECISION)) & is_exact
            if layout.rounded:
                agrees |= ((rate == 0) | (rate == whole)) & (2 * error <= cov * whole) & is_exact
            checks.append(agrees | is_missing(rate))
        else:
            # A rate without reads shows that the columns are something else, such as two counts or a fraction.
            has_reads = (rate == 0) | (mc >= 0.5) | ((rate > whole * _RATE_PRECISION) & (cov > 0))
            checks.append(((rate >= 0) & (rate <= whole) & (cov >= 0) & has_reads) | (is_missing(rate) & (cov == 0)))
    if "rest" in roles:
        total = column("percent") + column("rest")
        checks.append(((total >= _LEAST_C_OR_T) & (total <= 100 * (1 + _RATE_PRECISION))) | (cov == 0))
    return reduce(and_, checks)


def _other_order(head: Head, layout: Format) -> str:
    """Say what the two counts are, if the rate beside them shows that they are not what the format has."""
    roles = layout.roles
    counts = [at for at, role in enumerate(roles) if role in _COUNTS]
    if len(counts) != 2 or _RATES.keys().isdisjoint(roles) or n_fitting(head, layout) == len(head.rows):
        return ""
    for pair in [("mc", "cov"), ("uc", "mc"), ("cov", "mc"), ("mc", "uc")]:
        for scale in _RATES:
            other = [scale if role in _RATES else role for role in roles]
            other[counts[0]], other[counts[1]] = pair
            if n_fitting(head, Format("", " ".join(other), layout.origin, layout.widths)) == len(head.rows):
                moved = [f"column {at + 1} holds {_MEANINGS[other[at]]}" for at in counts if other[at] != roles[at]]
                return f"By its first rates, {' and '.join(moved)}. " if moved else ""
    return ""


def one_modification(rows: pl.DataFrame, modification: str, path: Path) -> pl.DataFrame:
    """Keep one row per site and motif. In bedMethyl each modification has a row, and all repeat the coverage."""
    wanted = modification.split("+")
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
    if others := [label for label, code in found.items() if code not in wanted]:
        rows = rows.filter(~pl.col("code").is_in(others))
    if len(wanted) == 1:
        return rows
    motif = pl.col("code").cast(pl.String).str.extract("(,.*)").alias("motif")
    site = [name for name in ("chrom", "pos", "strand") if name in rows]
    return rows.group_by(*site, motif, maintain_order=True).agg(pl.sum("mc"), pl.max("cov"), pl.first("code"))


def _names(head: Head, layout: Format) -> list[str]:
    return ["_row"] * head.numbered + layout.roles + [f"_optional{at}" for at in range(layout.optional)]


def _scan_typed(head: Head, layout: Format, strands: bool) -> pl.LazyFrame:
    names = _names(head, layout)
    schema = {role: category() if role in _TEXT else _NUMBERS.get(role, pl.String) for role in names}
    # polars notices a row that is too long only if it parses every column. Otherwise a spare column must, at a cost.
    skips_columns = layout.optional > 0 or any(name[0] == "_" for name in names[:-1])
    skips_columns |= not strands and not set(_STRANDS).isdisjoint(names)
    rows = pl.scan_csv(
        head.source,
        has_header=False,
        separator=head.separator,
        quote_char='"' if head.quoted else None,
        skip_lines=head.skip,
        schema=schema | {SURPLUS: pl.UInt8} if skips_columns else schema,
        missing_columns="insert" if skips_columns else "raise",
        null_values={"fraction": "."} if "fraction" in schema and layout.name == "biscuit" else None,
        glob=False,
    )
    return rows if skips_columns else rows.with_columns(pl.lit(None).alias(SURPLUS))


def _scan_lines(head: Head, layout: Format) -> pl.LazyFrame:
    def field(role: str) -> pl.Expr:
        if role in _NUMBERS:
            return numbers(pl.col(role), _NUMBERS[role], decimal_comma=True)
        text = pl.col(role).str.strip_chars().replace("", None)
        return text.cast(category()) if role in _TEXT else text

    # As under a header, a line such as "#N/A ..." is a bad row, and no remark.
    fields = scan_fields(head.source, Layout(head.separator, head.skip, _names(head, layout), has_header=True))
    return fields.select(LINE, SURPLUS, *map(field, layout.roles))


def _checked(rows: pl.LazyFrame, layout: Format, strands: bool, *kept: str) -> pl.LazyFrame:
    return rows.select(*_results(layout, strands), *kept).filter((pl.col("cov") > 0) | ~pl.col("valid"))


@lru_cache
def _results(layout: Format, strands: bool) -> list[pl.Expr]:
    roles = layout.roles
    mc, cov = _counts(roles, pl.col)
    if "mc" not in roles and "uc" not in roles:
        mc = mc.round().cast(pl.Int32, strict=False).fill_null(0)
    labels = [role for role in LABELS if role in roles]
    # A row that was cut short lacks its last field.
    checks = [pl.col(role).is_not_null() for role in {"chrom", *labels, roles[-1]}]
    checks += [pl.col(SURPLUS).is_null(), _agree(layout, pl.col, lambda rate: rate.is_null() | rate.is_nan())]
    if layout.vocabulary:
        checks.append(pl.col("bases").is_in(layout.vocabulary))
    strand = [pl.col(role).alias("strand") for role in _STRANDS if strands and role in roles]
    valid = pl.all_horizontal(checks).fill_null(False).alias("valid")
    site = [pl.col("chrom"), pl.col("pos") - layout.origin]
    return [*site, mc.alias("mc"), cov.alias("cov"), valid, *map(pl.col, labels), *strand]
