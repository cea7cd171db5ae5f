"""Users' paths, and single files that are written whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from ._commit import hidden_work, working

StrPath: TypeAlias = str | os.PathLike[str]


def as_path(path: StrPath) -> Path:
    """Return a user's path with ``~`` expanded."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib raises for a file called ~name)


@contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """Yield a scratch path with the same file name, and move it onto `path` if the block succeeds."""
    path = as_path(path)
    with working(hidden_work(path.parent, path.name), path, wait=True) as work:
        if path.exists() and not path.is_file():
            raise ValueError(f"{path} exists and is not a file. Give the name of the file to write.")
        yield work.staging / path.name
        work.commit({work.staging / path.name: path})
