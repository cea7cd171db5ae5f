"""Plots of m6A peak clusters."""

from collections.abc import Callable, Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter
from scipy.ndimage import gaussian_filter1d

from methvar._checks import listing
from methvar._data import Data, column, modality, result_column
from methvar._data.peaks import PARTS, cluster_labels, condition_fits
from methvar._docs import documented

from ._common import BLACK, GREY, RED, axes
from ._text import set_ticks, set_title

_METAGENE_BINS = 150
_FEWEST_FOR_A_PROFILE = 5


@documented
def peak_degrees(
    adata: Data, *, group: str | None = None, key: str = "peak_clusters", mod: str | None = None, ax: Axes | None = None
) -> Axes | list[Axes]:
    """Plot the peaks' observed methylation degrees, and those that each fitted cluster predicts.

    The curves include counting noise at the data's own depths, so their sum should follow the histogram.

    Parameters
    ----------
    adata
        The result of :func:`methvar.tl.peak_clusters`.
    group
        One condition of a run with `groupby`. By default each gets a panel.
    key
        The `key_added` of that run.
    {mod}
    {ax}

    Returns
    -------
    The axes, or a list of them for several conditions.

    Examples
    --------
    >>> import methvar as mv
    >>> adata = mv.datasets.simulate_peaks(n_peaks=500)
    >>> mv.tl.peak_clusters(adata, n_clusters=3)
    >>> ax = mv.pl.peak_degrees(adata)
    """
    adata = modality(adata, mod)

    def draw(ax: Axes, fit: Mapping[str, Any]) -> None:
        degree = column(adata, "var", fit["degree_key"]).dropna()
        expected = fit["expected_histogram"] * len(degree)
        edges = np.linspace(0, 1, expected.shape[1] + 1)
        centres = (edges[1:] + edges[:-1]) / 2
        ax.stairs(np.histogram(degree, edges)[0], edges, fill=True, color=GREY, alpha=0.5)
        for index, color in enumerate(_colors(fit)):
            ax.plot(centres, expected[index], color=color, label=f"{index} ({fit['weight'][index]:.0%})")
        ax.plot(centres, expected.sum(axis=0), color=BLACK, lw=0.8, ls="--", label="Sum")
        ax.set(xlim=(0, 1), xlabel="Methylation degree, IP / (IP + input)", ylabel="Peaks")
        ax.legend(title="Cluster", frameon=False, fontsize="small")

    return _panels(adata, key, group, ax, draw)


def peak_bic(
    adata: Data, *, group: str | None = None, key: str = "peak_clusters", mod: str | None = None, ax: Axes | None = None
) -> Axes | list[Axes]:
    """Plot BIC against the number of clusters, with the chosen number marked.

    The options and the returned axes are those of :func:`methvar.pl.peak_degrees`.

    Examples
    --------
    >>> import methvar as mv
    >>> adata = mv.datasets.simulate_peaks(n_peaks=500)
    >>> mv.tl.peak_clusters(adata, n_clusters=range(1, 5))
    >>> ax = mv.pl.peak_bic(adata)
    """
    adata = modality(adata, mod)

    def draw(ax: Axes, fit: Mapping[str, Any]) -> None:
        sizes, excess = fit["candidates"], fit["bic"] - fit["bic"].min()
        min_share = adata.uns[key]["params"]["min_share"]
        chosen, passed_over = sizes == fit["n_clusters"], fit["smallest_share"] < min_share
        ax.plot(sizes, excess, "o-", color=BLACK, ms=5, lw=1)
        if passed_over.any():
            label = f"A cluster under {100 * min_share:g}% of peaks"
            ax.plot(sizes[passed_over], excess[passed_over], "o", color=BLACK, mfc="white", ms=5, label=label)
        label = "Chosen, at the edge of the range" if fit["at_edge"] else "Chosen"
        ax.plot(sizes[chosen], excess[chosen], "o", color=RED, ms=9, label=label)
        ax.set_yscale("symlog", linthresh=10)
        ax.set_yticks([0, *10 ** np.arange(1, 10)])
        ax.yaxis.set_major_formatter("{x:,.0f}")
        ax.set(xlabel="Clusters", ylabel="BIC above the lowest", ylim=(-1.5, max(10, 2 * excess.max())))
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        ax.legend(frameon=False, fontsize="small")

    return _panels(adata, key, group, ax, draw)


