"""From posterior tail probabilities to calls at an expected false discovery rate (EFDR)."""

import numpy as np

MIN_PROBABILITY = 0.6
"""No feature is called on weaker evidence, whatever the target."""


def efdr_curve(probability: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each distinct probability, falling, with the number and the EFDR of the calls at or above it."""
    ranked = -np.sort(-probability[~np.isnan(probability)])
    calls = np.arange(1, len(ranked) + 1)
    last_of_tie = np.diff(ranked, append=-1) != 0
    return ranked[last_of_tie], calls[last_of_tie], (np.cumsum(1 - ranked) / calls)[last_of_tie]


def efdr_calls(probability: np.ndarray, efdr: float) -> np.ndarray:
    """Call the longest run of top probabilities whose EFDR is at most `efdr`. NaN is never called."""
    cuts, _, expected = efdr_curve(probability)
    allowed = cuts[(expected <= efdr) & (cuts >= MIN_PROBABILITY)]
    return probability >= (allowed[-1] if len(allowed) else np.inf)


def ranks(*scores: np.ndarray) -> np.ndarray:
    """Rank from 1 by falling scores, later ones breaking ties; NaN where the first is NaN."""
    result = np.empty(len(scores[0]))
    result[np.lexsort([-score for score in reversed(scores)])] = np.arange(1, len(result) + 1)
    return np.where(np.isnan(scores[0]), np.nan, result)
