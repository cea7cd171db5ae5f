"""From paths, a folder, a glob or a sample sheet to named cells, each with its files."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import NamedTuple, TypeAlias

import pandas as pd

from methvar._checks import check_unused, listing
from methvar._logging import logger
from methvar._paths import StrPath, as_path
from methvar.genome.contexts import context_pattern, overlap
from methvar.io.tables.columns import safe_names
from methvar.io.tables.headers import HEADERS, find_column, name_key
from methvar.io.tables.layout import MISSING
from methvar.io.tables.sheet import check_files, read_sheet
from methvar.io.tables.text import Table, open_table

from .candidates import Stated, recognise
from .head import NotCalls, read_head
from .names import OWN_SUFFIXES, SUFFIXES, FileName, cell_names, extension, read_names, split_name, stated_context
from .repeats import repeat_error

Files: TypeAlias = StrPath | Iterable[StrPath] | Mapping[str, StrPath | Iterable[StrPath]] | pd.DataFrame

_FILE_HEADERS = [header for headers in HEADERS["call files"].values() for header in headers]
_LISTED = re.compile(rf"(?i)\.({SUFFIXES})$")
_ASIDE = re.compile(r"(?i)(readme|source|cells|samples|(sample[_-]?)?sheet|metadata|regions)\.(txt|tsv|csv|bed)$")
# Columns of a sheet that describe a file. Any other that differs among a cell's rows shows that they are several cells.
_OF_A_FILE = re.compile(
    "(n|seq|sequencing|library)?(lane|run|flowcell|chr|chrom|chromosome|part|mate|reads?|layout|file|md5|md5sum)"
    "(id|name|number|count|size)?"
)


class CallFile(NamedTuple):
    """A file of calls, by its absolute path, and the context that its name or the user gives it."""

    path: Path
    context: str | None
    chrom: str | None = None
    """The one chromosome that it must hold, if that is why it was joined to others."""


class Cell(NamedTuple):
    """A cell's unique name and its files, which hold different contexts, chromosomes or reads."""

    name: str
    files: tuple[CallFile, ...]


class Listed(NamedTuple):
    """The cells of a call, in order, and their annotations."""

    cells: list[Cell]
    obs: pd.DataFrame
    obs_text: dict[str, dict[str, str]]
    """The text that numbers and booleans had in a sheet on disk, by column and cell."""


def resolve_cells(files: Files, *, file_context: str | None = None, layout: Stated | None = None) -> Listed:
    """Find the cells. Missing files and cells listed twice are refused."""
    if isinstance(files, Mapping):
        rows = pd.DataFrame({"cell": list(files), "path": list(map(_as_list, files.values()))}).explode("path")
        return _sheet_cells(rows, file_context, is_mapping=True)
    if isinstance(files, pd.DataFrame):
        return _sheet_cells(files, file_context)
    if isinstance(files, str | os.PathLike) and (sheet := _lone_sheet(as_path(files), layout)):
        return _sheet_cells(sheet, file_context)
    paths = [path for item in _as_list(files) for path in _expand(as_path(item), layout)]
    if not paths:
        raise ValueError("`files` is empty. Give paths, a folder, a glob or a sample sheet.")
    check_files(paths, source="`files`")
    named = read_names(_absolute(paths), cells=None, one_context=bool(file_context))
    found = [_with_context(file, file_context) for file in named]
    cells = _grouped(cell_names(found), found, stated=False)
    return Listed(cells, pd.DataFrame(index=pd.Index([cell.name for cell in cells])), {})


def natural_key(text: object) -> list[tuple[str, int]]:
    """Return a key that sorts ``cell2`` before ``cell10``."""
    return [(word, int(number or -1)) for word, number in re.findall(r"(\D*)(\d*)", str(text))]


def lists_files(path: Path) -> bool:
    """Tell a sample sheet from other tables."""
    return _open_sheet(path).find(*_FILE_HEADERS) is not None


def _as_list(paths: StrPath | Iterable[StrPath]) -> list[StrPath]:
    return list(paths) if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths]


