"""The same counts in every container that a tool must accept, and every format that results must survive."""

import warnings

import anndata as ad
import mudata
import numpy as np
from scipy import sparse

LAYOUTS = ["dense", "float", "csr", "csc", "dask"]
FORMATS = ["h5ad", "zarr", "h5mu"]


def dense(matrix):
    matrix = matrix.compute() if hasattr(matrix, "compute") else matrix
    return matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix)


def from_counts(mc, cov):
    return ad.AnnData(shape=np.shape(cov), layers={"mc": np.asarray(mc), "cov": np.asarray(cov)})


def with_layout(adata, layout):
    import dask.array as da

    convert = {
        "dense": np.asarray,
        "float": lambda values: values.astype(np.float32),
        "csr": sparse.csr_matrix,
        "csc": sparse.csc_matrix,
        "dask": lambda values: da.from_array(values, chunks=tuple(size // 3 + 1 for size in values.shape)),
    }[layout]
    adata = adata.copy()
    for name in ("mc", "cov"):
        adata.layers[name] = convert(dense(adata.layers[name]))
    return adata


def as_mudata(**modalities):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        return mudata.MuData(modalities)


def reloaded(adata, file_format, folder):
    path = folder / f"saved.{file_format}"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the writers announce changes to their own defaults
        if file_format == "h5mu":
            as_mudata(met=adata).write(path)
            return mudata.read_h5mu(path)["met"]
        getattr(adata, f"write_{file_format}")(path)
        return getattr(ad, f"read_{file_format}")(path)
