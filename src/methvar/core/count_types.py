"""The integer types of the counts that users get, in which differences, sums and percentages cannot wrap around."""

from typing import Any

import numpy as np

_HEADROOM = 1000  # a count can be scaled to a percentage, or to parts per thousand


def count_type(largest: int) -> np.dtype:
    """Return the type for layers whose counts reach `largest`."""
    return np.dtype(np.int32 if largest * _HEADROOM <= np.iinfo(np.int32).max else np.int64)


def widened(layer: Any) -> Any:
    """Return a dense, sparse or dask layer in at least its `count_type`. Layers of floats stay as they are."""
    if layer.dtype.kind not in "iu" or 0 in layer.shape:
        return layer
    is_lazy = hasattr(layer, "dask")
    if layer.dtype == np.int64 or (is_lazy and layer.dtype == np.int32):
        return layer
    largest = np.iinfo(layer.dtype).max if is_lazy else layer.max()  # which is not worth a pass over a store
    wanted = count_type(int(largest))
    return layer if layer.dtype == wanted else layer.astype(wanted)
