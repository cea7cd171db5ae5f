"""Per-cell methylation calls to a count matrix."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from methvar._data import Data, record
from methvar._docs import documented
from methvar._logging import timed
from methvar._parallel import thread_count
from methvar._paths import StrPath, as_path
from methvar.genome.sites import Unit
from methvar.io.calls.cells import Files, resolve_cells
from methvar.io.calls.formats import Columns
from methvar.io.calls.reader import make_reader
from methvar.io.calls.resume import ROWS_FOLDER, file_state, undamaged
from methvar.io.commit import is_vacant
from methvar.io.store.sites import is_site_store, unfinished

from .plan import FeatureSets, RegionSet, RegionSets, plan_features
from .sources import CellSource, Count, FileSource, store_source
from .to_memory import count_in_memory
from .to_zarr import count_to_zarr


@documented
def read_calls(
    files: Files,
    *,
    regions: RegionSets | None = None,
    window: int | Sequence[int] | None = None,
    step: int | None = None,
    format: str | None = None,
    columns: Columns | None = None,
    zero_based: bool | None = None,
    context: str | Sequence[str] = "CG",
    unit: Unit = "sites",
    modification: str = "m",
    pool_strands: bool = False,
    blacklist: RegionSet | None = None,
    exclude_chroms: str | Sequence[str] = (),
    chrom_sizes: StrPath | Mapping[str, int] | None = None,
    fasta: StrPath | None = None,
    file_context: str | None = None,
    spike_in: str | Sequence[str] | None = None,
    out: StrPath | None = None,
    n_jobs: int | None = None,
) -> Data:
    """Count each cell's methylation calls in regions or windows.

    Files are plain or gzipped, in any format of :doc:`/formats`, and each is read once. With an active
    :class:`dask.distributed.Client`, its workers read them. :doc:`/reading` is the guide.

    Parameters
    ----------
    files
        Paths, a folder, a glob, a mapping from cell names to paths, a site store, or a sample sheet (a file or a
        DataFrame). A sheet has the column ``path`` and optionally ``cell``; its other columns become ``obs``.
    regions
        A BED file, or a DataFrame with ``chrom``, ``start`` and ``end`` (0-based, half-open). Regions may overlap, and
        their order is kept. A list or mapping gives several sets.
    window, step
        The width of windows, or a list of widths, and the distance between their starts, in bases. By default they do
        not overlap.
    format
        The files' format, needed only where a file does not settle it.
    columns
        Any other layout: a name for each column in order, as in ``["chrom", "pos", "_", "mc", "cov"]``, or a mapping
        from names to positions counted from 0. See :doc:`/formats`.
    zero_based
        Whether positions count from 0. By default, as the format has it, and from 1 with `columns`.
    context
        ``"CG"``, ``"CH"``, ``"CHG"``, ``"CHH"``, NOMe's ``"GpC"``, IUPAC letters such as ``"CA"``, ``"any"``, or a list
        of these.
    unit
        ``"sites"`` counts each site once, as methylated if most of its reads are, and drops ties. ``"reads"`` sums
        reads.
    modification
        The code to count in bedMethyl: ``"m"``, ``"h"``, ``"a"``, or ``"m+h"`` for what bisulfite would show.
    pool_strands
        Treat the two cytosines of a CpG as one site, at the position of the first.
    blacklist
        Regions whose sites are not counted.
    exclude_chroms
        Chromosomes to leave out, with their regions.
    chrom_sizes
        A table of names and lengths, such as a ``.fai`` file, or a mapping. Windows then cover exactly these
        chromosomes; otherwise they run from 0 to each chromosome's last call, and where there are very many, only
        those with calls are listed.
    fasta
        The genome, to look up the contexts and strands of files that give none.
    file_context
        The context that the files hold, where their names do not say. Unlabelled files are otherwise taken as CG.
    spike_in
        The contig of an unmethylated control, such as ``"lambda"``, or a list of contigs that may include methylated
        ones. They are counted apart from everything else.
    out
        Write to this zarr store and return lazy layers. After a failure, the same call resumes.
    {n_jobs}

    Returns
    -------
    An AnnData or, for several region sets or contexts, a MuData with a modality for each.

    ``layers["mc"]``, ``layers["cov"]``
        Methylated and total counts. They are int32 or wider, and CSR if large and mostly unobserved.
    ``var["chrom"]``, ``var["start"]``, ``var["end"]``, ``var["context"]``, ``var["unit"]``
        The features, 0-based and half-open.
    ``obs["n_sites_CG"]``, ``obs["mc_CG"]``, ``obs["cov_CG"]``
        Totals over the whole file, for each context asked for and, where files label them, for CG, CH and CCC.
    ``obs["mc_spike_in"]``, ``obs["cov_spike_in"]``
        Totals on the contig `spike_in`. With several, each has its own: ``obs["mc_spike_in_lambda"]`` and so on.
    ``uns["read_calls"]``
        The options, and in ``"layouts"`` how the files were read.

    Examples
    --------
    >>> import methvar as mv
    >>> files = mv.datasets.simulate_calls("calls", n_cells=6, n_regions=100)
    >>> adata = mv.io.read_calls(files.sheet, regions=files.regions)
    >>> adata.shape
    (6, 100)
    >>> list(adata.obs)
    ['cell_type', 'n_sites_CG', 'mc_CG', 'cov_CG']
    >>> list(mv.io.read_calls("calls/*.cov.gz", window=[5_000, 20_000]).mod)
    ['5kb', '20kb']
    """
    parsing: dict[str, Any] = {
        "unit": unit,
        "format": format,
        "modification": modification,
        "pool_strands": pool_strands,
        "fasta": fasta,
        "spike_in": spike_in,
    }
    reader = make_reader(context=context, columns=columns, zero_based=zero_based, **parsing)
    parsing |= {name: getattr(reader, name) for name in ("columns", "zero_based", "spike_in")}
    source: CellSource
    if isinstance(files, str | PathLike) and (is_site_store(files) or _is_being_imported(as_path(files))):
        source = store_source(files, reader, file_context)
        parsing |= {name: source.store.options[name] for name in ("modification", "pool_strands", "spike_in")}
    else:
        cells, obs = resolve_cells(files, file_context=file_context, layout=reader.stated)
        reader.check(cells)
        source = FileSource(cells, obs, reader.contexts, unit, repr(reader), reader.among(cells))
    features = plan_features(
        regions, window, step, chrom_sizes=chrom_sizes, blacklist=blacklist, exclude_chroms=exclude_chroms
    )
    params = parsing | {"window": window, "step": step, "file_context": file_context}
    return count_source(source, features, params, key="read_calls", out=out, n_jobs=n_jobs)


def _is_being_imported(path: Path) -> bool:
    return is_vacant(path) and unfinished(path.resolve()).exists()


def count_source(
    source: CellSource,
    features: FeatureSets,
    params: Mapping[str, Any],
    *,
    key: str,
    out: StrPath | None,
    n_jobs: int | None,
) -> Data:
    """Count the cells, in memory or to the store `out`, and record `params` in ``uns[key]``."""
    thread_count(n_jobs)  # refused here, since a cluster would not look at it
    genome = file_state(params.get("fasta") and as_path(params["fasta"]).absolute())
    shared = {
        "context": source.contexts,
        "regions": [source for name, source in features.sources.items() if name] or None,
        "blacklist": features.sources.get(""),
        "exclude_chroms": sorted(features.plan.excluded) or None,
    }
    uns = {key: record(key, {**params, **shared})}
    with timed(f"Read {len(source.cells):,} cells"):
        if out is not None:
            return count_to_zarr(source, features, uns, as_path(out).resolve(), genome, n_jobs)
        if (folder := ROWS_FOLDER.get()) and isinstance(source, FileSource):
            plan = repr((source.contexts, source.unit, features.digest, genome))
            source = _KeptSource(**vars(source), folder=folder, plan=plan)
        return count_in_memory(source, features, uns, n_jobs)


@dataclass(frozen=True)
class _KeptSource(FileSource):
    """Cells whose rows pass through `folder`, where a later call with the same `plan` finds them."""

    folder: Path
    plan: str

    def rows(self, count: Count, n_jobs: int | None) -> Iterator[bytes]:
        """Yield each cell's row."""
        for part in self.parts(count, self.folder, self.options + self.plan, n_jobs):
            with undamaged(part):
                header, counts = (row := part.read_bytes()).split(b"\n", 1)
                if sum(piece["bytes"] for piece in json.loads(header)["pieces"]) != len(counts):
                    raise EOFError
            yield row
