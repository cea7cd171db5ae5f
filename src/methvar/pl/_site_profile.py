"""Each cell's methylation around a set of positions."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba_array

from methvar._checks import check_integer
from methvar._data import Data, column, context, get_counts, labels, modality, stored
from methvar._docs import documented

from ._common import BLUE, axes, palette
from ._marks import shuffled
from ._text import side_legend, side_legend_room


@documented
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
    {mod}
    {ax}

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
    params = stored(adata, "site_profile", "site_profile")["params"]
    offset = column(adata, "var", "offset").to_numpy()
    mc, cov = get_counts(adata).to_dense()
    groups = pd.Categorical(["all cells"] * adata.n_obs)
    if groupby is not None:
        groups = labels(adata, "obs", groupby, argument="groupby", allow_missing=True)
    names = list(groups.categories)
    if not names:
        raise ValueError(f"`obs[{groupby!r}]` (from `groupby`) labels no cell. Name another column.")
    colors = to_rgba_array([BLUE] if groupby is None else palette(len(names)))

    ax = axes(ax, (4.8 if groupby is None else 4.2 + side_legend_room(names), 3.8))
    cells = shuffled(adata.n_obs)
    cells = cells[groups.codes[cells] >= 0]
    rates = np.where(cov >= min_cov, mc / np.maximum(cov, 1), np.nan)
    lines = list(np.stack(np.broadcast_arrays(offset, rates[cells]), axis=-1))
    alpha = float(np.clip(3 / np.sqrt(adata.n_obs), 0.03, 0.6))
    ax.add_collection(
        LineCollection(lines, colors=colors[groups.codes[cells]], linewidths=0.5, alpha=alpha, rasterized=True)
    )
    pooled = []
    for code, color in enumerate(colors):
        methylated, total = (layer[groups.codes == code].sum(axis=0) for layer in (mc, cov))
        pooled += ax.plot(offset, methylated / np.where(total, total, np.nan), color=color, lw=2, label=names[code])
    ax.set(xlabel=f"Distance from the {params['anchor']} (bp)", ylabel=f"{context(adata)} methylation")
    ax.set(xlim=(-params["flank"], params["flank"]))
    ax.set_ylim(bottom=0)
    ax.locator_params(axis="x", nbins=4)
    if groupby is not None:
        side_legend(ax, pooled, names, groupby)
    return ax
