"""Work through cells so that an interrupted run continues where it stopped."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from .._files import replacing
from .._logging import logger, progress
from .._parallel import ordered_map
from ._cells import Cell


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
    folder; `write` must then pickle. Remove the folder once its files are no longer needed.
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
