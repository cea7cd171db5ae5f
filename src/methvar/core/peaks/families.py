"""The two kinds of m6A peak cluster, as component families for `mixture.fit`."""

from copy import copy

import numpy as np
from scipy.special import log_softmax

from .likelihood import PeakCounts, beta_shapes
from .replicates import GRID_STEP, LARGEST_LOGIT, Replicates


class BetaBinomials:
    """MeTCluster: every replicate of every peak in a cluster draws its degree from the cluster's beta distribution.

    A component's location is the logit of that distribution's mean, and its spread is the log of alpha + beta.
    """

    shared_spread = False
    bounds = np.array([[-LARGEST_LOGIT, -3.0], [LARGEST_LOGIT, 13.0]])

    def __init__(self, ip: np.ndarray, total: np.ndarray, offsets: np.ndarray) -> None:
        alike = bool(np.ptp(offsets) == 0)
        self._counts = PeakCounts(ip, total, alike=alike)
        self._offsets = offsets[: 1 if alike else None, None]

    def log_density(self, location: np.ndarray, spread: np.ndarray) -> np.ndarray:
        """See `mixture.Family`."""
        return np.ascontiguousarray(self._counts.log_likelihood(beta_shapes(self._offsets + location, spread)).T)

    def derivatives(
        self, location: np.ndarray, spread: np.ndarray, membership: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """See `mixture.Family`."""
        return self._counts.derivatives(beta_shapes(self._offsets + location, spread), membership.T)


class TwoLevels:
    """A peak draws its own logit degree from its cluster's normal distribution, and replicates scatter around that.

    A component's location is the normal's mean, and its spread is the log of the standard deviation, which all share.
    Degrees lie on `grid`, so each peak's likelihood is computed once and serves every K. A few peaks are
    outliers with any degree on the grid; otherwise a dozen peaks without IP reads would take a cluster in every fit.
    """

    shared_spread = True
    outlier_share = 1e-3

    def __init__(self, ip: np.ndarray, total: np.ndarray, replicates: Replicates, grid: np.ndarray) -> None:
        self.bounds = np.array([[grid[0], np.log(GRID_STEP / 2)], [grid[-1], np.log(5)]])
        self._grid = grid
        self._likelihood = PeakCounts(ip, total).log_likelihood(beta_shapes(*replicates.parameters(grid)))
        self._log_scale = self._likelihood.max(axis=1)
        self._likelihood -= self._log_scale[:, None]
        np.exp(self._likelihood, out=self._likelihood)

    def without_outliers(self) -> "TwoLevels":
        """Return the family in which every peak, however far out, belongs to the cluster that fits it best."""
        family = copy(self)
        family.outlier_share = 0.0
        return family

    def log_density(self, location: np.ndarray, spread: np.ndarray) -> np.ndarray:
        """See `mixture.Family`."""
        return np.log(self._with_outliers(self._prior(location, spread)[0]) @ self._likelihood.T) + self._log_scale

    def derivatives(
        self, location: np.ndarray, spread: np.ndarray, membership: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """See `mixture.Family`."""
        prior, z = self._prior(location, spread)
        width = np.exp(spread)[:, None]
        slopes = np.stack([z / width, z**2], axis=1)
        slopes -= slopes @ prior[:, :, None]
        cross = -2 * z / width
        bends = np.array([[np.zeros_like(z), cross], [cross, -2 * z**2]]) + np.einsum("kig,kjg->ijkg", slopes, slopes)
        bends -= (bends * prior).sum(axis=3, keepdims=True)

        normal = (1 - self.outlier_share) * prior
        terms = np.concatenate([self._with_outliers(prior)[:, None], slopes * normal[:, None]], axis=1)
        moments = (terms.reshape(-1, len(self._grid)) @ self._likelihood.T).reshape(len(prior), 3, -1)
        scores = moments[:, 1:] / moments[:, :1]
        occupancy = (membership / moments[:, 0]) @ self._likelihood * normal
        squares = (scores * membership[:, None]) @ scores.transpose(0, 2, 1)
        return scores, np.einsum("ijkg,kg->kij", bends, occupancy) - squares

    def _with_outliers(self, prior: np.ndarray) -> np.ndarray:
        return (1 - self.outlier_share) * prior + self.outlier_share / len(self._grid)

    def _prior(self, location: np.ndarray, spread: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        z = (self._grid - location[:, None]) / np.exp(spread)[:, None]
        # The floor stops underflow, and its slope keeps a far outlier with its nearest cluster.
        return np.exp(log_softmax(np.maximum(-(z**2) / 2, -300 - np.abs(z)), axis=1)), z
