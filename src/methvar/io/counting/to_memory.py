"""Count a source of cells into an AnnData or MuData in memory."""

from functools import partial
from pathlib import Path
from tempfile import SpooledTemporaryFile

from methvar._data import Data
from methvar._data.modalities import modalities
from methvar._logging import timed
from methvar.io.calls.resume import Packed

from .plan import FeatureSets
from .rows import Survey, count_row
from .sources import CellSource

_ROWS_IN_MEMORY = 2**24


def count_in_memory(source: CellSource, features: FeatureSets, keep_in: Path | None = None) -> Data:
    """Return the counts, holding little besides them. The same call resumes from the cells in the folder `keep_in`."""
    survey, sizes = Survey(source, features), []
    with timed(f"Read {len(source.cells):,} cells"), SpooledTemporaryFile(_ROWS_IN_MEMORY) as spool:
        for row in source.rows(partial(count_row, features.plan, source.unit), keep_in, features.digest):
            survey.add(row)
            sizes.append(spool.write(row.content))
        data, matrices = survey.finish()
        for adata, matrix in zip(modalities(data).values(), matrices, strict=True):
            spool.seek(0)
            adata.layers.update(matrix.layers(map(Packed, map(spool.read, sizes)), adata.n_obs))
    return data
