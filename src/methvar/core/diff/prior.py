"""What all features together say about differences: a genome-wide shift, and how far features depart from it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from .lattice import LAGS, STEP, bump

_REACH = np.concatenate([0.15 * np.arange(1, 11), 1.5 * 1.15 ** np.arange(1, 16)])
_CENTRES = np.concatenate([[0], -_REACH, _REACH])
_COMPONENTS = bump(LAGS - _CENTRES[:, None], np.r_[1e-3, np.maximum(0.1 * np.abs(_CENTRES[1:]), 0.15)][:, None])
"""A spike at zero, then normal bumps, which widen beyond 1.5."""
_WIDER_SPIKES = bump(LAGS, np.array([[0.1], [0.15], [0.2]]))
"""From one step of the lattice to half the default tolerance of epsilon."""

_NO_SHIFT, _SHIFT_SD = 0.75, 1.5
_EM_STEPS = 200


class Estimate(NamedTuple):
    """A genome-wide difference, with the scale and degrees of freedom of its t-distributed error."""

    value: float
    error: float
    df: float


def mixture_weights(likelihood: np.ndarray, pseudo_counts: np.ndarray) -> np.ndarray:
    """Estimate the weights of a mixture by EM, from each feature's likelihood under each component."""
    likelihood = (likelihood / likelihood.max(axis=1, keepdims=True) + 1e-20).astype(np.float32)
    weights = np.sqrt(pseudo_counts) / np.sqrt(pseudo_counts).sum()
    for _ in range(_EM_STEPS):
        counts = weights * ((1 / (likelihood @ weights.astype(np.float32))) @ likelihood) + pseudo_counts
        weights = counts / counts.sum()
    return weights


def learn_prior(likelihood: np.ndarray, *, leaky: bool = False) -> np.ndarray:
    """Learn the distribution of differences over `LAGS` from their likelihoods.

    With `leaky`, unchanged features may differ a little, so the spike's width is learned too.
    """
    # Imagined unchanged features offset the optimism of testing the very features that the prior was learned from.
    # One more, spread over all other components, lets a lone strong difference be called.
    pseudo_counts = np.r_[9 + len(likelihood) / 10, bump(_CENTRES[1:], 3.0)]
    by_component = likelihood @ _COMPONENTS.T

    def fit(spike: np.ndarray) -> tuple[float, np.ndarray]:
        by_component[:, 0] = likelihood @ spike
        weights = mixture_weights(by_component, pseudo_counts)
        log_posterior = np.log(by_component @ weights).sum() + pseudo_counts[0] * np.log(weights[0])
        return log_posterior, weights[0] * spike + weights[1:] @ _COMPONENTS[1:]

    best, prior = fit(_COMPONENTS[0])
    for log_posterior, wider in map(fit, _WIDER_SPIKES if leaky else ()):
        if log_posterior <= best:
            break
        best, prior = log_posterior, wider
    return prior


def locate(likelihood: np.ndarray) -> tuple[float, float]:
    """Return the centre of the bulk of differences, which the changed features do not move, and its standard error."""
    likelihood = (likelihood / likelihood.max(axis=1, keepdims=True) + 1e-20).astype(np.float32)

    def loss(centre: float, log_width: float) -> float:
        width = STEP / 2 + np.exp(log_width)
        prior = 0.8 * bump(LAGS - centre, width) + 0.2 * bump(LAGS - centre, width + 1.2)
        return centre**2 / 18 - float(np.log(likelihood @ (prior + 1e-9).astype(np.float32)).sum(dtype=float))

    start = np.median(likelihood @ (LAGS * bump(LAGS, 3.0)) / (likelihood @ bump(LAGS, 3.0)))
    options = {"initial_simplex": [[start, -1], [start + 0.2, -1], [start, -2]], "xatol": 0.01, "fatol": 0.01}
    best = minimize(lambda x: loss(*x), [start, -1], method="Nelder-Mead", bounds=[(-8, 8), (-4, 1)], options=options)
    centre, log_width = best.x
    curvature = (loss(centre - STEP, log_width) + loss(centre + STEP, log_width) - 2 * best.fun) / STEP**2
    return float(centre), max(curvature, 1 / 9) ** -0.5


def shift_posterior(estimates: Sequence[Estimate], added: np.ndarray) -> np.ndarray:
    """Return the posterior over `LAGS` of a genome-wide shift, if each of `added` is added to independent estimates.

    Every feature is wrong when this is, so it takes clear evidence to move it from zero.
    """
    posterior = (1 - _NO_SHIFT) * bump(LAGS, _SHIFT_SD) + _NO_SHIFT * _COMPONENTS[0]
    for value, error, df in estimates:
        z = (LAGS - value - added[:, None]) / np.hypot(error, STEP / 3)
        posterior = posterior * (1 + z**2 / df) ** (-(df + 1) / 2)
    return posterior / posterior.sum(axis=1, keepdims=True)


def probability_beyond(likelihood: np.ndarray, prior: np.ndarray, tolerance: float, shifts: np.ndarray) -> np.ndarray:
    """Return the probability that a difference plus the shift exceeds `tolerance` in size.

    `shifts` holds the shift's probabilities over `LAGS`, in one row or in one per feature. Where most features differ
    the prior odds are held at even, so that no feature is called without evidence of its own.
    """
    possible = np.flatnonzero(shifts.max(axis=0) > 1e-6)
    size = np.abs(LAGS[:, None] + LAGS[possible])
    beyond = prior[:, None] * np.clip((size - tolerance) / STEP + 0.5, 0, 1) * (size > STEP / 2)
    within = prior[:, None] - beyond
    within *= np.maximum(beyond.sum(axis=0) / (within.sum(axis=0) + 1e-100), 1)
    outside, inside = likelihood @ beyond, likelihood @ within
    weights = shifts[:, possible]
    return (outside / (outside + inside) * weights).sum(axis=1) / weights.sum(axis=1)
