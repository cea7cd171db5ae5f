"""Maximise the ELBO: natural-gradient steps per feature, Newton steps on the globals with the features profiled out.

Only the loss and its gradients are compiled, for blocks of one size, so a new number of features costs no compilation.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from threadpoolctl import threadpool_limits

from methvar._logging import progress
from methvar._parallel import ordered_map

from .elbo import loss_and_gradients
from .gaussian import FeatureGaussians, Lower, Sensitivity, Symmetric
from .likelihood import Likelihood
from .model import Block, blocks
from .posterior import DISPERSION, Posterior, normal_rule
from .problem import Problem

TOLERANCE = 0.01
MAX_S_GAMMA = 3.0
"""Without overdispersion the data do not bound s_gamma, and a wider guide would outgrow the quadrature rule."""
_LONGEST_STEP = 2.0
_LONGEST_LOG_S_STEP = 0.5


@dataclass(frozen=True)
class Variational:
    """The fitted guide."""

    features: FeatureGaussians
    sensitivity: Sensitivity
    shared: np.ndarray
    """The weights and, last, log s_gamma."""
    shared_covariance: np.ndarray
    """Their Laplace covariance."""
    elbo: np.ndarray
    change: np.ndarray
    """How far each step moved the features, in posterior standard deviations."""

    @property
    def weights(self) -> np.ndarray:
        """The weights of the level, the trends and the dispersion covariates."""
        return self.shared[:-1]

    @property
    def s_gamma(self) -> float:
        """The standard deviation of epsilon."""
        return float(np.exp(self.shared[-1]))

    @property
    def converged(self) -> bool:
        """Whether the last step was within the tolerance."""
        return bool(self.change[-1] <= TOLERANCE)


class _Damping:
    """Step sizes by the secant rule: they shrink when a direction reverses, and regrow while it persists."""

    def __init__(self) -> None:
        self.size: Any = 1.0
        self.ceiling: Any = 1.0
        self.last: np.ndarray | None = None

    def __call__(self, direction: np.ndarray) -> Any:
        if self.last is not None:
            persisting = (direction * self.last).sum(axis=0) / (np.square(self.last).sum(axis=0) + 1e-30)
            # Each real overshoot lowers the ceiling for good, or stiff features would cycle for ever.
            overshot = (persisting < -0.5) & (np.abs(direction).max(axis=0) > 0.05)
            self.ceiling = np.maximum(self.ceiling * np.where(overshot, 0.7, 1), 0.01)
            self.size = np.clip(self.size / np.clip(1 - persisting, 1 / 1.5, 3), 0.01, self.ceiling)
        self.last = direction
        return self.size


class _Gradients(NamedTuple):
    loss: float
    shared: np.ndarray
    features: np.ndarray


def block_size(likelihood: Likelihood | None = None) -> int:
    """Return the features per compiled call: few enough for a CPU's cache, or enough to fill an accelerator."""
    terms = sum(part.size for part in jax.tree.leaves(likelihood.take(np.zeros(1, np.intp)))) if likelihood else 1
    size = int(np.clip(2 ** np.floor(np.log2(2**16 / terms)), 32, 512))
    return size if jax.default_backend() == "cpu" else 64 * size


def fit_svi(problem: Problem, *, max_steps: int = 500) -> Variational:
    """Step until the features have stopped moving, on their own and with the global parameters."""
    with jax.enable_x64(True):
        pieces = jax.device_put(blocks(problem, block_size(problem.likelihood)))
    features, shared = _start(problem)
    damp_features, damp_weights, damp_s_gamma = _Damping(), _Damping(), _Damping()
    elbo, change = [], []
    # The matrices here are small, and BLAS threads that spin between calls would slow the compiled ones.
    with threadpool_limits(1, "blas"):
        for step in progress(range(max_steps), "Fitting"):
            scale = features.covariance.cholesky()
            gradients = _gradients(problem, pieces, shared, np.stack([features.level, features.epsilon, *scale]))
            stepped = _natural_step(features, scale, gradients.features, damp_features)
            sensitivity = problem.sensitivity(features.level, scale.aa)
            follow = partial(sensitivity.follow, stepped, problem.priors.s_mu, shared)
            newton, precision = _profiled_newton(problem, sensitivity, shared, gradients.shared, features, stepped)
            elbo.append(-gradients.loss)
            change.append(max(_distance(features, scale, follow(newton)), abs(newton[-1])))
            # The first gradients come from a rough guide, too rough to steer the globals.
            newton[:-1] *= damp_weights(np.linalg.cholesky(precision[:-1, :-1]).T @ newton[:-1]) if step else 0
            newton[-1] *= damp_s_gamma(newton[-1:].copy()) if step else 0
            features, shared = follow(newton), shared + newton
            if not change[-1] > TOLERANCE:
                break
    traces = np.array(elbo), np.array(change)
    return Variational(features, sensitivity, shared, np.linalg.inv(precision), *traces)


def _distance(old: FeatureGaussians, scale: Lower, new: FeatureGaussians) -> float:
    """Measure a move in posterior standard deviations: that of 99% of features, or a tenth of the worst."""
    spread = [new.covariance.aa / old.covariance.aa, new.covariance.ee / old.covariance.ee]
    moves = np.abs([*scale.solve(new.level - old.level, new.epsilon - old.epsilon), *np.log(spread) / 2]).max(axis=0)
    return float(np.maximum(np.quantile(moves, 0.99), moves.max() / 10))


def _start(problem: Problem) -> tuple[FeatureGaussians, np.ndarray]:
    level, dispersion, cells = problem.start
    weights, s_gamma = problem.weight_centre, 0.5
    information = cells / 8
    variance = 1 / (information + s_gamma**-2)
    epsilon = np.clip(dispersion - problem.trend(level, weights), -2, 2) * information * variance
    covariance = Symmetric(1 / (cells + 2), np.zeros(len(level)), variance)
    return FeatureGaussians(level, epsilon, covariance), np.append(weights, np.log(s_gamma))


