"""Find the expression values of an RNA modality."""

from typing import Any

import numpy as np
from anndata import AnnData

from methvar._checks import listing
from methvar._optional import require
from methvar.core.rna.expression import Expression

from .access import column
from .records import records, result_column, stored

KEY = "rna_variability"


def expression_matrix(adata: AnnData, layer: str | None) -> Any:
    """Return ``X``, or a layer."""
    if 0 in adata.shape:
        raise ValueError(f"The RNA data have {adata.n_obs} cells and {adata.n_vars} genes; check earlier subsetting.")
    if layer is None and adata.isbacked:
        raise ValueError("The RNA data are backed by a file. Call `to_memory()`, or open them with `read_lazy`.")
    matrix = adata.X if layer is None else adata.layers.get(layer)
    if matrix is None:
        raise ValueError(
            f"The RNA data have no {'`X`' if layer is None else f'layer {layer!r}'}. Name the layer of expression "
            f"values in `layer`. Found: {listing(filter(None, adata.layers))}."
        )
    return matrix


def expression_kind(matrix: Any) -> type[Expression]:
    """Return the class that can read this matrix."""
    return require("methvar._data.lazy", extra="dask").LazyExpression if hasattr(matrix, "compute") else Expression


def get_expression(adata: AnnData, layer: str | None = None, rna_key: str = KEY) -> Expression:
    """Return log expression. Counts are scaled by the size factors under `rna_key`, if those are of the same layer."""
    matrix, name = expression_matrix(adata, layer), result_column("rna_size_factor", rna_key, KEY)
    kind = expression_kind(matrix)
    if rna_key == KEY and KEY not in records(adata):
        return kind.of(matrix)
    if stored(adata, rna_key, KEY)["params"].get("layer") != layer or name not in adata.obs:
        return kind.of(matrix)
    factors = column(adata, "obs", name).to_numpy(float)
    # A cell without counts has a factor of 0, and a cell that was added later has none.
    return kind.of(matrix, None if np.isnan(factors).any() else np.where(factors > 0, factors, 1))
