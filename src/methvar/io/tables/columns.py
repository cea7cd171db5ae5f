"""Users' annotations as columns of ``obs`` or ``var`` that h5ad and zarr can store, with none lost."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from methvar._logging import logger

LOSSLESS_NUMBER = r"-?(0|[1-9]\d{0,14})(\.\d+([eE][-+]?\d+)?|[eE][-+]\d+)?"
"""Text that an annotation may hold as a number: not ``007``, the well ``1E5``, or more digits than a float has."""
# A column is a path in HDF5 and a folder in zarr, beside the index and zarr's own files.
_UNSAFE_CHARACTER = re.compile(r"[/\\\x00-\x1f]")
_RESERVED = re.compile(r"(?i)[.\s]*|_index|zarr\.json|\.z(array|attrs|group|metadata)")
_LONGEST_NAME = 240  # in bytes; file systems allow 255


def storable(annotations: pd.DataFrame) -> pd.DataFrame:
    """Return the columns under safe and distinct names, with whole numbers as int64 and odd objects as text."""
    return beside(annotations, {})


def beside(annotations: pd.DataFrame, own: Mapping[str, Any]) -> pd.DataFrame:
    """Add a reader's `own` columns to `storable` annotations, which make way by taking another name."""
    added = pd.DataFrame(own, index=annotations.index, copy=False)
    kept = [
        (str(name), values)
        for name, values in annotations.items()
        if not (name in added and np.array_equal(values.astype(str), added[name].astype(str)))
    ]
    columns = {}
    for (given, values), name in zip(kept, safe_names([name for name, _ in kept], taken=own), strict=True):
        if name != given:
            logger.warning("The column %r is called %r, since its name is taken or cannot be saved.", given, name)
        columns[name] = _storable_values(values)
    return pd.DataFrame(columns, index=annotations.index, copy=False).assign(**own)


def stacked(parts: Sequence[pd.Series], written: Mapping[str, str] | None = None) -> pd.Series:
    """Join the parts of a column that several sheets typed, each by itself, so that a label stays one label.

    Where one sheet's ``1`` became a number, or its ``TRUE`` a boolean, and another's stayed text, the text is kept.
    `written` is the text that numbers and booleans had, by row name, as far as it is known.
    """
    written = written or {}
    if typed := [part for part in parts if part.notna().any()]:  # a blank column has no type of its own
        parts = [part if part.notna().any() else typed[0].iloc[:0].reindex(part.index) for part in parts]
    joined = pd.concat(parts)  # categories follow the first
    # 1.1 and 1.10 are two labels, whereas 1.0 and 0,5 are how some programs write 1 and 0.5.
    texts = {label.lower().replace(",", ".").removesuffix(".0") for label in written.values()}
    merges_labels = len(set(map(_meaning, texts))) < len(texts)
    if joined.dtype != object and len({part.dtype.kind == "b" for part in parts}) == 1 and not merges_labels:
        return joined
    parts = [pd.Series([written.get(*item) for item in part.items()], part.index, object) for part in parts]
    labels = [label for part in parts for label in part.dropna().unique() if isinstance(label, str)]
    spelling = {_meaning(label): label for label in sorted(labels, key=len, reverse=True)}  # the shortest wins

    def text(value: object) -> str:
        if isinstance(value, str) and value.lower() not in ("true", "false"):
            return value
        return spelling.get(_meaning(str(value)), str(value).removesuffix(".0"))

    return pd.concat([part.astype(object).map(text, "ignore") for part in parts])


def _meaning(label: str) -> float | str:
    return float(label) if re.fullmatch(LOSSLESS_NUMBER, label) else label.lower()


def safe_names(names: Sequence[str], *, taken: Collection[str] = ()) -> list[str]:
    """Return names that can be saved, and that differ from each other and from `taken` in more than letter case.

    Case is not enough, since zarr would merge such columns on macOS and Windows. Where names meet, one that needed no
    change keeps its name, and one in lower case before others; the rest are numbered ``_2``, ``_3`` and so on.
    """
    safe = list(map(_safe_name, names))
    used, clashing = {name.casefold() for name in taken}, []
    for at in sorted(range(len(names)), key=lambda at: (safe[at] != names[at], not names[at].islower())):
        if safe[at].casefold() in used:
            clashing.append(at)
        used.add(safe[at].casefold())
    for at in clashing:
        number = 2
        while f"{safe[at]}_{number}".casefold() in used:
            number += 1
        safe[at] = f"{safe[at]}_{number}"
        used.add(safe[at].casefold())
    return safe


def _safe_name(name: str) -> str:
    name = _UNSAFE_CHARACTER.sub("_", name).encode()[:_LONGEST_NAME].decode(errors="ignore")
    return f"column{name.strip()}".replace(".", "_") if _RESERVED.fullmatch(name) else name


def _storable_values(values: pd.Series) -> pd.Series:
    if values.dtype == object and pd.api.types.infer_dtype(values, skipna=False) != "string":
        values = values.infer_objects()
    if values.dtype.kind in "iu":
        wide = np.int64 if isinstance(values.dtype, np.dtype) else pd.Int64Dtype()
        return values if values.dtype == wide or (values > np.iinfo(np.int64).max).any() else values.astype(wide)
    if values.dtype.kind in "bf":
        return values
    if isinstance(values.dtype, pd.CategoricalDtype):
        labels = values.cat.categories
        if labels.dtype.kind in "biuf" or labels.inferred_type == "string":
            return values
        if labels.map(str).is_unique:
            return values.cat.rename_categories(labels.map(str))
    elif values.notna().all() and pd.api.types.infer_dtype(values) == "string":
        return values.astype(object)
    return values.astype(object).map(str, na_action="ignore").astype("category")
