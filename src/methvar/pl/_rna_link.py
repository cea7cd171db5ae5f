"""Promoter methylation beside expression: Figures 4a and 4b of Kapourani et al. (2021)."""

from collections.abc import Sequence

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes

from methvar._checks import check_between
from methvar._data import CellOffset, Data, is_non_cg, stored
from methvar._data import labels as group_labels
from methvar._data.adjustment import Adjustment
from methvar._data.expression import get_expression
from methvar._data.pairing import pair, variability_table
from methvar._docs import documented

from ._common import BLACK, BLUE, GREY, RED, axes, chosen_labels, label_points, palette, span_rates
from ._marks import points
from ._text import legend, room, set_ticks, set_title, write


@documented
def rna_link(
    adata: Data,
    *,
    rna: "str | AnnData" = "rna",
    percentile: float = 0.9,
    labels: int | Sequence[str] = 8,
    gene_key: str | None = None,
    rna_gene_key: str | None = None,
    key: str = "fit",
    rna_key: str = "rna_variability",
    mod: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each gene's residual overdispersion in RNA against that of its promoter's methylation.

    Among the genes most variable in RNA, colour marks those whose promoters are the most variable too, and those
    whose promoters vary less than their mean predicts.

    Parameters
    ----------
    adata
        Data after :func:`methvar.tl.fit` on the promoters and :func:`methvar.tl.rna_variability` on the RNA.
    rna, gene_key, rna_gene_key, key, rna_key, mod
        As in :func:`methvar.get.rna_link`.
    percentile
        The quantile of the drawn genes above which a gene or a promoter counts as variable.
    labels
        How many of the coloured genes to name, or a list of gene or feature names.
    {ax}

    Examples
    --------
    >>> import methvar as mv
    >>> mdata = mv.datasets.simulate_rna(n_cells=100, n_genes=300)
    >>> mv.tl.fit(mdata, mod="met")
    >>> mv.tl.rna_variability(mdata, mod="rna")
    >>> ax = mv.pl.rna_link(mdata)
    """
    check_between("percentile", percentile, 0.5, 1, closed=True)
    paired = pair(adata, rna, mod, gene_key, rna_gene_key)
    adjustment = Adjustment.of(paired.met, stored(paired.met, key, "fit")["params"])
    stored(paired.rna, rna_key, "rna_variability")
    table = variability_table(paired, key, rna_key).dropna(subset=["epsilon", "rna_epsilon"])
    if table.empty:
        raise ValueError("No matched gene was fitted in both modalities. Loosen the filters of the two fits.")
    x, y, text = table["epsilon"].to_numpy(), table["rna_epsilon"].to_numpy(), table["gene"].to_numpy(object)
    x_cut, y_cut = np.quantile([x, y], percentile, axis=1)
    both = (y >= y_cut) & (x >= x_cut)
    rna_only = (y >= y_cut) & (x < min(x_cut, 0))
    # The two groups take turns, each from its outer corner inwards.
    turn = pd.Series(y + np.abs(x))[both | rna_only].groupby(both[both | rna_only]).rank(ascending=False)
    named = chosen_labels(pd.Index(table["feature"]), labels, text, turn.sort_values().index.to_numpy())

    ax = axes(ax, (5.2, 4.4))
    _, *handles = points(ax, x, y, np.select([both, rna_only], [1, 2]), [GREY, RED, BLUE])
    ax.axhline(y_cut, color=BLACK, lw=0.6, ls="--")
    ax.axvline(x_cut, color=BLACK, lw=0.6, ls="--")
    ax.set_xlabel(adjustment.label("Promoter methylation: residual overdispersion"))
    ax.set_ylabel("RNA: residual overdispersion")
    names = [f"Variable in both ({both.sum():,})", f"Variable in RNA only ({rna_only.sum():,})"]
    legend(ax, handles, names, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
    label_points(ax, x[named], y[named], text[named])
    return ax


def rna_gene(
    adata: Data,
    gene: str,
    *,
    groupby: str | None = None,
    rna: "str | AnnData" = "rna",
    layer: str | None = None,
    gene_key: str | None = None,
    rna_gene_key: str | None = None,
    cell_offset: CellOffset = None,
    rna_key: str = "rna_variability",
    mod: str | None = None,
    ax: Sequence[Axes] | None = None,
) -> tuple[Axes, Axes]:
    """Draw one gene's expression above its promoter's methylation, for the cells that have both, by group.

    Parameters
    ----------
    adata
        A MuData with promoter methylation and RNA, or the AnnData of the methylation.
    gene
        A gene's symbol or id, or a promoter's name. Of several promoters of a gene, the best covered is drawn.
    groupby
        An ``obs`` column of the methylation, the RNA or the MuData, such as the stage.
    rna, layer, gene_key, rna_gene_key, cell_offset, rna_key, mod
        As in :func:`methvar.get.rna_link`.
    ax
        Two axes to draw on.

    Returns
    -------
    The axes of expression and of methylation. In the second, a point's area grows with its coverage.

    Examples
    --------
    >>> import methvar as mv
    >>> mdata = mv.datasets.simulate_rna(n_cells=100, n_genes=50)
    >>> top, bottom = mv.pl.rna_gene(mdata, "Gene0", groupby="stage")
    """
    if ax is not None and (isinstance(ax, Axes) or len(ax) != 2):
        raise ValueError("`ax` must be two axes: one for expression and one for methylation.")
    paired = pair(adata, rna, mod, gene_key, rna_gene_key)
    found = np.flatnonzero((np.array([paired.met.var_names[paired.features], *paired.names()]) == gene).any(axis=0))
    if not len(found):
        raise ValueError(f"`gene` is {gene!r}, which is not in both modalities. `methvar.get.rna_link` lists those.")
    adjustment = Adjustment.of(paired.met, {}, cell_offset)
    rates, cov = adjustment.load(paired.met, paired.met_cells, paired.features[found])
    best = np.count_nonzero(cov, axis=0).argmax()
    rates, cov, at = rates[:, best], cov[:, best], found[best]
    expression = get_expression(paired.rna, layer, rna_key).load(paired.rna_cells, paired.genes[[at]])

    cells, groups = paired.met.obs_names[paired.met_cells], pd.Categorical(["All cells"] * len(cov))
    if groupby is not None:
        owner = paired.rna if groupby in paired.rna.obs and groupby not in paired.met.obs else paired.met
        groups = group_labels(owner, "obs", groupby, argument="groupby", allow_missing=True)
        groups = groups[owner.obs_names.get_indexer(cells)].remove_unused_categories()
        if groups.isna().all():
            raise ValueError(f"`obs[{groupby!r}]` (from `groupby`) labels no shared cell. Name another column.")
    if ax is None:
        names = room(groups.categories)
        size = np.clip(1.2 + 0.6 * len(groups.categories), 3.2, 16) + names, 4.4 + 0.6 * names
        ax = plt.subplots(2, sharex=True, figsize=size, layout="constrained")[1]
    top, bottom = map(axes, ax)
    seen = cov > 0
    _by_group(top, expression.values()[:, 0], groups, np.full(len(cov), 10))
    _by_group(bottom, rates[seen], groups[seen], 4 + 20 * cov[seen] / max(cov.max(), 1))
    set_title(top, paired.labels()[at], style="italic")
    top.set(ylabel="Expression" if expression.size_factors is None else "Expression, log(x + 1)")
    bottom.set_ylabel(adjustment.label("Promoter methylation"))
    write(bottom.xaxis.label, groupby or "")
    if not is_non_cg(paired.met):
        span_rates(bottom, rates)
    return top, bottom


def _by_group(ax: Axes, values: np.ndarray, groups: pd.Categorical, sizes: np.ndarray) -> None:
    positions, jitter = range(len(groups.categories)), np.random.default_rng(0).uniform(-0.25, 0.25, len(values))
    members = [groups.codes == code for code in positions]
    for code, member, color in zip(positions, members, palette(len(members)), strict=True):
        x, y = code + jitter[member], values[member]
        ax.scatter(x, y, s=sizes[member], color=color, alpha=0.7, linewidths=0, rasterized=True)
    ax.boxplot(
        [values[member] for member in members],
        positions=positions,
        widths=0.65,
        showfliers=False,
        showcaps=False,
        manage_ticks=False,
        medianprops={"color": BLACK},
        boxprops={"color": GREY},
        whiskerprops={"color": GREY},
    )
    set_ticks(ax.xaxis, positions, groups.categories, rotation=30, ha="right")
