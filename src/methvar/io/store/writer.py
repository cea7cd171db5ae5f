"""Add batches of cells to a site store, all or nothing."""

import uuid
import zlib
from collections.abc import Iterable, Iterator
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from methvar.io.commit import Work

from .sites import BLOCK, MANIFEST, SCHEMA, Part, Run, SiteStore

BATCH_SITES, BATCH_CELLS = 2**23, 4096
# Short chromosomes share a file. Small row groups let a slice of the genome be read from many files cheaply.
_FILE_ROWS, _ROW_GROUP = 2**19, 2**15


class Rows(NamedTuple):
    """A batch's sites on one chromosome, sorted by cell and then by position."""

    chrom: str
    pos: np.ndarray
    cell: np.ndarray
    mc: np.ndarray
    cov: np.ndarray


def batch_ranges(sizes: Iterable[int], first: int) -> Iterator[range]:
    """Split the cells from `first` on, which have these numbers of sites, into batches that fit in memory."""
    end, total = first, 0
    for size in sizes:
        end, total = end + 1, total + size
        if total >= BATCH_SITES or end - first == BATCH_CELLS:
            yield range(first, end)
            first, total = end, 0
    if end > first:
        yield range(first, end)


def write_batch(folder: Path, context: str, cells: range, chromosomes: Iterable[Rows]) -> list[Part]:
    """Write a batch's sites in one context to new files under `folder`."""
    parts: list[Part] = []
    frames: list[pl.DataFrame] = []
    runs: list[Run] = []

    def flush() -> None:
        buffer = BytesIO()
        pl.concat(frames).write_parquet(buffer, compression="zstd", compression_level=1, row_group_size=_ROW_GROUP)
        data, file = buffer.getbuffer(), f"{context}/sites-{cells.start:07d}-{uuid.uuid4().hex[:12]}.parquet"
        (folder / context).mkdir(exist_ok=True)
        (folder / file).write_bytes(data)
        parts.append(Part(file, context, cells.start, cells.stop, len(data), zlib.crc32(data), runs.copy()))
        frames.clear()
        runs.clear()

    for rows in chromosomes:
        order = np.argsort((rows.pos // BLOCK).astype(np.uint16), kind="stable")
        columns = {name: getattr(rows, name)[order] for name in ("pos", "cell", "mc", "cov")}
        frames.append(pl.DataFrame(columns).select(pl.lit(rows.chrom).alias("chrom"), pl.all()).cast(SCHEMA))  # type: ignore[arg-type]
        runs.append(Run(rows.chrom, len(order), int(rows.pos.min()), int(rows.pos.max()) + 1))
        if sum(run.rows for run in runs) >= _FILE_ROWS:
            flush()
    if runs:
        flush()
    return parts


def commit(before: SiteStore, after: SiteStore, work: Work) -> None:
    """Turn the store `before`, which may have no cells, into `after`, whose new files are staged in `work`."""
    after.save(work.staging)
    if not before.cells:
        work.create(work.staging, after.path)
        return
    added = after.parts[len(before.parts) :]
    for part in added:
        (after.path / part.context).mkdir(exist_ok=True)
    work.commit({work.staging / name: after.path / name for name in (*(part.file for part in added), MANIFEST)})
