"""Neighbours, Leiden clusters and a UMAP of the embedding."""

import random
from dataclasses import replace
from typing import cast

import igraph
import numpy as np
import pandas as pd
import scanpy as sc
from anndata import AnnData
from scipy import sparse

from methvar._checks import check_between
from methvar._data import Data, Result, Seed, check_key, inputs_of, store
from methvar._data.embedded import Embedded, embedded
from methvar._data.modalities import writable
from methvar._data.views import offer, sampled, view
from methvar._docs import documented
from methvar._logging import logger, progress, timed
from methvar._parallel import takes_n_jobs
from methvar.core.embed.embedding import Methylation, embed_cells
from methvar.core.embed.gaps import Split, genome_halves, merge

_FEWEST = 6
"""Of cells that differ, and of features."""
_RESOLVED = 0.01
"""Cells closer than this share of the embedding's spread lie at one point. It is far above the rounding error."""
_CANDIDATE_RESOLUTION = 1.0
"""It cuts more finely than cell types do, which leaves the choice to the gaps."""


@takes_n_jobs
@documented
def cluster(
    adata: Data,
    *,
    resolution: float | None = None,
    rng: Seed = 0,
    key: str = "embed",
    mod: str | None = None,
    n_jobs: int | None = None,
    copy: bool = False,
) -> "Data | None":
    """Find clusters with a gap between them, and draw a UMAP; see :doc:`/embedding`.

    scanpy's Leiden proposes clusters. Two stay apart only if each half of the genome shows a gap between the sides that
    the other half finds. So cells of one kind, or along a continuum, form one cluster.

    Parameters
    ----------
    adata
        Data after :func:`methvar.tl.embed`.
    resolution
        Keep Leiden's clusters at this resolution, gap or not. Higher gives more.
    {rng}
    key
        The `key_added` of :func:`methvar.tl.embed`.
    mod
        The modality of a MuData. A joint embedding needs `resolution`.
    {n_jobs}
    {copy}

    Returns
    -------
    ``obs["leiden"]``, ``obsm["X_umap"]``
        The clusters, largest first, and the map. Both are missing for cells without counts.
    ``obsp["distances"]``, ``obsp["connectivities"]``, ``uns["neighbors"]``
        The graph, as from :func:`scanpy.pp.neighbors`.
    ``uns["cluster"]["splits"]``
        Without `resolution`, a row for each pair of clusters, ``first`` and ``second``: the cells ``midway`` between
        them and ``at_centre`` of the emptier one, and the ``pvalue`` of that.

    Examples
    --------
    >>> import methvar as mv
    >>> adata = mv.datasets.simulate_cell_types(150, 1000, n_types=3)
    >>> mv.tl.embed(adata)
    >>> mv.tl.cluster(adata)
    >>> adata.obs["leiden"].nunique()
    3
    """
    data, places, generator = adata, embedded(adata, mod, key), np.random.default_rng(rng)
    adata = places.adata
    check_key(adata, "cluster", "cluster")
    if resolution is not None:
        check_between("resolution", resolution, 0)
    elif places.holder is not adata or adata.n_vars < adata.uns[key]["n_features"]:
        raise ValueError(
            f"Gaps are sought in one modality's counts, but `uns[{key!r}]` is a joint embedding or has features that "
            "were dropped since. Call `methvar.tl.embed` on these counts alone, or give `resolution` for plain Leiden."
        )
    # Cells without counts all lie at the origin, where they would form a cluster of their own.
    placed = np.flatnonzero(places.reliability > 0)
    embedding = places.scores[placed].astype(float)
    # So would shallow cells that happen to have the same calls; each such set enters as one point.
    grain = _RESOLVED * (embedding.std() or 1)
    steps, first, point_of = np.unique(np.round(embedding / grain), axis=0, return_index=True, return_inverse=True)
    is_used = np.count_nonzero(np.asarray(adata.varm[f"{key}_loadings"]), axis=1) > 0
    if min(len(first), is_used.sum()) < _FEWEST:
        raise ValueError(
            f"Clustering takes {_FEWEST} cells that differ and as many features, and the embedding has {len(first):,} "
            f"and {is_used.sum():,}. Check earlier subsetting."
        )

    with timed("Clustered the cells"):
        points = _leiden(steps * grain, resolution or _CANDIDATE_RESOLUTION)
        labels, layout, summary = points.obs["leiden"].cat.codes.to_numpy(), _umap(points, generator), {}
        if resolution is None:
            halves = [half[placed[first]] for half in _by_halves(places, mod, is_used, generator)]
            labels, splits = merge(labels, points.X, halves, places.reliability[placed[first]])
            counts = labels.max() + 1, points.obs["leiden"].nunique()
            logger.info("Gaps leave %d of %d Leiden clusters; `resolution` keeps those without a gap too", *counts)
            summary["splits"] = _table(splits)

    codes, umap = np.full(adata.n_obs, -1), np.full((adata.n_obs, 2), np.nan)
    codes[placed], umap[placed] = labels[point_of], layout[point_of]
    leiden = pd.Categorical.from_codes(codes, np.arange(labels.max() + 1).astype(str))
    # From these, `methvar run` can tell whether the user has edited the labels or the map.
    inputs = inputs_of(AnnData(obs=pd.DataFrame({"leiden": leiden}, adata.obs_names)), counts=False, columns=["leiden"])
    summary["umap_squares"] = np.nansum(umap**2)
    params = {"resolution": resolution, "rng": rng, "key": key}
    annotated = store(
        data, mod, Result("cluster", "cluster", params, inputs, summary, obsm={"X_umap": umap}), copy=copy
    )

    target = writable(data if annotated is None else annotated, mod)
    target.obs["leiden"] = leiden
    target.obsp.update(_graphs_of_cells(points, adata.n_obs, placed, first, point_of))
    for outdated in ("umap", "leiden_colors"):
        target.uns.pop(outdated, None)
    points.uns["neighbors"]["params"]["use_rep"] = places.name
    target.uns.update(points.uns)
    return annotated


