"""The optimiser's two steps, and their damping. Numbers in brackets are equations of docs/optimiser.md."""

from typing import Any

import numpy as np

from .gaussian import FeatureGaussians, PriorPrecision, Sensitivity, Symmetric

# On the link scale, and in log s_gamma: no quadratic describes the loss further away.
_LONGEST_STEP, _LONGEST_LOG_S_STEP = 2.0, 0.5
# Without overdispersion the data do not bound s_gamma, and a wider guide would outgrow the quadrature rule.
_WIDEST_EPSILON_PRIOR = 3.0
# A feature's precision may at most halve in a step, which also keeps it positive.
_LEAST_CURVATURE = 0.5


class Damping:
    """Step sizes by the secant rule (8): they shrink when a direction reverses, and regrow while it persists."""

    SMALLEST, MOST_GROWTH, MOST_SHRINKAGE = 0.01, 1.5, 3
    # An overshoot returns by over half of the last step, and by a visible share of a standard deviation.
    # Each lowers the ceiling for good, or stiff features would cycle for ever.
    RETURN, VISIBLE, CEILING_FALL = -0.5, 0.05, 0.7

    def __init__(self) -> None:
        self.size: Any = 1.0
        self.ceiling: Any = 1.0
        self.last: np.ndarray | None = None

    def __call__(self, direction: np.ndarray) -> Any:
        """Return the share of this step to take. Coordinates lie along the first axis, and problems along the rest."""
        if self.last is not None:
            persisting = (direction * self.last).sum(axis=0) / (np.square(self.last).sum(axis=0) + 1e-30)
            overshot = (persisting < self.RETURN) & (np.abs(direction).max(axis=0) > self.VISIBLE)
            self.ceiling = np.maximum(self.ceiling * np.where(overshot, self.CEILING_FALL, 1), self.SMALLEST)
            shrinkage = np.clip(1 - persisting, 1 / self.MOST_GROWTH, self.MOST_SHRINKAGE)
            self.size = np.clip(self.size / shrinkage, self.SMALLEST, self.ceiling)
        self.last = direction
        return self.size


def feature_step(features: FeatureGaussians, gradients: np.ndarray, damping: Damping) -> FeatureGaussians:
    """Take each feature's natural-gradient step (3), in coordinates where its guide is a standard normal."""
    scale = features.covariance.cholesky()
    by_level, by_epsilon, by_aa, by_ea, by_ee = gradients
    slope = scale.aa * by_level + scale.ea * by_epsilon, scale.ee * by_epsilon
    curvature = Symmetric(1 + scale.aa * by_aa + scale.ea * by_ea, scale.ee * by_ea, 1 + scale.ee * by_ee)
    curvature = curvature.floored(_LEAST_CURVATURE)
    spread = curvature.inverse()
    move = -np.array(spread.times(*slope))
    move *= _LONGEST_STEP / np.maximum(np.abs(scale.times(*move)).max(axis=0), _LONGEST_STEP)
    # Half the change of a variance is that of its standard deviation, the unit of the move.
    rate = damping(np.stack([*move, (spread.aa - 1) / 2, spread.ae / 2, (spread.ee - 1) / 2]))
    damped = Symmetric(1 + rate * (curvature.aa - 1), rate * curvature.ae, 1 + rate * (curvature.ee - 1))
    level_move, epsilon_move = scale.times(*(rate * move))
    covariance = scale.around(damped.inverse())
    return FeatureGaussians(features.level + level_move, features.epsilon + epsilon_move, covariance)


def gradient_change(
    old: FeatureGaussians, new: FeatureGaussians, sensitivity: Sensitivity, prior: PriorPrecision
) -> np.ndarray:
    """Predict how the gradient in the global parameters changes as the features move from `old` to `new` (5)."""
    level_move, epsilon_move = new.level - old.level, new.epsilon - old.epsilon
    widening = Symmetric(*np.subtract(new.covariance, old.covariance))
    posterior = new.covariance.inverse()
    data_ae, data_ee = posterior.ae, posterior.ee - prior.epsilon
    on_trend = data_ae * level_move + data_ee * epsilon_move
    on_slope = data_ae * widening.aa + data_ee * widening.ae - prior.epsilon * new.epsilon * level_move
    mean_square_change = new.epsilon**2 - old.epsilon**2 + widening.ee
    by_level_weights = -(prior.level * level_move) @ sensitivity.level
    by_trend_weights = on_trend @ sensitivity.trend + on_slope @ sensitivity.slope
    by_log_s_gamma = -prior.power * prior.epsilon @ mean_square_change
    return np.concatenate([by_level_weights, by_trend_weights, [by_log_s_gamma]])


def profiled_precision(features: FeatureGaussians, sensitivity: Sensitivity, prior: PriorPrecision) -> np.ndarray:
    """Return the curvature of the loss in the global parameters, if every feature follows them (6)."""
    aa, ae, ee = features.covariance
    from_data = Symmetric(1 - prior.level * aa, -np.sqrt(prior.level * prior.epsilon) * ae, 1 - prior.epsilon * ee)
    from_data = from_data.floored(0.0)
    # Weights x features, in standard deviations of the priors.
    level, trend = sensitivity.level.T * np.sqrt(prior.level), sensitivity.trend.T * np.sqrt(prior.epsilon)
    data_ee = np.abs(features.covariance.inverse().ee - prior.epsilon)
    of_level, cross = (level * from_data.aa) @ level.T, (level * from_data.ae) @ trend.T
    of_trend = (trend * from_data.ee) @ trend.T + (sensitivity.nonlinear.T * data_ee) @ sensitivity.nonlinear
    precision = np.diag(prior.shared)
    precision[:-1, :-1] += np.block([[of_level, cross], [cross.T, of_trend]])
    precision[-1, -1] += 2 * np.square(prior.power * from_data.ee).sum()
    return precision


def shared_step(
    gradient: np.ndarray, precision: np.ndarray, sensitivity: Sensitivity, prior: PriorPrecision
) -> np.ndarray:
    """Return Newton's step in the weights and log s_gamma, cut back to where it can be trusted."""
    step = -np.linalg.solve(precision, gradient)
    _, trend_shift, _ = sensitivity.shifts(step)
    step[:-1] *= _LONGEST_STEP / max(np.abs(trend_shift).max(), _LONGEST_STEP)
    room_to_widen = np.log(_WIDEST_EPSILON_PRIOR * np.sqrt(prior.epsilon.max()))
    step[-1] = np.clip(step[-1], -_LONGEST_LOG_S_STEP, np.clip(room_to_widen, 0, _LONGEST_LOG_S_STEP))
    return step
