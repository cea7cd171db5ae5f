"""The paper's four baseline scores of variability, from each feature's mean and variance of rates."""

import numpy as np

from methvar.core.counts.margins import Margins

FLAVORS = ("binomial", "gaussian", "normdisp", "random")
_BINS = 20


def baseline_score(flavor: str, sums: Margins, use: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Score the features in `use`, which need two cells each; higher is more variable, and the rest get NaN."""
    cells = sums.feature_cells[use]
    mean, mean_square = sums.feature_rates[use] / cells, sums.feature_squared_rates[use] / cells
    variance = np.maximum(mean_square - mean**2, 0) * cells / (cells - 1)
    score = np.full(len(use), np.nan)
    if flavor == "binomial":
        score[use] = mean - mean_square
    elif flavor == "gaussian":
        score[use] = variance
    elif flavor == "normdisp":
        score[use] = _normalised_dispersion(mean, variance / mean)
    else:
        score[use] = rng.random(len(mean))
    return score


def _normalised_dispersion(mean: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
    """Measure each dispersion from the median of its bin of means, in median absolute deviations.

    The sign is kept: the paper's absolute value would rank the least dispersed features as highly variable.
    """
    bins = np.searchsorted(np.quantile(mean, np.arange(1, _BINS) / _BINS), mean)
    result = np.zeros(len(mean))
    for code in np.unique(bins):
        deviation = dispersion[bins == code] - np.median(dispersion[bins == code])
        result[bins == code] = deviation / (np.median(np.abs(deviation)) or np.abs(deviation).mean() or 1)
    return result
