"""Axes along which cells differ, learned from windows of which only a few may carry any signal."""

import numpy as np
from scipy.special import expit

MAX_AXES = 20
# Axes too faint to stand out among all windows often sharpen once the windows that follow them are picked out.
_MIN_AXES = 3
_ROUNDS, _SWEEPS = 3, 4
# Prior standard deviation of a window's loading on an axis of unit variance, in units of rate.
_LOADING_SD = 0.2
_PRIOR_LOG_ODDS = -3.0
_MOST_WINDOWS = 2000


def cell_axes(scale: np.ndarray, value: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return axes x cells, scaled so that a variable window has standard normal coefficients on them.

    `scale` (one over the standard error) and `value` (residual in standard errors) are windows x cells, with the most
    promising windows first. Each round seeks axes among the windows that earlier axes do not explain, which lets a rare
    cell type surface.
    """
    weight, weighted = scale**2, scale * value
    scores, loadings = np.zeros((value.shape[1], 0), np.float32), np.zeros((0, 0), np.float32)
    unexplained = np.ones(len(value), bool)
    for _ in range(_ROUNDS):
        new = _leading_axes(weighted[unexplained], 0 if scores.size else _MIN_AXES, rng)
        new = new[:, : min(MAX_AXES, len(scores) - 1) - scores.shape[1]]
        if not new.size:
            break
        scores = np.hstack([scores, new])
        for _ in range(_SWEEPS):
            scores = _whitened(scores)
            spread = 1 + weight @ scores**2 * _LOADING_SD**2
            evidence = ((weighted @ scores * _LOADING_SD) ** 2 / spread - np.log(spread)).sum(axis=1) / 2
            chosen = np.argsort(-evidence)[: np.clip((evidence > 0).sum(), 10, _MOST_WINDOWS)]
            share = expit(evidence[chosen, None] + _PRIOR_LOG_ODDS)
            loadings = _ridge(weight[chosen], weighted[chosen], scores * _LOADING_SD) * _LOADING_SD
            scores = _ridge((weight[chosen] * share).T, (weighted[chosen] * share).T, loadings)
        unexplained = evidence + _PRIOR_LOG_ODDS < 0
    if not scores.size:
        return scores.T
    variances, directions = np.linalg.eigh((loadings * share).T @ loadings / (share.sum() + 1e-9))
    return (scores @ directions * np.sqrt(variances.clip(0))).T


def _ridge(weight: np.ndarray, weighted: np.ndarray, design: np.ndarray) -> np.ndarray:
    """Regress each row on `design` with its own weights and standard normal coefficients."""
    size = design.shape[1]
    information = (weight @ (design[:, :, None] * design[:, None, :]).reshape(len(design), -1)).reshape(-1, size, size)
    return np.linalg.solve(information + np.eye(size, dtype=np.float32), (weighted @ design)[..., None])[..., 0]


def _whitened(scores: np.ndarray) -> np.ndarray:
    return np.linalg.svd(scores - scores.mean(axis=0), full_matrices=False)[0] * len(scores) ** 0.5


def _leading_axes(weighted: np.ndarray, at_least: int, rng: np.random.Generator) -> np.ndarray:
    """Return cells x the principal axes that beat those of the same entries with random signs."""
    if len(weighted) <= _MIN_AXES:
        return weighted.T[:, :0]
    data = weighted / (1 + np.linspace(0, 8, len(weighted), dtype=np.float32))[:, None]
    data /= np.sqrt(np.mean(data**2, axis=0) + 1e-3 * np.mean(data**2) + 1e-9)
    variances, axes = _principal_axes(data, MAX_AXES + 5, rng)
    noise = _principal_axes(data * (rng.integers(2, size=data.shape, dtype=np.int8) * 2 - 1), 8, rng)[0][0]
    return axes[:, : max(np.sum(variances > 1.05 * noise), at_least)]


def _principal_axes(data: np.ndarray, size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    basis = rng.standard_normal((data.shape[1], min(size, *data.shape)), np.float32)
    for _ in range(5):
        basis = np.linalg.qr(data.T @ (data @ basis))[0]
    reduced = data @ basis
    variances, directions = np.linalg.eigh(reduced.T @ reduced)
    return variances[::-1], basis @ directions[:, ::-1]
