"""The one way in which output is written: lock a work folder, stage files in it, then move them into place."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from methvar._checks import listing
from methvar._paths import StrPath, as_path

LOCK = "methvar.lock"
"""The first file of a work folder and its last, which also marks the folder as ours."""
_JOURNAL = "moves.json"


@dataclass(frozen=True)
class Work:
    """A locked folder on the output's file system. Get one from `working`."""

    folder: Path
    keeps: str
    """A regular expression for the files, relative to `folder`, from which a later job can resume."""

    @property
    def staging(self) -> Path:
        """An empty folder for the new output."""
        return self._scratch / "new"

    @property
    def _scratch(self) -> Path:
        return self.folder / "staging"

    def kept(self) -> list[str]:
        """List the files from which a later job can resume."""
        return [name for name in files_under(self.folder) if re.fullmatch(self.keeps, name)]

    def commit(self, moves: Mapping[Path, Path], *, outdated: Iterable[Path] = ()) -> None:
        """Move each staged file or folder onto its target, and remove what is `outdated`, all or nothing.

        Old entries leave before new ones come, so the two are never seen together. If the last target is a file, it is
        never absent. The next job finishes a commit that was killed.
        """
        *_, last = moves.values()
        old = [path for path in (*outdated, *moves.values()) if os.path.lexists(path)]
        old = [path for path in old if path != last or path.is_dir()]
        steps = [(path, self._scratch / f"old{at}") for at, path in enumerate(old)] + list(moves.items())
        journal = self._scratch / _JOURNAL
        if len(steps) > 1:
            relative = [[os.path.relpath(path, self.folder) for path in step] for step in steps]
            (draft := journal.with_suffix(".draft")).write_text(json.dumps(relative))
            draft.replace(journal)
        for done, (source, target) in enumerate(steps):
            try:
                source.replace(target)
            except OSError:
                for earlier_source, earlier_target in reversed(steps[:done]):
                    earlier_target.replace(earlier_source)
                journal.unlink(missing_ok=True)
                raise
        journal.unlink(missing_ok=True)

    def _settle(self) -> None:
        """Finish a commit that was cut short, and drop whatever else was staged."""
        if (journal := self._scratch / _JOURNAL).exists():
            steps = [[self.folder / name for name in step] for step in json.loads(journal.read_text())]
            for number, (source, target) in enumerate(steps, 1):
                is_free = not target.exists() or (number == len(steps) and target.is_file())
                if source.exists() and target.parent.exists() and is_free:
                    source.replace(target)
            journal.unlink()
        shutil.rmtree(self._scratch, ignore_errors=True)

    def _drop_kept(self) -> None:
        for name in self.kept():
            (self.folder / name).unlink()
        for folder, _, _ in os.walk(self.folder, topdown=False):
            _remove_empty([Path(folder)])


@contextmanager
def working(folder: Path, output: Path, *, keeps: str = "", wait: bool = False) -> Iterator[Work]:
    """Hold `folder` as the one job that writes `output`. A second job is refused, or with `wait` takes its turn.

    Check what `output` holds inside the block. The system releases the lock of a job that dies. The folder goes when
    the block ends; after a failure, the files that match `keeps` stay for the next job.
    """
    work = Work(folder.resolve(), keeps)
    _check_ours(work, output)
    made = [parent for parent in work.folder.parents if not parent.exists()]
    lock = _lock(work.folder, output, wait)
    try:
        work._settle()
        work.staging.mkdir(parents=True, exist_ok=True)
        try:
            yield work
        finally:
            work._settle()
        work._drop_kept()
    finally:
        if not work.kept() and not (work._scratch / _JOURNAL).exists():
            with suppress(OSError):  # while it is held, so that nobody locks a file that is about to go
                (work.folder / LOCK).unlink()
        lock.release()
        _remove_empty([work.folder, *made])


def finish_commit(folder: Path, output: Path) -> None:
    """Finish the commit that a killed job left in the work folder `folder`, if there is one."""
    if (Work(folder, "")._scratch / _JOURNAL).exists():
        with working(folder, output, wait=True):
            pass


def hidden_work(folder: Path, name: str) -> Path:
    """Return a work folder in `folder` for the output called `name`, which may be as long as file names get."""
    return folder / f".methvar-{hashlib.sha256(os.fsencode(name)).hexdigest()[:16]}"


def is_unfinished(folder: Path) -> bool:
    """Tell whether a job is at work in `folder`, or has left work there."""
    return (folder / LOCK).exists()


def is_vacant(path: Path) -> bool:
    """Tell whether a new folder can take the place of `path` without any loss."""
    return not path.exists() or (path.is_dir() and not any(path.iterdir()))


def files_under(folder: Path) -> list[str]:
    """List the files and links at any depth, by their relative paths with ``/``."""
    found = []
    for parent, folders, files in os.walk(folder):
        inside = Path(parent).relative_to(folder)
        links = [name for name in folders if Path(parent, name).is_symlink()]
        found += [(inside / name).as_posix() for name in files + links]
    return found


def _check_ours(work: Work, output: Path) -> None:
    files = [work.folder.name] if work.folder.is_file() else files_under(work.folder)
    hidden = work.folder.name.startswith(".methvar-")  # a name that only `hidden_work` gives
    if files and not hidden and LOCK not in files and not work.kept():
        raise ValueError(
            f"The work on {output} goes to {work.folder}, but methvar did not write {listing(files, 3)} there. "
            "Move that away, or choose another output."
        )


def _lock(folder: Path, output: Path, wait: bool) -> BaseFileLock:
    lock = FileLock(folder / LOCK, thread_local=False)
    while True:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            with suppress(FileNotFoundError):  # the job before has just removed the folder
                lock.acquire(blocking=wait)
                return lock
        except Timeout:
            raise ValueError(
                f"Another job is writing {output}. Wait until it ends, or choose another output."
            ) from None


def _remove_empty(folders: Iterable[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()


@contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """Yield a scratch path with the same file name, and move it onto `path` if the block succeeds."""
    path = as_path(path)
    with working(hidden_work(path.parent, path.name), path, wait=True) as work:
        if path.exists() and not path.is_file():
            raise ValueError(f"{path} exists and is not a file. Give the name of the file to write.")
        yield work.staging / path.name
        work.commit({work.staging / path.name: path})
