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
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock
from zarr.storage import LocalStore

from methvar._logging import logger, warn
from methvar.io.commit import LOCK, files_under

_PREFIX = ".methvar-snapshot-"
_ORIGIN, _FILES = "origin.txt", "files"


class Snapshot(LocalStore):
    """A read-only store that gives what `origin` held when it was opened, or an error, and never zeros instead."""

    def __init__(self, origin: Path, arrays: Iterable[str]) -> None:
        self.origin = origin
        self.stamps = {key: stamp(origin / key) for key in arrays}
        taken = _take(origin) if os.access(origin, os.W_OK) else None
        super().__init__(taken[0] / _FILES if taken else origin, read_only=True)
        if taken:
            weakref.finalize(self, _release, *taken, os.getpid())

    async def _open(self, **_: Any) -> None:
        self._is_open = True  # without asking for the links, which another machine may not see

    async def get(self, key: str, *args: Any, **options: Any) -> Any:
        """Read from the links or, where there are none, from the store if its array is still the same."""
        if self.root != self.origin:
            value = await super().get(key, *args, **options)
            if value is not None or self.root.exists():
                return value
        value = None
        with suppress(FileNotFoundError):
            value = await LocalStore(self.origin, read_only=True).get(key, *args, **options)
        for array, opened in self.stamps.items():
            if key.startswith(f"{array}/") and stamp(self.origin / array) != opened:
                raise ValueError(
                    f"{self.origin} was replaced or removed after these layers were opened. Open it again with "
                    "`methvar.io.read_zarr`."
                )
        return value


def stamp(node: Path) -> int | None:
    """Return when a zarr array or group was made. Links and copies by `link_files` keep that time."""
    with suppress(FileNotFoundError):
        return _attributes_file(node).stat().st_mtime_ns
    return None


def is_whole(store: Path) -> bool:
    """Tell whether an AnnData or MuData was written to its end, which is when the root gets its type."""
    try:
        content = json.loads(_attributes_file(store).read_bytes())
    except (OSError, ValueError):
        return False
    return "encoding-type" in content.get("attributes", content)


def link_files(source: Path, target: Path, names: Iterable[str]) -> None:
    """Give `target` these files of `source`: as hard links or, where the file system has none, as copies."""

    def link_or_copy(old: Path, new: Path) -> None:
        try:
            _link(old, new)
        except OSError:
            _copy(old, new)

    _place_files(source, target, names, link_or_copy)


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
    return [Path(tempfile.gettempdir()), store.parent]


def _link(old: Path, new: Path) -> None:
    if old.is_symlink():  # a relative one would lead nowhere from its new place
        new.symlink_to(old.resolve())
    else:
        os.link(old, new)


def _copy(old: Path, new: Path) -> None:
    shutil.copy2(old, new)


def _place_files(source: Path, target: Path, names: Iterable[str], place: Callable[[Path, Path], Any]) -> None:
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        place(source / name, target / name)


def _take(store: Path) -> tuple[Path, BaseFileLock] | None:
    """Make a snapshot in the first way that works. Links cannot leave a file system, and some have none."""
    temporary, beside = _places(store)
    names = files_under(store)
    ways: list[tuple[Path, Callable]] = [(temporary, _link), (beside, _link), (beside, _copy), (temporary, _copy)]
    for place, how in ways:
        with suppress(OSError):
            folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=place))
            lock = FileLock(folder / LOCK, thread_local=False)
            try:
                lock.acquire()
                (folder / _ORIGIN).write_bytes(os.fsencode(store))
                if how is _copy:
                    logger.info("Copying %s for its layers to read from, since it cannot be hard-linked.", store)
                _place_files(store, folder / "draft", names, how)
                (folder / "draft").rename(folder / _FILES)
                return folder, lock
            except BaseException:
                lock.release()
                shutil.rmtree(folder, ignore_errors=True)
                raise
    warn(f"There is no room for a snapshot of {store}. Save to it only with `methvar.io.write_zarr`.")
    return None


def _release(folder: Path, lock: BaseFileLock, owner: int) -> None:
    """Remove a snapshot, unless it is all that is left of its store."""
    if os.getpid() != owner:  # a forked child
        return
    with suppress(OSError):
        if (files := folder / _FILES).exists():
            store = Path(os.fsdecode((folder / _ORIGIN).read_bytes()))
            if store.is_dir() and not is_whole(store):
                copy = store.with_name(f"{store.name}.rescued-{folder.name.removeprefix(_PREFIX)}")
                shutil.move(files, copy)
                logger.warning("%s was left half written. What it held before is in %s.", store, copy)
            else:
                files.rename(folder / "draft")  # at one stroke, so that no reader takes a removed chunk for zeros
        shutil.rmtree(folder, ignore_errors=True)
    lock.release()
