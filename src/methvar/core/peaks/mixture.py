"""Accelerated EM for finite mixtures whose components each have a location and a spread."""

from typing import NamedTuple, Protocol

import numpy as np

MAX_STEPS = 300
_LONGEST_STEP = 1.0
_SMALLEST_LOG_WEIGHT = -25.0


class Family(Protocol):
    """The densities of n items under K components."""

    shared_spread: bool
    bounds: np.ndarray
    """The lowest and highest location and spread, 2 x 2."""

    def log_density(self, location: np.ndarray, spread: np.ndarray) -> np.ndarray:
        """Return log densities, K x n."""

    def derivatives(
        self, location: np.ndarray, spread: np.ndarray, membership: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Differentiate the log densities: scores, K x 2 x n, and Hessians summed under `membership`, K x 2 x 2."""


class Mixture(NamedTuple):
    """One value per component."""

    log_weight: np.ndarray
    location: np.ndarray
    spread: np.ndarray


class Fit(NamedTuple):
    """A fitted mixture, with the log-likelihood at the start and after every step."""

    mixture: Mixture
    trace: np.ndarray
    converged: bool


def expectation(family: Family, mixture: Mixture) -> tuple[np.ndarray, np.ndarray]:
    """Return each item's log-likelihood, and its membership probabilities, K x n."""
    joint = family.log_density(mixture.location, mixture.spread) + mixture.log_weight[:, None]
    largest = joint.max(axis=0)
    joint -= largest
    np.exp(joint, out=joint)
    total = joint.sum(axis=0)
    joint /= total
    return largest + np.log(total), joint


def fit(family: Family, copies: np.ndarray, start: Mixture, *, tolerance: float) -> Fit:
    """Climb from `start` until two steps together gain under `tolerance`. Each item counts `copies` times.

    The M-step is a Newton step on the expected complete log-likelihood. Plain EM crawls when components overlap, so
    the step is stretched along the directions in which the unknown labels hide most of the information (Louis's
    method). A step that would lower the likelihood is shortened towards the plain one, and then beyond it.
    """
    size = len(start.location)
    low, high = (np.tile(row, size) for row in np.column_stack([(_SMALLEST_LOG_WEIGHT, np.inf), family.bounds]))
    # Parameters run component by component; `ties` maps the free ones to them.
    source = np.arange(3 * size)
    if family.shared_spread:
        source[2::3] = 2
    ties = (source[:, None] == np.unique(source)).astype(float)

    def normalised(values: np.ndarray) -> Mixture:
        log_weight, location, spread = np.clip(values, low, high).reshape(size, 3).T
        return Mixture(log_weight - np.logaddexp.reduce(log_weight), location, spread)

    mixture = normalised(np.column_stack(start).ravel())
    likelihood, membership = expectation(family, mixture)
    trace, damping = [likelihood @ copies], 0.1
    for _ in range(MAX_STEPS):
        values = np.column_stack(mixture).ravel()
        gradient, complete, observed = _information(family, copies, mixture, membership)
        pull = ties @ (gradient @ ties)
        blocked = ((values <= low) & (pull < 0)) | ((values >= high) & (pull > 0))
        free = ties[:, blocked @ ties == 0]
        directions, retained = _observed_shares(free.T @ complete @ free, free.T @ observed @ free)
        directions = free @ directions
        while damping < 1e6:
            step = directions @ (gradient @ directions / (retained * max(1 - damping, 0) + damping))
            proposal = normalised(values + step / max(np.abs(step).max() / _LONGEST_STEP, 1))
            likelihood, membership = expectation(family, proposal)
            if likelihood @ copies >= trace[-1]:
                break
            damping *= 8
        else:
            return Fit(mixture, np.array(trace), converged=True)
        mixture, damping = proposal, max(damping / 5, 1e-6)
        trace.append(likelihood @ copies)
        if len(trace) > 2 and trace[-1] - trace[-3] < tolerance:
            return Fit(mixture, np.array(trace), converged=True)
    return Fit(mixture, np.array(trace), converged=False)


def grown(family: Family, copies: np.ndarray, mixture: Mixture, locations: np.ndarray) -> Mixture:
    """Add a component of typical spread, at the one of `locations` where it raises the likelihood most."""
    spread = np.full(len(locations), np.median(mixture.spread))
    log_ratio = family.log_density(locations, spread) - expectation(family, mixture)[0]
    ratio = np.exp(np.minimum(log_ratio, 300))
    shares = np.array([0.001, 0.01, 0.1])
    gain = np.array([np.log1p(share * (ratio - 1)) @ copies for share in shares])
    share, place = np.unravel_index(gain.argmax(), gain.shape)
    added = np.log(shares[share]), locations[place], spread[place]
    return Mixture(*map(np.append, mixture, added))


def _information(
    family: Family, copies: np.ndarray, mixture: Mixture, membership: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Return the gradient, and the information with the labels known and unknown."""
    size, n = membership.shape
    membership = membership * copies
    scores, curvature = family.derivatives(mixture.location, mixture.spread, membership)
    weighted = np.empty((size, 3, n))
    weighted[:, 0] = membership
    np.multiply(scores, membership[:, None], out=weighted[:, 1:])
    gradient = weighted.sum(axis=2)
    squares = np.concatenate([gradient[:, :, None], weighted @ scores.transpose(0, 2, 1)], axis=2)
    # Subtracting the number of items times the sum of the weights stands in for the constraint on that sum.
    expected = copies.sum() * np.exp(mixture.log_weight)
    gradient[:, 0] -= expected
    complete = np.zeros((size, 3, 3))
    complete[:, 0, 0], complete[:, 1:, 1:] = expected, -curvature
    flat = weighted.reshape(3 * size, n)
    flat /= np.sqrt(copies)
    return gradient.ravel(), _block_diagonal(complete), _block_diagonal(complete - squares) + flat @ flat.T


def _block_diagonal(blocks: np.ndarray) -> np.ndarray:
    return np.einsum("kl,kij->kilj", np.eye(len(blocks)), blocks).reshape(3 * len(blocks), -1)


def _observed_shares(complete: np.ndarray, observed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Diagonalise both matrices: return directions of unit complete information, and the share that is observed."""
    scale, axes = np.linalg.eigh(complete)
    whiten = axes / np.sqrt(np.abs(scale) + 1e-2)
    retained, rotation = np.linalg.eigh(whiten.T @ observed @ whiten)
    return whiten @ rotation, np.abs(retained)
