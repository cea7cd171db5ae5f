"""What people call their columns, and how a column is found by those names."""

import re
from collections.abc import Collection, Iterable

from methvar._checks import listing

ROW_NAMES = "row_names"
"""The name given to a first column that has none, as R and pandas write their index."""

_OTHER_CHROMS = ("chromosome", "seqnames", "seqname", "contig")
_SPAN = {"start": ("start", "chromStart"), "end": ("end", "chromEnd", "stop")}

HEADERS: dict[str, dict[str, tuple[str, ...]]] = {
    "regions": {
        "chrom": ("chrom", "chr", *_OTHER_CHROMS),
        **_SPAN,
        "name": ("name", "id", "region", "feature", ROW_NAMES),
        "strand": ("strand",),
        "block_sizes": ("blockSizes",),
        "block_starts": ("blockStarts", "chromStarts"),
    },
    "peak counts": {
        "chrom": ("chr", "chrom", *_OTHER_CHROMS),
        **_SPAN,
        "name": ("Geneid", "peak", "peak_id", "name", "id", ROW_NAMES),
    },
    "long table": {  # scMET's own names come first
        "feature": ("Feature", "region", "feature_id", "id"),
        "cell": ("Cell", "cell_id", "sample", "barcode"),
        "cov": ("total_reads", "cov", "total", "coverage", "Ntotal"),
        "mc": ("met_reads", "mc", "met", "methylated", "Nmet"),
    },
    "calls": {  # the names in `columns=`
        "chrom": ("chrom", "chr", "chromosome"),
        "pos": ("pos", "position", "start"),
        "end": ("end",),
        "strand": ("strand",),
        "bases": ("context",),
        "mc": ("mc", "m", "methylated", "met", "met_reads"),
        "uc": ("uc", "u", "unmethylated", "nonmet_reads"),
        "cov": ("cov", "n", "total", "coverage"),
        "fraction": ("fraction",),
        "percent": ("percent",),
    },
    "scnmt": {
        "chrom": ("chr", "chrom"),
        "pos": ("pos",),
        "mc": ("met_reads",),
        "uc": ("nonmet_reads",),
        "fraction": ("rate",),
    },
    "methylkit": {
        "chrom": ("chr",),
        "pos": ("base",),
        "strand": ("strand",),
        "cov": ("coverage",),
        "percent": ("freqC",),
        "rest": ("freqT",),
    },
    "dss": {"chrom": ("chr", "chrom"), "pos": ("pos",), "cov": ("N",), "mc": ("X",)},
    "call files": {  # by the context of the files listed, if the header states one
        "": ("path", "file", "filename", "filepath", "files", "paths", "calls", "cov_file", "allc", "allc_path"),
        "CG": ("cpg_path", "cpg_file", "path_cpg", "file_cpg", "cg_path", "cg_file", "path_cg", "file_cg"),
        "GpC": ("gpc_path", "gpc_file", "path_gpc", "file_gpc"),
        "CH": ("ch_path", "ch_file", "path_ch", "file_ch"),
    },
    "cells": {"name": ("cell", "cell_id", "cell_name", "name", "id", "barcode", "sample", "sample_id", "sample_name")},
    "replicates": {
        "name": ("sample", "name", "replicate"),
        "ip": ("ip", "ip_file", "ip_bam"),
        "input": ("input", "input_file", "input_bam"),
    },
}
"""For each kind of table, the names that the column of each role may have, best first."""


def name_key(name: str) -> str:
    """Return a key under which column names are equal whatever their case and the marks between their words."""
    return re.sub(r"[\s_.\-#]", "", name.casefold())


def find_column(columns: Collection[str], names: Iterable[str], *, source: object) -> str | None:
    """Return the column called by the first of `names` that is present: as spelt, or else by its `name_key`."""
    for name in names:
        found = [c for c in columns if c == name] or [c for c in columns if name_key(c) == name_key(name)]
        if len(found) > 1:
            raise ValueError(f"{source} has the column {name!r} more than once, as {listing(found)}. Rename one.")
        if found:
            return found[0]
    return None
