"""Sample sheets: a row per cell or library, with its files and annotations."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from methvar._checks import listing
from methvar._paths import StrPath, as_path

from .columns import storable
from .headers import HEADERS, find_column
from .text import Kind, Table, open_table


class Sheet(NamedTuple):
    """A sample sheet, row by row."""

    source: str
    """What to call the sheet in messages."""
    files: dict[str, list[Path]]
    """The existing files of each role that the sheet has a column for."""
    names: list[str] | None
    """The rows' names, if the sheet has them. They may repeat."""
    obs: pd.DataFrame
    """The other columns, typed, with rows numbered from 0."""


def read_sheet(
    sheet: StrPath | Table | pd.DataFrame, *, files: Mapping[str, Sequence[str]], names: Sequence[str]
) -> Sheet:
    """Read a sample sheet, and check that every file exists and is listed once.

    `files` gives, for each role, the headers that its column may have; at least one role must be present. `names` are
    the headers that the column of names may have, best first. Relative paths start from the sheet's folder or, for a
    DataFrame, the working folder.
    """
    headers = [header for options in files.values() for header in options]
    if isinstance(sheet, pd.DataFrame):
        source, folder = "the sample sheet", Path()
        frame = sheet.rename(columns=str).reset_index(drop=True)
        columns = list(frame.columns)
    else:
        table = sheet if isinstance(sheet, Table) else open_table(sheet, names=[*headers, *names])
        source, folder, columns = str(table.path), table.path.parent, table.columns

    roles = {role: found for role, options in files.items() if (found := find_column(columns, options, source=source))}
    if not roles:
        raise ValueError(f"No column of {source} lists files: it has {listing(columns)}. Call one {listing(headers)}.")
    name_column = find_column(columns, names, source=source)
    identifiers = [*roles.values(), *([name_column] if name_column else [])]
    if not isinstance(sheet, pd.DataFrame):
        kinds: dict[str, Kind] = {column: "text" if column in identifiers else "guess" for column in columns}
        frame = table.read(kinds)
    elif frame.empty or frame[identifiers].isna().any(axis=None):
        raise ValueError(f"The sample sheet is empty or has gaps in {listing(identifiers)}. Fill or drop those rows.")

    paths = {role: [folder / as_path(value) for value in frame[column]] for role, column in roles.items()}
    check_files([path for listed in paths.values() for path in listed], source=source)
    row_names = [str(name) for name in frame[name_column]] if name_column else None
    if row_names is None and isinstance(sheet, pd.DataFrame) and pd.api.types.is_string_dtype(sheet.index):
        row_names = list(sheet.index)
    return Sheet(source, paths, row_names, storable(frame.drop(columns=identifiers)))


def read_annotations(path: StrPath) -> pd.DataFrame:
    """Read a table that has a header and a row per cell, indexed by the names in its first column."""
    table = open_table(path, names=HEADERS["cells"]["name"])
    name, *others = table.columns
    annotations = table.read({name: "text", **dict.fromkeys(others, "guess")}).set_index(name)
    if annotations.index.has_duplicates:
        repeated = annotations.index[annotations.index.duplicated()]
        raise ValueError(f"{path} lists {listing(repeated)} more than once. Keep one row for each cell.")
    return storable(annotations)


def check_files(paths: Sequence[Path], *, source: str) -> None:
    """Refuse files that are missing, or listed twice under any spelling, before any is read."""
    if missing := [path for path in paths if not path.is_file()]:
        raise FileNotFoundError(f"Files listed in {source} do not exist: {listing(missing)}. Correct or remove them.")
    repeated = pd.Index([str(path.resolve()) for path in paths]).duplicated()
    if repeated.any():
        twice = dict.fromkeys(path for path, again in zip(paths, repeated, strict=True) if again)
        raise ValueError(f"Files are listed twice in {source}: {listing(twice)}. List each once.")
