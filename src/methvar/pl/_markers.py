"""The cells behind differential calls."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from .._checks import check_choice, check_integer
from .._data import Data, get_counts, is_non_cg, labels, modality, stored
from ..get._diff import diff_rows
from ._common import BLACK, axes, feature_labels, palette
from ._heatmap import draw_rates, named_features


def feature_rates(
    adata: Data,
    feature: str,
    *,
    groupby: str | None = None,
    groups: Sequence[str] | None = None,
    label_key: str | None = None,
    key: str = "diff",
    mod: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot one feature's rate ``mc / cov`` in each covered cell, by group. Better covered cells are larger.

    A bar marks each group's mean over cells, and a line its quartiles.

    Parameters
    ----------
    adata
        Counts in ``layers["mc"]`` and ``layers["cov"]``.
    feature
        The name of a feature, or of a gene that has one feature.
    groupby
        The ``obs`` column of groups; by default that of :func:`methvar.tl.diff`.
    groups
        The groups to draw, in order; by default all.
    label_key
        The ``var`` column that labels features; by default ``gene``, if present.
    key
        The `key_added` of :func:`methvar.tl.diff`.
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
    >>> adata = mv.datasets.simulate_groups(30, 10)
    >>> mv.pl.feature_rates(adata, "feature_3", groupby="group").get_title()
    'feature_3'
    """
    adata = modality(adata, mod)
    groupby = groupby or stored(adata, key, step="tl.diff")["params"]["groupby"]
    named = labels(adata, "obs", groupby, argument="groupby", allow_missing=True)
    shown = list(named.categories) if groups is None else [str(name) for name in np.atleast_1d(groups)]
    for name in shown or [""]:
        check_choice("groups", name, named.categories)
    at = named_features(adata, [feature], label_key)
    if len(at) > 1:
        raise ValueError(f"{feature!r} names {len(at)} features, such as {adata.var_names[at[0]]!r}. Name one of them.")
    mc, cov = (layer[:, 0] for layer in get_counts(adata).select(at).to_dense())

    ax = axes(ax, (min(2.4 + 0.55 * len(shown), 16), 3.6))
    area, jitter, ticks = np.clip(6000 / max((cov > 0).sum(), 1), 3, 40), np.random.default_rng(0), []
    for x, (name, color) in enumerate(zip(shown, palette(len(shown)), strict=True)):
        cells = (named == name) & (cov > 0)
        rates, sizes = mc[cells] / cov[cells], area * (0.25 + np.sqrt(cov[cells] / max(cov.max(), 1)))
        spread = x + jitter.uniform(-0.25, 0.25, len(rates))
        ax.scatter(spread, rates, s=sizes, color=color, alpha=0.65, linewidths=0, rasterized=True)
        if len(rates):
            ax.plot([x - 0.33, x + 0.33], [rates.mean()] * 2, color=BLACK, linewidth=1.6)
            ax.plot([x, x], np.quantile(rates, [0.25, 0.75]), color=BLACK, linewidth=0.8)
        ticks.append(f"{name} ({len(rates):,})")
    ax.set_xticks(range(len(shown)), ticks, rotation=90 * (len(shown) > 3), parse_math=False)
    ax.set(xlim=(-0.6, len(shown) - 0.4), ylabel="Methylation rate")
    ax.set_xlabel(f"{groupby} (covered cells)", parse_math=False)
    if not is_non_cg(adata):
        ax.set_ylim(-0.04, 1.04)
    ax.set_title(feature_labels(adata, label_key)[at[0]], parse_math=False)
    return ax


def marker_heatmap(
    adata: Data,
    *,
    n_top: int = 10,
    groups: str | Sequence[str] | None = None,
    test: str = "mu",
    direction: Literal["lower", "higher"] | None = None,
    label_key: str | None = None,
    key: str = "diff",
    mod: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the rates of each group's best calls (rows) in the cells (columns), with unobserved entries left blank.

    Parameters
    ----------
    adata
        Data after :func:`methvar.tl.diff`.
    n_top
        The most calls to draw for each group. A feature that several groups share is drawn once.
    groups
        The groups whose calls to draw; by default all.
    test
        ``"mu"``, ``"epsilon"`` or ``"gamma"``.
    direction
        Keep only features that are lower, or higher, in the group. The marker genes of a cell type are usually lower.
    label_key
        The ``var`` column that labels features; by default ``gene``, if present.
    key
        The `key_added` of :func:`methvar.tl.diff`.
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
    >>> adata = mv.datasets.simulate_groups()
    >>> mv.tl.diff(adata, "group")
    >>> mv.pl.marker_heatmap(adata, n_top=5, direction="lower").images[0].get_array().shape
    (10, 200)
    """
    adata = modality(adata, mod)
    check_integer("n_top", n_top)
    check_choice("direction", direction, [None, "lower", "higher"])
    rows, params = diff_rows(adata, key, groups, test), adata.uns[key]["params"]
    rows = rows[rows["significant"] & ((rows["direction"] == direction) | (direction is None))]
    if rows.empty:
        raise ValueError(f"No feature is called in the {test!r} test for this choice of `groups` and `direction`.")
    best = [part.head(n_top).sort_values("direction", kind="stable") for _, part in rows.groupby("group", sort=False)]
    named = labels(adata, "obs", params["groupby"], argument="groupby", allow_missing=True)
    if params["reference"] != "rest":
        named = named.set_categories([*adata.uns[key]["groups"], params["reference"]])
    return draw_rates(adata, pd.concat(best)["position"].unique(), groups=named, label_key=label_key, ax=ax)
