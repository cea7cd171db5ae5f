"""Maximise the ELBO: natural-gradient steps per feature, Newton steps on the globals with the features profiled out.

Only the loss and its gradients are compiled, for blocks of one size, so a new number of features costs no compilation.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from .._logging import progress
from .._parallel import ordered_map
from .elbo import loss_and_gradients
from .gaussian import Features, Lower, Symmetric
from .model import Block, blocks, padded
from .posterior import DISPERSION, Posterior, normal_rule
from .problem import Problem

_LONGEST_STEP = 2.0
_LONGEST_LOG_S_STEP = 0.5


@dataclass(frozen=True)
class Variational:
    """The fitted guide."""

    features: Features
    weights: np.ndarray
    s_gamma: float
    shared_covariance: np.ndarray
    """Laplace covariance of the weights and, last, log s_gamma."""
    converged: bool
    elbo: np.ndarray
    change: np.ndarray
    """At each step, the largest remaining move of any feature, in posterior standard deviations."""


class _Damping:
    """Step sizes that halve when a direction reverses, and otherwise regrow."""

    def __init__(self) -> None:
        self.size: Any = 1.0
        self.last: Any = 0.0

    def __call__(self, direction: np.ndarray) -> Any:
        reversed_ = (direction * self.last).sum(axis=0) < -0.25 * np.square(self.last + 0 * direction).sum(axis=0)
        self.size = np.where(reversed_, self.size / 2, np.minimum(self.size * 1.2, 1))
        self.last = direction
        return self.size


class _Gradients(NamedTuple):
    loss: float
    shared: np.ndarray
    features: np.ndarray


def block_size() -> int:
    """Return the features per compiled call: few enough for a CPU's cache, or enough to fill an accelerator."""
    return 512 if jax.default_backend() == "cpu" else 32_768


def fit_svi(problem: Problem, *, max_steps: int = 500, tolerance: float = 0.01) -> Variational:
    """Step until no feature would move by more than `tolerance` posterior standard deviations."""
    size, n_features = block_size(), len(problem.start.level)
    with jax.enable_x64(True):
        pieces = list(zip(padded(n_features, size), jax.device_put(blocks(problem, size)), strict=True))
    features, shared = _start(problem)
    damp_features, damp_shared = _Damping(), _Damping()
    elbo, change = [], []
    for step in progress(range(max_steps), "Fitting"):
        scale = features.covariance.cholesky()
        gradients = _gradients(problem, pieces, shared, np.stack([features.level, features.epsilon, *scale]))
        move, curvature = _natural_gradient(scale, gradients.features)
        direction = np.stack([*move, *(np.array(curvature.inverse()) - [[1], [0], [1]]) / 2])
        rate = damp_features(direction)

        target = Features(*np.add(features[:2], scale.times(*move)), scale.around(curvature.inverse()))
        shared_step, precision = _profiled_newton(problem, shared, gradients.shared, features, target)
        undamped = follow(problem, target, shared, shared_step)
        remaining = np.abs([*scale.solve(*np.subtract(undamped[:2], features[:2])), *direction[2:]]).max()
        elbo.append(-gradients.loss)
        change.append(max(remaining, abs(shared_step[-1])))
        if not change[-1] > tolerance:
            features, shared = undamped, shared + shared_step
            break

        damped = Symmetric(1 + rate * (curvature.aa - 1), rate * curvature.ae, 1 + rate * (curvature.ee - 1))
        stepped = np.add(features[:2], rate * np.array(scale.times(*move)))
        features = Features(*stepped, scale.around(damped.inverse()))
        # The first gradients come from a rough guide, too rough to steer the globals.
        if step >= 1:
            shared_step = shared_step * damp_shared(np.linalg.cholesky(precision).T @ shared_step)
            features, shared = follow(problem, features, shared, shared_step), shared + shared_step
    converged = bool(change[-1] <= tolerance)
    s_gamma = float(np.exp(shared[-1]))
    return Variational(
        features, shared[:-1], s_gamma, np.linalg.inv(precision), converged, np.array(elbo), np.array(change)
    )


def follow(problem: Problem, features: Features, shared: np.ndarray, step: np.ndarray) -> Features:
    """Move the features with a `step` of the global parameters from `shared`."""
    mean_shift = problem.design.mean @ step[: problem.n_mean_weights]
    s_gamma, new_s_gamma = np.exp([shared[-1], shared[-1] + step[-1]])
    return features.after(
        mean_shift, problem.trend(features.level, step[:-1]), problem.priors.s_mu, s_gamma, new_s_gamma
    )


def _start(problem: Problem) -> tuple[Features, np.ndarray]:
    level, dispersion, cells = problem.start
    weights, s_gamma = problem.weight_centre, 0.5
    information = cells / 8
    variance = 1 / (information + s_gamma**-2)
    epsilon = np.clip(dispersion - problem.trend(level, weights), -2, 2) * information * variance
    covariance = Symmetric(1 / (cells + 2), np.zeros(len(level)), variance)
    return Features(level, epsilon, covariance), np.append(weights, np.log(s_gamma))


