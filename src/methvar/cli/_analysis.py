"""The steps of ``methvar run``, from counts to files."""

from pathlib import Path
from typing import Any

from anndata import AnnData

from .. import get, pp, tl
from .._checks import check_between
from .._data import column, recorded_min_cov
from .._logging import logger
from ..io._text import write_text
from ._options import Analysis

H5AD, FEATURES, CELLS, DIFFERENTIAL, FIGURE = (
    "methvar.h5ad",
    "features.tsv",
    "cells.tsv",
    "differential.tsv",
    "summary.png",
)
_FEWEST_TO_CLUSTER = 6


def check(options: Analysis) -> None:
    """Refuse what can be refused before anything is read."""
    check_between("--resolution", options.resolution, 0)
    check_between("--efdr", options.efdr, 0, 1)
    if options.groupby is None and (options.replicate_key is not None or options.reference != "rest"):
        raise ValueError("`--reference` and `--replicate-key` belong to a comparison. Add `--groupby`.")


def analyse(adata: AnnData, options: Analysis) -> None:
    """Run every step in place, dropping no cell or feature."""
    for name in ("groupby", "replicate_key", "batch_key"):
        if (value := getattr(options, name)) not in (None, "leiden"):
            column(adata, "obs", value, argument=f"--{name.replace('_', '-')}")
    pp.qc(adata)
    min_cov = (recorded_min_cov(adata) or 1) if options.min_cov is None else options.min_cov
    bounds: dict[str, Any] = {"min_mean": options.min_mean, "max_mean": options.max_mean}
    pp.filter(adata, min_cov=min_cov, min_cells=options.min_cells, **bounds, subset=False)
    model: dict[str, Any] = {"covariates": options.covariates, "trend_key": options.trend_key}
    tl.fit(adata, **model, batch_key=options.batch_key)
    tl.hvf(adata, efdr=options.efdr, n_top=options.n_top)
    if "leiden" in adata.obs or "X_umap" in adata.obsm or "neighbors" in adata.uns:
        logger.info("Not clustered: the input has its own neighbours, clusters or UMAP, which are kept")
    elif min(adata.n_obs, adata.var["informative"].sum()) < _FEWEST_TO_CLUSTER:
        logger.info("Not clustered: that takes %d cells and as many features", _FEWEST_TO_CLUSTER)
    else:
        from ._clusters import cluster

        tl.embed(adata, batch_key=options.batch_key)
        cluster(adata, options.resolution)
    if options.groupby is not None:
        sides: dict[str, Any] = {"reference": options.reference, "replicate_key": options.replicate_key}
        tl.diff(adata, options.groupby, **sides, **model, batch_key=options.batch_key)


def write(adata: AnnData, options: Analysis, folder: Path) -> None:
    """Write the tables, the figure and the object."""
    from ._figure import summary_figure

    write_text(get.features(adata), folder / FEATURES)
    write_text(adata.obs.rename(columns={"cell": "obs_cell"}).rename_axis("cell").reset_index(), folder / CELLS)
    if options.groupby is not None:
        write_text(get.diff(adata), folder / DIFFERENTIAL)
    summary_figure(adata, options.groupby, folder / FIGURE)
    adata.write_h5ad(folder / H5AD)
