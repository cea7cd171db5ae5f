"""Find the expression values of an RNA modality."""

from typing import Any

from anndata import AnnData

from .._checks import listing
from .._data import column
from ..core.expression import Expression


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


def get_expression(adata: AnnData, layer: str | None = None) -> Expression:
    """Return log expression. Counts are scaled by the size factors of `rna_variability`, if it has run."""
    factors = column(adata, "obs", "rna_size_factor").to_numpy(float) if "rna_size_factor" in adata.obs else None
    return Expression.of(expression_matrix(adata, layer), factors if factors is not None and all(factors > 0) else None)
