"""How each MeRIP-seq replicate scatters around a peak's own methylation degree."""

from typing import NamedTuple

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.optimize import minimize
from scipy.special import expit, softmax

from methvar.core.mixture_weights import mixture_weights

from .likelihood import PeakCounts, beta_shapes, pooled_logit, shape_slopes

GRID_STEP = 0.1
LARGEST_LOGIT = 9.0
_MOST_LOG_PRECISION = 7.0  # beyond it, a replicate's likelihood would slip between the grid's points
_POINTS_PER_NODE = 3
_KNOTS, _CLOSEST_KNOTS = 5, 0.8


class Replicates(NamedTuple):
    """A logit offset and a log precision per replicate, and a shared trend of log precision in degree."""

    offsets: np.ndarray
    log_precision: np.ndarray
    trend: np.ndarray
    knots: np.ndarray
    """Evenly spaced logit degrees, at which `trend` gives the trend's heights."""

    def parameters(self, logit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the logit mean and log precision, replicates x values, of peaks with these logit degrees."""
        log_precision = self.log_precision[:, None] + self.trend @ self.basis(logit)
        return self.offsets[:, None] + logit, _MOST_LOG_PRECISION - np.logaddexp(0, _MOST_LOG_PRECISION - log_precision)

    def basis(self, logit: np.ndarray) -> np.ndarray:
        """Weigh the knots, so that the trend is smooth between them and levels off where there are no peaks."""
        distance = (logit - self.knots[:, None]) / (0.6 * (self.knots[1] - self.knots[0]))
        return softmax(-(distance**2) / 2, axis=0)


def degree_grid(logit: np.ndarray) -> np.ndarray:
    """Return evenly spaced logit degrees that cover these rough ones with room to spare."""
    low, high = np.clip([logit.min(), logit.max()], 1 - LARGEST_LOGIT, LARGEST_LOGIT - 1) + np.array([-1, 1])
    return np.arange(np.floor(low / GRID_STEP), np.ceil(high / GRID_STEP) + 1) * GRID_STEP


def fit_replicates(ip: np.ndarray, total: np.ndarray, offsets: np.ndarray, *, learn_offsets: bool) -> Replicates:
    """Maximise the likelihood, leaving the distribution of the peaks' degrees free, so that it assumes no K.

    Learned offsets keep the mean of the given `offsets`.
    """
    n_replicates, n_peaks = ip.shape
    start = _rough_replicates(ip, total, offsets, learn_offsets=learn_offsets)
    logit = pooled_logit(ip, total, start.offsets)
    grid, counts = degree_grid(logit), PeakCounts(ip, total)
    # A peak's log-likelihood is smooth in its logit, so a spline through a few nodes stands in for the whole grid.
    nodes = np.linspace(grid[0], grid[-1], max(len(grid) // _POINTS_PER_NODE, 8))
    to_grid = make_interp_spline(nodes, np.eye(len(nodes)), k=5)(grid).T
    # Rough standard deviations per peak, so that the optimiser sees parameters of one scale.
    scale = np.concatenate([np.full(n_replicates, 0.3), np.full(n_replicates, 2.0), np.full(_KNOTS, 3.0)])

    def unpack(scaled: np.ndarray) -> Replicates:
        shift, log_precision, trend = np.split(scaled * scale, [n_replicates, 2 * n_replicates])
        return Replicates(start.offsets + shift - shift.mean(), log_precision, trend, start.knots)

    def loss(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        mean, log_precision = unpack(scaled).parameters(nodes)
        shapes = beta_shapes(mean, log_precision)
        value, posterior = _under_free_prior(counts.log_likelihood(shapes) @ to_grid)
        by_shape = counts.gradient(shapes, posterior @ to_grid.T)
        by_offset = (by_shape * shape_slopes(shapes)).sum(axis=(0, 2))
        by_precision = (by_shape * shapes).sum(axis=0) * -np.expm1(log_precision - _MOST_LOG_PRECISION)
        by_trend = start.basis(nodes) @ by_precision.sum(axis=0)
        gradient = np.concatenate([by_offset - by_offset.mean(), by_precision.sum(axis=1), by_trend])
        return -value / n_peaks, -gradient * scale / n_peaks

    reach = 3.0 if learn_offsets else 0.0
    bounds = np.array([(-reach, reach)] * n_replicates + [(-1.0, 9.0)] * n_replicates + [(-2.5, 2.5)] * _KNOTS)
    first = np.concatenate([np.zeros(n_replicates), start.log_precision, start.trend]) / scale
    options = {"maxfun": 60, "gtol": 0.2 / np.sqrt(n_peaks)}  # a fifth of a standard error
    return unpack(minimize(loss, first, jac=True, method="L-BFGS-B", bounds=bounds / scale[:, None], options=options).x)


def _rough_replicates(ip: np.ndarray, total: np.ndarray, offsets: np.ndarray, *, learn_offsets: bool) -> Replicates:
    logit = np.log((ip + 0.5) / (total - ip + 0.5))
    weight = total / (total + 20) + 1e-9
    if learn_offsets:
        level = np.average(logit - np.average(logit, axis=0, weights=weight), axis=1, weights=weight)
        offsets = offsets.mean() + level - level.mean()
    net = logit - offsets[:, None]
    mean = np.average(net, axis=0, weights=weight)
    centre = float(np.median(mean))
    variance = np.average((net - mean) ** 2, axis=1, weights=weight**4) * len(ip) / (len(ip) - 1)
    log_precision = np.clip(-np.log(variance * expit(centre) * expit(-centre) + 1e-9), 0, 6)
    low, high = np.quantile(mean, (0.01, 0.99))
    reach = max(high - low, _CLOSEST_KNOTS * (_KNOTS - 1)) / 2
    return Replicates(offsets, log_precision, np.zeros(_KNOTS), (low + high) / 2 + np.linspace(-reach, reach, _KNOTS))


def _under_free_prior(log_likelihood: np.ndarray) -> tuple[float, np.ndarray]:
    """Fit a prior over the columns by EM; return the total log-likelihood and each row's posterior."""
    largest = log_likelihood.max(axis=1, keepdims=True)
    likelihood = np.exp(np.maximum(log_likelihood - largest, -60))
    prior = mixture_weights(likelihood, steps=40)
    marginal = likelihood @ prior
    return float(largest.sum() + np.log(marginal).sum()), likelihood * prior / marginal[:, None]
