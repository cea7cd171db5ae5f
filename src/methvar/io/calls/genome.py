"""Look up the strand and context of sites whose file gives neither."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import product
from pathlib import Path

import numpy as np

from methvar.genome.chromosomes import check_shared_chroms, chrom_key
from methvar.genome.contexts import ANY, pattern
from methvar.io.annotation.fasta import Genome

_LETTERS = "ACGTX"
PATTERNS = [pattern(f"{before}C{first}{second}", offset=1) for before, first, second in product(_LETTERS, repeat=3)]
PATTERNS += [pattern("X"), ANY]
"""Every context that a genome can give, then those of sites that are no cytosine in it, or on contigs it lacks."""
_NO_CYTOSINE, UNKNOWN = np.uint8(len(PATTERNS) - 2), np.uint8(len(PATTERNS) - 1)
_CODE = np.full(256, 4, np.uint8)
_CODE[list(b"ACGTacgt")] = [0, 1, 2, 3] * 2
_COMPLEMENT = np.array([3, 2, 1, 0, 4], np.uint8)
_LEAST_CYTOSINES = 0.9  # positions that are off by one give about 0.7, and another genome 0.4


class MappedGenome(Genome):
    """A genome for scattered look-ups, which touch only the pages of the file that they need."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with self:
            self._index = {key: self._fasta.faidx.index[name] for key, name in self._names.items()}
        self._bytes = np.asarray(np.memmap(path, np.uint8, "r"))

    def label(self, source: Path, names: Sequence[str], codes: np.ndarray, pos: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return each site's place in `PATTERNS`, and whether it is on the minus strand."""
        check_shared_chroms(names, self.chroms, names=(str(source), str(self.path)))
        records = [self._index.get(chrom_key(name)) for name in names]
        table = np.array([(r.offset, r.rlen, r.lenc or 1, r.lenb) if r else (0, 0, 1, 1) for r in records])
        offset, length, bases_per_line, bytes_per_line = (column[codes] for column in table.T)

        def base(at: np.ndarray) -> np.ndarray:
            line, column = np.divmod(at, bases_per_line)
            found = _CODE[self._bytes.take(offset + line * bytes_per_line + column, mode="clip")]
            return np.where((at >= 0) & (at < length), found, np.uint8(4))

        pos = pos.astype(np.int64)
        own = base(pos)
        minus, cytosine = own == 2, (own == 1) | (own == 2)
        if (share := cytosine.sum() / max(np.count_nonzero(length), 1)) < _LEAST_CYTOSINES:
            raise ValueError(
                f"Only {share:.0%} of the sites in {source} are a C or G in {self.path}. Give the genome that the "
                "reads were aligned to, and check the coordinate convention of `format`."
            )
        direction, label = np.where(minus, -1, 1), np.zeros(len(pos), np.uint8)
        for shift in (-1, 1, 2):
            neighbour = base(pos + shift * direction)
            label = label * np.uint8(len(_LETTERS)) + np.where(minus, _COMPLEMENT[neighbour], neighbour)
        return np.where(cytosine, label, np.where(length > 0, _NO_CYTOSINE, UNKNOWN)), minus


def mapped_genome(path: Path) -> MappedGenome:
    """Open a genome once per process."""
    return _opened(path, path.stat().st_mtime_ns)


@lru_cache(maxsize=1)
def _opened(path: Path, _changed: int) -> MappedGenome:
    return MappedGenome(path)
