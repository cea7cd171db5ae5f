"""Step 7: the posterior of each feature's change, and the probability that it is within the tolerance."""

import numpy as np

from .lattice import LAGS, STEP

_NEGLIGIBLE = 1e-6


def posterior_mean(likelihood: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Return each feature's expected departure from the genome-wide shift."""
    return likelihood @ (prior * LAGS) / (likelihood @ prior)


def probability_within(
    likelihood: np.ndarray, prior: np.ndarray, tolerances: np.ndarray, shifts: np.ndarray, chance: np.ndarray
) -> np.ndarray:
    """Return the probability that a departure plus the shift is within the feature's tolerance. Few tolerances differ.

    `shifts` holds the shift's probabilities over `LAGS`, in one row or in one per feature. No Bayes factor exceeds one
    over the feature's `chance` of odd cells.
    """
    possible = np.flatnonzero(shifts.max(axis=0) > _NEGLIGIBLE)
    size, weights = np.abs(LAGS[:, None] + LAGS[possible]), shifts[:, possible]
    given_shift = np.zeros((len(likelihood), len(possible)))
    for tolerance in np.unique(tolerances):
        # A point stands for the step around it, which the tolerance may cut. No change at all never counts.
        beyond = prior[:, None] * np.clip((size - tolerance) / STEP + 0.5, 0, 1) * (size > STEP / 2)
        within = prior[:, None] - beyond
        odds = (beyond.sum(axis=0) + 1e-100) / (within.sum(axis=0) + 1e-100)
        # Even odds: however many features change, none is called without evidence of its own.
        alike = tolerances == tolerance
        outside, inside = np.hsplit(likelihood[alike] @ np.hstack([beyond, within * np.maximum(odds, 1)]), 2)
        inside += chance[alike, None] * outside / np.minimum(odds, 1)
        given_shift[alike] = inside / (outside + inside)
    return (given_shift * weights).sum(axis=1) / weights.sum(axis=1)
