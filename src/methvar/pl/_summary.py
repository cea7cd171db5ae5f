"""One figure of a whole analysis."""

from collections.abc import Callable
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from methvar._data import Data, labels, modality, stored
from methvar._docs import documented

from ._common import axes, palette
from ._diagnostics import convergence
from ._diff import ma, volcano
from ._embed import variance_explained
from ._marks import points
from ._overdispersion import mean_overdispersion
from ._qc import qc
from ._selection import tail_probability
from ._text import set_title, write


@documented
def summary(adata: Data, *, key: str | None = None, mod: str | None = None, figure: Figure | None = None) -> Figure:
    """Draw the figure of ``methvar run``: quality, the fit, the variable features and, if there are any, the clusters.

    Parameters
    ----------
    adata
        Data after :func:`methvar.pp.qc`, :func:`methvar.tl.fit` and :func:`methvar.tl.hvf`.
    key
        The key of a :func:`methvar.tl.diff`, such as ``"diff"``. Its `groupby` colours the cells, and its first
        comparison is added.
    {mod}
    figure
        An empty figure to draw on, which is resized.

    Examples
    --------
    >>> import methvar as mv
    >>> adata = mv.datasets.simulate(s_gamma=0.8)
    >>> mv.pp.qc(adata)
    >>> mv.tl.fit(adata)
    >>> mv.tl.hvf(adata, n_top=30)
    >>> len(mv.pl.summary(adata).axes)
    4
    """
    adata = modality(adata, mod)
    groupby = None if key is None else stored(adata, key, "diff")["params"].get("groupby")
    panels: list[Callable[..., Axes]] = [
        partial(qc, groupby=groupby),
        mean_overdispersion,
        partial(tail_probability, labels=4),
        convergence,
    ]
    if "X_umap" in adata.obsm and "leiden" in adata.obs and "embed" in adata.uns:
        panels += [partial(_umap, color="leiden"), partial(_umap, color=groupby) if groupby else variance_explained]
    if key is not None:
        second = partial(volcano, test="epsilon") if "epsilon" in stored(adata, key, "diff")["tests"] else ma
        panels += [partial(plot, labels=4, key=key) for plot in (volcano, second)]
    figure = figure or plt.figure()
    figure.set(layout_engine="constrained", size_inches=(4.6 * len(panels) / 2, 8))
    for panel, ax in zip(panels, figure.subplots(2, len(panels) // 2).flat, strict=True):
        panel(adata, ax=ax)
    return figure


def _umap(adata: AnnData, *, color: str, ax: Axes) -> Axes:
    groups = labels(adata, "obs", color, argument="groupby", allow_missing=True)
    (x, y), colors = adata.obsm["X_umap"][:, :2].T, palette(len(groups.categories))
    points(axes(ax), x, y, groups.codes, colors, largest=25)
    for code, (name, shade) in enumerate(zip(groups.categories, colors, strict=True)):
        if (placed := (groups.codes == code) & np.isfinite(x)).any():
            box = {"facecolor": "white", "edgecolor": shade, "alpha": 0.8, "pad": 1.5}
            write(ax.text(np.median(x[placed]), np.median(y[placed]), "", ha="center", fontsize=8, bbox=box), name)
    ax.set(xlabel="UMAP 1", ylabel="UMAP 2", xticks=[], yticks=[])
    set_title(ax, "Leiden clusters" if color == "leiden" else color, fontsize=10)
    return ax
