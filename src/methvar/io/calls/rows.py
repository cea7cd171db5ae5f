"""Parse the rows of a file of calls into checked columns."""

from contextlib import suppress
from pathlib import Path

import polars as pl

from methvar._checks import listing
from methvar.io.tables.text import THOUSANDS, category

from .formats import REMARK, Format, intact

LABELS = ("kind", "bases", "code")
_TEXT = ("strand", "base", *LABELS)
_NUMBERS = {
    "pos": pl.UInt32,
    "end": pl.UInt32,
    "m": pl.Int32,
    "u": pl.Int32,
    "n": pl.Int32,
    "fraction": pl.Float64,
    "percent": pl.Float64,
}


def read_rows(path: Path, layout: Format, *, strands: bool) -> pl.DataFrame:
    """Return the covered rows: ``chrom``, 0-based ``pos``, ``mc``, ``cov``, any labels and, if asked for, ``strand``.

    Labels are categorical. The file is streamed, so memory holds only these columns.
    """
    with intact(path):
        if layout.separator:
            with suppress(pl.exceptions.ComputeError, pl.exceptions.SchemaError):
                rows = _checked(_scan_typed(path, layout), layout, strands).collect(engine="streaming")
                if rows["valid"].all():
                    return rows
        # Splitting lines is slower, but takes padding, remarks and 1e+05, and knows the number of a bad line.
        rows = _checked(_scan_lines(path, layout), layout, strands, "number").collect(engine="streaming")
        if rows["valid"].all():
            return rows
        number = rows["number"][rows["valid"].arg_min() or 0]
        line = pl.scan_lines(path, glob=False).slice(number - 1, 1).collect().item()
    expected = ", ".join(role for role in layout.roles if role[0] != "_")
    raise ValueError(
        f"{path}, line {number:,}: {line[:120]!r} is not a valid row of the format {layout.name!r}, which has "
        f"{len(layout.roles)} columns (with {expected}), positions from {layout.origin}, and whole counts with no more "
        "methylated reads than reads. The file may be truncated or corrupt: write it again, or leave it out."
    )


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
    rows = rows.filter(pl.col("code").is_in([label for label, code in found.items() if code in wanted]))
    if len(wanted) == 1:
        return rows
    motif = pl.col("code").cast(pl.String).str.extract("(,.*)").alias("motif")
    site = [name for name in ("chrom", "pos", "strand") if name in rows]
    return rows.group_by(*site, motif, maintain_order=True).agg(pl.sum("mc"), pl.max("cov"), pl.first("code"))


def _scan_typed(path: Path, layout: Format) -> pl.LazyFrame:
    schema = {role: category() if role in _TEXT else _NUMBERS.get(role, pl.String) for role in layout.roles}
    return pl.scan_csv(
        path,
        has_header=False,
        separator=layout.separator or "\t",
        quote_char='"' if layout.quoted else None,
        skip_lines=layout.skip,
        schema=schema | {"surplus": pl.String},
        missing_columns="insert",
        null_values={"fraction": "."} if "fraction" in schema else None,
        glob=False,
    )


def _scan_lines(path: Path, layout: Format) -> pl.LazyFrame:
    lines = pl.scan_lines(path, row_index_name="number", row_index_offset=1, glob=False)
    lines = lines.filter(pl.col("number") > layout.skip, ~pl.col("line").str.contains(REMARK))
    line = pl.col("line").str.strip_chars(" \t\r\ufeff,;")
    fields = line.str.split(layout.separator) if layout.separator else line.str.extract_all(r"\S+")

    def field(at: int, role: str) -> pl.Expr:
        text = pl.col("line").list.get(at, null_on_oob=True).str.strip_chars(' "').replace("", None).alias(role)
        if role not in _NUMBERS:
            return text.cast(category()) if role in _TEXT else text
        if _NUMBERS[role] == pl.Float64:
            return text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        number = text.str.replace(THOUSANDS, "").cast(pl.Float64, strict=False)
        return pl.when(number == number.floor()).then(number).cast(_NUMBERS[role], strict=False)

    roles = [*layout.roles, "surplus"]
    return lines.with_columns(fields).select("number", *(field(at, role) for at, role in enumerate(roles)))


def _checked(rows: pl.LazyFrame, layout: Format, strands: bool, *kept: str) -> pl.LazyFrame:
    roles = layout.roles
    cov = pl.col("n") if "n" in roles else pl.col("m") + pl.col("u")
    if "m" in roles:
        mc = pl.col("m")
    else:
        rate = pl.col("fraction") if "fraction" in roles else pl.col("percent") / 100
        # A rate without reads shows that the columns are something else, such as two counts.
        unread = pl.when(rate.fill_nan(0).fill_null(0) == 0).then(0)
        mc = pl.when(cov == 0).then(unread).otherwise((rate * cov).round().cast(pl.Int32, strict=False))
    labels = [role for role in LABELS if role in roles]
    # A row that was cut short lacks its last field.
    checks = [pl.col(role).is_not_null() for role in {"chrom", *labels, roles[-1]}]
    checks += [pl.col("surplus").is_null(), pl.col("pos") >= layout.origin, mc >= 0, mc <= cov]
    if "end" in roles:
        checks.append((pl.col("end") - pl.col("pos")).is_between(*layout.widths))
    strand = [pl.col(role).alias("strand") for role in ("strand", "base") if strands and role in roles]
    return rows.select(
        "chrom",
        pl.col("pos") - layout.origin,
        mc.alias("mc"),
        cov.alias("cov"),
        pl.all_horizontal(checks).fill_null(False).alias("valid"),
        *labels,
        *strand,
        *kept,
    ).filter((pl.col("cov") > 0) | ~pl.col("valid"))
