"""Each cell's rate at features or genes that the user names."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from anndata import AnnData

from methvar._data import CellOffset
from methvar._data.adjustment import Adjustment

from ._heatmap import named_features


class NamedRates(NamedTuple):
    """Rates as cells x names, with NaN where unobserved."""

    rates: np.ndarray
    titles: list[str]
    label: str


def named_rates(adata: AnnData, names: Sequence[str], cell_offset: CellOffset, label_key: str | None) -> NamedRates:
    """Read the counts once. The features of one gene are added up."""
    positions = [named_features(adata, [name], label_key) for name in names]
    adjustment, sizes = Adjustment.of(adata, {}, cell_offset), [len(found) for found in positions]
    rates, cov = adjustment.load(adata, np.arange(adata.n_obs), np.concatenate(positions))
    starts = np.cumsum([0, *sizes[:-1]])
    mc, cov = (np.add.reduceat(values, starts, axis=1) for values in (np.nan_to_num(rates) * cov, cov))
    titles = [name if size == 1 else f"{name} ({size} features)" for name, size in zip(names, sizes, strict=True)]
    return NamedRates(mc / np.where(cov > 0, cov, np.nan), titles, adjustment.label("Methylation rate"))
