"""Features and genes by group of cells."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.lines import Line2D

from methvar._data import CellOffset, Data, chosen_groups, labels, modality
from methvar._docs import documented

from ._common import BLACK, GREY, axes
from ._heatmap import rate_scale
from ._named_rates import named_rates
from ._text import room, set_ticks, write

# Inches between dots, and the areas in square points of a dot of no cells and of the most.
_SPACING, _LEAST_AREA, _MOST_AREA = 0.3, 12, 260
_LARGEST_INCHES = 60


@documented
def dotplot(
    adata: Data,
    features: str | Sequence[str] | Mapping[str, Sequence[str]],
    groupby: str,
    *,
    groups: Sequence[str] | None = None,
    cell_offset: CellOffset = None,
    label_key: str | None = None,
    mod: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the methylation rates of features or genes (columns) in groups of cells (rows).

    A dot's colour is the mean rate ``mc / cov`` of the group's cells that cover the feature, so a difference keeps its
    size at any coverage. Its area grows with the number of those cells. Without any there is no dot.

    Parameters
    ----------
    {counts}
    features
        Names of features or genes, in order, or a mapping from headings to such names. The features of one gene are
        added up.
    groupby
        The ``obs`` column of groups.
    groups
        The groups to draw, in order; by default all.
    cell_offset
        Draw rates net of each cell's global level, as in :func:`methvar.tl.fit`; the default for non-CG contexts.
    {label_key}
    {mod}
    {ax}

    Examples
    --------
    >>> import methvar as mv
    >>> adata = mv.datasets.simulate_cell_types(100, 50)
    >>> len(mv.pl.dotplot(adata, ["feature_3", "feature_7"], "cell_type").collections[0].get_array())
    8
    """
    adata = modality(adata, mod)
    given = features if isinstance(features, Mapping) else {"": features}
    sets = {heading: [names] if isinstance(names, str) else list(names) for heading, names in given.items()}
    names = [str(name) for names in sets.values() for name in names]
    named = labels(adata, "obs", groupby, argument="groupby", allow_missing=True)
    shown = chosen_groups(groups, named.categories)
    if not names or not shown:
        raise ValueError("There are no features, or no labelled cells, to draw. Check `features` and `groupby`.")
    found = named_rates(adata, names, cell_offset, label_key)
    by_group = [found.rates[named == group] for group in shown]
    cells = np.array([np.isfinite(rates).sum(axis=0) for rates in by_group])
    rows, columns = np.nonzero(cells)
    means = np.array([np.nansum(rates, axis=0) for rates in by_group])[rows, columns] / cells[rows, columns]

    headings = list(sets) if isinstance(features, Mapping) else []
    width = 2.6 + _SPACING * len(names) + 1.25 * room(shown)
    height = max(0.6 + _SPACING * len(shown), 2.2) + 1.25 * (room(found.titles) + room(headings))
    ax, most = axes(ax, (min(width, _LARGEST_INCHES), min(height, _LARGEST_INCHES))), max(cells.max(), 1)
    style: dict[str, Any] = {
        "norm": rate_scale(adata, means),
        "cmap": "viridis",
        "edgecolors": BLACK,
        "linewidths": 0.3,
    }
    dots = ax.scatter(columns, rows, _area(cells[rows, columns] / most), means, **style)
    set_ticks(ax.xaxis, range(len(names)), found.titles, rotation=90, fontsize=8)
    set_ticks(ax.yaxis, range(len(shown)), shown, fontsize=8)
    ax.set(xlim=(-0.6, len(names) - 0.4), ylim=(len(shown) - 0.4, -0.6))
    write(ax.yaxis.label, groupby)
    if headings:
        edges = np.cumsum([0, *map(len, sets.values())]) - 0.5
        ax.vlines(edges[1:-1], -0.6, len(shown) - 0.4, color=GREY, linewidth=0.6)
        set_ticks(ax.secondary_xaxis("top").xaxis, (edges[:-1] + edges[1:]) / 2, headings, rotation=90, fontsize=8)
    _keys(ax, dots, found.label, most)
    return ax


def _area(share: np.ndarray | float) -> np.ndarray | float:
    return _LEAST_AREA + (_MOST_AREA - _LEAST_AREA) * share


def _keys(ax: Axes, dots: PathCollection, label: str, most: int) -> None:
    counts = np.unique(np.ceil(most * np.array([0.1, 0.5, 1]))).astype(int)
    handles = [Line2D([], [], color=GREY, marker="o", markersize=_area(n / most) ** 0.5, linestyle="") for n in counts]
    place: dict[str, Any] = {"loc": "center left", "bbox_to_anchor": (1, 0.5), "frameon": False, "labelspacing": 1.4}
    ax.legend(handles, [f"{n:,}" for n in counts], title="Covered\ncells", fontsize=8, title_fontsize=8, **place)
    ax.figure.colorbar(dots, ax=ax, label=label, pad=0.05, aspect=14)
