"""The one way in which output is written: lock a work folder, stage files in it, then move them into place."""

import gzip
import hashlib
import json
import os
import re
import shutil
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout

from methvar._checks import listing
from methvar._logging import logger
from methvar._paths import StrPath, as_path

LOCK = "methvar.lock"
"""The first file of a work folder and its last, which also marks the folder as ours."""
READ_FROM = "read_from"
"""Lists the files that a reader was given, in its record in ``uns`` or in the ``attrs`` of a table."""
_HIDDEN = ".methvar-"
_JOURNAL = "staging/moves.json"
_RESULTS_FORMAT = "methvar results 1"
_READ_BYTES = 2**22


@dataclass(frozen=True)
class Work:
    """A locked folder on the output's file system. Get one from `working`."""

    folder: Path
    keeps: str
    """A regular expression for the files, relative to `folder`, from which a later job can resume."""

    @property
    def staging(self) -> Path:
        """An empty folder for the new output."""
        return self.folder / "staging/new"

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
        steps = [(path, self.folder / f"staging/old{at}") for at, path in enumerate(old)] + list(moves.items())
        journal = self.folder / _JOURNAL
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

    def create(self, staged: Path, target: Path) -> None:
        """Move a staged folder onto a `target` that was vacant, and fail if it has been filled since."""
        if target.exists():
            target.rmdir()
        staged.rename(target)

    def _settle(self) -> None:
        """Finish a commit that was cut short, and drop whatever else was staged."""
        if (journal := self.folder / _JOURNAL).exists():
            steps = [[self.folder / name for name in step] for step in json.loads(journal.read_text())]
            for number, (source, target) in enumerate(steps, 1):
                is_free = not target.exists() or (number == len(steps) and target.is_file())
                if source.exists() and target.parent.exists() and is_free:
                    source.replace(target)
            journal.unlink()
        shutil.rmtree(journal.parent, ignore_errors=True)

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
        if not work.kept() and not (work.folder / _JOURNAL).exists():
            with suppress(OSError):  # while it is held, so that nobody locks a file that is about to go
                (work.folder / LOCK).unlink()
        lock.release()
        _remove_empty([work.folder, *made])


def finish_commit(folder: Path, output: Path) -> None:
    """Finish the commit that a killed job left in the work folder `folder`, if there is one."""
    if (folder / _JOURNAL).exists():
        with working(folder, output, wait=True):
            pass


def is_unfinished(folder: Path) -> bool:
    """Tell whether a job is at work in `folder`, or has left work there."""
    return (folder / LOCK).exists()


def is_vacant(path: Path) -> bool:
    """Tell whether a new folder can take the place of `path` without any loss."""
    return not path.exists() or (path.is_dir() and not any(path.iterdir()))


def files_under(folder: Path, *, follow_links: bool = False) -> list[str]:
    """List the files and links at any depth, by their relative paths with ``/``."""
    found = []
    for parent, folders, files in os.walk(folder, followlinks=follow_links):
        inside = Path(parent).relative_to(folder)
        links = [name for name in folders if Path(parent, name).is_symlink()]
        found += [(inside / name).as_posix() for name in files + links]
    return found


def _check_ours(work: Work, output: Path) -> None:
    files = [work.folder.name] if work.folder.is_file() else files_under(work.folder)
    if files and not work.folder.name.startswith(_HIDDEN) and LOCK not in files and not work.kept():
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
    short_name = hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]  # the file's may be as long as names get
    with working(path.parent / f"{_HIDDEN}{short_name}", path, wait=True) as work:
        if path.exists() and not path.is_file():
            raise ValueError(f"{path} exists and is not a file. Give the name of the file to write.")
        yield work.staging / path.name
        work.commit({work.staging / path.name: path})


def check_replaceable(path: StrPath, data: Any, *, first_line: str) -> None:
    """Refuse to write `data`, an AnnData or a DataFrame, over a file that it was read from, or one of another kind.

    `first_line` is a regular expression for the first line, with its end, of any file that the caller writes.
    """
    path = as_path(path)
    if not path.is_file() or not path.stat().st_size:
        return
    notes = data.uns.values() if hasattr(data, "uns") else [data.attrs]
    inputs = [Path(name) for note in notes if isinstance(note, Mapping) for name in note.get(READ_FROM, ())]
    if _identity(path) in map(_identity, inputs):
        raise ValueError(f"These data were read from {path}, which would be lost. Give another `path`.")
    if not starts_with(path, f"(?:{first_line})?"):
        raise ValueError(f"{path} exists, and is another kind of file. Move it away, or give another `path`.")


def starts_with(path: Path, first_line: str) -> bool:
    """Tell whether the first line of a plain or gzipped file matches a regular expression."""
    opener: Callable = gzip.open if path.suffix.lower() == ".gz" else open
    with suppress(OSError, EOFError, zlib.error), opener(path, "rb") as file:
        return bool(re.fullmatch(first_line.encode(), file.readline(_READ_BYTES)))
    return False


