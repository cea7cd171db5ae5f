"""Neighbours, Leiden clusters and a UMAP of the embedding."""

import random

import igraph
import numpy as np
import scanpy as sc
from anndata import AnnData
from scipy import sparse

from .._logging import timed


def cluster(adata: AnnData, resolution: float) -> None:
    """Write scanpy's usual slots. The UMAP is igraph's, since umap-learn takes half a minute to compile."""
    # Cells without counts all lie at the origin, where they would form a cluster of their own.
    placed = adata.obs["embed_reliability"].to_numpy() > 0
    embedding = adata.obsm["X_methvar"][placed]
    with timed("Clustered the cells"):
        # scanpy's spelling of `use_rep` differs between versions, so the embedding goes in as X.
        cells = AnnData(np.asarray(embedding))
        n_neighbors = int(np.clip(cells.n_obs // 3, 2, 15))
        sc.pp.neighbors(cells, n_neighbors=n_neighbors, method="gauss", transformer="sklearn")
        sc.tl.leiden(cells, resolution=resolution, flavor="igraph", n_iterations=2, directed=False)

        distances = cells.obsp["distances"].tocoo()
        graph = igraph.Graph(cells.n_obs, np.column_stack([distances.row, distances.col]), directed=True)
        start = np.random.default_rng(0).normal(0, 0.01, (cells.n_obs, 2))
        start[:, : embedding.shape[1]] += embedding[:, :2] / (embedding.std() or 1)
        igraph.set_random_number_generator(random.Random(0))
        layout = graph.layout_umap(dist=distances.data.tolist(), epochs=200, min_dist=0.5, seed=start.tolist())
        igraph.set_random_number_generator(random)
    among_all = sparse.eye(adata.n_obs, format="csr")[placed]
    adata.obsp.update({name: (among_all.T @ links @ among_all).tocsr() for name, links in cells.obsp.items()})
    adata.uns.update(cells.uns)
    adata.uns["neighbors"]["params"]["use_rep"] = "X_methvar"
    adata.obs["leiden"] = cells.obs["leiden"].set_axis(np.flatnonzero(placed)).reindex(range(adata.n_obs)).array
    adata.obsm["X_umap"] = np.where(placed[:, None], among_all.T @ np.array(layout.coords), np.nan)
