"""The package's logger, warnings and progress bars."""

import inspect
import logging
import sys
import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from tqdm import tqdm

from ._settings import settings

T = TypeVar("T")

logger = logging.getLogger("methvar")


def warn(message: str) -> None:
    """Warn of a doubtful result, pointing at the user's own line."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("methvar."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, UserWarning, stacklevel=level)


@contextmanager
def timed(step: str) -> Iterator[None]:
    """Log the end of a step with the time that it took."""
    start = time.perf_counter()
    yield
    logger.info("%s (%.1f s)", step, time.perf_counter() - start)


def progress(items: Iterable[T], description: str, *, total: int | None = None) -> Iterable[T]:
    """Wrap `items` in a bar that appears only when the loop turns out to be slow, and never in a log file."""
    watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(items, desc=description, total=total, delay=2, leave=False, disable=not (settings.progress and watched))
