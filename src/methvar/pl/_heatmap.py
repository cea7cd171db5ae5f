"""Heat maps of methylation rates."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes

from .._checks import check_integer, listing
from .._data import Data, Mask, column, feature_mask, get_counts, is_non_cg, labels, modality, result_column
from ..core.margins import margins
from ._common import BLACK, axes, feature_labels, palette

# More cells than this would be narrower than a pixel.
_MAX_CELLS = 1000
_MAX_LABELS = 80


def heatmap(
    adata: Data,
    *,
    features: Sequence[str] | None = None,
    n_top: int = 50,
    mask_var: Mask = None,
    groupby: str | None = None,
    key: str = "hvf",
    label_key: str | None = None,
    mod: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the rate ``mc / cov`` of features (rows) in cells (columns), with unobserved entries left blank.

    Similar cells are placed together. Of more than 1,000 cells, an evenly spaced sample is drawn.

    Parameters
    ----------
    adata
        Counts in ``layers["mc"]`` and ``layers["cov"]``.
    features
        Names of features or genes, in the order to draw them.
    n_top
        Without `features`, how many to draw: the best of :func:`methvar.tl.hvf` or, before that, the best covered.
    mask_var
        The features from which those are chosen.
    groupby
        An ``obs`` column by which to group cells. Unlabelled cells are left out.
    key
        The ``key_added`` of :func:`methvar.tl.hvf`.
    label_key
        The ``var`` column that labels features; by default ``gene``, if present.
    mod
        The modality of a MuData.
    ax
        The axes to draw on.

    Returns
    -------
    The axes.

    Examples
    --------
    >>> import methvar as mv
    >>> adata = mv.datasets.simulate(n_cells=20, n_features=50)
    >>> mv.pl.heatmap(adata, n_top=10).images[0].get_array().shape
    (10, 20)
    """
    adata = modality(adata, mod)
    groups = None if groupby is None else labels(adata, "obs", groupby, argument="groupby", allow_missing=True)
    if features is not None:
        return draw_rates(adata, named_features(adata, features, label_key), groups=groups, label_key=label_key, ax=ax)
    check_integer("n_top", n_top)
    rank_column = result_column("hvf_rank", key, "hvf")
    if key != "hvf" or rank_column in adata.var:
        rank, title = (
            column(adata, "var", rank_column, argument="key").to_numpy(float, na_value=np.nan),
            "Most variable",
        )
    else:
        rank, title = -margins(get_counts(adata)).feature_cells, "Best covered"
    eligible = np.flatnonzero(feature_mask(adata, mask_var) & ~np.isnan(rank))
    best = eligible[np.argsort(rank[eligible], kind="stable")[:n_top]]
    ax = draw_rates(adata, best, groups=groups, label_key=label_key, ax=ax, sort_features=True)
    ax.set_ylabel(f"{title} features")
    return ax


def draw_rates(
    adata: AnnData,
    columns: np.ndarray,
    *,
    groups: pd.Categorical | None,
    label_key: str | None,
    ax: Axes | None,
    sort_features: bool = False,
) -> Axes:
    """Draw a row for each of the features at `columns`, and a column for each cell that has a group."""
    codes = np.zeros(adata.n_obs, np.int8) if groups is None else groups.codes
    if len(columns) == 0 or (codes < 0).all():
        raise ValueError("There are no features, or no labelled cells, to draw. Widen the selection.")
    text = feature_labels(adata, label_key)[columns]
    cells = _sample(codes)
    rates = _rates(adata, cells, columns)
    cell_score, feature_score = _main_contrast(rates)
    order = np.lexsort((cell_score, codes[cells]))
    rows = np.argsort(feature_score) if sort_features else np.arange(len(columns))

    ax = axes(ax, (7, 1.8 + 0.11 * min(len(columns), _MAX_LABELS)))
    top = np.nanquantile(rates, 0.99) if is_non_cg(adata) and (rates > 0).any() else 1
    colours = matplotlib.colormaps["viridis"].with_extremes(bad="none")  # no rate is near white
    image = ax.imshow(rates[order].T[rows], cmap=colours, vmin=0, vmax=top or 1, aspect="auto", interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label="Methylation rate (blank: unobserved)", fraction=0.04, pad=0.02)
    ticks = np.arange(len(columns) if len(columns) <= _MAX_LABELS else 0)
    ax.set_yticks(ticks, text[rows][ticks], fontsize=7, parse_math=False)
    ax.set_xticks([])
    if groups is not None:
        present, sizes = np.unique(codes[cells], return_counts=True)
        edges = np.cumsum([0, *sizes]) - 0.5
        middles = [(left + right) / 2 for left, right in pairwise(edges)]
        ax.set_xticks(middles, groups.categories[present], rotation=90 * (len(present) > 5), parse_math=False)
        ax.vlines(edges[1:-1], -0.5, len(columns) - 0.5, color=BLACK, linewidth=1.2)
        strip: dict[str, Any] = {"colors": palette(len(present)), "transform": ax.get_xaxis_transform()}
        ax.hlines(np.full(len(present), -0.012), edges[:-1], edges[1:], linewidth=4, clip_on=False, **strip)
    sampled = f"{len(cells):,} of " if len(cells) < (codes >= 0).sum() else ""
    ax.set_xlabel(f"{sampled}{(codes >= 0).sum():,} cells")
    ax.tick_params(length=0)
    ax.tick_params(axis="x", pad=10)
    ax.spines[:].set_visible(False)
    return ax


def named_features(adata: AnnData, features: Sequence[str], label_key: str | None) -> np.ndarray:
    """Return the positions of the features that have these names or labels, in the order given."""
    text, names = feature_labels(adata, label_key), adata.var_names.to_numpy(object)
    wanted = [features] if isinstance(features, str) else features
    found = {name: np.flatnonzero((names == name) | (text == name)) for name in wanted}
    if unknown := [name for name, positions in found.items() if not len(positions)]:
        raise ValueError(f"In `var`, no feature is called {listing(unknown)}. Check the spelling and `label_key`.")
    return np.array([at for positions in found.values() for at in positions], np.int64)


def _sample(codes: np.ndarray) -> np.ndarray:
    """Choose cells at even steps within each group, and at least one of each."""
    share = min(_MAX_CELLS / (codes >= 0).sum(), 1)
    members = [np.flatnonzero(codes == code) for code in np.unique(codes[codes >= 0])]
    picks = [
        cells[np.linspace(0, len(cells) - 1, max(round(share * len(cells)), 1)).round().astype(int)]
        for cells in members
    ]
    return np.sort(np.concatenate(picks))


def _rates(adata: AnnData, cells: np.ndarray, columns: np.ndarray) -> np.ndarray:
    distinct, back = np.unique(columns, return_inverse=True)
    rates = np.empty((len(cells), len(distinct)))
    for rows, cols, tile in get_counts(adata).select(distinct).map(lambda tile: tile, "Loading counts"):
        within = slice(*np.searchsorted(cells, [rows.start, rows.stop]))
        mc, cov = tile.mc[cells[within] - rows.start], tile.cov[cells[within] - rows.start]
        rates[within, cols] = mc / np.where(cov > 0, cov, np.nan)
    return rates[:, back]


def _main_contrast(rates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Score cells and features along the first principal component."""
    means = np.nansum(rates, axis=0) / np.maximum(np.isfinite(rates).sum(axis=0), 1)
    cells, _, features = np.linalg.svd(np.nan_to_num(rates - means), full_matrices=False)
    return cells[:, 0], features[0]
