"""One ordered map over threads or the workers of a dask.distributed client."""

import operator
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from ._checks import check_integer
from ._settings import settings

T = TypeVar("T")
R = TypeVar("R")


def thread_count(n_jobs: int | None = None) -> int:
    """Resolve `n_jobs`: the argument, else the setting, else (as for -1) every available core."""
    n_jobs = settings.n_jobs if n_jobs is None else n_jobs
    if n_jobs is None or n_jobs == -1:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    check_integer("n_jobs", n_jobs)
    return n_jobs


def active_client() -> Any:
    """Return the user's dask.distributed client, or None."""
    distributed = sys.modules.get("distributed")
    try:
        return distributed and distributed.default_client()
    except ValueError:
        return None


def ordered_map(
    function: Callable[[T], R], items: Iterable[T], *, n_jobs: int | None = None, distribute: bool = False
) -> Iterator[R]:
    """Yield ``function(item)`` in the order of `items`, holding only a few results at a time.

    With `distribute`, an active dask.distributed client does the work, so `function` and `items` must pickle.
    """
    client = active_client() if distribute else None
    if client:
        # The function may hold arrays as long as the cells, so it travels once, as a task that can be redone.
        submit = partial(
            client.submit, operator.call, client.submit(partial(partial, function), pure=False), pure=False
        )
        yield from _in_order(submit, items, sum(client.nthreads().values()))
        return
    threads = thread_count(n_jobs)
    with ThreadPoolExecutor(threads) as pool:
        yield from _in_order(lambda item: pool.submit(function, item), items, threads)


def _in_order(submit: Callable[[T], Any], items: Iterable[T], workers: int) -> Iterator[Any]:
    pending: deque[Any] = deque()
    try:
        for item in items:
            pending.append(submit(item))
            if len(pending) > 2 * max(workers, 1):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()
