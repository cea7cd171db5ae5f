"""A fit's and a selection's stored results, as the plots need them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from anndata import AnnData
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from methvar._data import column, is_non_cg, result_column, stored
from methvar._data.adjustment import Adjustment
from methvar._data.selections import CALL_COLUMNS, fit_selections, selection_columns

from ._common import BLUE, GREY, RED, chosen_labels, feature_labels, label_points
from ._marks import points
from ._text import legend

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
        info = stored(adata, key, "hvf", "lvf")
        tool = info["tool"]
        called, probability, rank = (column(adata, "var", name).to_numpy() for name in selection_columns(tool, key))
        return cls(info, called, probability, rank, CALL_COLUMNS[tool].replace("_", " ").capitalize(), _COLORS[tool])


def estimate(adata: AnnData, key: str, parameter: str) -> np.ndarray:
    """Return a column of the fit stored under `key`."""
    stored(adata, key, "fit")
    return column(adata, "var", result_column(parameter, key, "fit")).to_numpy(float)


def selections(adata: AnnData, key: str) -> list[Selection]:
    """Return a high and a low selection from the fit stored under `key`; of several, that with the default key."""
    made = fit_selections(adata, key)
    return [Selection.of(adata, made[tool]) for tool in _COLORS if tool in made]


def draw_features(ax: Axes, x: np.ndarray, y: np.ndarray, chosen: Sequence[Selection]) -> list[Artist]:
    """Draw every fitted feature, with the called ones in colour, and return the legend's handles for those."""
    codes = np.zeros(len(x), np.int8)
    for code, selection in enumerate(chosen, 1):
        codes[selection.called] = code
    _, *handles = points(ax, x, y, codes, [GREY, *(selection.color for selection in chosen)])
    for handle, selection in zip(handles, chosen, strict=True):
        handle.set_label(f"{selection.name} ({(selection.called & np.isfinite(x + y)).sum():,})")
    return list(handles)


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
    chosen = chosen_labels(adata.var_names, labels, text, np.argsort(rank, kind="stable"))
    label_points(ax, x[chosen], y[chosen], text[chosen])


def scale_axes(ax: Axes, adata: AnnData, key: str, x: str, y: str | None = None) -> None:
    """Label the axes. Non-CG means and overdispersions span orders of magnitude, so they go on log scales."""
    adjustment = Adjustment.of(adata, stored(adata, key, "fit")["params"])
    for axis, parameter in (("x", x), ("y", y)):
        if parameter is not None:
            scale = "log" if is_non_cg(adata) and parameter != "epsilon" else "linear"
            ax.set(**{f"{axis}label": adjustment.label(AXIS_LABELS[parameter]), f"{axis}scale": scale})


def top_legend(ax: Axes, handles: Sequence[Artist]) -> None:
    """Add a legend of these artists' labels above the axes, if there are any."""
    if handles:
        names = [handle.get_label() for handle in handles]
        legend(ax, handles, names, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, handletextpad=0.4)
