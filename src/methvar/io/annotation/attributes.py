"""The ninth column of GTF and GFF3, and how it ties each row to a transcript and a gene."""

import re
from collections.abc import Callable
from urllib.parse import unquote

import numpy as np
import pandas as pd
import polars as pl

NO_GENE = "."
"""Stands for GTF's empty ``gene_id``, which says that a row has no gene, unlike an absent one."""
_TEXT = pl.col("attributes")
_SPACE = "[ \xa0]"
_PARTS = ["exon", "cds", "stop_codon"]
_GENE_TYPE = re.compile(r"(.+_)?(pseudo)?gene")
# Ensembl's and RefSeq's, which GTF lacks. In `gene-12` it is part of a serial name.
_ID_PREFIX = re.compile(r"^((gene|transcript):|(gene|rna)-(?!\d*$))")
_MOST_LEVELS = 8  # RefSeq's miRNAs have four; the limit ends a cycle
_START_BITS = 34  # longer than any chromosome


def is_gff3(attributes: pl.Series) -> bool:
    """Tell ``ID=a;Name=b`` from GTF's ``gene_id "a";``."""
    return bool(attributes.str.contains(r'^[^\s";=]+=').any())


def gtf_columns() -> dict[str, pl.Expr]:
    """Return the attributes that matter. A key counts only at the start of an attribute, and outside quotes."""

    def value(keys: str) -> pl.Expr:
        # Text in quotes can look like `; gene x;`. An odd number of quotes follows it.
        quoted, bare = r'"(?:[^";][^"]*)?"', r'[^"; ][^";]*(?:;(?:[^"]*"[^"]*")*[^"]*)?$'
        found = _TEXT.str.extract(rf"(?:^|;){_SPACE}*(?:{keys}){_SPACE}+(?:\"{quoted}\"|{quoted}|{bare})", 0)
        return found.str.extract(rf'\w{_SPACE}+("+[^"]*|[^";]*)').str.strip_chars_start('"')

    return {
        "gene_id": value("gene_id").replace("", NO_GENE),
        "gene_name": value("gene_name|gene"),
        "gene_type": value("gene_type|gene_biotype"),
        "transcript_id": value("transcript_id"),
    }


def gff3_columns() -> dict[str, pl.Expr]:
    """Return the attributes that matter, still percent-encoded."""

    def value(keys: str, text: pl.Expr = _TEXT) -> pl.Expr:
        return text.str.extract(rf"(?:^|;) *(?:{keys})=([^;]*)")

    of_parents = pl.when(~pl.col("feature").is_in(_PARTS)).then(_TEXT)
    return {
        "gene_id": value("gene_id|geneID"),
        "gene_name": value("gene_name|gene"),
        "gene_type": pl.coalesce(value("gene_type|gene_biotype"), value("biotype", of_parents)),
        "transcript_id": value("transcript_id"),
        "id": value("ID", of_parents),
        "name": value("Name", of_parents),
        "parent": value("Parent"),
    }


def link_gtf(rows: pd.DataFrame) -> pd.DataFrame:
    """Give rows without a ``gene_id`` that of their transcript, or else its gene's name or its own id."""
    stated_none = rows["gene_id"] == NO_GENE
    gene_id = _relabelled(rows["gene_id"], lambda label: None if label == NO_GENE else label)
    if gene_id.isna().any():
        transcript = rows["transcript_id"].where(~stated_none)
        sibling = find_rows(rows, transcript, transcript.where(gene_id.notna()))
        gene_id = first_of(gene_id, _at(gene_id, sibling), rows["gene_name"], transcript)
    return rows.assign(gene_id=gene_id)


