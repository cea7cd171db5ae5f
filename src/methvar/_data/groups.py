"""Labels of cells or features, and the groups that a call chooses among them."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.utils import make_index_unique
from pandas.api.types import is_any_real_numeric_dtype, is_list_like

from methvar._checks import listing

from .access import column

_MOST_STAGES = 5
"""This many fractional numbers can be labels, as embryonic days 4.5 to 8.5 are."""
_MOST_LONE, _LONE_SHARE = 5, 0.05
"""Whole numbers are counts, such as depths, if more of them than this belong to one cell each."""
_AS_NUMBERS = {
    "obs": "To test along it or adjust for it, put it in the `design` of `methvar.tl.diff` (`--design`).",
    "var": "To adjust for it, give it in `covariates`.",
}


def labels(
    adata: AnnData, axis: str, name: str, *, argument: str, allow_missing: bool | np.ndarray = False
) -> pd.Categorical:
    """Return a column `as_labels`; `argument` is the option that named it. `allow_missing` may flag single rows."""
    given = column(adata, axis, name, argument=argument)
    check_discrete(given, f"`{axis}[{name!r}]` (from `{argument}`)", _AS_NUMBERS[axis])
    values = as_labels(given)
    if (missing := values.isna() & np.logical_not(allow_missing)).any():
        unlabelled = getattr(adata, f"{axis}_names")[missing]
        raise ValueError(
            f"`{axis}[{name!r}]` (from `{argument}`) is missing for {listing(unlabelled)}. Label or drop them."
        )
    return values


def check_discrete(values: pd.Series, source: str, remedy: str) -> None:
    """Refuse measurements as labels; `remedy` tells how to use them as numbers. A categorical is taken at its word."""
    if not is_any_real_numeric_dtype(values := values.infer_objects()):
        return
    times = values.value_counts()
    numbers, n_lone = times.index.to_numpy(float), (times == 1).sum()
    is_fractional = len(numbers) > _MOST_STAGES and (numbers != np.rint(numbers)).any()
    is_count = is_spaced(values) and n_lone > max(_MOST_LONE, _LONE_SHARE * len(numbers))
    if is_fractional or is_count:
        raise ValueError(
            f"{source} is continuous, with {len(numbers):,} values from {numbers.min():.4g} to {numbers.max():.4g}, "
            f"but labels are needed. {remedy} To use it as labels, bin it with `pandas.cut`, or convert it with "
            "`.astype('category')`."
        )


def is_spaced(values: pd.Series) -> bool:
    """Tell whether a column holds three or more numbers that, unlike those of clusters, are not consecutive."""
    if not is_any_real_numeric_dtype(values):
        return False
    numbers = np.unique(values.dropna().to_numpy(float))
    return len(numbers) > 2 and bool((np.diff(numbers) != 1).any())


def as_labels(values: Any) -> pd.Categorical:
    """Return values as a categorical of the strings in use; missing and blank labels have code -1."""
    values = pd.Categorical(values).remove_unused_categories()
    texts = pd.Index([label_text(label) for label in values.categories], dtype=object)
    names = texts[texts.str.strip() != ""].unique()
    return pd.Categorical.from_codes(np.append(names.get_indexer(texts), -1)[values.codes], names)


def crossed(factors: Sequence[pd.Categorical], separator: str) -> pd.Categorical:
    """Label the combinations that occur, in the factors' order. A row that lacks a label in any has none."""
    codes = np.column_stack([factor.codes for factor in factors])
    complete, result = (codes >= 0).all(axis=1), np.full(len(codes), -1)
    distinct, result[complete] = np.unique(codes[complete], axis=0, return_inverse=True)
    parts = [factor.categories[distinct[:, index]] for index, factor in enumerate(factors)]
    names = pd.Index([separator.join(words) for words in zip(*parts, strict=True)], dtype=object)
    with warnings.catch_warnings(action="ignore"):  # about names that already end in a number
        return pd.Categorical.from_codes(result, make_index_unique(names))


def binned(values: pd.Series, n_bins: int) -> pd.Categorical:
    """Label numbers by their value or, if there are more than `n_bins` values, by bins of about equal size."""
    if values.nunique() <= n_bins:
        return as_labels(values)
    ranks = values.rank().to_numpy(float, na_value=np.nan)  # ties stay together
    codes = as_labels(np.floor((ranks - 0.5) * n_bins / values.count())).codes
    ends = values[codes >= 0].groupby(codes[codes >= 0]).agg(["min", "max"]).to_numpy(float)
    names = [" to ".join(dict.fromkeys(f"{end:.3g}" for end in pair)) for pair in ends]
    return pd.Categorical.from_codes(codes, make_index_unique(pd.Index(names, dtype=object), " #"))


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
