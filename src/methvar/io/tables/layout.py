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
FILE_NAME = re.compile(r"\.[A-Za-z]\w*$")


class Layout(NamedTuple):
    """How a table is laid out."""

    separator: str
    """A space stands for any run of blanks."""
    skip: int
    """The number of lines above the first row of data: titles, remarks and, as the last of them, any header."""
    columns: list[str]
    has_header: bool
    header_line: str = ""
    """The header as written, if it was found in the file."""


def find_layout(lines: Sequence[str], names: Iterable[str] = (), *, header_optional: bool) -> Layout | None:
    """Work out the layout, or return None if all lines are remarks. `names` are some that a header may have."""
    keys = set(map(name_key, names))
    content = [at for at, line in enumerate(lines) if not REMARK.match(line) and not line.startswith('"# ')]
    if not content:
        return None
    separator = _separator([lines[at] for at in content], keys)
    top = _Top(lines, content, separator)
    top.split_commented_names(lines, keys)
    known = {field for field in set().union(*top.rows) if name_key(field) in keys}
    header = top.named_header(known, header_optional=header_optional) if known else None
    if header is None:
        header = top.unnamed_header(header_optional=header_optional)
    if header is None:
        skip = next(filter(top.is_data, content), top.wide[0])
        widest = max(len(top.rows[at]) for at in content if at >= skip)
        return Layout(separator, skip, [f"column {c + 1}" for c in range(widest)], False)
    columns = _header_names(top.padded[header], [top.padded[at] for at in content if at > header])
    return Layout(separator, header + 1, columns, True, lines[header])


