"""The weights of a mixture whose components are known."""

import numpy as np


def mixture_weights(likelihood: np.ndarray, pseudo_counts: np.ndarray | None = None, *, steps: int) -> np.ndarray:
    """Run EM on each observation's likelihood under each component, at the precision of `likelihood`.

    Rows may have any scale, but none may be all zero. `pseudo_counts` are imagined observations of each component.
    """
    if pseudo_counts is None:
        pseudo_counts, start = np.zeros(likelihood.shape[1]), np.ones(likelihood.shape[1])
    else:
        # Between the pseudo-counts and equal weights, since EM is slow to raise a weight that starts near zero.
        start = np.sqrt(pseudo_counts)
    weights = start / start.sum()
    for _ in range(steps):
        marginal = likelihood @ weights.astype(likelihood.dtype)
        counts = weights * ((1 / marginal) @ likelihood) + pseudo_counts
        weights = counts / counts.sum()
    return weights
