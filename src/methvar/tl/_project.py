"""Put new cells on an existing analysis."""

import numpy as np
import pandas as pd
from anndata import AnnData

from methvar import _data
from methvar._checks import listing
from methvar._data import Data, Result, Seed, check_key, column, context, get_counts, get_offsets, modality, store
from methvar._data.embedded import Embedded, embedded
from methvar._data.views import sampled
from methvar._docs import documented
from methvar._logging import timed, warn
from methvar._parallel import takes_n_jobs
from methvar.core.counts.offsets import Offsets
from methvar.core.embed.embedding import Methylation, one_blas_thread
from methvar.core.embed.factors import stretch
from methvar.core.embed.projection import Projection
from methvar.core.embed.transfer import label_likelihoods, label_probabilities, on_map

UNKNOWN = "unknown"


@takes_n_jobs
@documented
def project(
    query: Data,
    reference: Data,
    *,
    labels: str | None = None,
    rng: Seed = 0,
    key: str = "embed",
    mod: str | None = None,
    key_added: str = "project",
    n_jobs: int | None = None,
    copy: bool = False,
) -> "Data | None":
    """Place new cells in the embedding and on the UMAP of a reference, and give them its labels.

    The reference stays as it is. The query may be shallower, lack features, or hold one type only; see
    :doc:`/embedding`.

    Parameters
    ----------
    query
        Counts at the reference's features, which are matched by name. Do not filter them: what is constant in the
        query can still tell its type.
    reference
        Data after :func:`methvar.tl.embed`, with their counts.
    labels
        The ``obs`` column of the reference to transfer.
    {rng}
    key
        The `key_added` of the reference's embedding.
    mod
        The modality, in whichever of the two is a MuData.
    {key_added}
    {n_jobs}
    {copy}

    Returns
    -------
    ``obsm["X_methvar"]``, ``obsm["X_umap"]``
        Places among the reference's cells. The UMAP is written if the reference has one.
    ``obs["project_reliability"]``
        From 0 to 1: how well the cell's counts determine its place.
    ``obs[labels]``, ``obs[labels + "_prob"]``
        The most probable label, which is ``"unknown"`` for a type that the reference lacks, and its probability. A
        cell without counts is ``"unknown"``, with a probability of 0.
    ``uns["project"]``
        ``n_features``, the number of embedded features that the query has, and ``params``.

    Examples
    --------
    >>> import methvar as mv
    >>> cells = mv.datasets.simulate_cell_types(240, 2000)
    >>> reference, query = cells[:200].copy(), cells[200:].copy()
    >>> mv.tl.embed(reference)
    >>> mv.tl.project(query, reference, labels="cell_type")
    >>> bool((query.obs["cell_type"].to_numpy() == cells.obs["cell_type"][200:]).mean() > 0.9)
    True
    """
    if query is reference:
        raise ValueError("`query` is the reference itself, which would be changed. Give a copy, or other cells.")
    mods = [None if isinstance(data, AnnData) else mod for data in (query, reference)]
    query_mod, reference_mod = (mod, mod) if mods == [None, None] else mods
    adata, known = modality(query, query_mod), embedded(reference, reference_mod, key)
    check_key(adata, "project", key_added)
    named = pd.Categorical(np.zeros(known.adata.n_obs))
    if labels is not None:
        named = _data.labels(known.adata, "obs", labels, argument="labels", allow_missing=True)
    usable = np.flatnonzero((named.codes >= 0) & (known.reliability > 0))
    if not len(usable):
        raise ValueError(f"No embedded cell of the reference has a label in `obs[{labels!r}]`.")
    own, theirs, loadings = _shared_features(adata, known, key)

    generator = np.random.default_rng(rng)
    sample = sampled(np.flatnonzero(known.reliability > 0), len(theirs), None, generator)
    means = known.scores / stretch(known.reliability)[:, None]
    with timed(f"Projected {adata.n_obs:,} cells on {len(own):,} features"), one_blas_thread():
        # A column of levels is the reference's own, so the query's are taken from its totals or its counts.
        new = _source(adata, own, bool(known.cell_offset), None)
        old = _source(known.adata, theirs, known.cell_offset, known.batch_key)
        projection = Projection.of(new, old, sample, means[sample], loadings, free_level=bool(known.cell_offset))
        evidence = projection.evidence()
        scores, reliability = projection.place(evidence)
        codes, obsm, placed = named.codes[usable], {known.name: scores}, reliability > 0
        likelihood = label_likelihoods(evidence, scores, known.scores[usable], codes, len(named.categories), generator)
        chances = label_probabilities(likelihood, codes, np.zeros(adata.n_obs))
        closest = np.where(placed, chances[:, :-1].argmax(axis=1), -1)
        if labels is not None and placed.any():
            sample = sampled(np.flatnonzero(placed), 2 * len(own), None, generator)  # they are held twice
            is_new = projection.chance_of_new_type(scores / stretch(reliability)[:, None], chances.argmax(1), sample)
            chances = label_probabilities(likelihood, codes, is_new)
        if "X_umap" in known.holder.obsm:
            layout = np.asarray(known.holder.obsm["X_umap"])[known.cells[usable]]
            drawn = np.isfinite(layout).all(axis=1)
            obsm["X_umap"] = on_map(scores, closest, known.scores[usable][drawn], codes[drawn], layout[drawn])
    if not placed.all():
        warn(
            f"{(~placed).sum():,} cells have no observed feature among those that the reference embeds: "
            f"{listing(adata.obs_names[~placed])}. Their `obs['{key_added}_reliability']` is 0."
        )

    obs = {}
    if labels is not None:
        choices = np.array([*named.categories, UNKNOWN], object)
        best = choices[np.where(placed, chances.argmax(axis=1), -1)]
        obs[labels] = pd.Categorical(best, pd.unique(choices)).remove_unused_categories()
        obs[f"{labels}_prob"] = np.float32(chances.max(axis=1) * placed)
    obs, obsm = ({_data.result_column(n, key_added, "project"): v for n, v in slot.items()} for slot in (obs, obsm))
    obs[f"{key_added}_reliability"] = reliability
    params, summary = {"labels": labels, "rng": rng, "key": key}, {"n_features": len(own)}
    return store(query, query_mod, Result("project", key_added, params, {}, summary, obs, obsm=obsm), copy=copy)


