"""Volcano and MA plots of one differential test."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes

from .._data import Data, is_non_cg, modality, stored
from ..get._diff import diff_rows
from ._common import BLACK, BLUE, GREY, RED, axes, chosen_labels, feature_labels, label_points, points

_EFFECTS = {"mu": "logit mean", "epsilon": "residual overdispersion", "gamma": "logit overdispersion"}


def volcano(
    adata: Data,
    *,
    group: str | None = None,
    test: str = "mu",
    labels: int | Sequence[str] = 8,
    label_key: str | None = None,
    key: str = "diff",
    mod: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot each tested feature's evidence against its effect. Lines mark the tolerance and the weakest call.

    Parameters
    ----------
    adata
        Data after :func:`methvar.tl.diff`.
    group
        The group to show; by default the first.
    test
        ``"mu"``, ``"epsilon"`` or ``"gamma"``.
    labels
        How many of the best calls to label, or names of features or genes.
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
    >>> mv.tl.diff(adata, "group", reference="A")
    >>> mv.pl.volcano(adata, labels=3).get_title()
    'B against A'
    """
    adata = modality(adata, mod)
    rows, tolerance = _rows(adata, key, group, test)
    exact = "pvalue" in rows
    evidence = -np.log10(rows["pvalue"].clip(lower=1e-300)) if exact else rows["prob"]
    labelled = _labelled(adata, rows, labels, label_key)
    ax = axes(ax)
    ax.set(xlabel=f"Difference in {_EFFECTS[test]}", ylabel="$-\\log_{10}$ p" if exact else "Posterior probability")
    if not exact:
        ax.set(ylim=(-0.03, 1.18), yticks=np.linspace(0, 1, 6))
    for edge in (-tolerance, tolerance):
        ax.axvline(edge, color=BLACK, linewidth=0.6, linestyle="--")
    if rows["significant"].any():
        ax.axhline(evidence[rows["significant"]].min(), color=BLACK, linewidth=0.6, linestyle=":")
    return _draw(ax, rows.assign(x=rows["effect"], y=evidence), labelled)


def ma(
    adata: Data,
    *,
    group: str | None = None,
    test: str = "mu",
    labels: int | Sequence[str] = 8,
    label_key: str | None = None,
    key: str = "diff",
    mod: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot each tested feature's effect against its mean methylation, which shows whether calls follow the mean.

    Parameters
    ----------
    adata
        Data after :func:`methvar.tl.diff`.
    group
        The group to show; by default the first.
    test
        ``"mu"``, ``"epsilon"`` or ``"gamma"``.
    labels
        How many of the best calls to label, or names of features or genes.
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
    >>> mv.tl.diff(adata, "group", reference="A")
    >>> mv.pl.ma(adata, test="epsilon", labels=0).get_ylabel()
    'Difference in residual overdispersion'
    """
    adata = modality(adata, mod)
    rows, tolerance = _rows(adata, key, group, test)
    labelled = _labelled(adata, rows, labels, label_key)
    ax = axes(ax)
    ax.set(xlabel="Mean methylation of the two sides", ylabel=f"Difference in {_EFFECTS[test]}")
    ax.set_xscale("log" if is_non_cg(adata) else "linear")
    for edge in (-tolerance, tolerance):
        ax.axhline(edge, color=BLACK, linewidth=0.6, linestyle="--")
    return _draw(ax, rows.assign(x=(rows["rate_group"] + rows["rate_reference"]) / 2, y=rows["effect"]), labelled)


def _rows(adata: AnnData, key: str, group: str | None, test: str) -> tuple[pd.DataFrame, float]:
    """Return one test's ranked rows, indexed by position in ``var``, and its tolerance."""
    result = stored(adata, key, step="tl.diff")
    rows = diff_rows(adata, key, str(result["groups"][0] if group is None else group), str(test))
    return rows.set_index("position"), float(result["params"][f"{test}_tolerance"])


def _labelled(adata: AnnData, rows: pd.DataFrame, labels: int | Sequence[str], label_key: str | None) -> pd.Series:
    text = feature_labels(adata, label_key)
    chosen = chosen_labels(adata, labels, text, rows.index[rows["significant"]].to_numpy())
    return pd.Series(text[chosen], chosen)


def _draw(ax: Axes, rows: pd.DataFrame, labelled: pd.Series) -> Axes:
    group, reference = rows["group"].iloc[0], rows["reference"].iloc[0]
    kinds = np.where(rows["significant"], rows["direction"].astype(object), np.where(rows["tested"], "not called", ""))
    for kind, color in {"not called": GREY, "lower": BLUE, "higher": RED}.items():
        part = rows[kinds == kind]
        points(ax, part["x"].to_numpy(), part["y"].to_numpy(), color=color, label=f"{len(part):,} {kind}")
    ax.set_title(f"{group} against {reference}", parse_math=False, pad=20)
    style = {"frameon": False, "fontsize": 8, "handletextpad": 0, "columnspacing": 1, "borderaxespad": 0}
    for handle in ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, **style).legend_handles:
        handle.set_sizes([16])  # type: ignore[union-attr]
    shown = rows.loc[labelled.index]
    label_points(ax, shown["x"].where(shown["tested"]).to_numpy(), shown["y"].to_numpy(), labelled.to_numpy())
    return ax
