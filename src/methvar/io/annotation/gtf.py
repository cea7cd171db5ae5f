"""Gene annotations in GTF and GFF3."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from methvar._checks import listing
from methvar._logging import logger
from methvar._paths import StrPath
from methvar.io.tables.layout import Layout
from methvar.io.tables.text import Kind, open_table

from .attributes import find_rows, first_of, gff3_columns, gtf_columns, is_gff3, link_gff3, link_gtf

_COLUMNS = ["chrom", "source", "feature", "start", "end", "score", "strand", "frame", "attributes"]
_COPY_GAP = 1_000_000  # transcripts of one gene lie closer together
_LONGEST_INTRON = 6_000_000  # about a megabase in mammals, but several in giant genomes


def is_annotation(path: StrPath) -> bool:
    """Tell by its name whether a file holds genes."""
    return not {".gtf", ".gff", ".gff3"}.isdisjoint(Path(str(path).lower()).suffixes[-2:])


def read_gtf(path: StrPath, *, features: Collection[str]) -> pd.DataFrame:
    """Read the rows of a GTF or GFF3 file that are `features`, in any letter case, such as ``exon`` and ``CDS``.

    The columns are ``chrom``, ``feature`` (spelt as in `features`), ``start`` and ``end`` (0-based, half-open),
    ``strand``, ``gene_id``, ``gene_name`` (the id where there is no name), ``gene_type`` and ``transcript_id``. Text is
    categorical, and the last two may be missing. Rows of no gene are left out.
    """
    spelling = {name.lower(): name for name in features}
    rows = _linked_rows(path, {*spelling, "gene", "transcript"})
    if (wanted := rows["feature"].isin(list(spelling))).sum() == 0:
        raise _no_rows(path, features)
    if (orphans := wanted & rows["gene_id"].isna()).any():
        if orphans.sum() == wanted.sum():
            raise ValueError(f"{path} names no genes. Give a GTF file with gene_id, or a GFF3 file with ID and Parent.")
        logger.warning("Left out %d rows of %s that belong to no gene.", orphans.sum(), path)
    if rows["gene_name"].isna().any():
        named = rows["gene_id"].where(rows["gene_name"].notna())
        of_gene = rows["gene_name"].array.take(find_rows(rows, rows["gene_id"], named), allow_fill=True)
        rows["gene_name"] = first_of(rows["gene_name"], pd.Series(of_gene, rows.index), rows["gene_id"])
    rows["transcript_id"] = _distinct_transcripts(rows)
    if not (kept := wanted & ~orphans).all():
        rows = rows[kept].reset_index(drop=True)
        rows["chrom"] = rows["chrom"].cat.remove_unused_categories()
    return rows.assign(feature=rows["feature"].cat.set_categories(list(spelling)).cat.rename_categories(spelling))


def read_genes(path: StrPath) -> pd.DataFrame:
    """Return a row per gene, in the file's order, spanning all its rows, with ``tss``, its first transcribed base.

    An id gives a row for each chromosome and strand, for each ``gene`` row that lies apart from the others, and for
    copies over a megabase apart.
    """
    rows = read_gtf(path, features=["gene", "transcript", "exon", "CDS"])
    place = ["gene_id", "chrom", "strand"]
    spans = {"start": "min", "end": "max", "gene_name": "first", "gene_type": "first"}
    # Introns can be as long as the gap between copies, so join each transcript first.
    is_gene = (rows["feature"] == "gene").to_numpy()
    rows["part"] = np.where(is_gene, -2 - np.arange(len(rows)), rows["transcript_id"].cat.codes)
    loose = rows[rows["part"] == -1].sort_values("start")  # of no transcript
    rows["copy"] = _copy_numbers(loose, place, _LONGEST_INTRON).reindex(rows.index, fill_value=0)
    parts = rows.groupby([*place, "part", "copy"], observed=True, sort=False).agg(spans).reset_index()
    by_start = parts.sort_values(["start", "part"])
    parts["copy"] = _copy_numbers(by_start, place, np.where(by_start["part"] < -1, 0, _COPY_GAP))
    genes = parts.groupby([*place, "copy"], observed=True, sort=False).agg(spans).reset_index().drop(columns="copy")
    return genes.assign(tss=genes["start"].where(genes["strand"] != "-", genes["end"] - 1))


def _copy_numbers(by_start: pd.DataFrame, keys: list[str], widest_gap: int | np.ndarray) -> pd.Series:
    """Count the wider gaps that precede each row, among the rows with the same `keys`."""
    same = [by_start[name].cat.codes for name in keys]
    gap = by_start["start"] - by_start["end"].groupby(same).cummax().groupby(same).shift()
    return (gap > widest_gap).groupby(same).cumsum()


def _linked_rows(path: StrPath, features: Collection[str]) -> pd.DataFrame:
    """Read and check the rows that may be `features`, and give each its gene and transcript."""
    table = open_table(path, layout=Layout("\t", 0, _COLUMNS, False))
    # A line of one field is the sequence at the end of a GFF3 file.
    table = table.where(pl.col("source").is_not_null())
    table = replace(table, rows=table.rows.with_columns(pl.col("feature").str.to_lowercase()))
    # In GFF3, genes and transcripts go by many types.
    if not (gff3 := is_gff3(table.head()["attributes"])):
        table = table.where(pl.col("feature").is_in(list(features)) | pl.col("feature").is_null())
    if table.head(1).is_empty():
        raise _no_rows(path, sorted(features))
    attributes = gff3_columns() if gff3 else gtf_columns()
    is_whole = pl.when(pl.col("attributes").is_not_null()).then(pl.lit("yes"))
    table = replace(table, rows=table.rows.with_columns(whole=is_whole, **attributes))
    kinds: dict[str, Kind] = {"chrom": "label", "feature": "label", "start": "position", "end": "position"}
    kinds["strand"] = "label"
    rows = table.read(kinds | dict.fromkeys([*attributes, "whole"], "optional"))
    for bad, problem in [
        (rows.pop("whole").isna(), "the ninth column, of attributes, is missing. Check that the file is complete."),
        ((rows["start"] < 1) | (rows["end"] < rows["start"]), "a row needs 1 <= start <= end. Correct it."),
        (~rows["strand"].isin(["+", "-", ".", "?"]), "the strand must be '+', '-' or '.'. Correct the row."),
    ]:
        if bad.any():
            raise table.error(bad.argmax(), problem)
    rows["start"] -= 1
    return link_gff3(rows).reset_index(drop=True) if gff3 else link_gtf(rows)


def _no_rows(path: StrPath, features: Collection[str]) -> ValueError:
    return ValueError(
        f"{path} has no rows of type {listing(features)}. Give a GTF file, or GFF3: nine tab-separated columns."
    )


def _distinct_transcripts(rows: pd.DataFrame) -> pd.Series:
    """Add ``-1``, ``-2`` to an id that other genes, ``transcript`` rows or distant exons of a strand use again."""
    ids = rows["transcript_id"]
    heads = ids.where(rows["feature"] == "transcript")
    is_repeated = heads.notna() & heads.duplicated()
    gene = rows["gene_id"].cat.codes.to_numpy()
    some_gene = np.empty(len(ids.cat.categories) + 1, gene.dtype)
    some_gene[ids.cat.codes] = gene
    is_far = rows["start"] - rows["end"].groupby(ids.cat.codes).transform("min") > _LONGEST_INTRON
    reused = ids[is_repeated | is_far | (some_gene[ids.cat.codes] != gene)].dropna().unique()
    if not len(reused):
        return ids
    uses = rows.assign(head=find_rows(rows, ids, heads), gene=gene)[ids.isin(reused)]
    place = ["transcript_id", "chrom", "strand"]
    uses = uses.assign(copy=_copy_numbers(uses.sort_values("start"), place, _LONGEST_INTRON))
    use = uses.groupby([*place, "gene", "head", "copy"], observed=True, sort=False).ngroup()
    number = use.groupby([uses[name] for name in place], observed=True).rank(method="dense").astype(int) - 1
    renamed = (uses["transcript_id"].astype(str) + "-" + number.astype(str))[number > 0]
    return first_of(renamed.astype("category").reindex(rows.index), ids)
