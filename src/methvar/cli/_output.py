"""A folder of results, written whole or not at all, in which only methvar's own files are ever replaced."""

import json
import os
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from methvar._checks import listing
from methvar._logging import logger
from methvar.io.commit import Work, files_under, working

from ._unlisted import unlisted_results

_FORMAT = "methvar results 1"
_READ_BYTES = 2**22


@dataclass(frozen=True)
class Staged:
    """Where a command puts its files until it has succeeded."""

    work: Work
    placed: dict[str, Path]
    """Results that are made elsewhere in the work folder than its staging folder, by name."""


@contextmanager
def results_folder(
    out: Path,
    command: str,
    *,
    writes: Collection[str],
    others: Collection[str] = (),
    inputs: Iterable[Path],
    overwrite: bool,
    keeps: str = "",
) -> Iterator[Staged]:
    """Lock `out`; if the block succeeds, what it staged takes the place of the command's earlier results.

    `writes` names what this run may write, and `others` what else an earlier run may have left. Those of them that
    are `inputs`, or that methvar did not write, stay as they are. `keeps` is as for `working`.
    """
    if out.exists() and not out.is_dir():
        raise ValueError(f"{out} is a file. Give a folder as `--out`.")
    read, manifest = _with_parents(inputs), out / f"methvar-{command}.json"
    if _identity(folder := out / f"methvar-{command}.partial") in read:
        raise ValueError(f"An input lies in {folder}, which a run removes when it ends. Move it out of there.")

    def earlier_results() -> tuple[list[str], dict[str, str]]:
        """Return those to remove, and the checksums of those that stay because they are read."""
        present = [name for name in (*writes, *others) if os.path.lexists(out / name)]
        needed = [name for name in present if _identity(out / name) in read]
        if clash := [name for name in needed if name in writes]:
            raise ValueError(f"The results would replace the input {listing(clash)} in {out}. Choose another `--out`.")
        own = _own(manifest, present, writes)
        if foreign := [name for name in present if name in writes and name not in own]:
            raise ValueError(
                f"{out} has {listing(foreign)}, which methvar did not write, or which changed since. Move that away, "
                "or choose another `--out`."
            )
        outdated = [name for name in own if name not in needed]
        if outdated and not overwrite:
            raise ValueError(f"{out} already has {listing(outdated)}. Choose another `--out`, or add `--overwrite`.")
        return outdated, {name: own[name] for name in own if name in needed}

    with working(folder, out, keeps=keeps) as work:
        earlier_results()
        results = Staged(work, {})
        try:
            yield results
            outdated, staying = earlier_results()  # again, since the run may have taken hours
        except BaseException:
            if work.kept():
                logger.info("What was read is kept in %s, and the next run goes on from there.", folder)
            raise
        staged = {path.name: path for path in sorted(work.staging.iterdir())} | results.placed
        checksums = staying | {name: _checksum(path) for name, path in staged.items()}
        (work.staging / manifest.name).write_text(json.dumps({"format": _FORMAT, "files": checksums}, indent=1))
        moves = {path: out / name for name, path in staged.items()} | {work.staging / manifest.name: manifest}
        work.commit(moves, outdated=[out / name for name in outdated if name not in staged])
    for name in staged:
        logger.info("Wrote %s", out / name)


def _identity(path: Path) -> tuple[int, int] | None:
    """Return what a file or folder has in common under all its names."""
    return ((status := path.stat()).st_dev, status.st_ino) if path.exists() else None


def _with_parents(paths: Iterable[Path]) -> set[tuple[int, int] | None]:
    """Identify the paths and every folder that leads to them, as spelt and through links."""
    forms = {form for path in paths for form in (path.absolute(), path.resolve())}
    return set(map(_identity, forms.union(*(form.parents for form in forms)))) - {None}


def _own(manifest: Path, present: Collection[str], writes: Collection[str]) -> dict[str, str]:
    """Return the checksums of those entries that are as an earlier run left them."""
    out = manifest.parent
    present = [name for name in present if not (out / name).is_symlink()]
    if not manifest.exists():
        return {name: _checksum(out / name) for name in unlisted_results(out, present, writes)}
    try:
        listed = dict(json.loads(manifest.read_bytes())["files"])
    except (ValueError, KeyError, TypeError):
        raise ValueError(f"{manifest} is not methvar's list of results. Move it, or choose another `--out`.") from None
    return {name: listed[name] for name in present if name in listed and listed[name] == _checksum(out / name)}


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
