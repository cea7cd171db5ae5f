"""Pooled methylation of groups of cells, as tracks for a genome browser."""

import re
from collections.abc import Iterable, Sequence
from io import BytesIO
from pathlib import Path

import numpy as np
import polars as pl

from methvar._checks import check_integer
from methvar._docs import documented
from methvar._logging import progress
from methvar._parallel import ordered_map, takes_n_jobs
from methvar._paths import StrPath, as_path
from methvar.io.commit import results_folder, starts_with

from .view import GroupBy, view_store

_MOST_GROUPS = 5000
_TRACK_LINE = 'track type=bedGraph name="{}" viewLimits=0:1 autoScale=off\n'


@takes_n_jobs
@documented
def write_bedgraph(
    store: StrPath,
    folder: StrPath,
    *,
    groupby: GroupBy = None,
    groups: Sequence[str] | None = None,
    cells: Iterable[str] | None = None,
    context: str | None = None,
    window: int = 1,
    min_cov: int = 1,
    n_jobs: int | None = None,
) -> dict[str, Path]:
    r"""Write a bedGraph track of the pooled methylation rate, from 0 to 1, for each group of cells.

    Every cell casts one vote per site: methylated if most of its reads are, and none on a tie. Rows are 0-based,
    half-open, and sorted as ``bedGraphToBigWig`` requires; the first line is a track line.

    Parameters
    ----------
    {store}
    folder
        Where to write ``<group>.bedGraph``. Characters that file names cannot hold become underscores. Earlier tracks
        of the same `groupby` are replaced or, if their group is gone, removed. Other files and edited tracks stay.
    groupby, groups, cells, context
        As for :func:`methvar.tl.variable_regions`. Without `groupby`, all cells form the group ``all``.
    window
        Pool sites in windows of this many bases. By default each site has a row.
    min_cov
        Leave out rows with fewer votes.
    {n_jobs}

    Returns
    -------
    The file of each group.

    Examples
    --------
    >>> import methvar as mv
    >>> from pathlib import Path
    >>> _ = Path("a.cov").write_text("chr1\t101\t101\t100\t2\t0\n")
    >>> _ = Path("b.cov").write_text("chr1\t101\t101\t0\t0\t1\n")
    >>> tracks = mv.io.write_bedgraph(mv.io.import_calls(["a.cov", "b.cov"], "sites"), "tracks")
    >>> tracks["all"].read_text().splitlines()[1].split()
    ['chr1', '100', '101', '0.5']
    """
    check_integer("window", window)
    check_integer("min_cov", min_cov)
    view = view_store(store, context=context, groupby=groupby, groups=groups, cells=cells)
    names, codes = list(view.groups.categories), view.groups.codes.astype(np.uint64)
    if len(names) > _MOST_GROUPS:
        raise ValueError(f"`groupby` has {len(names):,} groups, and the limit is {_MOST_GROUPS:,}. Choose `groups`.")

    def text(span: tuple[str, int, int]) -> dict[int, bytes]:
        chrom, _, end = span
        calls = view.calls(*span)
        # One sort of packed keys brings the votes of each group and window together.
        keys = pl.Series(
            np.sort(codes[calls.cell] << 33 | (calls.pos // window).astype(np.uint64) << 1 | calls.methylated)
        )
        pooled = pl.DataFrame({"key": keys // 2, "vote": keys % 2}).set_sorted("key")
        pooled = pooled.group_by("key", maintain_order=True).agg(pl.mean("vote").round(4), pl.len())
        start = pl.col("key") % 2**32 * window
        rows = pooled.filter(pl.col("len") >= min_cov).select(
            group=pl.col("key") // 2**32,
            chrom=pl.lit(chrom),
            start=start,
            end=(start + window).clip(0, end),
            rate="vote",
        )
        found = {}
        for (code,), table in rows.partition_by("group", as_dict=True, include_key=False).items():
            table.write_csv(buffer := BytesIO(), separator="\t", include_header=False, quote_style="never")
            found[code] = buffer.getvalue()
        return found

    folder = as_path(folder)
    files = [f"{stem}.bedGraph" for stem in _file_stems(names)]
    spans = [(chrom, *ends) for chrom in sorted(view.chroms) for ends in view.slices(chrom, window)]

    def unlisted(entries: list[str]) -> list[str]:
        """Tell the tracks of release 0.1.0 from other files, such as a cell's calls from MethylDackel."""
        return [file for file in entries if file in files and starts_with(folder / file, _TRACK_LINE.format(".*"))]

    # Only a call for all groups of a named column shows that another of its groups is gone.
    column = groupby if isinstance(groupby, str) else getattr(groupby, "name", None)
    series = str(column) if column is not None and groups is None else None
    with results_folder(folder, "tracks", writes=files, unlisted=unlisted, option="folder", series=series) as work:
        for file, name in zip(files, names, strict=True):
            (work.staging / file).write_bytes(_TRACK_LINE.format(re.sub(r'["\s]', " ", name)).encode())
        for found in progress(ordered_map(text, spans), "Writing tracks", total=len(spans)):
            for code, rows in found.items():
                with (work.staging / files[code]).open("ab") as track:
                    track.write(rows)
    return {name: folder / file for name, file in zip(names, files, strict=True)}


def _file_stems(names: Sequence[str]) -> list[str]:
    """Return safe names that stay distinct where letter case is ignored."""
    stems: dict[str, str] = {}
    for name in names:
        stem = re.sub(r"^\.|[^\w.+-]", "_", name)[:100] or "_"
        while stem.casefold() in stems:
            stem += "_"
        stems[stem.casefold()] = stem
    return list(stems.values())
