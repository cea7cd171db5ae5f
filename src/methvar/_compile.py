"""Compile loops with numba, and keep the result for later runs."""

import atexit
import shutil
import tempfile
from collections.abc import Callable
from typing import Any

import numba


def compiled(**options: Any) -> Callable[[Callable], Any]:
    """Return ``numba.njit`` with these `options`, a cache on disk, and the GIL released for threads."""
    jit = numba.njit(nogil=True, cache=True, **options)

    def decorate(function: Callable) -> Any:
        try:
            return jit(function)
        except RuntimeError:
            # Neither the install nor the home folder is writable, as in a container. Moving numba's cache, rather than
            # doing without one, also lets scanpy be imported there.
            numba.config.CACHE_DIR = tempfile.mkdtemp(prefix="methvar-numba-")  # type: ignore[attr-defined]
            atexit.register(shutil.rmtree, numba.config.CACHE_DIR, ignore_errors=True)  # type: ignore[attr-defined]
            return jit(function)

    return decorate
