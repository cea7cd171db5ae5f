"""The depth of a typical cell, on a plate where many wells may be empty."""

import numpy as np

SHALLOW, EMPTY = 1 / 12, 1 / 40
"""Shares of the typical depth. Where good cells span thirtyfold, the shallowest has about a sixth of it."""
_START = 0.9  # a quantile that is a cell even if most wells are empty


def typical_depth(depth: np.ndarray) -> float:
    """Return the median depth of the cells that are not shallow against that median itself."""
    known = depth[depth > 0]
    if not len(known):
        return 0.0
    typical = np.quantile(known, _START)
    while (lower := np.median(known[known >= SHALLOW * typical])) < typical:
        typical = lower
    return float(typical)
