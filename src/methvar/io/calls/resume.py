"""Work through cells so that an interrupted run continues where it stopped."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from pathlib import Path

from methvar._logging import logger, progress
from methvar._parallel import ordered_map
from methvar.io.commit import replacing

from .cells import CallFile, Cell

PARTS = r"[0-9a-f]{2}/([0-9a-f]{32}|\.methvar-.+)"
"""The files that `write_parts` puts in its folder, whole or begun."""
ROWS_FOLDER: ContextVar[Path | None] = ContextVar("rows_folder", default=None)


@contextmanager
def keeping_rows(folder: Path) -> Iterator[None]:
    """Make readers that count into memory keep each cell's counts in `folder`, and reuse those that it has."""
    token = ROWS_FOLDER.set(folder)
    try:
        yield
    finally:
        ROWS_FOLDER.reset(token)


@contextmanager
def undamaged(part: Path) -> Iterator[None]:
    """Discard a file that a crash of the machine left half written."""
    try:
        yield
    except (ValueError, RuntimeError, EOFError) as error:
        part.unlink()
        raise ValueError(f"{part} was damaged and is now removed. Call again, and its cell is read anew.") from error


def file_state(path: Path | None) -> str:
    """Return a name that changes with the size or time of a file that reading depends on, such as the genome."""
    return "" if path is None else fingerprint(Cell("", (CallFile(path, None),)), "")


def fingerprint(cell: Cell, options: str) -> str:
    """Return a name that changes with the options, the cell, and the path, size or time of any of the cell's files."""
    stats = [(str(file.path), file.context, (s := file.path.stat()).st_size, s.st_mtime_ns) for file in cell.files]
    return hashlib.sha256(repr((cell.name, stats, options)).encode()).hexdigest()[:32]


def write_parts(
    write: Callable[[Cell, Path], None], cells: Sequence[Cell], folder: Path, *, options: str, n_jobs: int | None = None
) -> Iterator[Path]:
    """Yield a file in `folder` for each cell, in order, calling ``write(cell, path)`` for those not yet there.

    A file appears whole or not at all, under the cell's `fingerprint`; `options` must describe all else that decides
    its content. The work runs on threads, or on the workers of an active dask.distributed client, which must see the
    folder; `write` must then pickle.
    """
    folder = folder.absolute()
    names = [fingerprint(cell, options) for cell in cells]
    parts = [folder / name[:2] / name for name in names]
    done = [part.exists() for part in parts]
    if any(done):
        logger.info("Resuming: %d of %d cells were already read.", sum(done), len(cells))
    missing = [(cell, part) for cell, part, exists in zip(cells, parts, done, strict=True) if not exists]
    written = ordered_map(partial(_write_whole, write), missing, n_jobs=n_jobs, distribute=True)
    try:
        for at in progress(range(len(cells)), "Reading cells"):
            if not done[at]:
                next(written)
            yield parts[at]
    finally:
        written.close()  # type: ignore[attr-defined]


def _write_whole(write: Callable[[Cell, Path], None], job: tuple[Cell, Path]) -> None:
    with replacing(job[1]) as scratch:
        write(job[0], scratch)