def link_gff3(rows: pd.DataFrame) -> pd.DataFrame:
    """Follow each row's ``Parent`` up to its gene, and return genes, transcripts and their parts as GTF has them."""
    rows = _without_proteins(_one_parent_each(rows))
    own = np.arange(len(rows))
    parent = find_rows(rows, rows["parent"], rows["id"])
    step, root = np.where(parent < 0, own, parent), own
    for _ in range(_MOST_LEVELS):
        root = step[root]

    kinds = rows["feature"]
    is_part = kinds.isin(_PARTS).to_numpy()
    is_gene = kinds.isin(list(filter(_GENE_TYPE.fullmatch, kinds.cat.categories))).to_numpy()
    is_transcript = kinds.isin(["mrna", "transcript"]).to_numpy() | np.isin(own, parent[is_part])
    feature = first_of(
        kinds.where(is_part),
        pd.Series(pd.Categorical.from_codes(np.select([is_gene, is_transcript], [0, 1], -1), ["gene", "transcript"])),
    )

    ids, parents = (_relabelled(rows[name], lambda label: _ID_PREFIX.sub("", label)) for name in ("id", "parent"))
    # Where a file was filtered by type, the topmost row still names its parent.
    gene_id = first_of(rows["gene_id"], parents, ids, rows["gene_name"], rows["name"])
    gene_name = first_of(rows["gene_name"], rows["name"].where(rows["parent"].isna()))
    transcript = first_of(rows["transcript_id"], ids)
    of_part = first_of(_at(transcript, parent), rows["transcript_id"], parents)
    labels = {
        "gene_id": _at(gene_id, root),
        "gene_name": first_of(_at(gene_name, root), rows["gene_name"]),
        "gene_type": _at(rows["gene_type"], root),
        "transcript_id": first_of(of_part.where(is_part), transcript.where(~is_gene)),
    }
    decoded = {name: _relabelled(values, unquote) for name, values in labels.items()}
    return rows.drop(columns=["id", "name", "parent"]).assign(feature=feature, **decoded)[feature.notna()]


def find_rows(rows: pd.DataFrame, wanted: pd.Series, ids: pd.Series) -> np.ndarray:
    """Return the place of the row whose id each row wants, on its own chromosome, or -1.

    Of several with that id, it is the last that starts at or before the row.
    """
    shared = np.append(ids.cat.categories.get_indexer(wanted.cat.categories), -1)[wanted.cat.codes]
    owners = np.flatnonzero(ids.notna())
    if not len(owners):
        return np.full(len(rows), -1)
    chrom, start = rows["chrom"].cat.codes.to_numpy(np.int64), rows["start"].to_numpy()
    keys = pd.Index(ids.cat.codes.to_numpy(np.int64)[owners] << 32 | chrom[owners])
    own_key, distinct = keys.factorize()
    key = distinct.get_indexer(shared << 32 | chrom)
    places = own_key << _START_BITS | start[owners]
    order = np.argsort(places, kind="stable")
    last_before = np.searchsorted(places[order], key << _START_BITS | start, "right") - 1
    first = np.searchsorted(own_key[order], np.arange(len(distinct)))
    return np.where(key < 0, -1, owners[order][np.maximum(last_before, first[key])])


def first_of(*columns: pd.Series) -> pd.Series:
    """Return each row's first value among categorical columns."""
    merged = columns[0]
    for column in columns[1:]:
        if (gaps := merged.isna().to_numpy()).any():
            known, more = merged.cat.categories, column.cat.categories
            labels = known.append(more[~more.isin(known)])
            filling = np.append(labels.get_indexer(more), -1)[column.cat.codes]
            codes = np.where(gaps, filling, merged.cat.codes)
            merged = pd.Series(pd.Categorical.from_codes(codes, labels), merged.index)
    return merged


def _at(column: pd.Series, places: np.ndarray) -> pd.Series:
    return pd.Series(column.array.take(places, allow_fill=True), column.index)


def _relabelled(column: pd.Series, change: Callable[[str], str | None]) -> pd.Series:
    codes, labels = pd.factorize(np.array([change(label) for label in column.cat.categories.tolist()], object))
    return pd.Series(pd.Categorical.from_codes(np.append(codes, -1)[column.cat.codes], labels), column.index)


def _one_parent_each(rows: pd.DataFrame) -> pd.DataFrame:
    """Repeat an exon for each transcript that shares it."""
    if not any("," in label for label in rows["parent"].cat.categories.tolist()):
        return rows
    rows = rows.assign(parent=rows["parent"].astype(object).str.split(",")).explode("parent", ignore_index=True)
    return rows.astype({"parent": "category"})


def _without_proteins(rows: pd.DataFrame) -> pd.DataFrame:
    """Drop TAIR's link from a CDS to its protein, which has no parent and would pass for a gene."""
    proteins = rows["id"][rows["feature"].isin(["protein", "polypeptide"]) & rows["parent"].isna()].dropna()
    return rows[~rows["parent"].isin(proteins.tolist())] if len(proteins) else rows
