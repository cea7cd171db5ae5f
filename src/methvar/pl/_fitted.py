"""A fit's and a selection's stored results, as the plots need them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes

from .._data import column, is_non_cg, result_column, stored
from ..tl._hvf import CALL_COLUMNS, selection_columns, selection_keys
from ._common import BLUE, RED, chosen_labels, feature_labels, label_points, points

AXIS_LABELS = {
    "mu": r"Mean methylation $\mu$",
    "gamma": r"Overdispersion $\gamma$",
    "epsilon": r"Residual overdispersion $\epsilon$",
}
_COLORS = {"hvf": RED, "lvf": BLUE}


@dataclass(frozen=True)
class Selection:
    """The results of `tl.hvf` or `tl.lvf`."""

    info: Mapping[str, Any]
    called: np.ndarray
    probability: np.ndarray
    rank: np.ndarray
    name: str
    color: str

    @classmethod
    def of(cls, adata: AnnData, key: str) -> "Selection":
        """Read the selection stored under `key`."""
        info = stored(adata, key, step="tl.lvf" if key == "lvf" else "tl.hvf")
        tool = info["tool"]
        called, probability, rank = (column(adata, "var", name).to_numpy() for name in selection_columns(tool, key))
        return cls(info, called, probability, rank, CALL_COLUMNS[tool].replace("_", " ").capitalize(), _COLORS[tool])


def estimate(adata: AnnData, key: str, parameter: str) -> np.ndarray:
    """Return a column of the fit stored under `key`."""
    stored(adata, key, step="tl.fit")
    return column(adata, "var", result_column(parameter, key, "fit")).to_numpy(float)


def selections(adata: AnnData, key: str) -> list[Selection]:
    """Return a high and a low selection from the fit stored under `key`; of several, that with the default key."""
    keys = sorted(selection_keys(adata, key), key=lambda name: (name in _COLORS, name))
    made = {adata.uns[name]["tool"]: name for name in keys}
    return [Selection.of(adata, made[tool]) for tool in _COLORS if tool in made]


def draw_features(ax: Axes, x: np.ndarray, y: np.ndarray, chosen: Sequence[Selection]) -> None:
    """Draw every fitted feature, with the called ones in colour."""
    fitted = np.isfinite(x + y)
    points(ax, x[fitted], y[fitted])
    size = ax.collections[-1].get_sizes()  # type: ignore[attr-defined]
    for selection in chosen:
        called = selection.called & fitted
        points(ax, x[called], y[called], color=selection.color, label=f"{selection.name} ({called.sum():,})")
        ax.collections[-1].set_sizes(1.5 * size)  # type: ignore[attr-defined]


def label_features(
    ax: Axes,
    adata: AnnData,
    x: np.ndarray,
    y: np.ndarray,
    rank: np.ndarray,
    labels: int | Sequence[str],
    label_key: str | None,
) -> None:
    """Label the features of lowest `rank`, or the named ones."""
    text = feature_labels(adata, label_key)
    chosen = chosen_labels(adata, labels, text, np.argsort(rank, kind="stable"))
    label_points(ax, x[chosen], y[chosen], text[chosen])


def scale_axes(ax: Axes, adata: AnnData, x: str, y: str | None = None) -> None:
    """Label the axes. Non-CG means and overdispersions span orders of magnitude, so they go on log scales."""
    for axis, parameter in (("x", x), ("y", y)):
        if parameter is not None:
            scale = "log" if is_non_cg(adata) and parameter != "epsilon" else "linear"
            ax.set(**{f"{axis}label": AXIS_LABELS[parameter], f"{axis}scale": scale})


def legend(ax: Axes) -> None:
    """Add a legend if anything is named."""
    if ax.get_legend_handles_labels()[0]:
        ax.legend(fontsize=8, markerscale=1.5, frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
