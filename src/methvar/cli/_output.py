"""A folder of results, written whole or not at all."""

import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from .._checks import listing
from .._logging import logger


@contextmanager
def results_folder(out: Path, names: Collection[str], *, overwrite: bool) -> Iterator[Path]:
    """Yield a scratch folder; if the block succeeds, the entries called `names` in it replace those in `out`.

    `names` lists all that the command can write, so that none is left from an earlier run. Other files are untouched.
    """
    if out.exists() and not out.is_dir():
        raise ValueError(f"{out} is a file. Give a folder as `--out`.")
    if not overwrite and (earlier := [name for name in names if (out / name).exists()]):
        raise ValueError(f"{out} already has {listing(earlier)}. Choose another `--out`, or add `--overwrite`.")
    nearest = next(folder for folder in (out, *out.absolute().parents) if folder.exists())
    with tempfile.TemporaryDirectory(dir=nearest, prefix=".methvar-") as scratch:
        yield Path(scratch)
        out.mkdir(parents=True, exist_ok=True)
        for name in names:
            if (out / name).is_dir():
                shutil.rmtree(out / name)
            if Path(scratch, name).exists():
                Path(scratch, name).replace(out / name)
                logger.info("Wrote %s", out / name)
            else:
                (out / name).unlink(missing_ok=True)