def metagene(
    adata: Data,
    *,
    group: str | None = None,
    key: str = "peak_clusters",
    annotation_key: str = "annotate_peaks",
    mod: str | None = None,
    ax: Axes | None = None,
) -> Axes | list[Axes]:
    """Plot where on the transcript each cluster's peaks lie.

    With ``var["metagene"]`` from :func:`methvar.pp.annotate_peaks`, this is each cluster's density along a standard
    mRNA; a cluster with under five peaks on one is left out. With only ``var["part"]``, it is the cluster's share of
    peaks in each part.

    `annotation_key` is the `key_added` of the annotation. The other options and the returned axes are those of
    :func:`methvar.pl.peak_degrees`.

    Examples
    --------
    >>> import methvar as mv
    >>> import numpy as np
    >>> adata = mv.datasets.simulate_peaks(n_peaks=500)
    >>> adata.var["metagene"] = np.linspace(0, 3, 500)
    >>> mv.tl.peak_clusters(adata, n_clusters=3)
    >>> ax = mv.pl.metagene(adata)
    """
    adata = modality(adata, mod)
    position, part = (result_column(name, annotation_key, "annotate_peaks") for name in ("metagene", "part"))
    if position not in adata.var and part not in adata.var:
        raise ValueError(f"`var` has neither {position!r} nor {part!r}. Call `methvar.pp.annotate_peaks` first.")
    has_positions = position in adata.var and column(adata, "var", position).notna().any()
    values = column(adata, "var", position if has_positions else part)

    def draw(ax: Axes, fit: Mapping[str, Any]) -> None:
        clusters = cluster_labels(adata, fit).codes
        members = [values[clusters == index].dropna() for index in range(fit["n_clusters"])]
        (_profiles if has_positions else _shares)(ax, members, _colors(fit))
        if ax.get_legend_handles_labels()[0]:
            ax.legend(title="Cluster (peaks)", frameon=False, fontsize="small")

    return _panels(adata, key, group, ax, draw)


def _profiles(ax: Axes, members: list[pd.Series], colors: np.ndarray) -> None:
    for index, positions in enumerate(members):
        if len(positions) >= _FEWEST_FOR_A_PROFILE:
            density, edges = np.histogram(positions, _METAGENE_BINS, (0, 3), density=True)
            bandwidth = 0.3 * len(positions) ** -0.2 / edges[1]
            smooth, label = gaussian_filter1d(density, bandwidth), f"{index} ({len(positions):,})"
            ax.plot((edges[1:] + edges[:-1]) / 2, smooth, color=colors[index], label=label)
    for codon in (1, 2):
        ax.axvline(codon, color=GREY, lw=0.8, ls=":")
    ax.set_xticks([0.5, 1.5, 2.5], PARTS[:3])
    ax.tick_params(axis="x", length=0)
    ax.set(xlim=(0, 3), ylim=(0, None), ylabel="Density of peaks")


def _shares(ax: Axes, members: list[pd.Series], colors: np.ndarray) -> None:
    parts = pd.Categorical(pd.concat(members)).remove_unused_categories().categories
    width = 0.8 / len(members)
    for index, values in enumerate(members):
        share = values.value_counts().reindex(parts, fill_value=0) / max(len(values), 1)
        left = np.arange(len(parts)) - 0.4 + index * width
        ax.bar(left, share, width, align="edge", color=colors[index], label=f"{index} ({len(values):,})")
    set_ticks(ax.xaxis, range(len(parts)), parts)
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.set_ylabel("Share of the cluster's peaks")


def _colors(fit: Mapping[str, Any]) -> np.ndarray:
    """Return colours that run from dark to light, as the clusters are ordered."""
    return plt.get_cmap("viridis")(np.linspace(0, 0.85, fit["n_clusters"]))


def _panels(
    adata: AnnData, key: str, group: str | None, ax: Axes | None, draw: Callable[[Axes, Mapping[str, Any]], None]
) -> Axes | list[Axes]:
    fits = condition_fits(adata, key, group)
    if len(fits) == 1:
        panels = [axes(ax)]
    elif ax is None:
        _, row = plt.subplots(1, len(fits), figsize=(4.4 * len(fits), 3.8), layout="constrained")
        panels = [axes(panel) for panel in row]
    else:
        raise ValueError(f"`ax` holds one condition. Set `group` to one of {listing(fit['group'] for fit in fits)}.")
    for panel, fit in zip(panels, fits, strict=True):
        draw(panel, fit)
        if "group" in fit:
            set_title(panel, fit["group"])
    return panels if len(panels) > 1 else panels[0]
