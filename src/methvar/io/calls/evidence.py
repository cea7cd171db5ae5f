"""Choose a file's layout on evidence: all its rows, then its name, the genome and the other files of the call."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from methvar.genome.chromosomes import check_shared_chroms

from .candidates import OpenLayouts
from .formats import Format, possible_formats
from .head import Head, read_head
from .names import extension
from .parsed import ParsedFile
from .rows import Misfit, n_fitting

_SIBLING_ROWS = 1000  # longer than the runs of like sites that leave a layout open


def settle(found: OpenLayouts, parse: Callable[[Format], ParsedFile], siblings: Sequence[str]) -> ParsedFile:
    """Parse a file by the one layout that the evidence leaves. `parse` raises `Misfit` for one that is wrong."""
    head, errors = found.head, []
    for marked in (True, False):
        results: dict[Format, ParsedFile] = {}
        for layout in _distinct([layout for layout in found.layouts if layout.marked == marked]):
            try:
                if _meaning(layout) not in map(_meaning, results):
                    results[layout] = parse(replace(layout, pooled=layout.pooled or _is_wide(head, layout)))
            except Misfit as error:
                errors.append(error)
        if results:
            parsed = results[_choose(head, results, siblings)]
            _check_genome(parsed, siblings)
            return parsed
    raise ValueError(str(max(errors, key=lambda error: error.line)))


def _check_genome(parsed: ParsedFile, siblings: Sequence[str]) -> None:
    """Refuse a genome with none of a file's chromosomes, unless calls are split by chromosome and others are on it."""
    if (genome := parsed.absent_from) is None:
        return
    at = parsed.layout.roles.index("chrom")
    for path in siblings if len(parsed.chroms) == 1 else ():
        with suppress(ValueError):  # a bad file is reported when its turn comes
            if (head := read_head(Path(path))) and "".join(head.rows[0][at : at + 1]) in genome:
                return
    check_shared_chroms(parsed.chroms, genome.chroms, names=(str(parsed.path), str(genome.path)))


def _meaning(layout: Format) -> tuple[object, ...]:
    """Return what decides the result. Some tools write the same rows, and a rate's scale changes no count."""
    return layout.columns.replace("percent", "fraction"), layout.origin


def _distinct(layouts: list[Format]) -> list[Format]:
    """Of layouts that differ only in name and in the widths that they allow, keep the first, with all those widths."""
    alike = defaultdict(list)
    for layout in layouts:
        alike[layout.columns, layout.origin].append(layout)
    return [
        replace(same[0], widths=(min(one.widths[0] for one in same), max(one.widths[1] for one in same)))
        for same in alike.values()
    ]


def _choose(head: Head, results: dict[Format, ParsedFile], siblings: Sequence[str]) -> Format:
    """Return a layout among those that fit the whole file, if they agree or its siblings pick one."""

    def agree(some: list[Format]) -> bool:
        first, *others = ((results[layout].pos, results[layout].mc, results[layout].cov) for layout in some)
        return all(np.array_equal(first, other) for other in others)

    if agree(fitting := list(results)):
        return fitting[0]
    # Only a file of the same kind, whose own rows or name rule the rivals out, says anything about this one.
    rivals = set(map(_meaning, fitting))
    alike = [path for path in map(Path, siblings) if extension(path) == extension(head.path)]
    verdicts = [_verdict(path, path.stat().st_mtime_ns) for path in alike]
    proven = {verdict.proven for verdict in verdicts if verdict and rivals <= verdict.possible}
    if (backed := [layout for layout in fitting if _meaning(layout) in proven]) and agree(backed):
        return backed[0]
    by_name = {layout.name: layout for layout in fitting}
    only_origin = len({columns for columns, _ in rivals}) == 1
    remedies = [] if fitting[0].name == "columns" else [" or ".join(f"`format={name!r}`" for name in by_name)]
    remedies += ["`zero_based=` as True or False"] * only_origin
    raise ValueError(
        f"{head.path} {'has ambiguous coordinates' if only_origin else 'is ambiguous'}: it fits "
        f"{' and '.join(dict.fromkeys(map(str, fitting)))}, with different results, and no other file settles which. "
        f"Pass {', or '.join(remedies)}."
    )


class _Verdict(NamedTuple):
    proven: tuple[object, ...]
    possible: set[tuple[object, ...]]


@lru_cache(maxsize=1024)
def _verdict(path: Path, _changed: int) -> _Verdict | None:
    """Return the `_meaning` that a file proves, and those that its columns allowed; or None if it proves none."""
    with suppress(ValueError):  # a bad file is reported when its turn comes
        if head := read_head(path, _SIBLING_ROWS):
            layouts = possible_formats(head)
            fitting = [layout for layout in layouts if n_fitting(head, layout) == len(head.rows)]
            meanings = set(map(_meaning, [layout for layout in fitting if layout.marked] or fitting))
            if len(meanings) == 1:
                return _Verdict(meanings.pop(), set(map(_meaning, layouts)))
    return None


def _is_wide(head: Head, layout: Format) -> bool:
    """Tell whether rows span more than one base, and so pool the strands."""
    if "end" not in layout.roles:
        return False
    pos, end = layout.roles.index("pos"), layout.roles.index("end")
    return bool((head.values[end] - head.values[pos] > 1).any())
