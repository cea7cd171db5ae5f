"""A modality as the embedding takes it: which of its features, and net of what."""

from typing import NamedTuple

import numpy as np
from anndata import AnnData

from methvar.core.counts.offsets import Offsets
from methvar.core.embed.embedding import Genes, Methylation, View, rough_ranking

from .access import CellOffset, Mask, column, feature_mask
from .counts import get_counts
from .expression import get_expression
from .groups import labels
from .levels import get_offsets
from .records import result_column

# Few cells rank features poorly and make each one cheap, so the default takes more of them: as many as give this
# many entries, within these bounds. Genes are measured in every cell, and fewer are enough.
_DEFAULT_ENTRIES, _FEWEST_FEATURES, _MOST_FEATURES, _DEFAULT_GENES = 2**25, 5000, 20_000, 2000


class Offer(NamedTuple):
    """The features that a modality offers: best first if `ranked`, else as booleans."""

    features: np.ndarray
    ranked: bool
    masked: bool


def offer(adata: AnnData, mask_var: Mask, key: str, is_rna: bool) -> Offer:
    """Return the ranking under `key` or, if there is a mask or no ranking, the mask."""
    rank_column = "rna_rank" if is_rna else result_column("hvf_rank", key, "hvf")
    if is_rna and mask_var is None and "highly_variable" in adata.var:
        mask_var = "highly_variable"
    if mask_var is None and rank_column in adata.var:
        rank = column(adata, "var", rank_column).to_numpy(float)
        ranked = np.flatnonzero(np.isfinite(rank))
        return Offer(ranked[np.argsort(rank[ranked])], ranked=True, masked=False)
    if mask_var is None and key != "hvf" and not is_rna:
        raise ValueError(f"`key={key!r}` names no ranking. Call `methvar.tl.hvf(key_added={key!r})` first.")
    return Offer(feature_mask(adata, mask_var), ranked=False, masked=mask_var is not None)


def view(
    name: str | None,
    adata: AnnData,
    cells: np.ndarray,
    offered: Offer,
    n_top: int | None,
    is_rna: bool,
    cell_offset: CellOffset,
    batch_key: str | None,
) -> View:
    """Return the best of the offered features. `cells` are the modality's positions among all cells."""
    label = f"modality {name!r}" if name else "the data"
    if is_rna:
        batch = np.zeros(adata.n_obs, np.intp)
        if batch_key is not None:
            batch = labels(adata, "obs", batch_key, argument="batch_key").codes
        genes = (
            np.sort(offered.features[: n_top or _DEFAULT_GENES]) if offered.ranked else np.flatnonzero(offered.features)
        )
        return View(label, Genes(get_expression(adata), batch, genes), cells)
    counts = get_counts(adata)
    offsets = get_offsets(adata, counts, cell_offset=cell_offset, batch_key=batch_key) or Offsets.none(counts.shape)
    most = int(np.clip(_DEFAULT_ENTRIES // adata.n_obs, _FEWEST_FEATURES, _MOST_FEATURES))
    if offered.ranked:
        features = offered.features[: n_top or most]
    elif offered.features.sum() <= most:
        features = np.flatnonzero(offered.features)
    else:
        # This pass also leaves out the empty features, which would otherwise take room in the sample.
        features = rough_ranking(counts, offsets, offered.features)[: None if offered.masked else most]
    return View(label, Methylation(counts, offsets, np.sort(features)), cells)
