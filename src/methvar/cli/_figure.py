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
from ..pl._marks import points
from ..pl._text import set_title, write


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
    (x, y), colors = adata.obsm["X_umap"][:, :2].T, palette(len(groups.categories))
    points(axes(ax), x, y, groups.codes, colors, largest=25)
    for code, (name, shade) in enumerate(zip(groups.categories, colors, strict=True)):
        if (placed := (groups.codes == code) & np.isfinite(x)).any():
            box = {"facecolor": "white", "edgecolor": shade, "alpha": 0.8, "pad": 1.5}
            write(ax.text(np.median(x[placed]), np.median(y[placed]), "", ha="center", fontsize=8, bbox=box), name)
    ax.set(xlabel="UMAP 1", ylabel="UMAP 2", xticks=[], yticks=[])
    set_title(ax, "Leiden clusters" if color == "leiden" else color, fontsize=10)
    return ax
