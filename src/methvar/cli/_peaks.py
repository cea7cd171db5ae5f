"""``methvar peaks``: from MeRIP-seq counts or reads to a table of clustered peaks and a figure."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, TypeAlias

from cyclopts import Parameter

import methvar as mv
from methvar._checks import check_choice, check_integer
from methvar._logging import logger
from methvar._parallel import takes_n_jobs
from methvar._paths import as_path

if TYPE_CHECKING:
    from anndata import AnnData

Names: TypeAlias = Annotated[list[str] | None, Parameter(consume_multiple=True)]
H5AD, FIGURE = "peaks.h5ad", "peaks.png"
TABLES: dict[Literal["peaks", "clusters"], str] = {"peaks": "peaks.tsv", "clusters": "clusters.tsv"}
_MAX_CLUSTERS = 10


@takes_n_jobs
def peaks(
    table: Path,
    /,
    *,
    out: Path = Path("methvar_peaks"),
    peaks: Path | None = None,
    zero_based: Annotated[bool | None, Parameter(negative="--one-based")] = None,
    ip: Names = None,
    input: Names = None,
    shared_input: bool = False,
    conditions: Names = None,
    groupby: str | None = None,
    gtf: Path | None = None,
    strandedness: Literal["auto", "forward", "reverse", "unstranded"] = "auto",
    min_mapq: int = 10,
    method: Literal["two_level", "metcluster"] = "two_level",
    n_clusters: int | None = None,
    max_clusters: int | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    overwrite: bool = False,
) -> None:
    """Cluster m6A peaks by methylation degree, from MeRIP-seq counts or reads.

    Parameters
    ----------
    table
        A table of counts, as from featureCounts or TRESS. With --peaks, a sample sheet whose columns ip and input
        name BAM, SAM, CRAM or BED files.
    out
        The folder for peaks.tsv, clusters.tsv, peaks.png and peaks.h5ad.
    peaks
        The peaks to count reads in: BED6, BED12, narrowPeak, or a table from exomePeak or exomePeak2.
    zero_based
        Whether the peaks' starts count from 0, as in BED, or from 1. By default the table shows it.
    ip
        The IP columns of a table of counts. By default, those with IP in their name.
    input
        The matching input columns, in the same order.
    shared_input
        Let --input repeat a column.
    conditions
        A condition for each replicate, in order. Each condition is clustered on its own.
    groupby
        The column of the sample sheet that holds such conditions.
    gtf
        Transcripts, for each peak's host and the metagene plot.
    strandedness
        Count reads on the peak's strand (forward), on the other (reverse) or on both; auto infers it.
    min_mapq
        The lowest mapping quality of a BAM read.
    method
        The default model, or that of the MeTCluster paper.
    n_clusters
        The number of clusters. By default BIC chooses it.
    max_clusters
        The most clusters that BIC may choose; by default 10.
    seed
        The random seed.
    n_jobs
        Threads. By default, one per core.
    overwrite
        Replace earlier results in the output folder.
    """
    from methvar._data.peaks import cluster_counts
    from methvar.io.commit import results_folder
    from methvar.io.inputs import named_files, replicates_and_reads
    from methvar.io.tables.text import write_text

    from ._unlisted import unlisted_results

    if peaks is not None and (ip or input or shared_input):
        raise ValueError("--ip, --input and --shared-input apply to a table of counts. With --peaks, use the sheet.")
    if peaks is None and (strandedness, min_mapq) != ("auto", 10):
        raise ValueError("--strandedness and --min-mapq apply to reads. Give a sample sheet and --peaks.")
    if conditions and groupby:
        raise ValueError("Give --conditions or --groupby, not both.")
    if peaks is None and groupby:
        raise ValueError("--groupby names a column of the sample sheet. With a table of counts, give --conditions.")
    if n_clusters is not None and max_clusters is not None:
        raise ValueError("--max-clusters has no effect with --n-clusters. Leave one out.")
    check_integer("--max-clusters", max_clusters := _MAX_CLUSTERS if max_clusters is None else max_clusters)
    sizes = cluster_counts(range(1, max_clusters + 1) if n_clusters is None else n_clusters)
    check_integer("--seed", seed, minimum=0)
    table, out, peaks, gtf = as_path(table), as_path(out), peaks and as_path(peaks), gtf and as_path(gtf)
    inputs = named_files([table, peaks], gtf=gtf)
    if peaks is not None:
        replicates, reads = replicates_and_reads(table)
        inputs += reads
        _check_conditions(conditions, len(replicates))
        if groupby:
            check_choice("--groupby", groupby, replicates.columns)

    writes = [H5AD, FIGURE, *TABLES.values()]
    unlisted = partial(unlisted_results, out / H5AD, writes)
    with results_folder(out, "peaks", writes=writes, unlisted=unlisted, inputs=inputs, overwrite=overwrite) as work:
        if peaks is None:
            adata = mv.io.read_merip(table, ip=ip, input=input, shared_input=shared_input, zero_based=zero_based)
        else:
            regions = peaks if zero_based is None else mv.io.read_regions(peaks, zero_based=zero_based)
            adata = mv.io.count_merip(table, regions, strandedness=strandedness, min_mapq=min_mapq)
        logger.info("Read %s peaks in the replicates %s", f"{adata.n_vars:,}", ", ".join(adata.obs_names))
        if conditions:
            _check_conditions(conditions, adata.n_obs)
            adata.obs["condition"], groupby = conditions, "condition"
        if gtf is not None:
            mv.pp.annotate_peaks(adata, gtf)
        mv.tl.peak_clusters(adata, n_clusters=sizes, method=method, groupby=groupby, rng=seed)
        for kind, name in TABLES.items():
            write_text(mv.get.peak_clusters(adata, table=kind), work.staging / name)
        _draw(adata, work.staging / FIGURE)
        adata.write_h5ad(work.staging / H5AD)


def _check_conditions(conditions: list[str] | None, n_replicates: int) -> None:
    if conditions and len(conditions) != n_replicates:
        raise ValueError(f"--conditions has {len(conditions)} values; give one for each of {n_replicates}.")


def _draw(adata: "AnnData", path: Path) -> None:
    """Save a row of plots for each condition."""
    from matplotlib.figure import Figure

    plots = [mv.pl.peak_degrees, mv.pl.peak_bic] + [mv.pl.metagene] * ("part" in adata.var)
    groups = adata.uns["peak_clusters"].get("group", [None])
    figure = Figure((4.4 * len(plots), 3.6 * len(groups)), layout="constrained")
    for group, row in zip(groups, figure.subplots(len(groups), len(plots), squeeze=False), strict=True):
        for plot, ax in zip(plots, row, strict=True):
            plot(adata, group=group, ax=ax)
    figure.savefig(path, dpi=130)
