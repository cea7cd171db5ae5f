"""Each cell's methylation around a set of positions."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from .._checks import check_integer
from .._data import Data, column, context, get_counts, labels, modality, stored
from ._common import BLUE, axes, palette


def site_profile(
    adata: Data, *, groupby: str | None = None, min_cov: int = 5, mod: str | None = None, ax: Axes | None = None
) -> Axes:
    r"""Draw the result of :func:`methvar.tl.site_profile`: a thin line per cell and a thick one for the pooled cells.

    Parameters
    ----------
    adata
        The profiles.
    groupby
        An ``obs`` column to colour and pool the cells by.
    min_cov
        Leave a gap in a cell's line at bins with fewer sites.
    mod
        The modality of a MuData.
    ax
        The axes to draw on.

    Examples
    --------
    >>> import methvar as mv
    >>> import pandas as pd
    >>> from pathlib import Path
    >>> _ = Path("a.cov").write_text("chr1\t851\t851\t100\t2\t0\nchr1\t1011\t1011\t0\t0\t1\n")
    >>> tss = pd.DataFrame({"chrom": ["chr1"], "start": [1000], "end": [1001]})
    >>> ax = mv.pl.site_profile(mv.tl.site_profile(mv.io.import_calls("a.cov", "sites"), tss))
    """
    check_integer("min_cov", min_cov)
    adata = modality(adata, mod)
    params = stored(adata, "site_profile", step="tl.site_profile")["params"]
    offset = column(adata, "var", "offset").to_numpy()
    mc, cov = get_counts(adata).to_dense()
    members = {"all cells": np.ones(adata.n_obs, bool)}
    if groupby is not None:
        groups = labels(adata, "obs", groupby, argument="groupby", allow_missing=True)
        members = {name: np.asarray(groups == name) for name in groups.categories}

    ax = axes(ax)
    rates = np.where(cov >= min_cov, mc / np.maximum(cov, 1), np.nan)
    alpha = float(np.clip(3 / np.sqrt(adata.n_obs), 0.03, 0.6))
    for (name, member), color in zip(members.items(), palette(len(members)) if groupby else [BLUE], strict=True):
        lines = np.stack(np.broadcast_arrays(offset, rates[member]), axis=-1)
        ax.add_collection(LineCollection(list(lines), colors=[color], linewidths=0.5, alpha=alpha, rasterized=True))
        total = cov[member].sum(axis=0)
        ax.plot(offset, mc[member].sum(axis=0) / np.where(total, total, np.nan), color=color, lw=2, label=name)
    ax.set(xlabel=f"Distance from the {params['anchor']} (bp)", ylabel=f"{context(adata)} methylation")
    ax.set(xlim=(-params["flank"], params["flank"]))
    ax.set_ylim(bottom=0)
    ax.locator_params(axis="x", nbins=4)
    if groupby is not None:
        ax.legend(title=groupby, frameon=False, fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))
    return ax
