"""How a long loop lets its caller follow it."""

from collections.abc import Iterable
from typing import Protocol, TypeVar

T = TypeVar("T")


class Track(Protocol):
    """Passes the `items` of a loop through, and may report on them."""

    def __call__(self, items: Iterable[T], description: str, *, total: int | None = None) -> Iterable[T]:
        """Yield the same items. `total` is their number, if they do not know it themselves."""


def untracked(items: Iterable[T], description: str, *, total: int | None = None) -> Iterable[T]:
    """Report nothing."""
    return items
