"""Write files so that a failure leaves any earlier output as it was."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import TypeAlias

StrPath: TypeAlias = str | PathLike[str]


def as_path(path: StrPath) -> Path:
    """Return a user's path with ``~`` expanded."""
    return Path(path).expanduser()


@contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """Yield a scratch path with the same file name, and move it onto `path` if the block succeeds."""
    path = as_path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".methvar-") as scratch:
        yield Path(scratch, path.name)
        Path(scratch, path.name).replace(path)
