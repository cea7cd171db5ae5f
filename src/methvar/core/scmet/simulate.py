"""The generative model of the paper's simulation study."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from methvar._parallel import ordered_map
from methvar.core.counts.types import count_type

from .trend import Basis

W_MU = np.array([-0.5, -1.5])
W_GAMMA = np.array([-1.2, -0.3, 1.1, -0.9])


class Truth(NamedTuple):
    """Each feature's parameters."""

    cpg_density: np.ndarray
    level: np.ndarray
    trend: np.ndarray
    epsilon: np.ndarray
    covered: np.ndarray
    """The chance that a cell has coverage."""
    site_rate: np.ndarray
    """The chance that a site is read in such a cell."""


def simulate_truth(n_features: int, s_gamma: float, rng: np.random.Generator) -> Truth:
    """Draw the features' parameters. CpG density is centred."""
    density = rng.normal(0, 0.5, n_features)
    level = W_MU[0] + W_MU[1] * density + rng.normal(size=n_features)
    basis = Basis(len(W_GAMMA))
    trend = basis(level, basis.span(level)) @ W_GAMMA
    return Truth(density, level, trend, rng.normal(0, s_gamma, n_features), *rng.uniform(0.4, 0.8, (2, n_features)))


def simulate_counts(
    truth: Truth, n_cells: int, n_cpgs: int, rng: np.random.Generator, offset: np.ndarray | float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """Draw methylated and total counts. `offset` shifts the logit mean, and broadcasts to cells x features."""
    shape = n_cells, len(truth.level)
    mc, cov = np.zeros(shape, count_type(n_cpgs)), np.zeros(shape, count_type(n_cpgs))
    concentration, offsets = np.exp(-truth.trend - truth.epsilon), np.broadcast_to(offset, shape)

    def fill(task: tuple[int, np.random.Generator]) -> None:
        first, rng = task
        rows, cols = np.nonzero(rng.random((min(height, n_cells - first), shape[1])) < truth.covered)
        rows += first
        mu, size = expit(truth.level[cols] + offsets[rows, cols]), concentration[cols]
        cov[rows, cols] = total = rng.binomial(n_cpgs, truth.site_rate[cols])
        mc[rows, cols] = rng.binomial(total, rng.beta(mu * size, (1 - mu) * size))

    height = max(2**19 // shape[1], 1)
    starts = range(0, n_cells, height)
    list(ordered_map(fill, zip(starts, rng.spawn(len(starts)), strict=True)))
    return mc, cov
