"""Reference genomes in FASTA."""

from typing import Self

import numpy as np
import pyfaidx

from methvar._paths import StrPath, as_path
from methvar.genome.chromosomes import chrom_key


class Genome:
    """A FASTA file whose chromosomes answer to either naming. Use it in a ``with`` block; threads may share it."""

    def __init__(self, path: StrPath) -> None:
        self.path = as_path(path)
        if not self.path.is_file():
            raise FileNotFoundError(f"There is no file {path}. Check the path.")
        try:
            self._fasta = pyfaidx.Fasta(str(self.path), as_raw=True, sequence_always_upper=True)
        except (ValueError, OSError, ImportError, pyfaidx.FastaIndexingError) as e:
            raise ValueError(
                f"{path} cannot be read as FASTA ({e}). Give an uncompressed file, with its .fai index or in a "
                "folder where one can be written."
            ) from e
        self.chroms: list[str] = list(self._fasta.keys())
        self._names = {chrom_key(name): name for name in self.chroms}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._fasta.close()

    def __contains__(self, chrom: str) -> bool:
        return chrom_key(chrom) in self._names

    def length(self, chrom: str) -> int:
        """Return the number of bases in a chromosome."""
        return len(self._fasta[self._names[chrom_key(chrom)]])

    def bases(self, chrom: str, start: int, end: int) -> np.ndarray:
        """Return upper-case ASCII codes for a 0-based, half-open span, cut at the chromosome's end."""
        end = min(end, self.length(chrom))
        text = self._fasta[self._names[chrom_key(chrom)]][int(start) : int(end)] if start < end else ""
        return np.frombuffer(text.encode(), np.uint8)
