"""Checks of arguments, with one wording for their errors."""

import inspect
from collections.abc import Callable, Iterable
from numbers import Integral, Real
from typing import Any


def listing(values: Iterable[Any], limit: int = 8) -> str:
    """Quote the first few of `values` for a message."""
    values = list(values)
    shown = ", ".join(repr(str(value)) for value in values[:limit]) or "none"
    return shown if len(values) <= limit else f"{shown} and {len(values) - limit:,} more"


def check_choice(name: str, value: Any, choices: Iterable[Any]) -> None:
    """Refuse a `value` that is not among `choices`."""
    choices = list(choices)
    if value not in choices:
        raise ValueError(f"`{name}` is {value!r}; choose one of {listing(choices, 20)}.")


def check_integer(name: str, value: Any, *, minimum: int = 1, maximum: int | None = None) -> None:
    """Refuse anything but a whole number from `minimum` to `maximum`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"`{name}` is {value!r}; give a whole number of at least {minimum}.")
    if maximum is not None and int(value) > maximum:
        raise ValueError(f"`{name}` is {value!r}; the limit is {maximum:,}.")


def check_between(name: str, value: Any, low: float, high: float = float("inf"), *, closed: bool = False) -> None:
    """Refuse anything but a number between `low` and `high`; the ends count only if `closed`."""
    if not isinstance(value, Real) or not (low <= float(value) <= high if closed else low < float(value) < high):
        interval = f"[{low:g}, {high:g}]" if closed else f"({low:g}, {high:g})"
        raise ValueError(f"`{name}` is {value!r}; give a number in {interval}.")


def check_unused(function: Callable, reason: str, **given: Any) -> None:
    """Refuse those of these options of `function` that differ from their defaults, since they would have no effect.

    `reason` completes the sentence "`option` has no effect ...".
    """
    parameters = inspect.signature(function).parameters
    for name, value in given.items():
        default = parameters[name].default
        if value is not default and not (isinstance(value, str | Real) and value == default):
            raise ValueError(f"`{name}` has no effect {reason}. Leave it out.")
