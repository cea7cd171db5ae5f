"""Look up the strand and context of sites whose file gives neither."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import product
from pathlib import Path

import numpy as np

from methvar.genome.chromosomes import chrom_key
from methvar.genome.contexts import ANY, pattern
from methvar.io.annotation.fasta import Genome

from .rows import Misfit

_LETTERS = "ACGTX"
PATTERNS = [pattern(f"{before}C{first}{second}", offset=1) for before, first, second in product(_LETTERS, repeat=3)]
PATTERNS += [pattern("X"), ANY]
"""Every context that a genome can give, then those of sites that are no cytosine in it, or on contigs it lacks."""
_NO_CYTOSINE, UNKNOWN = np.uint8(len(PATTERNS) - 2), np.uint8(len(PATTERNS) - 1)
_CODE = np.full(256, 4, np.uint8)
_CODE[list(b"ACGTacgt")] = [0, 1, 2, 3] * 2
_COMPLEMENT = np.array([3, 2, 1, 0, 4], np.uint8)
_C, _G, _OTHER = 1, 2, np.uint8(4)
_LEAST_CYTOSINES = 0.9  # positions that are off by one give about 0.7, and another genome 0.4
# Variants of the sample put a few sites on other bases. An origin is wrong if moving it mends most of more than that.
_FEW_MISFITS, _MOSTLY_MENDED = 0.05, 0.25
_BOTH_STRANDS = 30  # so many sites come from reads of both strands


class MappedGenome(Genome):
    """A genome for scattered look-ups, which touch only the pages of the file that they need."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with self:
            self._index = {key: self._fasta.faidx.index[name] for key, name in self._names.items()}

    def label(self, names: Sequence[str], codes: np.ndarray, pos: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return each site's place in `PATTERNS`, and whether it is on the minus strand."""
        base, known = self._lookup(names, codes)
        pos = pos.astype(np.int64)
        own = base(pos)
        minus, cytosine = own == _G, (own == _C) | (own == _G)
        direction, label = np.where(minus, -1, 1), np.zeros(len(pos), np.uint8)
        for shift in (-1, 1, 2):
            neighbour = base(pos + shift * direction)
            label = label * np.uint8(len(_LETTERS)) + np.where(minus, _COMPLEMENT[neighbour], neighbour)
        return np.where(cytosine, label, np.where(known, _NO_CYTOSINE, UNKNOWN)), minus

    def check_origin(
        self, source: str, names: Sequence[str], codes: np.ndarray, pos: np.ndarray, strand: np.ndarray
    ) -> None:
        """Refuse sites that are not on cytosines, or fit far better one base away. `strand` is 1, -1, or 0 if open."""
        base, known = self._lookup(names, codes)
        if not known.any():
            return
        before, own, after = (base(pos.astype(np.int64) + shift)[known] for shift in (-1, 0, 1))
        strand = strand[known]

        def misfits(bases: np.ndarray) -> float:
            return 1 - float(np.mean(((bases == _C) & (strand >= 0)) | ((bases == _G) & (strand <= 0))))

        share = np.mean((own == _C) | (own == _G))
        in_place, shifted = misfits(own), min(misfits(before), misfits(after))
        fits_shifted = in_place > _FEW_MISFITS and shifted < _MOSTLY_MENDED * in_place
        # Pooled CpGs that are read one base late all fall on their G, which would pass for the minus strand.
        is_late = not strand.any() and len(own) >= _BOTH_STRANDS and ((before == _C) & (own == _G)).all()
        if share < _LEAST_CYTOSINES:
            problem = f"Only {share:.0%} of the sites in {source} are a C or G in {self.path}"
        elif fits_shifted or is_late:
            problem = f"The sites in {source} lie one base off the cytosines of {self.path}"
        else:
            return
        raise Misfit(
            f"{problem}. Give the genome that the reads were aligned to, and state the origin of the positions with "
            "`zero_based=`."
        )

    def _lookup(self, names: Sequence[str], codes: np.ndarray) -> tuple[Callable[[np.ndarray], np.ndarray], np.ndarray]:
        """Return a function from each row's position to its base, and which rows are on the genome's contigs."""
        records = [self._index.get(chrom_key(name)) for name in names]
        table = np.array([(r.offset, r.rlen, r.lenc or 1, r.lenb) if r else (0, 0, 1, 1) for r in records])
        offset, length, bases_per_line, bytes_per_line = (column[codes] for column in table.T)

        def base(at: np.ndarray) -> np.ndarray:
            line, column = np.divmod(at, bases_per_line)
            found = _CODE[self.text.take(offset + line * bytes_per_line + column, mode="clip")]
            return np.where((at >= 0) & (at < length), found, _OTHER)

        return base, length > 0


def mapped_genome(path: Path) -> MappedGenome:
    """Open a genome once per process."""
    return _opened(path, path.stat().st_mtime_ns)


@lru_cache(maxsize=1)
def _opened(path: Path, _changed: int) -> MappedGenome:
    return MappedGenome(path)
