"""Overdispersion against the mean, before and after the trend is removed."""

from collections.abc import Sequence

from anndata import AnnData
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from methvar._data import Data, modality, stored
from methvar._docs import documented

from ._common import BLACK, axes, check_label_key, palette
from ._fitted import draw_features, estimate, label_features, scale_axes, selections, top_legend
from ._text import side_legend, side_legend_room


@documented
def mean_overdispersion(
    adata: Data,
    *,
    labels: int | Sequence[str] = 0,
    label_key: str | None = None,
    key: str = "fit",
    mod: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot gamma against mu, with each class's trend and any called features in colour.

    Parameters
    ----------
    {fitted}
    labels
        How many of the most variable features to label, or their names.
    {label_key}
    {fit_key}
    {mod}
    {ax}

    Examples
    --------
    >>> import methvar as mv
    >>> adata = mv.datasets.simulate()
    >>> mv.tl.fit(adata)
    >>> ax = mv.pl.mean_overdispersion(adata)
    """
    adata = modality(adata, mod)
    check_label_key(mean_overdispersion, labels, label_key)
    fit = stored(adata, key, "fit")
    several = len(fit["classes"]) > 1
    names, colors = (fit["classes"], palette(len(fit["classes"]))) if several else (["Trend"], [BLACK])
    width = 4.8 + several * side_legend_room([*names, "Highly variable (1,000)"])
    ax, handles = _against_mean(adata, "gamma", labels, label_key, key, ax, width)
    for x, y, name, color in zip(fit["trend_x"], fit["trend_y"], names, colors, strict=True):
        handles += ax.plot(x, y, color=color, label=name)
    if several:
        side_legend(ax, handles, [handle.get_label() for handle in handles])
    else:
        top_legend(ax, handles)
    return ax


def residual_overdispersion(
    adata: Data,
    *,
    labels: int | Sequence[str] = 0,
    label_key: str | None = None,
    key: str = "fit",
    mod: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot epsilon against mu, which should show no trend, with any called features in colour.

    The options are those of :func:`methvar.pl.mean_overdispersion`.

    Examples
    --------
    >>> import methvar as mv
    >>> adata = mv.datasets.simulate()
    >>> mv.tl.fit(adata)
    >>> ax = mv.pl.residual_overdispersion(adata, labels=3)
    """
    check_label_key(residual_overdispersion, labels, label_key)
    ax, handles = _against_mean(modality(adata, mod), "epsilon", labels, label_key, key, ax)
    ax.axhline(0, color=BLACK, linewidth=0.8)
    top_legend(ax, handles)
    return ax


def _against_mean(
    adata: AnnData,
    parameter: str,
    labels: int | Sequence[str],
    label_key: str | None,
    key: str,
    ax: Axes | None,
    width: float = 4.8,
) -> tuple[Axes, list[Artist]]:
    x, y, chosen = estimate(adata, key, "mu"), estimate(adata, key, parameter), selections(adata, key)
    ax = axes(ax, (width, 3.8))
    handles = draw_features(ax, x, y, chosen)
    scale_axes(ax, adata, key, "mu", parameter)
    label_features(ax, adata, x, y, chosen[0].rank if chosen else -estimate(adata, key, "epsilon"), labels, label_key)
    return ax, handles
