"""Count a source of cells into an AnnData or MuData in memory."""

from collections.abc import Iterator, Mapping, Sequence
from tempfile import SpooledTemporaryFile
from typing import Any

import pandas as pd

from methvar._data import Data
from methvar._data.modalities import assemble
from methvar.io.tables.columns import beside
from methvar.io.tables.matrix import count_data

from .plan import FeatureSets
from .rows import Modality, RowCounter, Survey
from .sources import CellSource

_ROWS_IN_MEMORY = 2**24


def count_in_memory(source: CellSource, features: FeatureSets, uns: Mapping[str, Any], n_jobs: int | None) -> Data:
    """Return the counts, holding little besides them."""
    survey, sizes = Survey(source, features), []
    with SpooledTemporaryFile(_ROWS_IN_MEMORY) as spool:
        for row in source.rows(RowCounter(source.unit, features.plan), n_jobs):
            survey.add(row)
            sizes.append(spool.write(row))
        obs, modalities = survey.finish()

        def replay() -> Iterator[bytes]:
            spool.seek(0)
            return map(spool.read, sizes)

        layers = [modality.matrix.assemble(replay(), len(obs)) for modality in modalities]
    return build(obs, modalities, layers, source.unit, survey.noted(uns))


def build(
    obs: pd.DataFrame,
    modalities: Sequence[Modality],
    layers: Sequence[dict[str, Any]],
    unit: str,
    uns: Mapping[str, Any],
) -> Data:
    """Return the one modality as an AnnData, or several as a MuData."""
    built = {}
    for modality, counts in zip(modalities, layers, strict=True):
        var = modality.var
        if len(modalities) > 1:  # MuData wants names that differ between modalities
            var = (var if "name" in var else beside(var, {"name": var.index})).set_axis(f"{modality.name}:" + var.index)
        built[modality.name] = count_data(counts, obs.copy(), var, context=modality.context, unit=unit)
        built[modality.name].uns.update(uns)
    if len(built) == 1:
        return built[modalities[0].name]
    mdata = assemble(built, {})
    mdata.obs = obs
    return mdata
