"""Shrunken deviations of each entry from what its feature, cell and batch predict."""

import numpy as np
from scipy.special import expit

from .offsets import Offsets
from .tiles import Tile


def shrunken(level: np.ndarray, offsets: Offsets, prior_sites: float, residuals: bool, tile: Tile) -> np.ndarray:
    """Return a tile's rates, or their residuals from the feature's mean, as an average cell would show them.

    Without offsets the rate is ``(mc + prior_sites * mean) / (cov + prior_sites)``.
    """
    mean, expected = expit(level[tile.cols]).astype(np.float32), offsets.rates(level, tile.rows, tile.cols)
    totals = tile.cov.astype(np.float32)
    # A shift of the logit moves the rate in proportion to p (1 - p), so a site counts for more where that is larger.
    worth = expected * (1 - expected) / (mean * (1 - mean))
    deviation = (tile.mc.astype(np.float32) - totals * expected) / (totals * worth + np.float32(prior_sites))
    return deviation if residuals else np.clip(mean + deviation, 0, 1)
