"""Count a source of cells into an AnnData or MuData in memory."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any

import pandas as pd

from methvar._data import Data, record
from methvar._data.modalities import assemble
from methvar._logging import timed
from methvar.io.calls.resume import Packed
from methvar.io.commit import READ_FROM
from methvar.io.tables.columns import beside
from methvar.io.tables.matrix import count_data

from .plan import FeatureSets
from .rows import Modality, Survey, count_row
from .sources import CellSource

_ROWS_IN_MEMORY = 2**24


def count_in_memory(source: CellSource, features: FeatureSets, keep_in: Path | None = None) -> Data:
    """Return the counts, holding little besides them. The same call resumes from the cells in the folder `keep_in`."""
    survey, sizes = Survey(source, features), []
    with timed(f"Read {len(source.cells):,} cells"), SpooledTemporaryFile(_ROWS_IN_MEMORY) as spool:
        for row in source.rows(partial(count_row, features.plan, source.unit), keep_in, features.digest):
            survey.add(row)
            sizes.append(spool.write(row.content))
        obs, modalities = survey.finish()

        def replay() -> Iterator[Packed]:
            spool.seek(0)
            return map(Packed, map(spool.read, sizes))

        layers = [modality.matrix.assemble(replay(), len(obs)) for modality in modalities]
        return build(survey, obs, modalities, layers)


def build(survey: Survey, obs: pd.DataFrame, modalities: Sequence[Modality], layers: Sequence[dict[str, Any]]) -> Data:
    """Return the one modality as an AnnData, or several as a MuData, with the reader's record."""
    source, features, built = survey.source, survey.features, {}
    params = source.params | features.params | {"context": source.contexts}
    for modality, counts in zip(modalities, layers, strict=True):
        var = modality.var
        if len(modalities) > 1:  # MuData wants names that differ between modalities
            var = (var if "name" in var else beside(var, {"name": var.index})).set_axis(f"{modality.name}:" + var.index)
        built[modality.name] = count_data(counts, obs.copy(), var, context=modality.context, unit=source.unit)
        built[modality.name].uns[source.tool] = record(source.tool, params, **{READ_FROM: features.files or None})
    if len(built) == 1:
        return built[modalities[0].name]
    mdata = assemble(built, {})
    mdata.obs = obs
    return mdata