def _sheet_cells(files: Table | pd.DataFrame, file_context: str | None, *, is_mapping: bool = False) -> Listed:
    sheet = read_sheet(files, files=HEADERS["call files"], names=HEADERS["cells"]["name"])
    rows, stated = sheet.obs, [None] * len(sheet.obs)
    if column := find_column(rows.columns, ["context"], source=sheet.source):
        stated = [None if pd.isna(value) else value for value in rows.pop(column)]
    paths = [listed[row] for row in range(len(rows)) for listed in sheet.files.values()]
    contexts = [role or context for context in stated for role in sheet.files]
    if all(contexts):
        check_unused(resolve_cells, f"where {sheet.source} gives each file's context", file_context=file_context)
    owners = sheet.names and [name for name in sheet.names for _ in sheet.files]
    named = read_names(_absolute(paths), cells=owners, one_context=bool(file_context))
    found = [_with_context(file, context or file_context) for file, context in zip(named, contexts, strict=True)]
    names = sheet.names or cell_names(found[:: len(sheet.files)])
    is_stated = _names_cells(files)
    if owners and not is_stated:
        _check_one_cell(owners, found, sheet.source)
    cells = _grouped([name for name in names for _ in sheet.files], found, stated=is_stated)
    obs = _cell_annotations(rows.set_axis(names), cells, sheet.source)
    if not is_mapping and obs.columns.equals(rows.columns):  # no column tells a cell's files apart
        _warn_of_namesakes(cells, sheet.source)
    return Listed(cells, obs, _as_written(files, names, obs) if isinstance(files, Table) else {})


def _as_written(sheet: Table, names: list[str], obs: pd.DataFrame) -> dict[str, dict[str, str]]:
    typed = obs.select_dtypes(["number", "bool"])
    if typed.empty:
        return {}
    text = sheet.read(dict.fromkeys(sheet.columns, "optional")).astype(object)
    text.columns = safe_names(sheet.columns)
    by_cell = text.mask(text.isin(MISSING)).groupby(pd.Index(names)).first()
    return {name: by_cell[name].dropna().to_dict() for name in typed if name in by_cell}


def _names_cells(sheet: Table | pd.DataFrame) -> bool:
    """Tell whether a sheet's names are surely of cells. A sample has many cells, and barcodes recur."""
    column = find_column(list(map(str, sheet.columns)), HEADERS["cells"]["name"], source="the sample sheet")
    if column is None and isinstance(sheet, pd.DataFrame) and pd.api.types.is_string_dtype(sheet.index):
        column = str(sheet.index.name)
    return name_key(column or "") in ("cell", "cellid", "cellname")


def _check_one_cell(names: list[str], files: list[FileName], source: str) -> None:
    """Refuse to add up files that only a sample's name joins, and not their own."""
    for name, own in _by_name(names, files).items():
        for first, second in combinations(own, 2):
            if (first.folders, first.cell) != (second.folders, second.cell) and _same_context(first, second):
                raise ValueError(
                    f"{name!r} is listed twice in {source}, with {first.path} and {second.path}. Add a column 'cell' "
                    "that names each file's cell; files with the same name there are added up."
                )


def _warn_of_namesakes(cells: list[Cell], source: str) -> None:
    """Point out files such as ``plate1/A1.cov`` and ``plate2/A1.cov``, which can be two runs or two cells."""
    pairs = ((cell.name, *pair) for cell in cells for pair in combinations(cell.files, 2))
    alike = {name: (a.path, b.path) for name, a, b in pairs if a.path.name == b.path.name and _same_context(a, b)}
    if alike:
        logger.warning(
            "Files of the same name in different folders, such as %s and %s, are added up for %s. If they are "
            "different cells, give them different names in %s. If not, a column such as 'run' says so.",
            *next(iter(alike.values())),
            listing(alike),
            source,
        )


def _cell_annotations(rows: pd.DataFrame, cells: list[Cell], source: str) -> pd.DataFrame:
    """Return a row per cell. Files are added up only if their rows describe the same cell."""
    if rows.index.is_unique:
        return rows
    added = [cell.name for cell in cells if any(_same_context(*pair) for pair in combinations(cell.files, 2))]
    differs = rows[rows.index.isin(added)].groupby(level=0).nunique() > 1
    varying = list(differs.columns[differs.any()])
    for column in varying:
        if not _OF_A_FILE.fullmatch(name_key(column)):
            raise ValueError(
                f"The cell {differs[column].idxmax()!r} is listed twice in {source}, with different values of "
                f"{column!r}. Give different cells different names or, if the files are of one cell, drop the column."
            )
    return rows.drop(columns=varying).groupby(level=0, sort=False).first()


def _open_sheet(path: Path) -> Table:
    """Open a table, and name the columns of ALLCools' table of cells, which has no header."""
    table = open_table(path, names=_FILE_HEADERS, header_optional=True)
    if table.has_header or len(table.columns) != 2 or not _LISTED.search(table.head(1).item(0, 1) or ""):
        return table
    names = dict(zip(table.columns, ["cell", "path"], strict=True))
    return replace(table, columns=list(names.values()), rows=table.rows.rename(names))


def _lone_sheet(path: Path, layout: Stated | None) -> Table | None:
    """Open a file if it is a sample sheet, and not calls. A table of cells that lists no files is refused."""
    if not path.is_file() or re.search(rf"(?i)\.({OWN_SUFFIXES}|bedgraph|bed)\b", path.name):
        return None
    try:
        if (table := _open_sheet(path)).find(*_FILE_HEADERS):
            return table
        if table.find("cell", "cell_id", "sample"):
            table.require("path", "file", remedy="A sample sheet needs one that lists each cell's file.")
    except ValueError:
        if not _has_calls(path, layout, if_empty=True):
            raise
    return None


