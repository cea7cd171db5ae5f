"""The first rows of a file of calls, split into fields."""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from math import isfinite
from pathlib import Path

import numpy as np

from methvar.io.tables.headers import HEADERS, ROW_NAMES
from methvar.io.tables.layout import NUMBER, REMARK, Layout, find_layout, split
from methvar.io.tables.lines import first_lines, reading, top_lines

_HEAD_ROWS = 30
NAMED_BY_HEADER = ("scnmt", "dss", "methylkit")
"""The formats whose header names their columns."""
_NAMES = [name for kind in (*NAMED_BY_HEADER, "regions") for names in HEADERS[kind].values() for name in names]
_BEDMETHYL_TABS = 9  # older versions of modkit put spaces between the later columns


class NotCalls(ValueError):
    """The file is readable text, but holds no calls with counts."""


@dataclass(frozen=True)
class Head:
    """Where a file's rows are, and the first of them."""

    path: Path
    source: Path | bytes
    """The path, or its text if that had to be converted."""
    separator: str
    skip: int
    """The number of lines above the first row."""
    quoted: bool
    numbered: bool
    """Whether R or pandas put row numbers in a first column, which `header` and `rows` leave out."""
    header: list[str]
    """In lower case, and empty if there is none."""
    track: str
    """The track line, if any."""
    rows: list[list[str]]

    @cached_property
    def values(self) -> np.ndarray:
        """The fields as columns x rows of numbers, with NaN for anything else."""
        return np.array([list(map(_number, column)) for column in zip_longest(*self.rows, fillvalue="")])


def read_head(path: Path, n_rows: int = _HEAD_ROWS) -> Head | None:
    """Return the start of a file, or None if it has no rows."""
    with reading(path):
        lines, source = first_lines(path, n_rows)
    if (layout := find_layout(top_lines(lines, _HEAD_ROWS), _NAMES, header_optional=True)) is None:
        return None
    body = [line for line in lines[layout.skip :] if not REMARK.match(line)]
    if not any(_n_numbers(line, layout.separator) >= 2 for line in body):
        content = [line for line in lines if not REMARK.match(line)]
        if not content or (len(content) == 1 and re.match(r'(?i)"?chr\w*\W+(pos|start|chr)', content[0])):
            return None
        raise NotCalls(
            f"{path} holds no calls with counts: it begins {content[0][:80]!r}. Give calls as plain or gzipped "
            "text, or a sample sheet with the column 'path'."
        )
    _check_nothing_skipped(path, lines, layout)
    is_mixed = body[0].count("\t") == _BEDMETHYL_TABS and " " in body[0].rpartition("\t")[2].strip()
    separator = " " if is_mixed else layout.separator
    rows = [split(line, separator) for line in body]
    header = [name.lower() for name in layout.columns] if layout.has_header else []
    numbered = header[:1] == [ROW_NAMES] and len(rows) == len({row[0] for row in rows})
    if numbered:
        rows, header = [row[1:] for row in rows], header[1:]
    track = next((line for line in lines[: layout.skip] if line.lower().startswith("track")), "")
    return Head(path, source, separator, layout.skip, '"' in body[0], numbered, header, track, rows)


def _number(field: str) -> float:
    try:
        number = float(field.replace(",", "."))
    except ValueError:
        return np.nan
    return number if isfinite(number) else np.nan


def _n_numbers(line: str, separator: str) -> int:
    return sum(bool(NUMBER.fullmatch(field)) for field in split(line, separator)[1:])


def _check_nothing_skipped(path: Path, lines: list[str], layout: Layout) -> None:
    """Refuse a damaged first row, such as one with ``#N/A`` for its chromosome, which would pass for a remark."""
    for at, line in enumerate(lines[: layout.skip]):
        is_as_wide = len(split(line, layout.separator)) == len(layout.columns)
        if is_as_wide and not line.startswith("# ") and _n_numbers(line, layout.separator) >= 2:
            raise ValueError(f"{path}, line {at + 1}: {line[:120]!r} is not a valid row. Mend or remove it.")
