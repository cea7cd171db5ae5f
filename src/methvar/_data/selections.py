"""Stored selections of highly and lowly variable features."""

from anndata import AnnData

from .records import made_from, result_column

CALL_COLUMNS = {"hvf": "highly_variable", "lvf": "lowly_variable"}


def selection_columns(tool: str, key: str) -> list[str]:
    """Name a selection's columns of calls, probabilities and ranks."""
    return [result_column(name, key, tool) for name in (CALL_COLUMNS[tool], f"{tool}_prob", f"{tool}_rank")]


def fit_selections(adata: AnnData, fit_key: str) -> dict[str, str]:
    """Return the key of the fit's ``"hvf"`` and ``"lvf"`` selection, where it has one; of several, the default key."""
    made = made_from(adata, fit_key)
    return {made[key]["tool"]: key for key in sorted(made, key=lambda key: (key in CALL_COLUMNS, key))}