@contextmanager
def results_folder(
    out: Path,
    job: str,
    *,
    writes: Collection[str],
    unlisted: Callable[[list[str]], Iterable[str]],
    inputs: Iterable[Path] = (),
    overwrite: bool = True,
    keeps: str = "",
    option: str = "--out",
    series: str | None = "",
) -> Iterator[Work]:
    """Lock `out`; if the block succeeds, what it staged takes the place of this kind of job's earlier results.

    Those are known by the checksums in ``methvar-<job>.json``. `unlisted` picks among other entries those of a release
    that kept no such list. Anything else stays, and so do `inputs`. `writes` names what the block may stage, or make
    in the work folder itself. `keeps` is as for `working`, and `option` is what the user calls `out`.

    Results of another `series` stay, unless they are in `writes`. None makes each file a series of its own.
    """
    if out.exists() and not out.is_dir():
        raise ValueError(f"{out} is a file. Give a folder as `{option}`.")
    read, manifest = _with_parents(inputs), out / f"methvar-{job}.json"
    if _identity(folder := manifest.with_suffix(".partial")) in read:
        raise ValueError(f"An input lies in {folder}, which a run removes when it ends. Move it out of there.")

    def earlier_results() -> tuple[list[str], dict[str, str]]:
        """Return those to remove, and the checksums of those that stay."""
        present = [name for name in writes if os.path.lexists(out / name)]
        if clash := [name for name in present if _identity(out / name) in read]:
            raise ValueError(
                f"The results would replace the input {listing(clash)} in {out}. Choose another `{option}`."
            )
        own = _own_entries(manifest, unlisted)
        if foreign := [name for name in present if name not in own]:
            raise ValueError(
                f"{out} has {listing(foreign)}, which methvar did not write, or which changed since. Move that away, "
                f"or choose another `{option}`."
            )
        series_of = _listed(manifest, "series")
        same_series = [name for name in own if series is not None and series_of.get(name, "") == series]
        outdated = [name for name in own if name in writes or name in same_series]
        outdated = [name for name in outdated if _identity(out / name) not in read]
        if outdated and not overwrite:
            raise ValueError(f"{out} already has {listing(outdated)}. Choose another `{option}`, or add `--overwrite`.")
        return outdated, {name: own[name] for name in own if name not in outdated}

    with working(folder, out, keeps=keeps) as work:
        earlier_results()
        try:
            yield work
            outdated, staying = earlier_results()  # again, since the job may have taken hours
        except BaseException:
            if work.kept():
                logger.info("What was read is kept in %s, and the next run goes on from there.", folder)
            raise
        staged = {name: path for name in writes for path in (work.folder / name, work.staging / name) if path.exists()}
        checksums = staying | {name: _checksum(path) for name, path in staged.items()}
        of_series = {name: value for name, value in _listed(manifest, "series").items() if name in staying}
        content = {"format": _RESULTS_FORMAT, "files": checksums, "series": of_series | dict.fromkeys(staged, series)}
        (work.staging / manifest.name).write_text(json.dumps(content, indent=1))
        moves = {path: out / name for name, path in staged.items()} | {work.staging / manifest.name: manifest}
        removed = [out / name for name in outdated if name not in staged]
        work.commit(moves, outdated=removed)
    for name in staged:
        logger.info("Wrote %s", out / name)
    if removed:
        logger.warning("Removed earlier results that this call does not make: %s.", listing(removed))


def _identity(path: Path) -> tuple[int, int] | None:
    """Return what a file or folder has in common under all its names."""
    return ((status := path.stat()).st_dev, status.st_ino) if path.exists() else None


def _with_parents(paths: Iterable[Path]) -> set[tuple[int, int] | None]:
    """Identify the paths and every folder that leads to them, as spelt and through links."""
    forms = {form for path in paths for form in (path.absolute(), path.resolve())}
    return set(map(_identity, forms.union(*(form.parents for form in forms)))) - {None}


def _listed(manifest: Path, field: str) -> dict[str, Any]:
    """Return what a folder's list of results says of each."""
    try:
        return dict(json.loads(manifest.read_bytes())[field]) if manifest.exists() else {}
    except (ValueError, KeyError, TypeError):
        raise ValueError(f"{manifest} is not methvar's list of results. Move it, or choose another output.") from None


def _own_entries(manifest: Path, unlisted: Callable[[list[str]], Iterable[str]]) -> dict[str, str]:
    """Return the checksums of those entries beside `manifest` that are as an earlier job left them."""
    listed = _listed(manifest, "files")
    entries = {path.name: path for path in sorted(manifest.parent.iterdir()) if not path.is_symlink()}
    own = {name: listed[name] for name in entries if name in listed and listed[name] == _checksum(entries[name])}
    return own | {name: _checksum(entries[name]) for name in unlisted([name for name in entries if name not in listed])}


def _checksum(path: Path) -> str:
    """Sum up a file by its bytes. A site store is too large for that, and never reuses a name for other sites."""
    if path.is_dir():
        sizes = sorted((name, (path / name).lstat().st_size) for name in files_under(path))
        return f"{len(sizes)} files, {zlib.crc32(json.dumps(sizes).encode()):08x}"
    crc = 0
    with path.open("rb") as file:
        while block := file.read(_READ_BYTES):
            crc = zlib.crc32(block, crc)
    return f"{path.stat().st_size} bytes, {crc:08x}"
