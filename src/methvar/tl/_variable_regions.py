"""Find variable regions without an annotation."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from methvar._checks import check_between, check_integer, listing
from methvar._data import Seed, record
from methvar._docs import documented
from methvar._logging import logger, progress, timed
from methvar._parallel import takes_n_jobs
from methvar._paths import StrPath
from methvar.core.scan.scan import Span, scan
from methvar.core.scan.tiles import TILE
from methvar.core.scan.windows import MIN_CELLS
from methvar.genome.chromosomes import chrom_key, excluded_keys
from methvar.io.annotation.regions import coordinate_names, warn_of_unknown_exclusions
from methvar.io.store.view import GroupBy, view_store

_WIDEST, _MOST_GROUPS = 1_000_000, 200


@takes_n_jobs
@documented
def variable_regions(
    store: StrPath,
    *,
    groupby: GroupBy = None,
    groups: Sequence[str] | None = None,
    cells: Iterable[str] | None = None,
    context: str | None = None,
    fdr: float = 0.05,
    widths: Sequence[int] = (800, 1600, 3200),
    exclude_chroms: str | Sequence[str] = (),
    rng: Seed = 0,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Scan the genome for regions whose methylation differs between kinds of cells, at a set false discovery rate.

    Without `groupby`, a region is called if it follows differences between cells that the rest of the genome also
    shows, such as cell types or a trajectory. Correlation between neighbouring sites of a cell, differences in depth
    and differences in global level give no calls. The method and its limits are in :doc:`/regions`.

    Parameters
    ----------
    {store}
    groupby
        Find regions that differ between these groups instead: a column of the sample sheet, labels indexed by cell name
        (such as ``adata.obs["leiden"]``), or one label per cell. Cells without a label are left out.
    groups
        Use only these groups.
    cells
        Use only the cells with these names, such as ``adata.obs_names`` after quality control.
    {store_context}
    fdr
        The expected share of false regions among those returned.
    widths
        Widths in bases of the windows that start a region, rounded to 200. Edges are then refined in steps of 200.
    exclude_chroms
        Chromosomes to skip, such as ``["chrX", "chrY"]`` where cells differ in sex.
    {rng}
    {n_jobs}

    Returns
    -------
    Disjoint regions in genome order, for ``regions=`` of :func:`methvar.io.read_calls` or for
    :func:`methvar.io.write_bed`, with ``chrom``, ``start`` and ``end`` (0-based, half-open), ``score`` (the log Bayes
    factor of the region's best window), ``qvalue``, and ``sd``, the standard deviation over cells of the fitted rate.
    `groupby` adds the groups with the ``lowest`` and ``highest`` rate, and their ``difference``. Rates are net of each
    cell's global level.

    Examples
    --------
    >>> import methvar as mv
    >>> from pathlib import Path
    >>> for cell in range(20):  # odd cells are unmethylated from 20 to 22 kb
    ...     states = {pos: int(cell % 2 == 0 or not 20_000 < pos <= 22_000) for pos in range(100, 50_000, 100)}
    ...     rows = (f"chr1 {pos} {pos} {100 * m} {m} {1 - m}" for pos, m in states.items())
    ...     _ = Path(f"cell{cell}.cov").write_text(chr(10).join(rows))
    >>> store = mv.io.import_calls("cell*.cov", "sites")
    >>> mv.tl.variable_regions(store, groupby=["even", "odd"] * 10)[["start", "end", "lowest"]]
                      start    end lowest
    chr1:20000-22000  20000  22000    odd
    """
    check_between("fdr", fdr, 0, 1)
    widths = np.atleast_1d(widths).tolist()
    for width in widths or [None]:  # type: ignore[list-item]
        check_integer("widths", width, minimum=TILE)
        check_between("widths", width, TILE, _WIDEST, closed=True)
    view = view_store(store, context=context, groupby=groupby, groups=groups, cells=cells)
    names = view.groups.categories
    if len(view.chosen) < MIN_CELLS:
        raise ValueError(f"There are {len(view.chosen)} cells, and a scan needs {MIN_CELLS}. Import or choose more.")
    if groupby is not None and not 2 <= len(names) <= min(_MOST_GROUPS, len(view.chosen) - 1):
        raise ValueError(
            f"`groupby` gives {len(names):,} groups ({listing(names, 4)}) for {len(view.chosen):,} cells. Give 2 to "
            f"{_MOST_GROUPS} groups, and more cells than groups."
        )
    excluded = excluded_keys(exclude_chroms)
    warn_of_unknown_exclusions(excluded, view.chroms)
    chroms = [name for name in view.chroms if chrom_key(name) not in excluded]
    if not chroms:
        raise ValueError(f"`exclude_chroms` leaves none of {listing(view.chroms)}. Exclude fewer.")

    with timed("Scanned the genome"):
        found = scan(
            lambda span: view.calls(chroms[span.chrom], span.start, span.end),
            [Span(number, *ends) for number, chrom in enumerate(chroms) for ends in view.slices(chrom)],
            len(view.chosen),
            groups=None if groupby is None else view.groups.codes,
            widths=widths,
            rng=np.random.default_rng(rng),
            track=progress,
        )
    regions = pd.DataFrame({name: getattr(found, name) for name in ("chrom", "start", "end", "score", "qvalue", "sd")})
    regions["chrom"] = pd.Series(chroms).iloc[found.chrom].array
    # The last tile may reach past the chromosome's end, which genome browsers refuse.
    regions["end"] = np.minimum(found.end, np.array([view.slices(chrom)[-1][1] for chrom in chroms])[found.chrom])
    if groupby is not None:
        regions["lowest"] = pd.Categorical.from_codes(found.effects.argmin(axis=1), names)
        regions["highest"] = pd.Categorical.from_codes(found.effects.argmax(axis=1), names)
        regions["difference"] = np.ptp(found.effects, axis=1)
    regions = regions[regions["qvalue"] <= fdr].copy()
    regions.index = pd.Index(coordinate_names(regions), dtype=str)
    regions.attrs = record(
        "variable_regions",
        {"context": view.context, "fdr": fdr, "widths": widths, "exclude_chroms": list(excluded.values()), "rng": rng},
    )
    logger.info("Found %d regions at a false discovery rate of %g.", len(regions), fdr)
    return regions