def _gradients(
    problem: Problem, pieces: list[tuple[Any, Block]], shared: np.ndarray, features: np.ndarray
) -> _Gradients:
    def evaluate(piece: tuple[Any, Block]) -> Any:
        (positions, _), block = piece
        with jax.enable_x64(True):
            loss, gradients = loss_and_gradients(shared, features[:, positions], block, problem.basis)
            return float(loss), *map(np.asarray, gradients)

    # The first call compiles, and threads would each do so.
    losses, by_shared, by_feature = zip(evaluate(pieces[0]), *ordered_map(evaluate, pieces[1:]), strict=True)
    return _Gradients(sum(losses), np.sum(by_shared, axis=0), np.hstack(by_feature)[:, : features.shape[1]])


def _natural_gradient(scale: Lower, gradients: np.ndarray) -> tuple[np.ndarray, Symmetric]:
    """Return each feature's Newton move and expected curvature, in coordinates where its guide is standard normal."""
    level, epsilon, aa, ea, ee = gradients
    # By Stein's lemma the gradient in the scale holds the curvature. The floor lets a precision at most halve.
    curvature = Symmetric(1 + scale.aa * aa + scale.ea * ea, scale.ee * ea, 1 + scale.ee * ee).floored(0.5)
    move = -np.array(curvature.inverse().times(scale.aa * level + scale.ea * epsilon, scale.ee * epsilon))
    longest = np.abs(scale.times(*move)).max(axis=0)
    return move * _LONGEST_STEP / np.maximum(longest, _LONGEST_STEP), curvature


def _profiled_newton(
    problem: Problem, shared: np.ndarray, gradient: np.ndarray, now: Features, target: Features
) -> tuple[np.ndarray, np.ndarray]:
    """Return the step of the globals, and their precision, as if every feature had reached `target` and then followed.

    With the features held fixed the steps would be far too short, and the fit would stall while looking converged.
    """
    x, z = problem.design.mean, problem.regressors(now.level)
    mean_precision, trend_precision = problem.priors.s_mu**-2, np.exp(-2 * shared[-1])
    level_step, epsilon_step = target.level - now.level, target.epsilon - now.epsilon
    data_pull = target.covariance.inverse().times(level_step, epsilon_step)[1] - trend_precision * epsilon_step
    spread_change = target.epsilon**2 + target.covariance.ee - now.epsilon**2 - now.covariance.ee
    gradient = gradient + np.concatenate(
        [-mean_precision * level_step @ x, data_pull @ z, [-trend_precision * spread_change.sum()]]
    )

    # The share of each feature's precision that comes from its data is what it tells about its prior.
    aa, ae, ee = target.covariance
    informed = Symmetric(
        1 - mean_precision * aa, -np.sqrt(mean_precision * trend_precision) * ae, 1 - trend_precision * ee
    ).floored(0.0)
    x, z = x * np.sqrt(mean_precision), z * np.sqrt(trend_precision)
    cross = (x.T * informed.ae) @ z
    precision = np.zeros((len(shared), len(shared)))
    precision[:-1, :-1] = np.block([[(x.T * informed.aa) @ x, cross], [cross.T, (z.T * informed.ee) @ z]])
    precision[:-1, :-1] += np.diag(problem.weight_sd**-2)
    precision[-1, -1] = 2 * np.square(informed.ee).sum() + problem.priors.s_gamma_rate * np.exp(-shared[-1])

    step = -np.linalg.solve(precision, gradient)
    step[:-1] *= _LONGEST_STEP / max(np.abs(problem.trend(now.level, step[:-1])).max(), _LONGEST_STEP)
    step[-1] = np.clip(step[-1], -_LONGEST_LOG_S_STEP, _LONGEST_LOG_S_STEP)
    return step, precision


def posterior(problem: Problem, fit: Variational) -> Posterior:
    """Add the dispersion to the guide, and the uncertainty of the global parameters by linear response."""
    level, epsilon, covariance = fit.features
    points, rule = normal_rule(5)
    sd = np.sqrt(covariance.aa)
    trend = np.array([problem.trend(level + sd * point, fit.weights) for point in points])
    trend_mean, slope = rule @ trend, (rule * points) @ trend / sd

    def parameters(level: np.ndarray, epsilon: np.ndarray, trend_shift: Any = 0.0) -> np.ndarray:
        return np.column_stack([level, slope * level + epsilon + trend_shift, epsilon])

    scale, shared = covariance.cholesky(), np.append(fit.weights, np.log(fit.s_gamma))
    sources = [parameters(scale.aa, scale.ea), parameters(0 * level, scale.ee)]
    total = sum(source[:, :, None] * source[:, None] for source in sources) + np.zeros((1, 3, 3))
    total[:, DISPERSION, DISPERSION] += np.maximum(rule @ (trend - trend_mean) ** 2 - (slope * sd) ** 2, 0)
    for step in np.linalg.cholesky(fit.shared_covariance).T:
        moved = follow(problem, fit.features, shared, step)
        source = parameters(moved.level - level, moved.epsilon - epsilon, problem.trend(level, step[:-1]))
        total += source[:, :, None] * source[:, None]
    diagnostics = {"converged": fit.converged, "n_steps": len(fit.elbo), "elbo": fit.elbo, "change": fit.change}
    median = np.column_stack([level, trend_mean + epsilon, epsilon])
    return Posterior(median, total, fit.weights, fit.s_gamma, diagnostics)
