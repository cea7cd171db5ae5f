"""Step 7: the posterior of each feature's difference, and the probability that it exceeds the tolerance."""

import numpy as np

from .lattice import LAGS, STEP

_NEGLIGIBLE = 1e-6


def posterior_mean(likelihood: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Return each feature's expected departure from the genome-wide shift."""
    return likelihood @ (prior * LAGS) / (likelihood @ prior)


def probability_within(
    likelihood: np.ndarray, prior: np.ndarray, tolerance: float, shifts: np.ndarray, chance: np.ndarray
) -> np.ndarray:
    """Return the probability that a departure plus the shift is within `tolerance`, which keeps its digits near zero.

    `shifts` holds the shift's probabilities over `LAGS`, in one row or in one per feature. No Bayes factor exceeds one
    over the feature's `chance` of odd cells.
    """
    possible = np.flatnonzero(shifts.max(axis=0) > _NEGLIGIBLE)
    size = np.abs(LAGS[:, None] + LAGS[possible])
    # A point stands for the step around it, which the tolerance may cut. No difference at all never counts.
    beyond = prior[:, None] * np.clip((size - tolerance) / STEP + 0.5, 0, 1) * (size > STEP / 2)
    within = prior[:, None] - beyond
    # Even odds: however many features differ, none is called without evidence of its own.
    within *= np.maximum(beyond.sum(axis=0) / (within.sum(axis=0) + 1e-100), 1)
    outside, inside = likelihood @ beyond, likelihood @ within
    inside += chance[:, None] * outside * (within.sum(axis=0) / (beyond.sum(axis=0) + 1e-100))
    weights = shifts[:, possible]
    return (inside / (outside + inside) * weights).sum(axis=1) / weights.sum(axis=1)
