"""Counts added up over sets of cells."""

from collections.abc import Sequence

import numpy as np
from anndata import AnnData

from methvar._data import Data, get_counts, labels, modality
from methvar._data.access import table
from methvar._data.design import as_list
from methvar._data.groups import crossed
from methvar._docs import documented
from methvar._logging import warn
from methvar._parallel import takes_n_jobs
from methvar.core.counts.sums import summed
from methvar.core.counts.types import count_type


@takes_n_jobs
@documented
def pseudobulk(
    adata: Data, groupby: str | Sequence[str], *, mod: str | None = None, n_jobs: int | None = None
) -> AnnData:
    """Add up the counts of each set of cells, such as each donor's cells of each type, in one pass.

    Entries below the `min_cov` of an earlier :func:`methvar.pp.filter` are left out, as in every tool.

    Parameters
    ----------
    {counts}
    groupby
        One or several ``obs`` columns. Each combination of labels that occurs is a set, and cells that lack one are
        left out.
    {mod}
    {n_jobs}

    Returns
    -------
    A new AnnData of sets x features, in memory, with a copy of ``var``:

    ``layers["mc"]``, ``layers["cov"]``, ``layers["n_cells"]``
        The summed counts, and the number of cells that cover each feature.
    ``obs``
        ``n_cells``, and every column that has one value in each set, such as a donor's age.

    Examples
    --------
    >>> import methvar as mv
    >>> bulk = mv.get.pseudobulk(mv.datasets.simulate_study("age"), "donor")
    >>> bulk.shape
    (12, 300)
    >>> bulk.obs.loc["donor_3"].to_dict()
    {'age': 24, 'sex': 'male', 'donor': 'donor_3', 'n_cells': 40}
    """
    adata = modality(adata, mod)
    counts, names = get_counts(adata), list(dict.fromkeys(as_list(groupby)))
    if not names:
        raise ValueError("`groupby` is empty. Name one or several columns of `obs`.")
    sets = crossed([labels(adata, "obs", name, argument="groupby", allow_missing=True) for name in names], "_")
    if sets.isna().all():
        raise ValueError(f"No cell has a label in each of {names} (from `groupby`). Name other columns.")
    if sets.isna().any():
        warn(f"{sets.isna().sum():,} cells lack a label in {names}, and are left out.")
    mc, cov, cells = summed(counts, sets.codes, len(sets.categories))

    cell_table = table(adata, "obs")
    codes, first, sizes = np.unique(sets.codes, return_index=True, return_counts=True)
    is_constant = cell_table[~sets.isna()].groupby(sets.codes[~sets.isna()]).nunique(dropna=False).max() == 1
    obs = cell_table.loc[:, is_constant].iloc[first[codes >= 0]].assign(n_cells=sizes[codes >= 0])
    kind = count_type(int(cov.max()))
    layers = {"mc": mc.astype(kind, copy=False), "cov": cov.astype(kind, copy=False), "n_cells": cells.astype(np.int32)}
    return AnnData(obs=obs.set_axis(sets.categories), var=table(adata, "var").copy(), layers=layers)
