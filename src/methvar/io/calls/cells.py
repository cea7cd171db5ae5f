"""From paths, a folder, a glob or a sample sheet to named cells, each with its files."""

import glob
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from itertools import combinations
from pathlib import Path
from typing import NamedTuple, TypeAlias

import pandas as pd

from methvar._checks import check_unused, listing
from methvar._logging import logger
from methvar._paths import StrPath, as_path
from methvar.genome.contexts import context_name, context_pattern, overlap
from methvar.io.tables.headers import HEADERS, find_column
from methvar.io.tables.sheet import check_files, read_sheet
from methvar.io.tables.text import Table, open_table

from .formats import NotCalls, recognise

Files: TypeAlias = StrPath | Iterable[StrPath] | Mapping[str, StrPath] | pd.DataFrame

_FILE_HEADERS = [header for headers in HEADERS["call files"].values() for header in headers]
_OWN_SUFFIXES = "cov|allc|cgmap|bedmethyl|methylkit"
_SUFFIXES = f"{_OWN_SUFFIXES}|bedgraph|bed|tsv|txt|csv|tab|gz|bgz"
_LISTED = re.compile(rf"(?i)\.({_SUFFIXES})$")
# What tools add to a cell's name, context included.
_ENDING = re.compile(
    rf"(\.(?i:{_SUFFIXES}|bismark|zero|deduplicated|myCpG)|[._]bismark(_bt2|_hisat2)?(_pe)?|\.merged_CpG_evidence"
    r"|[._-](?i:nome|allc|(cpg|gpc|chg|chh)(_report)?|cx_report)"
    r"|[._-](CG|CH|CX|GCH|HCG|WCG)|\.(cg|ch|cx))+$"
)
_BEGINNING = re.compile(r"^(allc_|(Non_CpG|CpG|CHG|CHH)_context_)")
_CONTEXT = re.compile(r"(?:^|[._-])((?i:non_cpg|cpg|gpc|chg|chh)|CX)(?=[._-]|$)")
_SHORT_CONTEXT = re.compile(r"(?i)[._-](CG|CH|CX|GCH|HCG|WCG)(?=\.|$)")
_FOLDER = re.compile(r"(?i:(cpg|gpc|chg|chh)(_level|_calls)?)|(CG|CH|CX|acc)|met")
_ASIDE = re.compile(r"(?i)(readme|source|cells|samples|(sample[_-]?)?sheet|metadata|regions)\.(txt|tsv|csv|bed)$")
_MEANING = {"NON_CPG": "CH", "CX": "any", "HCG": "CG", "WCG": "CG", "ACC": "GpC"}


class CallFile(NamedTuple):
    """A file of calls, by its absolute path, and the context that its name or the user gives it."""

    path: Path
    context: str | None


class Cell(NamedTuple):
    """A cell's unique name and its files, which hold different contexts."""

    name: str
    files: tuple[CallFile, ...]


def resolve_cells(files: Files, *, file_context: str | None = None) -> tuple[list[Cell], pd.DataFrame]:
    """Return the cells, in order, and their ``obs``. Missing files and cells listed twice are refused."""
    if isinstance(files, Mapping):
        files = pd.DataFrame({"cell": list(files), "path": list(files.values())})
    if isinstance(files, str | os.PathLike):
        files = as_path(files)
    names, annotations = None, None
    if isinstance(files, pd.DataFrame) or (isinstance(files, Path) and _is_sheet(files)):
        sheet = read_sheet(files, files=HEADERS["call files"], names=HEADERS["cells"]["name"])
        annotations, stated = sheet.obs, [None] * len(sheet.obs)
        if column := find_column(annotations.columns, ["context"], source=sheet.source):
            stated = [None if pd.isna(value) else value for value in annotations.pop(column)]
        rows = [
            [(paths[row], role or stated[row]) for role, paths in sheet.files.items()] for row in range(len(stated))
        ]
        if all(context for row in rows for _, context in row):
            check_unused(resolve_cells, f"where {sheet.source} gives each file's context", file_context=file_context)
        names = sheet.names
    else:
        items = [files] if isinstance(files, Path) else list(files)
        paths = [path for item in items for path in _expand(as_path(item))]
        if not paths:
            raise ValueError("`files` is empty. Give paths, a folder, a glob or a sample sheet.")
        check_files(paths, source="`files`")
        rows = [[(path, None)] for path in paths]

    listed = [[_call_file(path, context or file_context) for path, context in row] for row in rows]
    names = names or file_names([row[0].path for row in listed])
    grouped: dict[str, list[CallFile]] = defaultdict(list)
    for name, row in zip(names, listed, strict=True):
        grouped[name] += row
    cells = [_cell(name, found) for name, found in grouped.items()]
    if annotations is None:
        return cells, pd.DataFrame(index=pd.Index(list(grouped)))
    obs = annotations.set_axis(names)
    return cells, obs[~obs.index.duplicated()].copy()


