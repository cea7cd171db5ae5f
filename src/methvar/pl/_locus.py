"""The calls of every cell at one locus, with group means, regions and genes."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from methvar._checks import check_choice, check_integer, listing
from methvar._docs import documented
from methvar._paths import StrPath
from methvar.core.scan.tiles import Calls
from methvar.genome.chromosomes import chrom_key
from methvar.io.annotation.regions import as_genes, as_regions
from methvar.io.store.view import GroupBy, view_store

from ._common import BLACK, GREY, axes, palette
from ._locus_means import group_means
from ._marks import PooledImage
from ._text import legend, room, set_ticks, write

_WIDEST = 5_000_000
_GENE_ROWS = 4
_SHARE_COLORS = LinearSegmentedColormap.from_list("share", ["#56b4e9", BLACK]).with_extremes(bad="none")
# The least height and width of a mark, in points, at which a lone call can still be seen.
_MARK = (1.0, 1.8)


@documented
def locus(
    store: StrPath,
    region: str | pd.Series | tuple[str, int, int],
    *,
    flank: int = 3000,
    groupby: GroupBy = None,
    groups: Sequence[str] | None = None,
    cells: Iterable[str] | None = None,
    context: str | None = None,
    cell_offset: bool | None = None,
    regions: StrPath | pd.DataFrame | None = None,
    genes: StrPath | pd.DataFrame | None = None,
    ax: Axes | None = None,
) -> Axes:
    r"""Draw cells by sites at a locus, under the smoothed mean of each group.

    Within a group, cells are sorted by their methylation inside `region`. Calls that are too close to tell apart
    share a mark, whose shade is their methylated share.

    Parameters
    ----------
    {store}
    region
        ``"chr1:1000-3000"``, ``("chr1", 1000, 3000)`` or a row of a table of regions, all 0-based and half-open; or the
        name or identifier of one of `genes`, in any letter case.
    flank
        Bases to show on either side. The whole view may span up to 5 Mb.
    groupby, groups, cells, context
        As for :func:`methvar.tl.variable_regions`.
    cell_offset
        Draw the means net of each cell's global level, as by default in non-CG contexts. The calls stay as they are.
    regions
        Regions to shade, such as the result of :func:`methvar.tl.variable_regions`, or a BED file.
    genes
        A GTF, GFF3 or BED file or, faster for many plots, the result of ``read_regions(gtf, kind="gene_bodies")``.
    ax
        The axes whose space the panels share.

    Returns
    -------
    The axes of the cells.

    Examples
    --------
    >>> import methvar as mv
    >>> from pathlib import Path
    >>> _ = Path("a.cov").write_text("chr1\t851\t851\t100\t2\t0\nchr1\t1011\t1011\t0\t0\t1\n")
    >>> ax = mv.pl.locus(mv.io.import_calls("a.cov", "sites"), "chr1:800-1200", flank=200)
    """
    check_integer("flank", flank, minimum=0)
    check_choice("cell_offset", cell_offset, [None, True, False])
    view = view_store(store, context=context, groupby=groupby, groups=groups, cells=cells)
    if genes is not None and not isinstance(genes, pd.DataFrame):
        genes = as_genes(genes)
    name, inner_start, inner_end = _coordinates(region, genes)
    chrom = view.store.spellings().get(chrom_key(name))
    if chrom is None:
        raise ValueError(f"`region` is on {name!r}, where the store has no site. It has {listing(view.chroms)}.")
    start, end = max(inner_start - flank, 0), inner_end + flank
    if end - start > _WIDEST:
        raise ValueError(
            f"The view spans {end - start:,} bases, and the limit is {_WIDEST:,}. Narrow `region` or `flank`."
        )
    shaded, genes = (_within(table, chrom, start, end) for table in (regions, genes))
    calls, codes = view.calls(chrom, start, end), view.groups.codes
    colors = palette(len(view.groups.categories)) if groupby is not None else [BLACK]
    means = group_means(view, calls, start, end, cell_offset)

    frame, floor = axes(ax, size=(6.6 + room(view.groups.categories), 5)), 0 if genes is None else 0.13
    frame.set(frame_on=False, xticks=[], yticks=[])
    ax = axes(frame.inset_axes((0, floor, 1, 0.76 - floor)))
    top = axes(frame.inset_axes((0, 0.78, 1, 0.22), sharex=ax))
    for rates, color in zip(means.rates, colors, strict=True):
        top.plot(means.positions, rates, color=color, lw=1.3)
    top.set(ylim=(-0.04 * means.ceiling, 1.04 * means.ceiling), ylabel=means.label)
    top.locator_params(axis="y", nbins=3, steps=[1, 2, 5, 10])
    top.tick_params(labelbottom=False)

    _draw_cells(ax, calls, codes, (calls.pos >= inner_start) & (calls.pos < inner_end), start, end)
    shades = {"methylated": 1.0, "half": 0.5, "unmethylated": 0.0}
    patches = [Patch(color=_SHARE_COLORS(share)) for share in shades.values()]
    legend(top, patches, shades, loc="lower right", bbox_to_anchor=(1, 1), ncols=3, handlelength=0.8)
    ax.set_ylabel(f"{len(codes):,} cells")
    if groupby is not None:
        sizes = np.bincount(codes)
        set_ticks(ax.yaxis, np.cumsum(sizes) - sizes / 2 - 0.5, view.groups.categories)
        for label, color in zip(ax.get_yticklabels(), colors, strict=True):
            label.set(color=color)
        ax.hlines(np.cumsum(sizes)[:-1] - 0.5, start, end, color=GREY, lw=min(0.6, 10 / len(sizes)))
    if shaded is not None:
        for panel in (top, ax):
            for left, right in zip(shaded["start"], shaded["end"], strict=True):
                panel.axvspan(left, right, color="#f0e442", alpha=0.25, lw=0, zorder=-1, snap=False)
    bottom = ax
    if genes is not None:
        bottom = axes(frame.inset_axes((0, 0, 1, floor), sharex=ax))
        _draw_genes(bottom, genes, start, end)
        ax.tick_params(bottom=False, labelbottom=False)
    bottom.set_xlim(start, end)
    write(bottom.xaxis.label, chrom, "Position on {} (bp)")
    bottom.xaxis.set(major_locator=MaxNLocator(5), major_formatter=StrMethodFormatter("{x:,.0f}"))
    return ax


def _coordinates(region: str | pd.Series | tuple[str, int, int], genes: pd.DataFrame | None) -> tuple[str, int, int]:
    found: Sequence[object] = ()
    if isinstance(region, str):
        if match := re.fullmatch(r"(.+):(\d[\d,]*)-(\d[\d,]*)", region.strip()):
            found = (match[1], *(int(number.replace(",", "")) for number in match.groups()[1:]))
        elif genes is not None:
            found = _find_gene(genes, region)
    elif isinstance(region, pd.Series):
        found = tuple(region.reindex(["chrom", "start", "end"]))
    elif isinstance(region, tuple | list):
        found = region
    if len(found) != 3:
        raise ValueError(
            f"`region` is {region!r}. Give 'chr1:1000-3000', a row of regions, or the name of one of `genes`."
        )
    row = as_regions(pd.DataFrame([found], columns=["chrom", "start", "end"], index=["region"])).iloc[0]
    return row["chrom"], int(row["start"]), int(row["end"])


def _find_gene(genes: pd.DataFrame, name: str) -> tuple[object, ...]:
    known = np.stack([_gene_names(genes), np.asarray(genes.get("gene_id", genes.index), str)])
    for same in (known == name, np.char.lower(known) == name.lower()):
        if same.any():
            return tuple(genes.loc[same.any(axis=0), ["chrom", "start", "end"]].iloc[0])
    raise ValueError(f"`region` is {name!r}, which is not among `genes` ({listing(known[0], 4)}) or like 'chr1:1-500'.")


def _gene_names(genes: pd.DataFrame) -> np.ndarray:
    names = pd.Series(genes.get("gene", genes.index)).astype("string").fillna("").to_numpy(str)
    return np.where(names == "", np.asarray(genes.index, str), names)


def _within(table: StrPath | pd.DataFrame | None, chrom: str, start: int, end: int) -> pd.DataFrame | None:
    if table is None or (isinstance(table, pd.DataFrame) and table.empty):
        return None
    rows = as_regions(table)
    on_chrom = rows["chrom"].isin([name for name in rows["chrom"].unique() if chrom_key(name) == chrom_key(chrom)])
    return rows[on_chrom & (rows["start"] < end) & (rows["end"] > start)].sort_values("start")


def _draw_cells(ax: Axes, calls: Calls, codes: np.ndarray, inside: np.ndarray, start: int, end: int) -> None:
    total, methylated = (
        np.bincount(calls.cell[at], minlength=len(codes)) for at in (inside, inside & calls.methylated)
    )
    row = np.argsort(np.lexsort((methylated / np.where(total, total, np.nan), codes)))
    entries, shape = (row[calls.cell], calls.pos.astype(np.int64) - start, calls.methylated), (len(codes), end - start)
    PooledImage(ax, entries, shape, left=start, least_mark=_MARK, cmap=_SHARE_COLORS, norm=Normalize(0, 1))
    ax.set_yticks([])
    ax.tick_params(left=False)


def _draw_genes(ax: Axes, genes: pd.DataFrame, start: int, end: int) -> None:
    """Draw each gene on the row that has been free for longest, with arrows along its strand."""
    reached = np.full(min(max(len(genes), 1), _GENE_ROWS), -1)
    strands = genes.get("strand", [""] * len(genes))
    for name, left, right, strand in zip(_gene_names(genes), genes["start"], genes["end"], strands, strict=True):
        row, left, right = int(reached.argmin()), max(left, start), min(right, end)
        reached[row] = right
        along = np.linspace(left, right, 2 + 20 * (right - left) // (end - start))
        ax.plot(along, np.full(len(along), row), color=BLACK, lw=1, marker={"+": "4", "-": "3"}.get(strand, ""), ms=6)
        if len(genes) <= 8 * _GENE_ROWS:
            write(ax.text((left + right) / 2, row - 0.15, "", ha="center", va="bottom", size=7, style="italic"), name)
    ax.set(ylim=(len(reached) - 0.6, -0.9), yticks=[])
    ax.spines["left"].set_visible(False)
