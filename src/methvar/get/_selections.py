"""Which stored selections go with a fit."""

from anndata import AnnData

from ..tl._hvf import CALL_COLUMNS, selection_keys


def fit_selections(adata: AnnData, fit_key: str) -> dict[str, str]:
    """Return the key of the fit's ``"hvf"`` and ``"lvf"`` selection, where it has one; of several, the default key."""
    keys = sorted(selection_keys(adata, fit_key), key=lambda key: (key in CALL_COLUMNS, key))
    return {adata.uns[key]["tool"]: key for key in keys}
