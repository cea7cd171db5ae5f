"""The variance that an embedding explains."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from methvar._data import Data, stored
from methvar._data.modalities import joint_or_modality
from methvar._docs import documented

from ._common import axes, palette
from ._text import legend


@documented
def variance_explained(adata: Data, *, key: str = "embed", mod: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw the share of the weighted variance that each component explains, in each embedded modality.

    Sampling noise is part of that variance, so a few percent can be a clear signal in sparse data.

    Parameters
    ----------
    adata
        Data after :func:`methvar.tl.embed`.
    key
        The `key_added` of the embedding.
    mod
        The modality of a MuData. Leave it out for an embedding of several.
    {ax}

    Examples
    --------
    >>> import methvar as mv
    >>> adata = mv.datasets.simulate_cell_types(100, 500)
    >>> mv.tl.embed(adata)
    >>> ax = mv.pl.variance_explained(adata)
    """
    result = stored(joint_or_modality(adata, mod, key), key, "embed")
    ratios, ax = 100 * np.asarray(result["modality_variance_ratio"]), axes(ax)
    components, width = np.arange(1, ratios.shape[1] + 1), 0.8 / len(ratios)
    for index, color in enumerate(palette(len(ratios))):
        ax.bar(components - 0.4 + (index + 0.5) * width, ratios[index], width, color=color)
    ax.set(xlabel="Component", ylabel="Variance explained (%)", xlim=(0.4, components[-1] + 0.6))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if len(ratios) > 1:
        legend(ax, [bars[0] for bars in ax.containers[-len(ratios) :]], result["modalities"], fontsize=10)
    return ax
