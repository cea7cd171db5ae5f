"""Stream the aligned stretches of a BAM file as arrays.

pysam checks the file and reads its header. It would cost a Python object per read from there on, and its zlib is
slow, so the records are inflated by libdeflate and walked in compiled code, as section 4 of the SAM specification
lays them out.
"""

from collections.abc import Iterator
from pathlib import Path

import numba
import numpy as np

from methvar._compile import compiled
from methvar._optional import require
from methvar.core.peaks.reads import Segments
from methvar.io.annotation.blocks import Axis

_PAIRED, _MATE_UNMAPPED, _REVERSE, _SECOND = 0x1, 0x8, 0x10, 0x80
_UNWANTED = 0x4 | 0x100 | 0x200 | 0x800  # unmapped, secondary, failed quality control, supplementary
_ALIGNED = 1 << 0 | 1 << 2 | 1 << 7 | 1 << 8  # a bit for each of the CIGAR operations M, D, = and X
_INTRON = 3
_BLOCK_HEADER = 18
_BLOCKS_PER_BATCH = 24


class BamReads:
    """The primary alignments of a BAM file, sorted or not, with a mapping quality of at least `min_mapq`."""

    has_strands = True

    def __init__(self, path: Path, min_mapq: int) -> None:
        pysam = require("pysam", extra="bam")
        self._deflate = require("deflate", extra="bam")
        self._path, self._min_mapq = path, min_mapq
        try:
            with pysam.AlignmentFile(path, check_sq=False) as bam:
                if not bam.is_bam or bam.compression != "BGZF":
                    raise ValueError(f"it holds {bam.description}")
                self.chroms = list(bam.references)
                self._first_block, self._first_record = divmod(bam.tell(), 2**16)
        except (OSError, ValueError) as error:
            raise self._damaged(error) from error

    def segments(self, axis: Axis) -> Iterator[Segments]:
        """Yield the reads in batches."""
        origins, n_seen, left_over, at = axis.origins(self.chroms), 0, b"", self._first_record
        for blocks in self._inflated():
            data = b"".join([left_over, *blocks])
            columns = np.empty((4, len(data) // 4), np.int64)  # room for a stretch per CIGAR operation
            at, used, n_new = _walk(np.frombuffer(data, np.uint8), at, origins, self._min_mapq, n_seen, columns)
            if at < 0:
                raise self._damaged("a record is malformed")
            start, end, fragment, reverse = columns[:, :used]
            yield Segments(start, end, fragment, reverse, n_new)
            n_seen, left_over, at = n_seen + n_new, data[at:], 0
        if left_over:
            raise self._damaged("it ends inside a record")

    def _inflated(self) -> Iterator[list[bytearray]]:
        with self._path.open("rb", buffering=2**20) as file:
            file.seek(self._first_block)
            blocks = []
            while header := file.read(_BLOCK_HEADER):
                block = header + file.read(max(int.from_bytes(header[16:], "little") + 1 - _BLOCK_HEADER, 0))
                try:
                    blocks.append(self._deflate.gzip_decompress(block, 2**16))
                except (self._deflate.DeflateError, ValueError) as error:
                    raise self._damaged("a compressed block is corrupt") from error
                if len(blocks) == _BLOCKS_PER_BATCH:
                    yield blocks
                    blocks = []
            yield blocks

    def _damaged(self, cause: object) -> ValueError:
        return ValueError(
            f"{self._path} cannot be read as BAM: {cause}. Check that it is complete, "
            "and convert SAM or CRAM with `samtools view -b`."
        )


@numba.njit(inline="always")
def _uint16(data: np.ndarray, at: int) -> int:
    return np.int64(data[np.uint64(at)]) | np.int64(data[np.uint64(at + 1)]) << 8  # type: ignore[return-value]


@numba.njit(inline="always")
def _uint32(data: np.ndarray, at: int) -> int:
    return _uint16(data, at) | _uint16(data, at + 2) << 16


@numba.njit(inline="always")
def _name_hash(data: np.ndarray, start: int, end: int) -> int:
    if end - start > 2 and data[end - 2] == ord("/") and ord("1") <= data[end - 1] <= ord("2"):
        end -= 2
    value = 0x4BF29CE484222325
    for at in range(start, end):
        value = (value ^ data[at]) * 0x100000001B3  # FNV-1a
    return value ^ value >> 32


@compiled()
def _walk(
    data: np.ndarray, at: int, origins: np.ndarray, min_mapq: int, n_seen: int, out: np.ndarray
) -> tuple[int, int, int]:
    """Write the whole records from byte `at` on. Return the next byte (-1 for bad data), stretches and fragments."""
    used = n_fragments = 0
    while at + 36 <= len(data) and at + 4 + _uint32(data, at) <= len(data):
        record, at = at, at + 4 + _uint32(data, at)
        chrom, flag, cigar = _uint32(data, record + 4), _uint16(data, record + 18), record + 36 + data[record + 12]
        cigar_end = cigar + 4 * _uint16(data, record + 16)
        if cigar_end > at:
            return -1, 0, 0
        if flag & _UNWANTED or data[record + 13] < min_mapq or chrom >= len(origins):
            continue
        is_second = flag & (_PAIRED | _SECOND) == _PAIRED | _SECOND
        fragment = _name_hash(data, record + 36, cigar - 1) if flag & _PAIRED else n_seen + n_fragments
        n_fragments += not is_second or flag & _MATE_UNMAPPED != 0
        start = end = origins[chrom] + _uint32(data, record + 8)
        for entry in range(cigar, cigar_end, 4):
            length, operation = _uint32(data, entry) >> 4, data[entry] & 15
            end += length * (_ALIGNED >> operation & 1)
            if (operation == _INTRON or entry + 4 == cigar_end) and end > start:
                out[0, used], out[1, used], out[2, used] = start, end, fragment
                out[3, used] = (flag & _REVERSE != 0) != is_second
                used += 1
            if operation == _INTRON:
                start = end = end + length
    return at, used, n_fragments
