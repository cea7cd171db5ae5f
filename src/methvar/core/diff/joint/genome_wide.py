"""Step 5: the shift between the sides that all features share. Its error does not average out over features."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from methvar.core.diff.lattice import LAGS, SPIKE, STEP, bump
from methvar.core.diff.plan import Unit, batches_per_donor, side_sizes

from .difference import Contrast

_CHANCE_OF_NO_SHIFT, _SHIFT_SD = 0.75, 1.5
_MOST_DF = 100
"""Keeps the tails of the error a little heavier than a normal's, however many cells there are."""
_RESOLUTION = STEP / 3
"""About the standard deviation of rounding to the lattice."""


class Estimate(NamedTuple):
    """A genome-wide difference, with the scale and degrees of freedom of its t-distributed error."""

    value: float
    error: float
    df: float


def sampling_noise(units: list[Unit], rates: list[np.ndarray], levels: np.ndarray) -> tuple[Estimate, Estimate]:
    """Return the errors that the draw of cells gives the shifts of the mean and of overdispersion.

    `rates` holds the global rates of each unit's cells, and `levels` the features' logit means on each side.
    """
    variances, dfs = np.zeros(2), np.zeros(2)
    for side, size in enumerate(side_sizes(units)):
        members = [one for one, unit in zip(rates, units, strict=True) if unit.side == side]
        dfs[side] = max(size - len(members), 1)
        rate_variance = sum(len(one) * one.var() for one in members if len(one)) / dfs[side]
        rate_per_logit = np.mean(expit(levels[:, side]) * expit(-levels[:, side]))
        variances[side] = rate_variance / size / rate_per_logit**2
    df = min(dfs.sum(), _MOST_DF)
    return Estimate(0, float(np.sqrt(variances.sum())), df), Estimate(0, float(np.sqrt((2 / dfs).sum())), df)


def estimate_shift(contrast: Contrast, noise: Estimate) -> list[Estimate]:
    """Estimate the shift from the units' genome-wide levels, given the `noise` of sampling cells.

    Donors are the replicates if there are any, and weigh alike. Paired and unpaired ones give an estimate each.
    """
    side, stratum, paired, donor, sizes = np.array([unit[:5] for unit in contrast.units]).T
    if donor[0] < 0:
        typical_error = np.sort(contrast.errors)[len(sizes) // 2]
        value = _regress(contrast.offsets, sizes, side, stratum).value
        return [Estimate(value, float(np.hypot(noise.error, typical_error)), noise.df)]
    weights, repeats = np.ones(len(side)), batches_per_donor(contrast.units).mean()
    replicated = [use for use in (paired == 1, paired == 0) if use.sum() > len(set(stratum[use])) + 1]
    estimates = [_regress(contrast.offsets[use], weights[use], side[use], stratum[use]) for use in replicated]
    return [
        Estimate(value, float(np.hypot(error * repeats**0.5, noise.error)), max(df / repeats, 1))
        for value, error, df in estimates or [_regress(contrast.offsets, weights, side, 0 * stratum)]
    ]


def _regress(values: np.ndarray, weights: np.ndarray, side: np.ndarray, stratum: np.ndarray) -> Estimate:
    """Regress on the side within strata, by weighted least squares."""
    x = np.column_stack([side == 0, stratum[:, None] == np.unique(stratum)]).astype(float)
    covariance = np.linalg.inv((x.T * weights) @ x)
    coefficients, df = covariance @ (x.T * weights) @ values, len(values) - x.shape[1]
    variance = weights @ (values - x @ coefficients) ** 2 / max(df, 1)
    return Estimate(float(coefficients[0]), float(np.sqrt(variance * covariance[0, 0])), df)


def combined(estimates: Sequence[Estimate]) -> tuple[float, float]:
    """Average independent estimates by their precision; return the value and its standard error."""
    values, errors, _ = np.array(estimates).T
    precisions = np.maximum(errors, 1e-6) ** -2
    return np.average(values, weights=precisions), precisions.sum() ** -0.5


def shift_posterior(estimates: Sequence[Estimate], added: np.ndarray) -> np.ndarray:
    """Return the posterior over `LAGS` of a genome-wide shift, if each of `added` is added to independent estimates.

    Every feature is wrong when this is, so it takes clear evidence to move it from zero.
    """
    posterior = (1 - _CHANCE_OF_NO_SHIFT) * bump(LAGS, _SHIFT_SD) + _CHANCE_OF_NO_SHIFT * SPIKE
    for value, error, df in estimates:
        z = (LAGS - value - added[:, None]) / np.hypot(error, _RESOLUTION)
        posterior = posterior * (1 + z**2 / df) ** (-(df + 1) / 2)
    return posterior / posterior.sum(axis=1, keepdims=True)
