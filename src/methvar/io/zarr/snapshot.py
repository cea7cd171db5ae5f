"""Keep a zarr store as it was when it was opened, for lazy layers to read from.

anndata empties a store before it writes to it, and zarr reads a missing chunk as zeros. Layers that read the store
itself would therefore be lost by saving to it. They read from a snapshot instead: hard links to the store's files,
which take no space. It is removed with the last array that uses it or, after a kill, when a store is next opened.
"""

import json
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock
from zarr.storage import LocalStore

from methvar._logging import logger, warn
from methvar.io.commit import LOCK, files_under

_PREFIX = ".methvar-snapshot-"
_ORIGIN, _FILES = "origin.json", "files"


class Snapshot(LocalStore):
    """A read-only store that gives what `origin` held when it was opened, or an error, and never zeros instead."""

    get_sync = None  # type: ignore[assignment]  # it would bypass the checks of `get`

    def __init__(self, origin: Path) -> None:
        self.origin, self.times = origin, file_times(origin)
        taken = _take(origin) if os.access(origin, os.W_OK) else None
        super().__init__(taken[0] / _FILES if taken else origin, read_only=True)
        if taken:
            weakref.finalize(self, _release, *taken, os.getpid())

    async def _open(self, **_: Any) -> None:
        self._is_open = True  # without asking for the links, which another machine may not see

    async def get(self, key: str, *args: Any, **options: Any) -> Any:
        """Read a file through its link or, if that is gone, from the store while the file there is still the same."""
        if key not in self.times:  # zarr stores no chunk that is all zeros
            return None
        if self.root != self.origin and (value := await super().get(key, *args, **options)) is not None:
            return value
        with suppress(FileNotFoundError):
            value = await LocalStore(self.origin, read_only=True).get(key, *args, **options)
            if value is not None and (self.origin / key).lstat().st_mtime_ns == self.times[key]:
                return value
        raise ValueError(
            f"{self.origin} was replaced or removed after these layers were opened. Open it again with "
            "`methvar.io.read_zarr`."
        )


def file_times(store: Path) -> dict[str, int]:
    """Return when each file of a store was written. Links and copies keep that time."""
    return {name: (store / name).lstat().st_mtime_ns for name in files_under(store, follow_links=True)}


def stamp(node: Path) -> int:
    """Return when a zarr array or group was made."""
    return _attributes_file(node).stat().st_mtime_ns


def is_whole(store: Path) -> bool:
    """Tell whether an AnnData or MuData was written to its end, which is when the root gets its type."""
    try:
        content = json.loads(_attributes_file(store).read_bytes())
    except (OSError, ValueError):
        return False
    return "encoding-type" in content.get("attributes", content)


def link_files(source: Path, target: Path, names: Iterable[str], *, may_copy: bool = True) -> None:
    """Give `target` these files of `source`: as hard links or, where the file system has none, as copies."""
    for name in names:
        old, new = source / name, target / name
        new.parent.mkdir(parents=True, exist_ok=True)
        try:
            if old.is_symlink():  # a relative one would lead nowhere from its new place
                new.symlink_to(old.resolve())
            else:
                os.link(old, new)
        except OSError:
            if not may_copy:
                raise
            shutil.copy2(old, new)


def sweep(store: Path) -> None:
    """Remove the snapshots of jobs that died, wherever those of `store` may lie."""
    for place in _places(store):
        for origin in place.glob(f"{_PREFIX}*/{_ORIGIN}"):
            lock = FileLock(origin.with_name(LOCK), thread_local=False)
            with suppress(OSError):  # it is in use, or has just gone
                if not hasattr(os, "getuid") or origin.parent.lstat().st_uid == os.getuid():
                    lock.acquire(blocking=False)
                    _release(origin.parent, lock, os.getpid())


def rescued(store: Path) -> list[Path]:
    """List the copies of `store` that were kept because a write to it broke off."""
    return sorted(path for path in store.parent.iterdir() if path.name.startswith(f"{store.name}.rescued-"))


def _attributes_file(node: Path) -> Path:
    return node / "zarr.json" if (node / "zarr.json").exists() else node / ".zattrs"


def _places(store: Path) -> list[Path]:
    """List where a snapshot may lie. The temporary folder is the last resort, since cleaners empty it."""
    return [store.parent, Path(tempfile.gettempdir())]


def _take(store: Path) -> tuple[Path, BaseFileLock] | None:
    """Make a snapshot in the first way that works. Links cannot leave a file system, and some have none."""
    names = files_under(store)
    for may_copy, place in product((False, True), _places(store)):
        with suppress(OSError):
            folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=place))
            lock = FileLock(folder / LOCK, thread_local=False)
            try:
                lock.acquire()
                (folder / _ORIGIN).write_text(json.dumps([str(store), len(names)]))
                if may_copy:
                    logger.info("Copying %s for its layers to read from, since it cannot be hard-linked.", store)
                link_files(store, folder / _FILES, names, may_copy=may_copy)
                return folder, lock
            except BaseException:
                lock.release()
                shutil.rmtree(folder, ignore_errors=True)
                raise
    warn(f"There is no room for a snapshot of {store}. Save to it only with `methvar.io.write_zarr`.")
    return None


def _release(folder: Path, lock: BaseFileLock, owner: int) -> None:
    """Remove a snapshot, unless it is whole and its store is not."""
    if os.getpid() != owner:  # a forked child
        return
    with suppress(OSError, ValueError):
        name, n_files = json.loads((folder / _ORIGIN).read_text()) if (folder / _ORIGIN).exists() else ("", -1)
        if (store := Path(name)).is_dir() and not is_whole(store) and len(files_under(folder / _FILES)) == n_files:
            copy = store.with_name(f"{store.name}.rescued-{folder.name.removeprefix(_PREFIX)}")
            shutil.move(folder / _FILES, copy)
            logger.warning("%s was left half written. What it held before is in %s.", store, copy)
        shutil.rmtree(folder, ignore_errors=True)
    lock.release()