def _expand(path: Path, layout: Stated | None) -> list[Path]:
    if path.is_dir():
        found = _call_files(path, "*", layout) or _call_files(path, "**/*", layout)
        if not found:
            raise ValueError(f"The folder {path} holds no files of calls with counts. List the files themselves.")
    elif not path.exists() and glob.has_magic(str(path)):
        matches = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207 (the pattern may be absolute)
        found = [match for match in matches if match.suffix not in (".tbi", ".csi", ".idx") and not match.is_dir()]
        if not found:
            raise FileNotFoundError(f"No file matches {path}. Check the pattern.")
    else:
        return [path]
    return sorted(found, key=natural_key)


def _call_files(folder: Path, pattern: str, layout: Stated | None) -> list[Path]:
    """Pick the calls from a folder. One ending is kept or left out whole, so that a damaged cell is not missed."""
    by_ending = defaultdict(list)
    for name in glob.glob(pattern, root_dir=folder, recursive=True):  # noqa: PTH207 (this follows links to folders)
        if _LISTED.search(name) and not (path := folder / name).is_dir():
            by_ending[split_name(path.name)[1].removesuffix(".gz")].append(path)
    found, others = [], []
    for ending, group in by_ending.items():
        if re.search(f"(?i){OWN_SUFFIXES}", ending) or any(_has_calls(path, layout) for path in group):
            found += [path for path in group if not _ASIDE.match(path.name) or _has_calls(path, layout)]
        else:
            others += [path.name for path in group]
    # Stated columns fit almost any table, so only likeness to the others tells calls from a file of peaks.
    kinds = {_kind(path): path.name for path in found if layout and layout.columns}
    kinds.pop(None, None)
    if len(kinds) > 1:
        raise ValueError(
            f"The folder {folder} has files of several kinds that fit `columns`, such as {listing(kinds.values())}. "
            "Pick the calls with a pattern such as 'folder/cell*.tsv', or list them."
        )
    if others:
        logger.warning("Left out files that hold no calls with counts: %s.", listing(sorted(others)))
    return found


def _kind(path: Path) -> tuple[object, ...] | None:
    """Return what the tables of one tool share: the extension, the width, and any header less the cell's name."""
    if (head := read_head(path)) is None:
        return None
    cell = re.escape(split_name(path.name)[0].lower())
    header = [re.sub(rf"^{cell}[._]|[._]{cell}$", "", name) for name in head.header]
    return extension(path), len(head.values), *header


def _has_calls(path: Path, layout: Stated | None = None, *, if_empty: bool = False) -> bool:
    try:
        return recognise(path, layout) is not None or if_empty
    except NotCalls:
        return False
    except (ValueError, FileNotFoundError):  # the reader will say what is wrong
        return True


def _absolute(paths: list[Path]) -> list[Path]:
    return [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100 (following a link would change the name)


def _with_context(file: FileName, stated: str | None) -> FileName:
    return replace(file, context=stated_context(stated)) if stated else file


def _by_name(names: list[str], files: list[FileName]) -> dict[str, list[FileName]]:
    grouped = defaultdict(list)
    for name, file in zip(names, files, strict=True):
        grouped[name].append(file)
    return grouped


def _grouped(names: list[str], files: list[FileName], *, stated: bool) -> list[Cell]:
    grouped, cells = _by_name(names, files), []
    for name, own in grouped.items():
        for first, second in combinations(own, 2):
            if _same_reads(first, second, stated=stated) and _same_context(first, second):
                raise repeat_error(first.path, second.path, name)
        by_chrom = not stated and len({file.chrom for file in own}) > 1
        cells.append(Cell(name, tuple(CallFile(f.path, f.context, f.chrom if by_chrom else None) for f in own)))
    if len(grouped) < len(files):
        logger.info("The %d files belong to %d cells.", len(files), len(grouped))
    return cells


def _same_context(first: CallFile | FileName, second: CallFile | FileName) -> bool:
    contexts = [first.context or "CG", second.context or "CG"]
    return contexts.count("GpC") != 1 and overlap(*map(context_pattern, contexts))


def _same_reads(first: FileName, second: FileName, *, stated: bool) -> bool:
    """Tell whether two files of a cell are, by their names, two forms of one result, such as a report and its cov."""
    if first.chrom and second.chrom and first.chrom != second.chrom:
        return False
    if not stated:
        return first.reads == second.reads or (first.folders, first.library) != (second.folders, second.library)
    is_paired_end = ["_pe." in file.path.name for file in (first, second)]
    return (first.reads, first.path.parent, is_paired_end[0]) == (second.reads, second.path.parent, is_paired_end[1])