def _shared_features(adata: AnnData, known: Embedded, key: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the positions in the query and in the reference of the embedded features in both, and their loadings."""
    reference = known.adata
    if (own := context(adata)) and own != (theirs := context(reference) or own):
        raise ValueError(f"The query counts {own} and the reference {theirs}. Count the same context in both.")
    if f"{key}_loadings" not in reference.varm:
        raise ValueError(f"The reference has no `varm['{key}_loadings']`. Call `methvar.tl.embed` on it again.")
    loadings = np.asarray(reference.varm[f"{key}_loadings"], np.float32)
    used = np.flatnonzero(loadings.any(axis=1))
    for name, names in {"query": adata.var_names, "reference": reference.var_names[used]}.items():
        if not names.is_unique:
            raise ValueError(f"Features of the {name} repeat: {listing(names[names.duplicated()])}. Make them unique.")
    at = adata.var_names.get_indexer(reference.var_names[used])
    at, used = at[at >= 0], used[at >= 0]
    remedy = "Count the query at the reference's regions: `methvar.io.read_calls(..., regions=reference.var)`."
    if not len(at):
        raise ValueError(
            f"The query has none of the embedded features, such as {listing(reference.var_names[:2])}. {remedy}"
        )
    if "start" in adata.var and "start" in reference.var:
        starts = [column(data, "var", "start").to_numpy(float) for data in (adata, reference)]
        if (moved := np.abs(starts[0][at] - starts[1][used]) > 1).any():
            raise ValueError(f"{listing(adata.var_names[at[moved]])} lie elsewhere in the reference. {remedy}")
    return at, used, loadings[used]


def _source(adata: AnnData, features: np.ndarray, cell_offset: bool | str, batch_key: str | None) -> Methylation:
    counts = get_counts(adata)
    offsets = get_offsets(adata, counts, cell_offset=cell_offset, batch_key=batch_key)
    return Methylation(counts, offsets or Offsets.none(counts.shape), features)
