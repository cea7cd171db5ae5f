"""Where cells' sites come from: files that are parsed one by one, or a site store."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from methvar._logging import progress
from methvar._parallel import ordered_map
from methvar._paths import StrPath
from methvar.genome.sites import Unit
from methvar.io.calls.cells import CallFile, Cell
from methvar.io.calls.reader import CellSites, Reader, make_reader
from methvar.io.calls.resume import write_parts
from methvar.io.store.sites import MANIFEST, SiteStore, open_store

Count: TypeAlias = Callable[[CellSites], bytes]


@dataclass(frozen=True)
class _SourceBase:
    cells: Sequence[Cell]
    obs: pd.DataFrame
    contexts: tuple[str, ...]
    unit: Unit
    options: str
    """Whatever decides a cell's sites, besides its files."""


@dataclass(frozen=True)
class FileSource(_SourceBase):
    """Cells that can be read singly, by a function that pickles."""

    read: Callable[[Cell], CellSites]

    def rows(self, count: Count, n_jobs: int | None) -> Iterator[bytes]:
        """Yield each cell's row."""
        rows = ordered_map(partial(_row, self.read, count), self.cells, n_jobs=n_jobs, distribute=True)
        yield from progress(rows, "Reading cells", total=len(self.cells))

    def parts(self, count: Count, folder: Path, options: str, n_jobs: int | None) -> Iterator[Path]:
        """Yield a file with each cell's row, keeping those of an earlier run."""
        return write_parts(partial(_write_row, self.read, count), self.cells, folder, options=options, n_jobs=n_jobs)


@dataclass(frozen=True)
class StoreSource(_SourceBase):
    """The cells of a site store, which come in batches."""

    store: SiteStore

    def rows(self, count: Count, n_jobs: int | None) -> Iterator[bytes]:
        """Yield each cell's row."""
        return self.store.map_cells(count, self.contexts, self.unit, n_jobs=n_jobs)

    def parts(self, count: Count, folder: Path, options: str, n_jobs: int | None) -> Iterator[Path]:
        """Yield a file with each cell's row. A store is quick to read, so an interrupted run starts again."""
        for at, row in enumerate(self.rows(count, n_jobs)):
            part = folder / f"store{at // 1000}" / str(at)
            part.parent.mkdir(parents=True, exist_ok=True)
            part.write_bytes(row)
            yield part


CellSource: TypeAlias = FileSource | StoreSource


def store_source(path: StrPath, reader: Reader, file_context: str | None) -> StoreSource:
    """Open a site store, refusing options that would have had to apply when it was imported."""
    store, default = open_store(path), make_reader()
    given: Mapping[str, Any] = {**vars(reader), "file_context": file_context}
    for name, value in given.items():
        settled = (str(getattr(default, name, None)), str(store.options.get(name)))
        if name not in ("contexts", "unit") and str(value) not in settled:
            raise ValueError(f"`{name}` cannot change how {path} was imported. Pass it to `methvar.io.import_calls`.")
    contexts = tuple(map(store.context, reader.contexts))
    cells = [Cell(cell.name, (CallFile(store.path / MANIFEST, None),)) for cell in store.cells]
    return StoreSource(cells, store.obs, contexts, reader.unit, "store", store)


def _row(read: Callable[[Cell], CellSites], count: Count, cell: Cell) -> bytes:
    return count(read(cell))


def _write_row(read: Callable[[Cell], CellSites], count: Count, cell: Cell, path: Path) -> None:
    path.write_bytes(_row(read, count, cell))
