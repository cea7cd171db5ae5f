"""The summary figure of ``methvar run``."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .. import pl
from .._data import labels
from ..pl._common import axes, palette


def summary_figure(adata: AnnData, groupby: str | None, path: Path) -> None:
    """Draw quality, the fit, the clusters and, with `groupby`, the first comparison."""
    panels: list[Callable[..., Axes]] = [
        partial(pl.qc, groupby=groupby),
        pl.mean_overdispersion,
        partial(pl.tail_probability, labels=4),
        pl.convergence,
    ]
    if {"X_umap", "X_methvar"} <= set(adata.obsm) and "leiden" in adata.obs and "embed" in adata.uns:
        panels += [partial(_umap, color="leiden"), partial(_umap, color=groupby) if groupby else pl.variance_explained]
    if groupby is not None:
        group = adata.uns["diff"]["groups"][0]
        panels += [partial(pl.volcano, group=group, test=test, labels=4) for test in ("mu", "epsilon")]
    figure = Figure((4.6 * len(panels) / 2, 8), layout="constrained")
    for panel, ax in zip(panels, figure.subplots(2, len(panels) // 2).flat, strict=True):
        panel(adata, ax=ax)
    figure.savefig(path, dpi=130)


def _umap(adata: AnnData, *, color: str, ax: Axes) -> Axes:
    groups = labels(adata, "obs", color, argument="--groupby", allow_missing=True)
    size = np.clip(10_000 / adata.n_obs, 1, 25)
    for code, (name, shade) in enumerate(zip(groups.categories, palette(len(groups.categories)), strict=True)):
        x, y = adata.obsm["X_umap"][groups.codes == code].T
        axes(ax).scatter(x, y, s=size, color=shade, linewidths=0)
        box = {"facecolor": "white", "edgecolor": shade, "alpha": 0.8, "pad": 1.5}
        if np.isfinite(x).any():
            ax.text(np.nanmedian(x), np.nanmedian(y), name, ha="center", fontsize=8, bbox=box, parse_math=False)
    ax.set(xlabel="UMAP 1", ylabel="UMAP 2", xticks=[], yticks=[])
    ax.set_title("Leiden clusters" if color == "leiden" else color, fontsize=10, parse_math=False)
    return ax
