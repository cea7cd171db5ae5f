"""Neighbours, Leiden clusters and a UMAP of the embedding."""

import random

import igraph
import numpy as np
import pandas as pd
import scanpy as sc
from anndata import AnnData
from scipy import sparse

from methvar._data import Result, inputs_of, store
from methvar._logging import logger, timed

from ._analysis import FEWEST_TO_CLUSTER

# Cells closer than this share of the embedding's spread lie at one point. It is far above the rounding error.
_RESOLVED = 0.01


def cluster(adata: AnnData, resolution: float) -> None:
    """Write scanpy's usual slots. The UMAP is igraph's, since umap-learn takes half a minute to compile."""
    # Cells without counts all lie at the origin, where they would form a cluster of their own.
    placed = np.flatnonzero(adata.obs["embed_reliability"].to_numpy() > 0)
    embedding = np.asarray(adata.obsm["X_methvar"][placed], float)
    # So would shallow cells that happen to have the same calls; each such set enters as one point.
    grain = _RESOLVED * (embedding.std() or 1)
    _, first, point_of = np.unique(np.round(embedding / grain), axis=0, return_index=True, return_inverse=True)
    if len(first) < FEWEST_TO_CLUSTER:
        logger.info("Not clustered: that takes %d cells that differ, and there are %d", FEWEST_TO_CLUSTER, len(first))
        return
    with timed("Clustered the cells"):
        # scanpy's spelling of `use_rep` differs between versions, so the embedding goes in as X.
        points = AnnData(np.round(embedding[first] / grain) * grain)
        n_neighbors = int(np.clip(points.n_obs // 3, 2, 15))
        sc.pp.neighbors(points, n_neighbors=n_neighbors, method="gauss", transformer="sklearn")
        sc.tl.leiden(points, resolution=resolution, flavor="igraph", n_iterations=2, directed=False)
        layout = _umap(points)

    codes, umap = np.full(adata.n_obs, -1), np.full((adata.n_obs, 2), np.nan)
    codes[placed], umap[placed] = points.obs["leiden"].cat.codes.to_numpy()[point_of], layout[point_of]
    adata.obs["leiden"] = pd.Categorical.from_codes(codes, points.obs["leiden"].cat.categories)
    # Every cell is linked to the first cell at each of its point's neighbours.
    identity = sparse.eye(adata.n_obs, format="csr")
    links = {
        name: identity[placed].T @ graph[point_of] @ identity[placed[first]] for name, graph in points.obsp.items()
    }
    links["connectivities"] = links["connectivities"].maximum(links["connectivities"].T)
    adata.obsp.update({name: graph.tocsr() for name, graph in links.items()})
    adata.uns.update(points.uns)
    adata.uns["neighbors"]["params"]["use_rep"] = "X_methvar"
    # From these, a later run can tell whether the user has edited the labels or the map.
    inputs, summary = inputs_of(adata, counts=False, columns=["leiden"]), {"umap_squares": np.nansum(umap**2)}
    result = Result("cluster", "cluster", {"resolution": resolution}, inputs, summary, obsm={"X_umap": umap})
    store(adata, None, result, copy=False)


def _umap(points: AnnData) -> np.ndarray:
    distances = points.obsp["distances"].tocoo()
    graph = igraph.Graph(points.n_obs, np.column_stack([distances.row, distances.col]), directed=True)
    start = np.random.default_rng(0).normal(0, 0.01, (points.n_obs, 2))
    start[:, : points.n_vars] += points.X[:, :2] / points.X.std()
    igraph.set_random_number_generator(random.Random(0))
    layout = graph.layout_umap(dist=distances.data.tolist(), epochs=200, min_dist=0.5, seed=start.tolist())
    igraph.set_random_number_generator(random)
    return np.array(layout.coords)