def _gradients(problem: Problem, pieces: list[Block], shared: np.ndarray, features: np.ndarray) -> _Gradients:
    n_features = features.shape[1]
    # Padding gets a unit scale, which has no entropy.
    features = np.pad(features, [(0, 0), (0, -n_features % len(pieces[0].real))], constant_values=1)

    def evaluate(piece: tuple[Block, np.ndarray]) -> Any:
        params = {"weights_point": shared[:-1], "log_s_gamma": shared[-1], "features_gaussian": piece[1]}
        with jax.enable_x64(True):
            loss, by = loss_and_gradients(params, piece[0], problem.basis)
            return float(loss), np.append(by["weights_point"], by["log_s_gamma"]), np.asarray(by["features_gaussian"])

    first, *rest = zip(pieces, np.hsplit(features, len(pieces)), strict=True)
    # The first call compiles, and threads would each do so.
    losses, by_shared, by_feature = zip(evaluate(first), *ordered_map(evaluate, rest), strict=True)
    return _Gradients(sum(losses), np.sum(by_shared, axis=0), np.hstack(by_feature)[:, :n_features])


def _natural_step(
    features: FeatureGaussians, scale: Lower, gradients: np.ndarray, damping: _Damping
) -> FeatureGaussians:
    """Take each feature's damped Newton step, in coordinates where its guide is a standard normal."""
    level, epsilon, aa, ea, ee = gradients
    # By Stein's lemma the gradient in the scale holds the expected curvature. The floor lets a precision at most halve.
    curvature = Symmetric(1 + scale.aa * aa + scale.ea * ea, scale.ee * ea, 1 + scale.ee * ee).floored(0.5)
    spread = curvature.inverse()
    move = -np.array(spread.times(scale.aa * level + scale.ea * epsilon, scale.ee * epsilon))
    move *= _LONGEST_STEP / np.maximum(np.abs(scale.times(*move)).max(axis=0), _LONGEST_STEP)
    rate = damping(np.stack([*move, (spread.aa - 1) / 2, spread.ae / 2, (spread.ee - 1) / 2]))
    damped = Symmetric(1 + rate * (curvature.aa - 1), rate * curvature.ae, 1 + rate * (curvature.ee - 1))
    level_step, epsilon_step = scale.times(*(rate * move))
    return FeatureGaussians(
        features.level + level_step, features.epsilon + epsilon_step, scale.around(damped.inverse())
    )


def _profiled_newton(
    problem: Problem,
    sensitivity: Sensitivity,
    shared: np.ndarray,
    gradient: np.ndarray,
    now: FeatureGaussians,
    target: FeatureGaussians,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the step of the globals, and their precision, as if every feature had reached `target` and then followed.

    With the features held fixed the steps would be far too short, and the fit would stall while looking converged.
    """
    x, z, slope, bend = sensitivity
    mean_precision, trend_precision = problem.priors.s_mu**-2, np.exp(-2 * shared[-1])
    level_step, epsilon_step = target.level - now.level, target.epsilon - now.epsilon
    data_pull = target.covariance.inverse().times(level_step, epsilon_step)[1] - trend_precision * epsilon_step
    # The data's pull on the slope of the trend is their curvature times the covariance of the level and epsilon.
    curvature = target.covariance.inverse()
    change = np.subtract(target.covariance, now.covariance)
    tilt = curvature.ae * change[0] + (curvature.ee - trend_precision) * change[1]
    tilt -= trend_precision * target.epsilon * level_step
    spread_change = target.epsilon**2 + target.covariance.ee - now.epsilon**2 - now.covariance.ee
    gradient = gradient + np.concatenate(
        [-mean_precision * level_step @ x, data_pull @ z + tilt @ slope, [-trend_precision * spread_change.sum()]]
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
    of_trend = slice(x.shape[1], -1)
    precision[of_trend, of_trend] += (bend.T * np.abs(curvature.ee - trend_precision)) @ bend
    precision[:-1, :-1] += np.diag(problem.weight_sd**-2)
    precision[-1, -1] = 2 * np.square(informed.ee).sum() + problem.priors.s_gamma_rate * np.exp(-shared[-1])

    step = -np.linalg.solve(precision, gradient)
    step[:-1] *= _LONGEST_STEP / max(np.abs(sensitivity.shift(step).trend).max(), _LONGEST_STEP)
    step[-1] = np.clip(step[-1], -_LONGEST_LOG_S_STEP, min(_LONGEST_LOG_S_STEP, np.log(MAX_S_GAMMA) - shared[-1]))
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

    scale = covariance.cholesky()
    sources = [parameters(scale.aa, scale.ea), parameters(0 * level, scale.ee)]
    total = np.einsum("sfi,sfj->fij", sources, sources)
    total[:, DISPERSION, DISPERSION] += np.maximum(rule @ (trend - trend_mean) ** 2 - (slope * sd) ** 2, 0)
    for step in np.linalg.cholesky(fit.shared_covariance).T:
        moved = fit.sensitivity.follow(fit.features, problem.priors.s_mu, fit.shared, step)
        source = parameters(moved.level - level, moved.epsilon - epsilon, fit.sensitivity.shift(step).trend)
        total += source[:, :, None] * source[:, None]
    diagnostics = {"converged": fit.converged, "n_steps": len(fit.elbo), "elbo": fit.elbo, "change": fit.change}
    median = np.column_stack([level, trend_mean + epsilon, epsilon])
    return Posterior(median, total, fit.weights, fit.s_gamma, diagnostics)