def _leiden(coordinates: np.ndarray, resolution: float) -> AnnData:
    # scanpy's spelling of `use_rep` differs between versions, so the embedding goes in as X.
    points = AnnData(coordinates)
    n_neighbors = int(np.clip(points.n_obs // 3, 2, 15))
    sc.pp.neighbors(points, n_neighbors=n_neighbors, n_pcs=0, method="gauss", transformer="sklearn")
    sc.tl.leiden(points, resolution=resolution, flavor="igraph", n_iterations=2, directed=False)
    return points


def _by_halves(places: Embedded, mod: str | None, is_used: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Embed the cells anew by each half of the embedded features."""
    adata, cells, found = places.adata, np.arange(places.adata.n_obs), []
    offered = offer(adata, is_used, "hvf", is_rna=False, exclude_chroms=None)
    whole = view(mod, adata, cells, offered, None, False, places.cell_offset, places.batch_key)
    sample = sampled(cells, len(whole.source.features), None, rng)
    for features in genome_halves(whole.source.features):
        half = whole._replace(source=replace(cast(Methylation, whole.source), features=features))
        n_comps = min(places.scores.shape[1], len(sample) - 1, len(features))
        found.append(embed_cells([half], len(cells), n_comps, sample, rng, progress).scores.astype(float))
    return found


def _table(splits: list[Split]) -> pd.DataFrame:
    table = pd.DataFrame(splits, columns=Split._fields, dtype=int)
    return table.assign(pvalue=np.array([split.pvalue for split in splits]))


def _graphs_of_cells(
    points: AnnData, n_cells: int, placed: np.ndarray, first: np.ndarray, point_of: np.ndarray
) -> dict[str, sparse.csr_matrix]:
    """Link every placed cell to the first cell at each of its point's neighbours."""
    identity = sparse.eye(n_cells, format="csr")
    links = {
        name: identity[placed].T @ graph[point_of] @ identity[placed[first]] for name, graph in points.obsp.items()
    }
    links["connectivities"] = links["connectivities"].maximum(links["connectivities"].T)
    return {name: graph.tocsr() for name, graph in links.items()}


def _umap(points: AnnData, rng: np.random.Generator) -> np.ndarray:
    """Return igraph's UMAP, since umap-learn takes half a minute to compile."""
    distances = points.obsp["distances"].tocoo()
    graph = igraph.Graph(points.n_obs, np.column_stack([distances.row, distances.col]), directed=True)
    start = rng.normal(0, 0.01, (points.n_obs, 2))
    start[:, : points.n_vars] += points.X[:, :2] / points.X.std()
    igraph.set_random_number_generator(random.Random(0))
    layout = graph.layout_umap(dist=distances.data.tolist(), epochs=200, min_dist=0.5, seed=start.tolist())
    igraph.set_random_number_generator(random)
    return np.array(layout.coords)
