"""Aligned reads in BED files."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from methvar.core.peaks.reads import Segments
from methvar.genome.intervals import Axis
from methvar.io.annotation.blocks import blocks_on, strand_signs
from methvar.io.annotation.regions import roles_by_position
from methvar.io.tables.text import Kind, open_table


class BedReads:
    """A read per row, spliced if the file is BED12. Names that end in ``/1`` and ``/2`` mark the mates of a pair."""

    def __init__(self, path: Path) -> None:
        table = open_table(path, header_optional=True)
        if len(table.columns) < 3:
            raise ValueError(f"{path} is not BED, which needs a chromosome, a start and an end. BAM must end in .bam.")
        roles = roles_by_position(table)
        kinds: dict[str, Kind] = {"chrom": "label", "start": "position", "end": "position"}
        kinds |= {role: "label" for role in ("strand", "block_sizes", "block_starts") if role in roles}
        columns = {role: pl.col(roles[role]) for role in kinds}
        if "name" in roles and table.head()[roles["name"]].str.contains("./[12]$").any():
            name = pl.col(roles["name"]).str.strip_chars()
            columns["mate"] = name.str.extract("/([12])$")
            columns["pair"] = (name.str.head(-2).hash() // 2**12).cast(pl.String)  # small enough to parse exactly
            kinds |= {"mate": "optional", "pair": "position"}
        self._table = replace(table, rows=table.rows.with_columns(**columns))
        self._reads = self._table.read(kinds)
        if (empty := self._reads["end"] <= self._reads["start"]).any():
            raise table.error(empty.argmax(), "the end must exceed the start: BED is 0-based and half-open.")
        self.chroms = list(self._reads["chrom"].cat.categories)
        self.has_strands = bool(strand_signs(self._reads).any())

    def segments(self, axis: Axis) -> Iterator[Segments]:
        """Yield the reads."""
        reads = self._reads
        fragment, reverse, n_fragments = np.arange(len(reads)), strand_signs(reads) < 0, len(reads)
        if "mate" in reads:
            fragment = np.where(reads["mate"].notna(), reads["pair"], fragment)
            reverse, n_fragments = reverse ^ reads["mate"].isin(["2"]).to_numpy(), pl.Series(fragment).n_unique()
        row, start, end = blocks_on(axis, reads, self._table.error)
        yield Segments(start, end, fragment[row], reverse[row], n_fragments)
