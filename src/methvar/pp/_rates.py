"""Fill X with methylation rates."""

from functools import partial
from typing import Literal

import numpy as np

from methvar._checks import check_between, check_choice
from methvar._data import (
    CellOffset,
    Data,
    Result,
    get_counts,
    get_offsets,
    inputs_of,
    modality,
    store,
    uses_cell_offset,
)
from methvar._data.modalities import check_resizable, writable
from methvar._docs import documented
from methvar._parallel import takes_n_jobs
from methvar.core.counts.offsets import Offsets, feature_levels
from methvar.core.counts.rates import shrunken


@takes_n_jobs
@documented
def rates(
    adata: Data,
    *,
    kind: Literal["rates", "residuals"] = "rates",
    prior_sites: float = 1.0,
    cell_offset: CellOffset = None,
    batch_key: str | None = None,
    mod: str | None = None,
    n_jobs: int | None = None,
    copy: bool = False,
) -> "Data | None":
    """Fill ``X`` with rates shrunk towards each feature's mean, without NaN, so that any scanpy function runs.

    An unobserved entry gets the feature's mean, and a feature that no cell covers the median of those means.

    Parameters
    ----------
    {counts}
    kind
        ``"residuals"`` subtracts the feature's mean, so that unobserved entries are 0.
    prior_sites
        How many sites' worth of the feature's mean is mixed into every entry.
    cell_offset, batch_key
        Remove each cell's global level, or the batches' means, as in :func:`methvar.tl.fit`.
    {mod}
    {n_jobs}
    {copy}

    Returns
    -------
    ``X``
        Dense float32, or a dask array if the layers are lazy.
    ``uns["rates"]``
        ``params``.

    Examples
    --------
    >>> import methvar as mv
    >>> adata = mv.datasets.simulate()
    >>> mv.pp.rates(adata)
    >>> bool(0 < adata.X.min() < adata.X.max() < 1)
    True
    """
    data, adata = adata, modality(adata, mod)
    if adata.isbacked:
        check_resizable(adata, "pp.rates")
    check_choice("kind", kind, ["rates", "residuals"])
    check_between("prior_sites", prior_sites, 0)
    counts = get_counts(adata)
    offsets = get_offsets(adata, counts, cell_offset=cell_offset, batch_key=batch_key) or Offsets.none(counts.shape)
    level = feature_levels(counts, offsets).clip(-12, 12)
    if np.isnan(level).all():
        raise ValueError("No entry is observed. Check `layers['cov']`, and `min_cov` in `methvar.pp.filter`.")
    level[np.isnan(level)] = np.nanmedian(level)
    values = counts.transform(partial(shrunken, level, offsets, prior_sites, kind == "residuals"), "Rates")
    params = {"kind": kind, "prior_sites": prior_sites, "min_cov": counts.min_cov, "batch_key": batch_key}
    params["cell_offset"] = uses_cell_offset(adata, cell_offset)
    inputs = inputs_of(adata, columns=[batch_key, cell_offset])
    result = store(data, mod, Result("rates", "rates", params, inputs), copy=copy)
    writable(data if result is None else result, mod).X = values
    return result
