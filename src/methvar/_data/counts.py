"""The count layers, as the numerics take them."""

from typing import Any

import numpy as np
from anndata import AnnData
from anndata.abc import CSCDataset, CSRDataset
from anndata.experimental import read_elem_lazy
from scipy import sparse

from methvar._checks import listing
from methvar._logging import progress
from methvar._optional import require
from methvar.core.counts.tiles import Counts

from .records import records


def get_counts(adata: AnnData, *, min_cov: int | None = None) -> Counts:
    """Return the count layers. `min_cov` defaults to the one that :func:`methvar.pp.filter` recorded."""
    missing = [name for name in ("mc", "cov") if name not in adata.layers]
    if missing:
        raise ValueError(
            f"Missing layers: {listing(missing)}. Put methylated counts in `layers['mc']` and total counts in "
            f"`layers['cov']`, or use a reader in `methvar.io`. Found: {listing(filter(None, adata.layers))}."
        )
    if 0 in adata.shape:
        raise ValueError(f"The data have {adata.n_obs} cells and {adata.n_vars} features; check earlier subsetting.")
    if min_cov is None:
        min_cov = recorded_min_cov(adata)
    return as_counts(adata, adata.layers["mc"], adata.layers["cov"], min_cov)


def recorded_min_cov(adata: AnnData) -> int:
    """Return the `min_cov` of an earlier :func:`methvar.pp.filter`, or else 1."""
    entry = records(adata).get("filter")
    return int(entry["params"]["min_cov"]) if entry and entry["tool"] == "filter" else 1


def as_counts(adata: AnnData, mc: Any, cov: Any, min_cov: int = 1) -> Counts:
    """Wrap two matrices of this object, wherever they are held."""
    mc, cov = (read_elem_lazy(x.group) if isinstance(x, CSRDataset | CSCDataset) else x for x in (mc, cov))
    names = adata.obs_names, adata.var_names
    if all(isinstance(layer, np.ndarray) or sparse.issparse(layer) for layer in (mc, cov)):
        return Counts(mc, cov, min_cov, names, progress)
    lazy = require("methvar._data.lazy", extra="dask")
    return lazy.LazyCounts(*lazy.aligned(mc, cov), min_cov, names, progress)
