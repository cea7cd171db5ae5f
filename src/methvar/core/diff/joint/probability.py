"""Step 7: the posterior of each feature's difference, and the probability that it exceeds the tolerance."""

import numpy as np

from methvar.core.diff.lattice import LAGS, STEP

_NEGLIGIBLE = 1e-6


def posterior_mean(likelihood: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Return each feature's expected departure from the genome-wide shift."""
    return likelihood @ (prior * LAGS) / (likelihood @ prior)


def probability_beyond(likelihood: np.ndarray, prior: np.ndarray, tolerance: float, shifts: np.ndarray) -> np.ndarray:
    """Return the probability that a departure plus the shift exceeds `tolerance` in size.

    `shifts` holds the shift's probabilities over `LAGS`, in one row or in one per feature.
    """
    possible = np.flatnonzero(shifts.max(axis=0) > _NEGLIGIBLE)
    size = np.abs(LAGS[:, None] + LAGS[possible])
    # A point stands for the step around it, which the tolerance may cut. No difference at all never counts.
    beyond = prior[:, None] * np.clip((size - tolerance) / STEP + 0.5, 0, 1) * (size > STEP / 2)
    within = prior[:, None] - beyond
    # Even odds: however many features differ, none is called without evidence of its own.
    within *= np.maximum(beyond.sum(axis=0) / (within.sum(axis=0) + 1e-100), 1)
    outside, inside = likelihood @ beyond, likelihood @ within
    weights = shifts[:, possible]
    return (outside / (outside + inside) * weights).sum(axis=1) / weights.sum(axis=1)
