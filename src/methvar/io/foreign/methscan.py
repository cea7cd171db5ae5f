"""The output of ``methscan matrix``."""

import csv
import gzip
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from anndata import AnnData

from methvar._docs import documented
from methvar._logging import progress, warn
from methvar._parallel import ordered_map, takes_n_jobs
from methvar._paths import StrPath, as_path
from methvar.genome.contexts import context_name
from methvar.io.annotation.regions import coordinate_names, unique_names
from methvar.io.tables.layout import Layout
from methvar.io.tables.lines import reading
from methvar.io.tables.matrix import (
    RepeatedEntry,
    coordinates_from_names,
    count_data,
    layers_from_entries,
    repeat_error,
)
from methvar.io.tables.text import open_table

_DENSE = ["methylated_sites.csv.gz", "total_sites.csv.gz"]
_SPARSE = ["matrix.mtx.gz", "barcodes.tsv.gz", "features.tsv.gz"]
_CELL_NAME = re.compile(rb'("(?:[^"]|"")*"|[^,]*),')
# The sparse output keeps four significant digits of each fraction.
_EXACT_SITES = 10_000


@takes_n_jobs
@documented
def read_methscan(path: StrPath, *, context: str = "CG", n_jobs: int | None = None) -> AnnData:
    r"""Read the folder that ``methscan matrix`` wrote, with or without ``--sparse``.

    Parameters
    ----------
    path
        The output folder.
    context
        The sequence context of the calls that MethSCAn was given, which it does not record.
    {n_jobs}

    Returns
    -------
    Cells by regions, with counts of sites in ``layers["mc"]`` and ``layers["cov"]``. Regions are named
    ``chrom:start-end`` with the numbers of the BED file that MethSCAn was given. It counts the 1-based positions from
    one to the other, both included, so ``var["start"]`` (0-based, half-open) is one less than the name says.

    Examples
    --------
    >>> import gzip
    >>> import methvar as mv
    >>> for name, count in [("methylated", 3), ("total", 5)]:
    ...     with gzip.open(f"{name}_sites.csv.gz", "wt") as file:
    ...         _ = file.write(f",chr1:101-200\ncell1,{count}\n")
    >>> mv.io.read_methscan(".").var
                 chrom  start  end context   unit
    chr1:101-200  chr1    100  200      CG  sites
    """
    folder, context = as_path(path), context_name(context)
    if all((folder / name).is_file() for name in _DENSE):
        layers, cells, var = _read_dense(folder)
    elif all((folder / name).is_file() for name in _SPARSE):
        layers, cells, var = _read_sparse(folder)
    else:
        raise FileNotFoundError(
            f"{folder} holds neither {' and '.join(_DENSE)} nor {', '.join(_SPARSE)}. Give the output folder of "
            "`methscan matrix`, or read the per-cell files with `methvar.io.read_calls`."
        )
    var.index = unique_names(coordinate_names(var))
    var["start"] = (var["start"] - 1).clip(lower=0)
    if len(set(cells)) < len(cells):
        warn(f"Some cells in {folder} share a name, as their files did. They are numbered to keep them apart.")
    return count_data(layers, pd.DataFrame(index=unique_names(cells)), var, context=context, unit="sites")


def _read_dense(folder: Path) -> tuple[dict[str, Any], list[str], pd.DataFrame]:
    (mc, *labels), (cov, cells, regions) = ordered_map(_read_wide, [folder / name for name in _DENSE])
    if labels != [cells, regions] or (mc > cov).any() or mc.min() < 0:
        raise ValueError(f"{' and '.join(_DENSE)} in {folder} do not belong together. Run `methscan matrix` again.")
    return {"mc": mc, "cov": cov}, cells, coordinates_from_names(pd.Index(regions), source=folder)


def _read_wide(path: Path) -> tuple[np.ndarray, list[str], list[str]]:
    cells: list[str] = []
    blocks = []
    with reading(path), gzip.open(path) as file:
        regions = next(csv.reader([file.readline().decode()]))[1:]
        for lines in progress(iter(lambda: file.readlines(2**22), []), f"Reading {path.name}"):
            rows = []
            for line in lines:
                name = _CELL_NAME.match(line)
                if not name or line.count(b",", name.end()) + 1 != len(regions):
                    raise ValueError(
                        f"{path}, line {len(cells) + 2:,}: there is not one count for each of the {len(regions):,} "
                        "regions. Run `methscan matrix` again."
                    )
                cells.append(next(csv.reader([name.group().decode()]))[0])
                rows.append(line[name.end() :])
            # Parsers slow down with the number of columns, so hand over the counts as a single one.
            column = pl.read_csv(b"".join(rows).replace(b",", b"\n"), has_header=False, schema={"count": pl.Int32})
            if column["count"].has_nulls() or len(column) != len(rows) * len(regions):
                raise ValueError(f"{path} has blank counts. Run `methscan matrix` again.")
            blocks.append(column["count"].to_numpy().reshape(len(rows), -1))
    if not blocks:
        raise ValueError(f"{path} has no cells. Run `methscan matrix` again.")
    return np.concatenate(blocks), cells, regions


def _read_sparse(folder: Path) -> tuple[dict[str, Any], list[str], pd.DataFrame]:
    def names(path: Path) -> list[str]:
        with reading(path), gzip.open(path) as file:
            return file.read().decode().splitlines()

    cells, regions = (names(folder / name) for name in _SPARSE[1:])
    table = open_table(
        folder / _SPARSE[0], layout=Layout(" ", 0, ["cell", "region", "residual", "fraction", "sites"], False)
    )
    frame = table.read({"cell": "count", "region": "count", "fraction": "number", "sites": "count"})
    valid = frame["cell"].between(1, len(cells)) & frame["region"].between(1, len(regions))
    valid &= frame["fraction"].between(0, 1)
    if not valid.all():
        raise table.error(valid.argmin(), "the cell, region or fraction is out of range. Run `methscan matrix` again.")
    cell, region, fraction, cov = (frame[name].to_numpy() for name in frame)
    if cov.max() >= _EXACT_SITES:
        warn(
            f"{table.path} rounds its fractions, so methylated counts of regions with {_EXACT_SITES:,} sites or more "
            "can be off by 1 in 20,000 of the total. MethSCAn's dense output is exact."
        )
    try:
        mc = np.rint(fraction * cov).astype(np.int32)
        layers = layers_from_entries(cell - 1, region - 1, mc, cov, shape=(len(cells), len(regions)))
    except RepeatedEntry as repeat:
        raise repeat_error(table, repeat, "this cell and region") from None
    var = coordinates_from_names(pd.Index(regions), source=folder / _SPARSE[2])
    return layers, cells, var.assign(end=var["end"] - 1)  # these names end one later than the dense output's
