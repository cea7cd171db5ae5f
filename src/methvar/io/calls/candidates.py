"""Narrow a file's layouts down by its first rows, and by what the user says."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from .formats import Format, possible_formats, stated_formats, true_to_header
from .head import Head, NotCalls, read_head
from .rows import n_fitting


class Stated(NamedTuple):
    """What the user says about the layout."""

    format: str | None = None
    columns: str | None = None
    zero_based: bool | None = None


class OpenLayouts(NamedTuple):
    """The start of a file, and the layouts that fit it best."""

    head: Head
    layouts: list[Format]


def recognise(path: Path, stated: Stated | None = None) -> OpenLayouts | None:
    """Return the layouts that a file's first rows leave open, or None if it has no rows."""
    if (head := read_head(path)) is None:
        return None
    stated = stated or Stated()
    layouts = _best_fitting(head, _possible(head, stated))
    return OpenLayouts(head, layouts if stated.columns else true_to_header(head, layouts))


def _best_fitting(head: Head, layouts: list[Format]) -> list[Format]:
    if len(layouts) == 1:
        return layouts
    fitting = [n_fitting(head, layout) for layout in layouts]
    # Five numbers that make no sense in any order are some other table.
    if not any(fitting) and len({layout.name for layout in layouts}) > 1 and len(head.rows[0]) == 5:
        raise NotCalls(
            f"{head.path}, line {head.skip + 1}: the rate and counts in {' '.join(head.rows[0])!r} agree in no known "
            "format of calls with counts. Name the columns with `columns=`."
        )
    return [layout for layout, n in zip(layouts, fitting, strict=True) if n == max(fitting)]


def _possible(head: Head, stated: Stated) -> list[Format]:
    layouts = stated_formats(head, stated.columns) if stated.columns else possible_formats(head, stated.format)
    if stated.zero_based is None:
        return layouts
    # Among layouts with the same columns the origin picks one. Failing that, it overrides theirs.
    origin = int(not stated.zero_based)
    picked = {layout.columns for layout in layouts if layout.origin == origin}
    kept = [layout for layout in layouts if layout.origin == origin or layout.columns not in picked]
    return [replace(layout, origin=origin, vocabulary=()) for layout in kept]
