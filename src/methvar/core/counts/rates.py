"""Rates as an average cell would show them: shrunken, or as observed."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from .offsets import Offsets, feature_levels
from .tiles import Counts, Tile

# Logit means are held where float32 still tells a rate from 0 and from 1, whatever the offsets.
_LOWEST_LEVEL, _HIGHEST_LEVEL = -12, 8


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


@dataclass(frozen=True)
class NetRates:
    """Rates net of `offsets`, given the features' logit means. Without offsets they are ``mc / cov``."""

    offsets: Offsets | None = None
    level: np.ndarray | None = None

    @classmethod
    def of(cls, counts: Counts, offsets: Offsets | None) -> "NetRates":
        """Estimate the features' means, in one pass if there are offsets."""
        return cls() if offsets is None else cls(offsets, feature_levels(counts, offsets))

    def take(self, rows: np.ndarray, columns: np.ndarray) -> "NetRates":
        """Keep the cells and features at these positions."""
        if self.offsets is None or self.level is None:
            return self
        kept = self.offsets.select(columns)
        return NetRates(Offsets(kept.cell[rows], kept.batch[rows], kept.shift, kept.spent), self.level[columns])

    def methylated(self, tile: Tile) -> np.ndarray:
        """Return ``cov`` times the net rate.

        A thinly covered entry's rate can leave [0, 1]. Clipping it would put the cell's level back into averages.
        """
        if self.offsets is None or self.level is None:
            return tile.mc
        offsets = self.offsets.select(np.arange(tile.cols.start, tile.cols.stop))
        varies = np.isfinite(self.level[tile.cols])
        level = np.where(varies, self.level[tile.cols], 0).clip(_LOWEST_LEVEL, _HIGHEST_LEVEL)
        # A prior of almost no sites shrinks nothing, and spares unobserved entries a division by zero.
        net = shrunken(level, offsets, float(np.finfo(np.float32).tiny), True, tile._replace(cols=slice(None)))
        net += expit(level).astype(np.float32)
        net *= tile.cov
        net[:, ~varies] = tile.mc[:, ~varies]
        return net
