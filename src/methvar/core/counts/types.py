"""The integer types of the counts that users get, in which differences, sums and percentages cannot wrap around."""

import numpy as np

_HEADROOM = 1000  # a count can be scaled to a percentage, or to parts per thousand


def count_type(largest: int) -> np.dtype:
    """Return the type for layers whose counts reach `largest`."""
    return np.dtype(np.int32 if largest * _HEADROOM <= np.iinfo(np.int32).max else np.int64)
