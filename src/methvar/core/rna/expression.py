"""Gene expression on a log scale, from counts or from values that are normalised already."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from methvar.core.counts.tiles import TILE_ENTRIES, even_spans


@dataclass(frozen=True)
class Expression:
    """Cells x genes, dense or sparse. With `size_factors` they are counts, read as ``log1p(count / factor)``."""

    matrix: Any
    size_factors: np.ndarray | None = None

    @classmethod
    def of(cls, matrix: Any, size_factors: np.ndarray | None = None) -> "Expression":
        """Take whole numbers from zero up for counts, by default scaled to the median total. Refuse NaN."""
        totals, is_counts = np.zeros(matrix.shape[0]), True
        for rows, band in cls(matrix)._bands():
            values = band.data if sparse.issparse(band) else band
            totals[rows] = np.ravel(band.sum(axis=1, dtype=float))
            is_counts = is_counts and not _not_counts(values).any()
        if not np.isfinite(totals).all():
            raise ValueError("The expression values include NaN or infinity. Drop those cells or genes.")
        if is_counts and size_factors is None and totals.any():
            size_factors = np.where(totals > 0, totals / np.median(totals[totals > 0]), 1)
        return cls(matrix, size_factors if is_counts else None)

    def first_non_count(self) -> tuple[int, int, float] | None:
        """Return the cell, gene and value of an entry that is not a whole number from zero up, if there is one."""
        for rows, band in self._bands():
            entries = sparse.coo_array(band)
            if (bad := _not_counts(entries.data)).any():
                first = bad.argmax()
                return rows.start + entries.row[first], entries.col[first], entries.data[first]
        return None

    def load(self, cells: np.ndarray, genes: np.ndarray) -> "Expression":
        """Hold these cells and genes in memory, in the given order. A sparse matrix stays sparse."""
        order = np.argsort(cells)
        parts = [
            band[cells[order[slice(*np.searchsorted(cells[order], [rows.start, rows.stop]))]] - rows.start][:, genes]
            for rows, band in self._bands()
        ]
        matrix = (sparse.vstack(parts, "csr") if sparse.issparse(parts[0]) else np.vstack(parts))[np.argsort(order)]
        factors = None if self.size_factors is None else self.size_factors[cells]
        return Expression(sparse.csc_array(matrix) if sparse.issparse(matrix) else matrix, factors)

    def values(self, rows: slice = slice(None), cols: slice | np.ndarray = slice(None)) -> np.ndarray:
        """Return a piece of a loaded matrix as dense float32 on the log scale."""
        if isinstance(cols, np.ndarray) and not sparse.issparse(self.matrix):
            return self._logged(self.matrix[rows].take(cols, axis=1), rows)  # in C order, which indexing is not
        return self._logged(self.matrix[rows, cols], rows)

    def stream(self, genes: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield bands of rows, with these genes' values."""
        return ((rows, self._logged(band[:, genes], rows)) for rows, band in self._bands())

    def _logged(self, piece: Any, rows: slice) -> np.ndarray:
        values = np.ascontiguousarray(piece.toarray() if sparse.issparse(piece) else piece, np.float32)
        return values if self.size_factors is None else np.log1p(values / np.float32(self.size_factors[rows, None]))

    def _bands(self) -> Iterator[tuple[slice, Any]]:
        return ((rows, band.tocsr() if sparse.issparse(band) else np.asarray(band)) for rows, band in self.raw_bands())

    def raw_bands(self) -> Iterator[tuple[slice, Any]]:
        """Yield bands of whole rows of the matrix. Expression that lies elsewhere overrides this."""
        matrix = self.matrix.tocsr() if sparse.issparse(self.matrix) else self.matrix
        for rows in even_spans(matrix.shape[0], max(4 * TILE_ENTRIES // matrix.shape[1], 1)):
            yield rows, matrix[rows]


def _not_counts(values: np.ndarray) -> np.ndarray:
    return (values < 0) | (values != np.rint(values))
