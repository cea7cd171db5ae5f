"""Counts and expression in dask arrays, read in pieces of whole chunks that any thread or worker loads by itself."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise, product
from typing import Any, TypeVar

import dask
import dask.array as da
import numpy as np
from dask.optimization import cull
from scipy import sparse

from methvar._parallel import ordered_map
from methvar.core.counts.tiles import TILE_ROWS, Counts, Piece, Tile, map_piece
from methvar.core.rna.expression import Expression

R = TypeVar("R")

PIECE_ENTRIES = 2**23
"""Small chunks are joined up to this size."""


class LazyCounts(Counts):
    """Counts in `aligned` dask arrays. A pass reads them once, on the dask.distributed client if there is one."""

    def on_pieces(self, work: Callable[[Piece], R]) -> tuple[int, Iterator[R]]:
        """See :class:`Counts`."""
        total, found = _pieces([self.mc, self.cov], TILE_ROWS)
        return total, ordered_map(partial(_on_loaded, work), found, distribute=True)

    def transform(self, function: Callable[[Tile], np.ndarray], description: str) -> da.Array:
        """Return the float32 matrix of ``function(tile)``, to be computed on demand."""
        work = partial(_transform_chunk, function, self.min_cov)
        return self.mc.map_blocks(work, self.cov, meta=np.empty((0, 0), np.float32))


class LazyExpression(Expression):
    """Expression in a dask array."""

    def raw_bands(self) -> Iterator[tuple[slice, Any]]:
        """Yield each row of chunks."""
        for start, stop in pairwise(accumulate(self.matrix.chunks[0], initial=0)):
            yield slice(start, stop), self.matrix[start:stop].compute()


def _on_loaded(work: Callable[[Piece], R], found: tuple[int, int, list["Chunks"]]) -> R:
    top, left, (mc, cov) = found
    return work(Piece(mc.load(), cov.load(), top, left))


def _transform_chunk(
    function: Callable[[Tile], np.ndarray], min_cov: int, mc: Any, cov: Any, block_info: Any = None
) -> np.ndarray:
    top, left = (start for start, _ in block_info[0]["array-location"])
    result = np.empty(cov.shape, np.float32)
    for rows, cols, values in map_piece(function, min_cov, Piece(mc, cov, top, left)):
        result[rows.start - top : rows.stop - top, cols.start - left : cols.stop - left] = values
    return result


@dataclass(frozen=True)
class Chunks:
    """Some neighbouring chunks, with only the tasks that they need: slicing the array would carry its whole graph."""

    graph: dict[Any, Any]
    keys: Any

    def load(self) -> Any:
        """Compute the chunks and join them."""
        blocks = [list(row) for row in dask.get(self.graph, self.keys)]
        if len(blocks) * len(blocks[0]) == 1:
            return blocks[0][0]
        return sparse.bmat(blocks, blocks[0][0].format) if sparse.issparse(blocks[0][0]) else np.block(blocks)


def aligned(*layers: Any) -> list[da.Array]:
    """Wrap zarr, HDF5 or in-memory layers in dask, all with the chunks of the first that has some."""
    chunks = next((layer.chunks for layer in layers if getattr(layer, "chunks", None)), "auto")
    return [
        layer.rechunk(chunks)
        if isinstance(layer, da.Array)
        else da.from_array(layer, chunks, name=False, asarray=False)
        for layer in layers
    ]


def _pieces(layers: Sequence[da.Array], height: int) -> tuple[int, Iterator[tuple[int, int, list[Chunks]]]]:
    """Count the pieces, and yield each one's first row and column with its chunks. They aim at `height` rows."""
    heights, widths = layers[0].chunks
    down = _runs(heights, min(height, PIECE_ENTRIES // max(widths)))
    across = _runs(widths, PIECE_ENTRIES // 2 // max(sum(heights[run]) for run in down))
    tops, lefts = (list(accumulate(sizes, initial=0)) for sizes in (heights, widths))
    graphs: list[tuple[Any, Any]] = [(dict(layer.__dask_graph__()), layer.__dask_keys__()) for layer in layers]
    found = (
        (
            tops[rows.start],
            lefts[cols.start],
            [_chunks(graph, [row[cols] for row in keys[rows]]) for graph, keys in graphs],
        )
        for rows, cols in product(down, across)
    )
    return len(down) * len(across), found


def _runs(sizes: Sequence[int], most: int) -> list[slice]:
    """Group consecutive sizes into runs that add up to at most `most`, or are single."""
    starts, total = [0], 0
    for index, size in enumerate(sizes):
        if total and total + size > most:
            starts.append(index)
            total = 0
        total += size
    return [slice(start, stop) for start, stop in pairwise([*starts, len(sizes)])]


def _chunks(graph: dict[Any, Any], keys: list[list[Any]]) -> Chunks:
    needed = cull(graph, [key for row in keys for key in row])[0]
    # Chunks that were persisted on a cluster are futures, which only the client can fetch.
    return Chunks({key: task.result() if hasattr(task, "result") else task for key, task in needed.items()}, keys)
