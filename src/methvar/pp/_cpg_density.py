"""CpG density of features, from a reference genome."""

from functools import partial

import numpy as np
import pandas as pd

from methvar._checks import listing
from methvar._data import Data, Result, modality, result_column, store
from methvar._docs import documented
from methvar._logging import progress, warn
from methvar._parallel import ordered_map, takes_n_jobs
from methvar._paths import StrPath
from methvar.genome.chromosomes import check_shared_chroms
from methvar.io.annotation.fasta import Genome
from methvar.io.annotation.regions import var_regions

_PIECE = 2**20


@takes_n_jobs
@documented
def cpg_density(
    adata: Data,
    fasta: StrPath,
    *,
    mod: str | None = None,
    key_added: str = "cpg_density",
    n_jobs: int | None = None,
    copy: bool = False,
) -> "Data | None":
    r"""Count each feature's CpGs in the reference genome, for use as a covariate in :func:`methvar.tl.fit`.

    Parameters
    ----------
    {located}
    fasta
        The genome, plain or gzipped. If it has no ``.fai`` index, one is written beside it where possible.
    {mod}
    {key_added}
    {n_jobs}
    {copy}

    Returns
    -------
    A copy if `copy`, else None. It writes ``var["n_cpg"]``, the CpGs with both bases in the feature, and
    ``var["cpg_density"]``, that number per base. A feature ends where its chromosome does. Features that lie outside
    the genome get NaN, with a warning.

    Examples
    --------
    >>> import anndata as ad
    >>> import methvar as mv
    >>> from pathlib import Path
    >>> _ = Path("genome.fa").write_text(">chr1\nACGTTcgAAA\n")
    >>> adata = ad.AnnData(var={"chrom": ["1"], "start": [0], "end": [10]})
    >>> mv.pp.cpg_density(adata, "genome.fa")
    >>> adata.var["cpg_density"].tolist()
    [0.2]
    """
    data, adata = adata, modality(adata, mod)
    regions = var_regions(adata)
    n_cpg, density = np.full((2, adata.n_vars), np.nan)
    with Genome(fasta) as genome:
        check_shared_chroms(regions["chrom"].unique(), genome.chroms, names=("the features", str(fasta)))
        groups = [rows for chrom, rows in regions.groupby("chrom", observed=True).indices.items() if chrom in genome]
        results = ordered_map(partial(_count, genome), (regions.iloc[rows] for rows in groups))
        for rows, result in zip(groups, progress(results, "Counting CpGs", total=len(groups)), strict=True):
            n_cpg[rows], density[rows] = result
    if (outside := np.isnan(n_cpg)).any():
        warn(
            f"{outside.sum():,} features on {listing(regions['chrom'][outside].unique())} lie outside {fasta}, and get "
            "NaN. Check that it is the genome that the reads were aligned to."
        )
    var = {"n_cpg": n_cpg, "cpg_density": density}
    var = {result_column(name, key_added, "cpg_density"): values for name, values in var.items()}
    return store(data, mod, Result("cpg_density", key_added, {"fasta": fasta}, var=var), copy=copy)


def _count(genome: Genome, regions: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return the CpGs and their density for regions of one chromosome."""
    chrom = regions["chrom"].iloc[0]
    start, end = regions["start"].to_numpy(), regions["end"].to_numpy().clip(max=genome.length(chrom))
    found = [np.empty(0, np.int64)]
    for first in range(start.min(), end.max(), _PIECE):
        if ((start < first + _PIECE) & (end > first)).any():
            bases = genome.bases(chrom, first, first + _PIECE + 1)
            found.append(first + np.flatnonzero((bases[:-1] == ord("C")) & (bases[1:] == ord("G"))))
    cytosines = np.concatenate(found)
    n_cpg = np.where(start < end, np.searchsorted(cytosines, end - 1) - np.searchsorted(cytosines, start), np.nan)
    return n_cpg, n_cpg / (end - start)
