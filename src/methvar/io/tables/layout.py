"""Find the separator, header and first row of a table from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .headers import ROW_NAMES, name_key

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "<NA>")
TOTALS = ("total", "totals", "grand total", "sum")
"""What a spreadsheet's last row of sums is called, in lower case."""
NOT_CHROMS = frozenset(map(str.lower, (*MISSING, *TOTALS)))

_NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")
_REMARK = re.compile(r'\s*"?(#|track\s+\w+=|browser\s+(position|hide|pack|dense|full|squish))')


class Layout(NamedTuple):
    """How a table is laid out. `skip` counts the lines above the first row of data."""

    separator: str
    skip: int
    columns: list[str]
    has_header: bool


def find_layout(lines: Sequence[str], names: Iterable[str], *, header_optional: bool) -> Layout | None:
    """Work out the layout, or return None if there is no row. The line that has most of `names` is the header."""
    keys = set(map(name_key, names))
    content = [at for at, line in enumerate(lines) if line.strip(' \t,;"') and not _REMARK.match(line)]
    if not content:
        return None
    separator = _separator([lines[at] for at in content], keys)
    rows = [_fields(line, separator) for line in lines]
    tail = [rows[at] for at in content[len(content) // 2 :]]
    width = _mode([len(row) for row in tail])
    numeric = [c for c in range(width) if 2 * sum(_is_number(row, c) for row in tail) > len(tail)]

    def is_wide(at: int) -> bool:
        return sum(map(bool, rows[at])) >= min(width, max(2, width - 1))

    def is_data(at: int) -> bool:
        numbers = sum(_is_number(rows[at], c) for c in numeric)
        return numbers >= 2 or (numbers == 1 and is_wide(at) and (separator != " " or len(rows[at]) == width))

    def matches(at: int) -> int:
        fits = is_wide(at) and (at in content or len(rows[at]) <= max(map(len, tail)))
        return len(keys.intersection(map(name_key, rows[at]))) if fits else 0

    first_data = next(filter(is_data, content), len(lines))
    best = max(range(len(lines)), key=matches)
    header: int | None = best
    # A name or two could be a value in a table without a header.
    if matches(best) < (3 if header_optional and best >= first_data else 1):
        above = [at for at in content if at < first_data and is_wide(at)]
        if above and first_data < len(lines):
            header = above[-1]
        elif header_optional:
            header = None
        else:
            header = next(filter(is_wide, content), content[0])
    if header is None:
        skip = first_data if first_data < len(lines) else next(filter(is_wide, content), content[0])
        widest = max(len(rows[at]) for at in content if at >= skip)
        return Layout(separator, skip, [f"column {c + 1}" for c in range(widest)], False)
    columns = _header_names(rows[header], [rows[at] for at in content if at > header])
    return Layout(separator, header + 1, columns, True)


def _separator(lines: list[str], keys: set[str]) -> str:
    def support(separator: str) -> int:
        widths = [len(next(csv.reader([line], delimiter=separator))) for line in lines]
        usual = _mode(widths[len(widths) // 2 :])
        return widths.count(usual) if usual > 1 else 0

    if support("\t"):
        return "\t"
    if re.match(r"\s*[^\s,;]+ +\d+ +\d+ ", lines[-1]):  # BED12 has commas inside its fields
        return " "
    if support(best := max(";,|", key=support)):
        return best
    is_one_column = any(name_key(line.strip('" ')) in keys for line in lines)
    return "\t" if is_one_column else " "


def _fields(line: str, separator: str) -> list[str]:
    """Split a line, without the empty fields at its end."""
    line = line.strip() if separator == " " else line
    fields = [field.strip() for field in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    while fields and not fields[-1]:
        fields.pop()
    return fields


def _header_names(header: list[str], body: list[list[str]]) -> list[str]:
    header = [header[0].lstrip("# "), *header[1:]]
    if not header[0] and body and max(map(len, body)) < len(header):  # a lone '#' before the names
        header = header[1:]
    if body and 2 * sum(len(row) == len(header) + 1 for row in body) > len(body):
        header = ["", *header]
    return [name or (f"column {c + 1}" if c else ROW_NAMES) for c, name in enumerate(header)]


def _is_number(row: list[str], column: int) -> bool:
    return column < len(row) and _NUMBER.fullmatch(row[column]) is not None


def _mode(values: list[int]) -> int:
    counts = Counter(values)
    return max(counts, key=lambda value: (counts[value], value))
