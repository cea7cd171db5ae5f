"""Find files of one cell that hold the same calls, whatever they are called."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

import numpy as np

from methvar.genome.chromosomes import chrom_key
from methvar.genome.sites import Sites

_LEAST_SITES = 20  # fewer can be equal by chance
_SAME_SHARE = 0.99  # other reads of the cell cover other sites, or the same ones to another depth
_SAMPLE_SITES = 1000  # of each chromosome


def repeat_error(first: Path, second: Path, cell: str) -> ValueError:
    """Return the refusal of two files whose counts must not be added."""
    return ValueError(
        f"The cell {cell!r} is listed twice: {first} and {second} seem to hold the same calls. Keep one, with a "
        "pattern such as 'folder/*.cov.gz'. If they are different cells, name them in a sample sheet."
    )


def join_files(parts: Sequence[Sites], paths: Sequence[Path], cell: str) -> Sites:
    """Add up the reads of a cell's files, unless nearly all the calls of one are also in another."""
    holders = defaultdict(list)
    for at, part in enumerate(parts if len(parts) > 1 else []):
        for chrom, span in part.spans():
            holders[chrom_key(chrom)].append((at, span))
    tallies: dict[tuple[int, int], np.ndarray] = defaultdict(lambda: np.zeros(2))
    for spans in holders.values():
        for pair in combinations(spans, 2):
            (small, few), (large, many) = sorted(pair, key=lambda held: len(parts[held[0]]))
            size = few.stop - few.start
            tallies[small, large] += size * _share_repeated(parts[small], few, parts[large], many), size
    for (small, large), (repeated, compared) in tallies.items():
        if compared >= _LEAST_SITES and repeated >= _SAME_SHARE * len(parts[small]):
            raise repeat_error(paths[small], paths[large], cell)
    return Sites.join(parts)


def _share_repeated(sites: Sites, span: slice, others: Sites, other_span: slice) -> float:
    """Return the share of one chromosome's sites that `others` has with the same counts."""
    sample = np.arange(span.start, span.stop, (span.stop - span.start) // _SAMPLE_SITES + 1)
    found = (other_span.start + np.searchsorted(others.pos[other_span], sites.pos[sample])).clip(
        max=other_span.stop - 1
    )
    equal = [getattr(sites, column)[sample] == getattr(others, column)[found] for column in ("pos", "mc", "cov")]
    return float(np.all(equal, axis=0).mean())
