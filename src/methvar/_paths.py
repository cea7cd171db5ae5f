"""Users' paths."""

import os
from pathlib import Path
from typing import TypeAlias

StrPath: TypeAlias = str | os.PathLike[str]


def as_path(path: StrPath) -> Path:
    """Return a user's path with ``~`` expanded."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib raises for a file called ~name)
