"""Labels of cells or features, and the groups that a call chooses among them."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from pandas.api.types import is_list_like

from methvar._checks import listing

from .access import column


def labels(
    adata: AnnData, axis: str, name: str, *, argument: str, allow_missing: bool | np.ndarray = False
) -> pd.Categorical:
    """Return a column `as_labels`; `argument` is the option that named it. `allow_missing` may flag single rows."""
    values = as_labels(column(adata, axis, name, argument=argument))
    if (missing := values.isna() & np.logical_not(allow_missing)).any():
        unlabelled = getattr(adata, f"{axis}_names")[missing]
        raise ValueError(
            f"`{axis}[{name!r}]` (from `{argument}`) is missing for {listing(unlabelled)}. Label or drop them."
        )
    return values


def as_labels(values: Any) -> pd.Categorical:
    """Return values as a categorical of the strings in use; missing and blank labels have code -1."""
    values = pd.Categorical(values).remove_unused_categories()
    texts = pd.Index([label_text(label) for label in values.categories], dtype=object)
    names = texts[texts.str.strip() != ""].unique()
    return pd.Categorical.from_codes(np.append(names.get_indexer(texts), -1)[values.codes], names)


def label_text(label: object) -> str:
    """Spell whole numbers alike, though a missing label turns the others into floats."""
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def chosen_groups(groups: Any, known: Any, argument: str = "groups") -> list[str]:
    """Return the `known` groups that `groups` names: one, several or, as None or scanpy's ``"all"``, every one."""
    known = [str(name) for name in known]
    if groups is None or (isinstance(groups, str) and groups == "all" and groups not in known):
        return known
    chosen = list(dict.fromkeys(map(label_text, groups if is_list_like(groups) else [groups])))
    if not chosen or not set(chosen) <= set(known):
        unknown = listing(name for name in chosen if name not in known)
        raise ValueError(f"`{argument}` names {unknown}, but the groups are {listing(known, 20)}. Choose among those.")
    return chosen
