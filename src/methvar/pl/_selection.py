"""The evidence behind the calls of variable features."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes

from methvar._checks import check_choice
from methvar._data import Data, modality
from methvar._docs import documented
from methvar.core.decision import efdr_curve

from ._common import BLACK, axes, check_label_key
from ._fitted import AXIS_LABELS, Selection, draw_features, estimate, label_features, scale_axes, top_legend


@documented
def tail_probability(
    adata: Data,
    *,
    x: Literal["mu", "gamma", "epsilon"] = "mu",
    labels: int | Sequence[str] = 5,
    label_key: str | None = None,
    key: str = "hvf",
    mod: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot each feature's probability of lying beyond the threshold, with the cut for calls (the paper's Fig. 2c).

    Parameters
    ----------
    adata
        Data after :func:`methvar.tl.hvf` or :func:`methvar.tl.lvf`.
    x
        The estimate along the horizontal axis.
    labels
        How many of the best features to label, or their names.
    {label_key}
    key
        The `key_added` of the selection, such as ``"lvf"``.
    {mod}
    {ax}

    Examples
    --------
    >>> import methvar as mv
    >>> adata = mv.datasets.simulate(s_gamma=0.8)
    >>> mv.tl.fit(adata)
    >>> mv.tl.hvf(adata)
    >>> ax = mv.pl.tail_probability(adata, labels=["feature_7"])
    """
    adata = modality(adata, mod)
    check_choice("x", x, AXIS_LABELS)
    check_label_key(tail_probability, labels, label_key)
    selection = _with_probabilities(adata, key)
    fit_key = selection.info["params"]["key"]
    values = estimate(adata, fit_key, x)
    ax = axes(ax)
    handles = draw_features(ax, values, selection.probability, [selection])
    if selection.called.any():
        cut = selection.probability[selection.called].min()
        label = f"EFDR {selection.info['efdr']:.2f}"
        handles.append(ax.axhline(cut, color=BLACK, linestyle="--", linewidth=0.8, label=label))
    scale_axes(ax, adata, fit_key, x)
    ax.set(ylabel="Tail probability", ylim=(-0.03, 1.15), yticks=np.linspace(0, 1, 6))
    label_features(ax, adata, values, selection.probability, selection.rank, labels, label_key)
    top_legend(ax, handles)
    return ax


def efdr(adata: Data, *, key: str = "hvf", mod: str | None = None, ax: Axes | None = None) -> Axes:
    """Plot the expected false discovery rate against the number of features called.

    The options are those of :func:`methvar.pl.tail_probability`.

    Examples
    --------
    >>> import methvar as mv
    >>> adata = mv.datasets.simulate(s_gamma=0.8)
    >>> mv.tl.fit(adata)
    >>> mv.tl.hvf(adata)
    >>> ax = mv.pl.efdr(adata)
    """
    selection = _with_probabilities(modality(adata, mod), key)
    _, calls, expected = efdr_curve(selection.probability)
    ax = axes(ax)
    ax.plot(calls, expected, color=BLACK)
    ax.axhline(selection.info["params"]["efdr"], color=BLACK, linestyle="--", linewidth=0.8, label="Target")
    if n_called := selection.info["n_called"]:
        label = f"{n_called:,} called"
        ax.plot(n_called, selection.info["efdr"], "o", color=selection.color, markersize=5, label=label)
    ax.set(xscale="log", xlabel="Features called", ylabel="Expected false discovery rate", ylim=(0, 1))
    top_legend(ax, ax.get_legend_handles_labels()[0])
    return ax


def _with_probabilities(adata: AnnData, key: str) -> Selection:
    selection = Selection.of(adata, key)
    if np.isnan(selection.probability).all():
        raise ValueError("This selection has no probabilities. Use `flavor='scmet'` on a fit by SVI or NUTS.")
    return selection