class _Top:
    """A table's first lines as fields. `content` numbers those that are no remarks."""

    def __init__(self, lines: Sequence[str], content: list[int], separator: str) -> None:
        self.content, self.separator = content, separator
        self.padded = [all_fields(line, separator) for line in lines]
        self.rows = list(map(_trimmed, self.padded))
        below_titles = content[len(content) // 2 :]
        self.tail = tail = [self.rows[at] for at in below_titles]
        self.width, self.widest = _mode([len(row) for row in tail]), max(len(self.padded[at]) for at in below_titles)
        self.numeric = [c for c in range(self.width) if 2 * sum(_is_number(row, c) for row in tail) > len(tail)]
        self.wide = list(filter(self.is_wide, content)) or content
        full = (at for at in self.wide if len(self.rows[at]) >= self.width or self.is_data(at))
        self.first_full = next(full, self.wide[0])

    def is_wide(self, at: int) -> bool:
        """Tell a line that has enough fields for a header, in which R and pandas leave out the first name."""
        return sum(map(bool, self.rows[at])) >= min(self.width, max(2, self.width - 1))

    def is_data(self, at: int) -> bool:
        """Tell a row, even a damaged one: it has a number, or only missing values, where the others have numbers."""
        row = self.rows[at]
        values = [row[c] for c in self.numeric if c < len(row)]
        n_numbers = sum(NUMBER.fullmatch(value) is not None for value in values)
        is_sentence = self.separator == " " and len(row) != self.width and n_numbers < 2
        return not is_sentence and bool(values) and (n_numbers > 0 or set(values) <= {*MISSING, "."})

    def lists_files(self, column: int) -> bool:
        """Tell a column of file names, above which a known name is no value."""
        return all(column < len(row) and FILE_NAME.search(row[column]) for row in self.tail)

    def split_commented_names(self, lines: Sequence[str], keys: set[str]) -> None:
        """Take the words of a comment such as ``# chr pos N X`` for its fields, whatever separates those of rows."""
        for at, line in enumerate(lines[: self.content[0]]):
            words = line.lstrip("# ").split()
            has_names = sum(name_key(word) in keys for word in words) > 1
            if has_names and len(words) == self.width and self.is_data(self.content[0]):
                self.padded[at] = self.rows[at] = words

    def named_header(self, known: set[str], *, header_optional: bool) -> int | None:
        """Return the line that has `known` names, unless they are values such as "sample"."""

        def named(at: int) -> list[int]:
            row, is_remark = self.rows[at], at not in self.content
            found = [c for c, field in enumerate(row) if field in known]
            has_unnamed_columns = len(found) > 1 and len(self.padded[at]) >= self.width
            is_prose = len(row) > self.widest and (self.separator != "\t" or len(found) < 3)
            if not (self.is_wide(at) or has_unnamed_columns) or (is_remark and (is_prose or at > self.first_full)):
                return []
            is_row = header_optional and not is_remark and self.is_data(at)  # a chromosome can be called "chr"
            return [] if is_row and len(found) < 3 and not any(map(self.lists_files, found)) else found

        def is_header(at: int) -> bool:
            row, found, above = self.rows[at], named(at), [line for line in self.wide if line < at]
            if not found or not above:
                return bool(found)
            # What is above would be a title as wide as the table, so the names must stand out.
            others = [self.rows[line] for line in self.wide[1:] if line != at]
            recurs = any(other[c : c + 1] == [row[c]] for c in found for other in others)
            if recurs or self.is_data(at):
                return False
            is_set_apart = len(above) == 1 and (len(found) > 1 or at - 1 not in self.content)
            return at == self.first_full or found[0] == 0 or len(found) > 2 or is_set_apart

        if early := list(filter(is_header, range(self.first_full + 1))):
            return max(early, key=lambda at: (len(named(at)), at in self.content, len(self.rows[at])))
        return next(filter(is_header, range(self.first_full + 1, len(self.rows))), None)

    def unnamed_header(self, *, header_optional: bool) -> int | None:
        """Return the first line that is as wide as the table, if it has words where the rows have numbers."""
        first = list(filter(None, self.rows[self.wide[0]]))
        if len(first) > 1 and first == list(map(str, range(len(first)))):  # as pandas numbers unnamed columns
            return self.wide[0]
        wordy = [at for at in self.wide if at <= self.first_full and not self.is_data(at)]
        if wordy and self.numeric:
            return wordy[-1]
        return None if header_optional else self.wide[0]


def split(line: str, separator: str, width: int | None = None) -> list[str]:
    """Return `all_fields` without the empty ones at the line's end."""
    return _trimmed(all_fields(line, separator, width))


def all_fields(line: str, separator: str, width: int | None = None) -> list[str]:
    """Return a line's fields, without blanks around them.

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
    return fields


def _trimmed(fields: list[str]) -> list[str]:
    end = len(fields)
    while end and not fields[end - 1]:
        end -= 1
    return fields[:end]


def _separator(lines: list[str], keys: set[str]) -> str:
    if stated := re.match(r'"?sep=([\t,;|])', lines[0]):  # as Excel understands it
        return stated[1]

    unquoted = [re.sub(QUOTED, "", line) if '"' in line else line for line in lines]

    def support(separator: str) -> int:
        widths = [line.count(separator) for line in unquoted]
        usual = _mode(widths[len(widths) // 2 :])
        return widths.count(usual) if usual else 0

    def shows_names(separator: str) -> bool:
        return any(name_key(field) in keys for line in lines if separator in line for field in split(line, separator))

    # Tabs are seldom text, but they are where only another separator sets the header's names apart.
    if support("\t") and (not any(support(other) and shows_names(other) for other in ";,|") or shows_names("\t")):
        return "\t"
    if re.match(r"\s*[^\s,;]+ +\d+ +\d+ ", lines[-1]):  # BED12 has commas inside its fields
        return " "
    if support(best := max(";,|", key=support)):
        return best
    is_one_column = any(name_key(line.strip('" ')) in keys for line in lines)
    return "\t" if is_one_column else " "


def _header_names(header: list[str], body: list[list[str]]) -> list[str]:
    """Name every column. The header and the rows come with the empty fields at their ends."""
    if header[0] == "#" and body and max(map(len, body)) < len(header):  # a lone '#' before the names
        header = header[1:]
    header = [header[0].lstrip("# "), *header[1:]]
    if 2 * sum(len(_trimmed(row)) == len(header) + 1 for row in body) > len(body):  # R leaves out the first name
        header = ["", *header]
    # A row with more fields than the header has a stray separator, and is no sign of an unnamed column.
    header = header[: max(len(_trimmed(row)) for row in [header, *body] if len(row) <= len(header))]
    return [name or (f"column {c + 1}" if c else ROW_NAMES) for c, name in enumerate(header)]


def _is_number(row: list[str], column: int) -> bool:
    return column < len(row) and NUMBER.fullmatch(row[column]) is not None


def _mode(values: list[int]) -> int:
    counts = Counter(values)
    return max(counts, key=lambda value: (counts[value], value))