def natural_key(text: object) -> list[tuple[str, int]]:
    """Return a key that sorts ``cell2`` before ``cell10``."""
    return [(word, int(number or -1)) for word, number in re.findall(r"(\D*)(\d*)", str(text))]


def lists_files(path: Path) -> bool:
    """Tell a sample sheet from other tables."""
    return _as_sheet(path).find(*_FILE_HEADERS) is not None


def _as_sheet(path: Path) -> Table:
    return open_table(path, names=_FILE_HEADERS, header_optional=True)


def _is_sheet(path: Path) -> bool:
    """Tell a sample sheet from calls. A table of cells that lists no files is refused."""
    if not path.is_file() or re.search(rf"(?i)\.({_OWN_SUFFIXES}|bedgraph|bed)\b", path.name):
        return False
    if _has_calls(path, if_empty=True):
        return False
    if lists_files(path):
        return True
    if (table := _as_sheet(path)).find("cell", "cell_id", "sample"):
        table.require("path", "file", remedy="A sample sheet needs one that lists each cell's file.")
    return False


def _expand(path: Path) -> list[Path]:
    if path.is_dir():
        found = _call_files(path, "*") or _call_files(path, "**/*")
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


def _call_files(folder: Path, pattern: str) -> list[Path]:
    """Pick the calls from a folder. One ending is kept or left out whole, so that a damaged cell is not missed."""
    by_ending = defaultdict(list)
    for name in glob.glob(pattern, root_dir=folder, recursive=True):  # noqa: PTH207 (this follows links to folders)
        if _LISTED.search(name) and not (path := folder / name).is_dir():
            by_ending[_split(path.name)[1].removesuffix(".gz")].append(path)
    found, others = [], []
    for ending, group in by_ending.items():
        if re.search(f"(?i){_OWN_SUFFIXES}", ending) or any(map(_has_calls, group)):
            found += [path for path in group if not _ASIDE.match(path.name) or _has_calls(path)]
        else:
            others += [path.name for path in group]
    if others:
        logger.warning("Left out files that hold no calls with counts: %s.", listing(sorted(others)))
    return found


def _has_calls(path: Path, *, if_empty: bool = False) -> bool:
    try:
        return recognise(path) is not None or if_empty
    except NotCalls:
        return False
    except (ValueError, FileNotFoundError):  # the reader will say what is wrong
        return True


def _split(name: str) -> tuple[str, str]:
    """Return a file's name without what tools add to it, and its ending."""
    ending = _ENDING.search(name)
    stem = name[: ending.start()] if ending and ending.start() else name
    return _BEGINNING.sub("", stem) or stem, name[len(stem) :]


def _call_file(path: Path, stated: str | None) -> CallFile:
    path = Path(os.path.abspath(path))  # noqa: PTH100 (following a link would change the name)
    if stated is None:
        words = [*_CONTEXT.findall(path.name), *_SHORT_CONTEXT.findall(_split(path.name)[1])]
        folders = (_FOLDER.fullmatch(part) for part in path.parts[-2:-4:-1])
        stated = words[-1] if words else next((found[1] or found[3] for found in folders if found), None)
    return CallFile(path, stated and context_name(_MEANING.get(stated.upper(), stated)))


def file_names(paths: list[Path]) -> list[str]:
    """Name cells after their files, and after as many folders as tell them apart. Folders of a context do not."""
    identities = [
        (*(part for part in path.parts[1:-1] if not _FOLDER.fullmatch(part)), _split(path.name)[0]) for path in paths
    ]
    names = {identity: identity[-1] for identity in identities}
    for depth in range(2, max(map(len, names)) + 2):
        uses = Counter(names.values())
        if len(uses) == len(names):
            break
        names |= {identity: "_".join(identity[-depth:]) for identity, name in names.items() if uses[name] > 1}
    return [names[identity] for identity in identities]


def _cell(name: str, files: list[CallFile]) -> Cell:
    for first, second in combinations(files, 2):
        contexts = [first.context or "CG", second.context or "CG"]
        if contexts.count("GpC") != 1 and overlap(*map(context_pattern, contexts)):
            raise ValueError(
                f"The cell {name!r} is listed twice, with {first.path} and {second.path}. Keep one file per cell and "
                "context, with a pattern such as 'folder/*.cov.gz', or name the cells in a sample sheet."
            )
    return Cell(name, tuple(files))
