"""Find the separator, header and first row of a table, be it a sheet or a file of calls, from its first lines."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .headers import ROW_NAMES, name_key

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "<NA>")
TOTALS = ("total", "totals", "grand total", "sum")
"""What a spreadsheet's last row of sums is called, in lower case."""
NOT_CHROMS = frozenset(map(str.lower, (*MISSING, *TOTALS)))
NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")
"""What looks like a number, with any decimal mark."""
REMARK = re.compile(
    r'^\s*(?:#|"?track\s+\w+=|"?browser\s+(?:position|hide|pack|dense|full|squish)|(?:[\s,;|]|"")*$)',
)
"""A line that is no row: a comment, a genome browser's settings, or nothing but separators."""
QUOTED = r'"(?:[^"]|"")*"'


class Layout(NamedTuple):
    """How a table is laid out."""

    separator: str
    """A space stands for any run of blanks."""
    skip: int
    """The number of lines above the first row of data: titles, remarks and, as the last of them, any header."""
    columns: list[str]
    has_header: bool


def find_layout(lines: Sequence[str], names: Iterable[str] = (), *, header_optional: bool) -> Layout | None:
    """Work out the layout, or return None if all lines are remarks. `names` are some that a header may have."""
    keys = set(map(name_key, names))
    content = [at for at, line in enumerate(lines) if not REMARK.match(line) and not line.startswith('"# ')]
    if not content:
        return None
    separator = _separator([lines[at] for at in content], keys)
    rows = [split(line, separator) for line in lines]
    tail = [rows[at] for at in content[len(content) // 2 :]]  # below any titles
    width = _mode([len(row) for row in tail])
    numeric = [c for c in range(width) if 2 * sum(_is_number(row, c) for row in tail) > len(tail)]

    def filled(at: int) -> int:
        return sum(map(bool, rows[at]))

    def is_wide(at: int) -> bool:
        return filled(at) >= min(width, max(2, width - 1))  # R leaves out the first name

    def is_data(at: int) -> bool:
        numbers = sum(_is_number(rows[at], c) for c in numeric)
        is_sentence = separator == " " and len(rows[at]) != width and numbers < 2
        lacks_numbers = numeric and all(c < len(rows[at]) and rows[at][c] in (*MISSING, ".") for c in numeric)
        return bool(lacks_numbers) or (numbers > 0 and not is_sentence)

    def matches(at: int) -> int:
        fits = is_wide(at) and (at in content or len(rows[at]) <= max(map(len, tail)))
        is_value = header_optional and at in content and is_data(at)
        found = len(keys.intersection(map(name_key, rows[at]))) if fits else 0
        return 0 if is_value and found < 3 else found  # a chromosome can be called "chr"

    def is_late_header(at: int) -> bool:
        """Tell a header below a title as wide as the table from a row that holds a word such as "sample"."""
        named = [c for c, field in enumerate(rows[at]) if name_key(field) in keys]
        if not named or not matches(at) or any(map(NUMBER.fullmatch, rows[at])):
            return False
        recurs = any(row[c : c + 1] == [rows[at][c]] for c in named for row in rows[at + 1 :])
        stands_out = len(named) > 1 or named == [0] or at - 1 not in content
        return stands_out and not recurs

    wide = list(filter(is_wide, content)) or content
    first_full = next((at for at in wide if filled(at) >= width or is_data(at)), wide[0])
    header: int | None = max(range(first_full + 1), key=lambda at: (matches(at), filled(at)))
    if header is not None and not matches(header):
        header = next(filter(is_late_header, range(first_full + 1, len(lines))), None) if keys else None
    if header is None:
        above_data = [at for at in wide if at <= first_full and not is_data(at)]
        if above_data and (numeric or not header_optional):
            header = max(above_data, key=lambda at: len(rows[at])) if numeric else wide[0]
        elif not header_optional:
            header = wide[0]
    if header is None:
        skip = next((at for at in content if is_data(at)), wide[0])
        widest = max(len(rows[at]) for at in content if at >= skip)
        return Layout(separator, skip, [f"column {c + 1}" for c in range(widest)], False)
    columns = _header_names(rows[header], [rows[at] for at in content if at > header])
    return Layout(separator, header + 1, columns, True)


def split(line: str, separator: str, width: int | None = None) -> list[str]:
    """Return a line's trimmed fields, without the empty ones at its end.

    Quotes count only in pairs around a whole field. Others are text: inches, ditto marks, or ``"G1";`` from a GTF.
    """
    fields = line.split(None if separator == " " else separator)
    has_ditto_marks = len(fields) == width and '"' in fields
    if '"' in line and not has_ditto_marks:
        mark = re.escape(separator)
        pattern = rf"({QUOTED}|\S+)\s" if separator == " " else rf"( *{QUOTED} *|[^{mark}]*){mark}"
        fields = re.findall(pattern, line + separator)
    fields = [field.strip() for field in fields]
    if '"' in line:
        fields = [field[1:-1].replace('""', '"').strip() if re.fullmatch(QUOTED, field) else field for field in fields]
    while fields and not fields[-1]:
        fields.pop()
    return fields


def _separator(lines: list[str], keys: set[str]) -> str:
    if stated := re.match(r'"?sep=([\t,;|])', lines[0]):  # as Excel understands it
        return stated[1]

    def support(separator: str) -> int:
        widths = [(re.sub(QUOTED, "", line) if '"' in line else line).count(separator) for line in lines]
        usual = _mode(widths[len(widths) // 2 :])
        return widths.count(usual) if usual else 0

    if support("\t"):
        return "\t"
    if re.match(r"\s*[^\s,;]+ +\d+ +\d+ ", lines[-1]):  # BED12 has commas inside its fields
        return " "
    if support(best := max(";,|", key=support)):
        return best
    is_one_column = any(name_key(line.strip('" ')) in keys for line in lines)
    return "\t" if is_one_column else " "


def _header_names(header: list[str], body: list[list[str]]) -> list[str]:
    header = [header[0].lstrip("# "), *header[1:]]
    if not header[0] and body and max(map(len, body)) < len(header):  # a lone '#' before the names
        header = header[1:]
    if body and 2 * sum(len(row) == len(header) + 1 for row in body) > len(body):
        header = ["", *header]
    return [name or (f"column {c + 1}" if c else ROW_NAMES) for c, name in enumerate(header)]


def _is_number(row: list[str], column: int) -> bool:
    return column < len(row) and NUMBER.fullmatch(row[column]) is not None


def _mode(values: list[int]) -> int:
    counts = Counter(values)
    return max(counts, key=lambda value: (counts[value], value))
