"""Axes, colours and labels that all plots share."""

from collections.abc import Sequence

import matplotlib.pyplot as plt
import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes

from .._checks import check_integer, listing
from .._data import column

# Distinguishable with the common forms of colour blindness.
GREY, RED, BLUE, BLACK = "#b0b0b0", "#d55e00", "#0072b2", "#222222"


def axes(ax: Axes | None, size: tuple[float, float] = (4.8, 3.8)) -> Axes:
    """Return `ax`, or new axes, without the top and right spines."""
    if ax is None:
        _, ax = plt.subplots(figsize=size, layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def palette(n: int) -> list[tuple[float, ...]]:
    """Return `n` colours for categories."""
    if n <= 20:
        return [plt.get_cmap("tab10" if n <= 10 else "tab20")(index) for index in range(n)]
    return [plt.get_cmap("turbo")(value) for value in np.linspace(0, 1, n)]


def points(ax: Axes, x: np.ndarray, y: np.ndarray, *, color: object = GREY, label: str | None = None) -> None:
    """Draw a cloud of features, rasterised so that vector files stay small."""
    size = float(np.clip(12_000 / max(len(x), 1), 2, 12))
    ax.scatter(x, y, s=size, color=color, label=label, linewidths=0, rasterized=True)  # type: ignore[arg-type]


def feature_labels(adata: AnnData, label_key: str | None) -> np.ndarray:
    """Name features by the ``var`` column `label_key` (by default ``gene``, if present), else by their index."""
    names = adata.var_names.to_numpy(object)
    if label_key is None and "gene" not in adata.var:
        return names
    text = column(adata, "var", label_key or "gene", argument="label_key").astype("string").fillna("")
    return np.where(text == "", names, text.to_numpy(object))


def chosen_labels(adata: AnnData, labels: int | Sequence[str], text: np.ndarray, best_first: np.ndarray) -> np.ndarray:
    """Resolve `labels`, a number of top features or a list of feature or gene names, to feature positions."""
    if isinstance(labels, int):
        check_integer("labels", labels, minimum=0)
        return best_first[:labels]
    wanted = [labels] if isinstance(labels, str) else list(labels)
    if unknown := set(wanted) - set(text) - set(adata.var_names):
        raise ValueError(f"`labels` names {listing(sorted(unknown))}, which no feature is called. Check `label_key`.")
    return np.flatnonzero(np.isin(text, wanted) | adata.var_names.isin(wanted))


def label_points(ax: Axes, x: np.ndarray, y: np.ndarray, text: Sequence[str] | np.ndarray) -> None:
    """Write labels beside points, moved apart so that they stay legible."""
    from adjustText import adjust_text

    shown = [(a, b, name) for a, b, name in zip(x, y, text, strict=True) if np.isfinite(a + b)]
    if shown:
        texts = [ax.text(a, b, str(name), fontsize=7, parse_math=False) for a, b, name in shown]
        adjust_text(
            texts,
            ax=ax,
            iter_lim=200,
            expand=(1.25, 1.5),
            force_text=(0.3, 0.6),
            arrowprops={"arrowstyle": "-", "color": BLACK, "lw": 0.4},
        )
