"""Small public single-cell bisulfite data sets."""

import warnings

import h5py
import numpy as np
import pandas as pd
import polars as pl
from anndata import AnnData

from methvar._checks import check_choice

from ._fetch import fetch

EMBRYO_CLASSES = ("promoters", "genebody", "CGI", "IAP", "active_enhancers")


def embryo(feature_class: str | None = None) -> AnnData:
    """Load 15 mouse embryo cells, from days E4.5 and E6.5, over five classes of features.

    Stephen Clark and colleagues at the Babraham Institute gave the data to a 2017 course
    (https://github.com/davismcc/SingleCellOmics_Heidelberg_Apr2017). The 3.5 MB are downloaded once.
    The source gives whole percentages, so methylated counts are approximate where over 100 sites are covered.

    Parameters
    ----------
    feature_class
        ``"promoters"``, ``"genebody"``, ``"CGI"``, ``"IAP"`` or ``"active_enhancers"``; by default all.

    Returns
    -------
    Counts of CpG sites, with ``obs["stage"]``, ``var["feature_class"]`` and, for promoters and gene bodies, the
    Ensembl ``var["gene_id"]``. With all classes, those two are named ``<class>_<gene id>``.

    Examples
    --------
    >>> import methvar as mv
    >>> mv.datasets.embryo("active_enhancers").shape
    (15, 8287)
    """
    if feature_class is not None:
        check_choice("feature_class", feature_class, EMBRYO_CLASSES)
    table = pl.read_csv(fetch("embryo_counts.tsv.gz"), separator="\t").with_columns(
        pl.col("sample").str.strip_suffix(".tsv.gz"), pl.col("anno").replace("prom_2000_2000", "promoters")
    )
    is_gene = pl.col("id").str.starts_with("ENS")
    if feature_class is None:
        table = table.with_columns(name=pl.when(is_gene).then(pl.col("anno") + "_" + pl.col("id")).otherwise("id"))
    else:
        table = table.filter(pl.col("anno") == feature_class).with_columns(name="id")
    features = table.unique("name").sort("name").with_columns(gene_id=pl.when(is_gene).then("id"))
    columns = {"feature_class": features["anno"].to_list(), "gene_id": features["gene_id"].to_list()}
    var = pd.DataFrame(columns, index=features["name"].to_list()).dropna(axis=1, how="all").astype("category")
    obs = pd.read_csv(fetch("embryo_cells.txt"), sep=r"\s+", names=["stage"], index_col=0).astype("category")

    mc, cov = np.zeros((2, len(obs), len(var)), np.int32)
    entries = tuple(
        table[name].cast(pl.Enum(list(frame.index))).to_physical().to_numpy()
        for name, frame in (("sample", obs), ("name", var))
    )
    cov[entries] = table["weight"].to_numpy()
    mc[entries] = np.rint(table["rate"].to_numpy() * cov[entries] / 100)
    return _sites(mc, cov, obs, var)


def smallwood() -> AnnData:
    """Load 32 mouse embryonic stem cells, grown in serum or 2i, over 421 CpG islands.

    The cells are from Smallwood et al. (2014), as processed for Epiclomal by de Souza et al. (2020;
    https://github.com/molonc/Epiclomal), who chose well-covered and variable islands. They are downloaded once.

    Returns
    -------
    Counts of CpG sites, with ``obs["culture"]``, the Epiclomal authors' ``obs["cluster"]``, and in ``var`` the mm10
    span from each island's first CpG to its last.

    Examples
    --------
    >>> import methvar as mv
    >>> mv.datasets.smallwood().shape
    (32, 421)
    """
    calls = pd.read_csv(fetch("smallwood_calls.tsv.gz"), sep="\t", index_col=0)
    # Each row gives the first and last column of an island's CpGs.
    islands = pd.read_csv(fetch("smallwood_regions.tsv.gz"), sep="\t")
    clusters = pd.read_csv(fetch("smallwood_clusters.txt.gz"), sep="\t", index_col=0)["epigenotype_id"]
    states = calls.to_numpy(float)
    mc, cov = (np.add.reduceat(x, islands["start"], axis=1, dtype=np.int32) for x in (states == 1, states >= 0))

    first, last = (calls.columns[islands[end]].str.split(":") for end in ("start", "end"))
    var = _located(first.str[0], first.str[1].astype(int) - 1, last.str[1].astype(int))
    culture = np.where(calls.index.str.contains("_2i_"), "2i", "serum")
    obs = pd.DataFrame({"culture": culture, "cluster": clusters[calls.index].astype(str)}).astype("category")
    return _sites(mc, cov, obs.rename_axis(None), var)


def cortex() -> AnnData:
    """Load 531 neurons of the mouse frontal cortex, of four subtypes, over 2,786 variable regions of chromosome 1.

    The cells and their labels are from Luo et al. (2017; snmC-seq, GSE97179), who clustered them by non-CG
    methylation. Shen and Korthauer chose the cells and called the regions with vmrseq
    (https://github.com/nshen7/vmrseq-workflow-vignette). They are downloaded once.

    Returns
    -------
    Counts of CpG sites, with ``obs["subtype"]``, ``obs["broad_class"]`` and the regions' mm10 coordinates in ``var``.

    Examples
    --------
    >>> import methvar as mv
    >>> mv.datasets.cortex().shape
    (531, 2786)
    """
    import rdata  # loads xarray

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Missing constructor")  # Bioconductor's classes come as their plain slots
        experiment = rdata.read_rds(fetch("cortex_se.rds"))
    cells, ranges = experiment.colData.listData, experiment.rowRanges.ranges
    obs = pd.DataFrame({name: cells[name] for name in ("broad_class", "subtype")}, cells["sample"], dtype="category")
    start = np.asarray(ranges.start, np.int64) - 1
    with h5py.File(fetch("cortex_assays.h5")) as assays:
        mc, cov = (np.nan_to_num(assays[name][:]).astype(np.int32) for name in ("assay001", "assay002"))
    return _sites(mc, cov, obs, _located("chr1", start, start + np.asarray(ranges.width)))


def _located(chrom: str | pd.Index, start: np.ndarray | pd.Index, end: np.ndarray | pd.Index) -> pd.DataFrame:
    var = pd.DataFrame({"chrom": chrom, "start": start, "end": end}).astype({"chrom": "category"})
    return var.set_axis([f"{chrom}:{start}-{end}" for chrom, start, end in var.itertuples(index=False)])


def _sites(mc: np.ndarray, cov: np.ndarray, obs: pd.DataFrame, var: pd.DataFrame) -> AnnData:
    var = var.assign(context="CG", unit="sites").astype({"context": "category", "unit": "category"})
    return AnnData(obs=obs, var=var, layers={"mc": np.ascontiguousarray(mc), "cov": np.ascontiguousarray(cov)})
