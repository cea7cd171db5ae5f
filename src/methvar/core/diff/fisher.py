"""Fisher's exact test for many 2 x 2 tables, with counts up to billions."""

from math import exp, lgamma

import numpy as np

from methvar._compile import compiled

from .outcome import MU, Options, Outcome
from .plan import Unit
from .summaries import Summaries


def fisher(source: Summaries, comparisons: list[list[Unit]], options: Options) -> list[Outcome]:
    """Test the counts summed over cells; call features that pass both Benjamini-Hochberg and the tolerance."""
    outcomes = []
    for units in options.track(comparisons, "Testing"):
        outcome, (features, sides) = Outcome.blank(len(source.columns)), source.sides(units, options.min_cells)
        if len(features):
            hits, misses, totals = np.concatenate([side.totals() for side in sides], axis=-1).astype(np.int64)
            # Half a count keeps the odds ratio finite where a side has none.
            half = 0.5 * (np.minimum(hits, misses).min(axis=1, keepdims=True) == 0)
            effect = np.log((hits + half) / (misses + half)) @ [1, -1]
            outcome.effect[features, MU], outcome.pvalue[features] = effect, fisher_exact(hits, totals)
            with np.errstate(divide="ignore"):
                outcome.estimate[features, MU] = np.log(hits / misses)
            outcome.decide_by_pvalues(options)
            outcome.shifts = {"mean_shift": np.median(effect)}
        outcomes.append(outcome)
    return outcomes


@compiled()
def _log_probability(k: int, size: int, hits: int, misses: int) -> float:
    """Return the log hypergeometric probability of `k` hits in `size` draws, up to a constant."""
    return -lgamma(k + 1) - lgamma(hits - k + 1) - lgamma(size - k + 1) - lgamma(misses - size + k + 1)


@compiled()
def _upper_tail(limit: float, first: int, size: int, hits: int, misses: int) -> float:
    """Sum, from `first` at or above the mode, the probabilities that are at most `limit`, in units of that."""
    last = min(size, hits)
    low, high = first, last + 1
    while low < high:
        middle = (low + high) // 2
        if _log_probability(middle, size, hits, misses) <= limit:
            high = middle
        else:
            low = middle + 1
    total, term = 0.0, exp(_log_probability(min(low, last), size, hits, misses) - limit)
    for k in range(low, last + 1):
        total += term
        term *= (hits - k) / (k + 1) * (size - k) / (misses - size + k + 1)
        if term < 1e-12 * total:
            break
    return total


@compiled()
def fisher_exact(mc: np.ndarray, cov: np.ndarray) -> np.ndarray:
    """Return two-sided p-values from methylated and total counts, each tables x 2."""
    result = np.empty(len(mc))
    for row in range(len(mc)):
        size, total, hits = cov[row, 0], cov[row, 0] + cov[row, 1], mc[row, 0] + mc[row, 1]
        misses, mode = total - hits, int((size + 1) / (total + 2) * (hits + 1))
        constant = (
            lgamma(hits + 1) + lgamma(misses + 1) + lgamma(size + 1) + lgamma(total - size + 1) - lgamma(total + 1)
        )
        # The slack lets tables that are as likely as the observed one count despite rounding.
        limit = _log_probability(mc[row, 0], size, hits, misses) + 1e-9 + 1e-15 * lgamma(total + 1)
        tails = _upper_tail(limit, mode, size, hits, misses) + _upper_tail(limit, size - mode + 1, size, misses, hits)
        result[row] = min(tails * exp(limit + constant), 1.0)
    return result
