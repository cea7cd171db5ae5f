"""Whether a table's starts count from 0 or from 1, decided alike for every reader."""

import re
from collections.abc import Mapping, Sequence

import pandas as pd

from .headers import ROW_NAMES

LIBRARY = re.compile(r"(?i:(?<![a-z])(?:ip|input)(?![a-z]))|(?<=[a-z])(?:IP|Input)(?![a-z])")
"""What marks a column of MeRIP-seq counts: a word of its own in any letter case, or as in "ctrlInput"."""
WIDTHS = ("width", "length")
# The first columns of tools that count from 1: featureCounts with its SAF, and TRESS.
_ONE_BASED = (["geneid", "chr", "start", "end"], ["chr", "start", "end", "strand", "summit"])


def starts_from_zero(frame: pd.DataFrame, columns: Sequence[str], place: Mapping[str, str]) -> bool | None:
    """Return what a table shows about its origin, or None if it shows nothing.

    `frame` holds its rows, `columns` is its whole header, and `place` names its ``chrom``, ``start`` and ``end``.
    """
    start, end = frame[place["start"]], frame[place["end"]]
    if pd.api.types.is_numeric_dtype(start) and pd.api.types.is_numeric_dtype(end):
        for name in frame.select_dtypes("number"):
            if name.lower() in WIDTHS and (excess := set(frame[name] - (end - start))) in ({0}, {1}):
                return excess == {0}
    header = [name.lower() for name in columns if name != ROW_NAMES]
    if any(header[: len(first)] == first for first in _ONE_BASED):
        return False
    if place["chrom"].lower() == "chrom" or place["start"].lower() == "chromstart" or (start == 0).any():
        return True
    return None


def has_libraries(columns: Sequence[str]) -> bool:
    """Tell a table of IP and input counts, which as a rule counts from 1, from one of regions, which follows BED."""
    return len({word.lower() for name in columns for word in LIBRARY.findall(name)}) == 2


def unknown_origin(path: object, reader: str) -> ValueError:
    """Return the question for a table that another reader would take the other way."""
    return ValueError(
        f"{path} does not show whether its starts count from 0, as in BED, or from 1, as in Bioconductor. Call its "
        f"column of starts 'chromStart' if from 0, or pass `zero_based=True` or `False` to `methvar.io.{reader}`."
    )
