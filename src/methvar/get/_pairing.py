"""Pair the cells of two modalities by name, and promoters with genes by id or symbol."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from .._checks import listing
from .._data import Data, column, modality

_ID_COLUMNS = ("gene_id", "gene_ids", "ensembl_id")
_SYMBOL_COLUMNS = ("gene", "gene_name", "gene_names", "gene_symbol", "gene_symbols", "symbol", "feature_name")
_DECORATED = re.compile(r"^(?:\w+:(?=\d*[A-Za-z]))?(?:(ENS\w+)\.\d+$)?")


class Pairing(NamedTuple):
    """Two modalities, with the positions in each of their shared cells and matched genes, in methylation's order."""

    met: AnnData
    rna: AnnData
    met_cells: np.ndarray
    rna_cells: np.ndarray
    features: np.ndarray
    genes: np.ndarray

    def names(self) -> list[np.ndarray]:
        """Return every name of the matched genes, symbols first, each with "" where it is missing."""
        sides = (self.met, self.features), (self.rna, self.genes)
        symbols, ids = (
            [names[at] for adata, at in sides for names in _columns(adata, group)]
            for group in (_SYMBOL_COLUMNS, _ID_COLUMNS)
        )
        return [*symbols, _text(self.rna.var_names)[self.genes], *ids]

    def labels(self) -> np.ndarray:
        """Return the first name that each matched gene has."""
        names = np.array(self.names())
        return names[(names != "").argmax(axis=0), np.arange(len(self.genes))]


def pair(data: Data, rna: "str | AnnData", mod: str | None, gene_key: str | None, rna_gene_key: str | None) -> Pairing:
    """Resolve the two modalities, and match their cells and genes."""
    if isinstance(rna, str):
        if isinstance(data, AnnData):
            raise ValueError("Pass a MuData that has an RNA modality, or give the RNA's AnnData as `rna`.")
        if rna not in getattr(data, "mod", ()):
            raise ValueError(f"`rna` is {rna!r}; name one of the modalities: {listing(getattr(data, 'mod', ()))}.")
        others = [name for name in data.mod if name != rna]
        mod, rna = others[0] if mod is None and len(others) == 1 else mod, data.mod[rna]
    met, rna = modality(data, mod), modality(rna, None)

    for names in (met.obs_names, rna.obs_names):
        if not names.is_unique:
            raise ValueError(f"Cell names repeat: {listing(names[names.duplicated()])}. Make them unique.")
    cells = rna.obs_names.get_indexer(met.obs_names)
    if not (cells >= 0).any():
        raise ValueError(
            f"The modalities share no cells: methylation has {listing(met.obs_names[:3])} and RNA has "
            f"{listing(rna.obs_names[:3])}. Give a cell the same `obs_names` entry in both."
        )

    met_keys, rna_keys = _keys(met, gene_key, "gene_key"), _keys(rna, rna_gene_key, "rna_gene_key")
    genes = np.full(met.n_vars, -1)
    for wanted in met_keys:
        for offered in rna_keys:
            # A name that several genes have is ambiguous, and matches none.
            unique = np.flatnonzero(~offered.duplicated(keep=False) & (offered != ""))
            genes = np.where(genes < 0, np.append(unique, -1)[offered[unique].get_indexer(wanted)], genes)
    if not (genes >= 0).any():
        raise ValueError(
            f"No genes match: methylation has {listing(met_keys[0].unique()[:3])} and RNA has "
            f"{listing(rna_keys[0][:3])}. Call `methvar.pp.nearest_gene`, or name `var` columns of the same ids or "
            "symbols in `gene_key` and `rna_gene_key`."
        )
    met_cells, features = np.flatnonzero(cells >= 0), np.flatnonzero(genes >= 0)
    return Pairing(met, rna, met_cells, cells[met_cells], features, genes[features])


def _text(values: pd.Series | pd.Index) -> np.ndarray:
    return values.astype("string").fillna("").to_numpy(object)


def _columns(adata: AnnData, names: tuple[str, ...]) -> list[np.ndarray]:
    return [_text(column(adata, "var", name)) for name in names if name in adata.var]


def _keys(adata: AnnData, key: str | None, argument: str) -> list[pd.Index]:
    """Return the names to match on, ids first, without a modality's prefix (``rna:``) or an Ensembl version."""
    if key is None:
        ids, symbols = _columns(adata, _ID_COLUMNS), _columns(adata, _SYMBOL_COLUMNS)
        # AnnData numbers unnamed features, and those numbers would pair unrelated genes.
        is_numbered = bool(ids or symbols) and adata.var_names.str.isdigit().all()
        sources = [*ids, *([] if is_numbered else [_text(adata.var_names)]), *symbols]
    else:
        sources = [_text(column(adata, "var", key, argument=argument))]
    return [pd.Index([_DECORATED.sub(r"\1", name) for name in names], dtype=object) for names in sources]
