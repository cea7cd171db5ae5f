"""Decisions on a plate, against the embedding of the same counts."""

import dask.array as da
import numpy as np
from anndata import AnnData

import methvar as mv

from ..harness import Job, case
from .embed import described

WELLS = {"small": 96, "usual": 384, "large": 384}
ATLAS_PLATES = 261  # 100,224 cells


def plate(size, folder):
    """Read a simulated plate. The large size repeats it in lazy layers."""
    files = mv.datasets.simulate_plate(folder / "plate", WELLS[size], rng=701)
    adata = mv.io.read_calls(files.sheet, regions=files.regions)
    if size != "large":
        return adata
    layers = {name: da.from_array(adata.layers[name], chunks=-1) for name in ("mc", "cov")}
    return AnnData(var=adata.var, layers={name: np.concatenate([x] * ATLAS_PLATES) for name, x in layers.items()})


@case("pp.qc, plate")
def qc(size, folder):
    adata = plate(size, folder)
    return Job(described(adata.shape), lambda: mv.pp.qc(adata), "tl.embed", lambda: mv.tl.embed(adata))


@case("pp.doublets")
def doublets(size, folder):
    adata = plate(size, folder)
    return Job(described(adata.shape), lambda: mv.pp.doublets(adata), "tl.embed", lambda: mv.tl.embed(adata))


@case("datasets.simulate_plate")
def simulate_plate(size, folder):
    n_cells = WELLS[size] * (10 if size == "large" else 1)
    return Job(described((n_cells, 2000), "regions"), lambda: mv.datasets.simulate_plate(folder / "wells", n_cells))
