"""Gene annotations in GTF."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import pandas as pd
import polars as pl

from methvar._checks import listing
from methvar._paths import StrPath
from methvar.io.tables.layout import Layout
from methvar.io.tables.text import Kind, open_table

_COLUMNS = ["chrom", "source", "feature", "start", "end", "score", "strand", "frame", "attributes"]
_ATTRIBUTES = {
    "gene_id": "gene_id",
    "gene_name": "gene_name|gene",
    "gene_type": "gene_type|gene_biotype",
    "transcript_id": "transcript_id",
}


def is_annotation(path: StrPath) -> bool:
    """Tell by its name whether a file holds genes."""
    return not {".gtf", ".gff", ".gff3"}.isdisjoint(Path(str(path).lower()).suffixes[-2:])


def read_gtf(path: StrPath, *, features: Collection[str]) -> pd.DataFrame:
    """Read the rows whose third column is among `features`, in any letter case, such as ``exon`` and ``CDS``.

    The columns are ``chrom``, ``feature`` (spelt as in `features`), ``start`` and ``end`` (0-based, half-open),
    ``strand``, ``gene_id``, ``gene_name`` (the id where there is no name), ``gene_type`` and ``transcript_id``. Text is
    categorical, and the last two may be missing.
    """
    table = open_table(path, layout=Layout("\t", 0, _COLUMNS, False))
    feature = pl.col("feature").str.to_lowercase()
    spelling = {name.lower(): name for name in features}
    table = table.where(feature.is_in(list(spelling)) | pl.col("feature").is_null() & pl.col("source").is_not_null())
    if table.head(1).is_empty():
        raise ValueError(
            f"{path} has no rows of type {listing(features)}. Give a GTF file: nine tab-separated columns."
        )
    found = {
        name: pl.col("attributes").str.extract(rf'(?-u:\b)(?:{keys}) +"*([^";]*)') for name, keys in _ATTRIBUTES.items()
    }
    rows = table.rows.with_columns(feature.replace(spelling), **found)
    rows = rows.with_columns(pl.coalesce(pl.col("gene_name").replace("", None), "gene_id"))
    table = replace(table, rows=rows)
    kinds: dict[str, Kind] = {"chrom": "label", "feature": "label", "start": "position", "end": "position"}
    kinds["strand"] = "label"
    kinds.update(dict.fromkeys(_ATTRIBUTES, "optional"))
    frame = table.read(kinds)
    for bad, problem in [
        (frame["gene_id"].isna(), "there is no gene_id attribute. Give a GTF file; `gffread -T` converts GFF3."),
        ((frame["start"] < 1) | (frame["end"] < frame["start"]), "GTF needs 1 <= start <= end. Correct the row."),
        (~frame["strand"].isin(["+", "-", ".", "?"]), "the strand must be '+', '-' or '.'. Correct the row."),
    ]:
        if bad.any():
            raise table.error(bad.argmax(), problem)
    frame["start"] -= 1
    return frame


def read_genes(path: StrPath) -> pd.DataFrame:
    """Return a row per gene, in the file's order, spanning all its rows, with ``tss``, its first transcribed base.

    An id that is used on several chromosomes or strands, or for copies over a megabase apart, gives a row for each.
    """
    rows = read_gtf(path, features=["gene", "transcript", "exon", "CDS"])
    place = ["gene_id", "chrom", "strand"]
    spans = {"start": "min", "end": "max", "gene_name": "first", "gene_type": "first"}
    # Introns can be as long as the gap between copies, so join each transcript first.
    parts = rows.groupby([*place, "transcript_id"], observed=True, sort=False, dropna=False).agg(spans).reset_index()
    by_start = parts.sort_values("start")
    reach = by_start.groupby(place, observed=True)["end"].cummax()
    gap = by_start["start"] - reach.groupby([by_start[name] for name in place], observed=True).shift()
    parts["copy"] = (gap > 1_000_000).groupby([by_start[name] for name in place], observed=True).cumsum()
    genes = parts.groupby([*place, "copy"], observed=True, sort=False).agg(spans).reset_index().drop(columns="copy")
    return genes.assign(tss=genes["start"].where(genes["strand"] != "-", genes["end"] - 1))
