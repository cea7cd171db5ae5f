"""From high-scoring windows to disjoint regions with refined edges."""

import numpy as np

from .tiles import Tiles
from .windows import MIN_CELLS, Window, gather, kernel, regress

REACH = 100
"""Tiles that a region may grow by on either side of its window."""
# The variance of one site, inflated for its correlation with its neighbours.
_NOISE = 0.25
# Log prior per tile, which keeps regions from spreading over stretches without sites.
_LENGTH_COST = 0.1
_GIVE_UP = 10.0


@kernel
def grow(
    tiles: Tiles,
    seeds: np.ndarray,
    folds: np.ndarray,
    shift: np.ndarray,
    designs: np.ndarray,
    window: Window,
) -> tuple[np.ndarray, np.ndarray]:
    """Turn `seeds`, windows in order of falling score, into regions. A seed that meets an earlier region gets (0, 0).

    A region is the run of tiles that follow the pattern over cells which ``designs[fold]`` fits to it. Returns the
    regions and the coefficients of their patterns.
    """
    regions = np.zeros((len(seeds), 2), np.int64)
    taken, gain = np.zeros(len(tiles.mean), np.bool_), np.zeros(len(tiles.mean))
    pattern, effects = np.zeros(len(shift)), np.zeros((len(seeds), designs.shape[1]))
    for index in range(len(seeds)):
        first, last = seeds[index, 0], seeds[index, 1]
        clashes = 0
        for tile in range(first, last):
            clashes += taken[tile]
        if clashes:
            continue
        low, high = max(first - REACH, 0) - 1, min(last + REACH, len(taken))
        design, effect = designs[folds[index]], effects[index]
        for _ in range(2):
            n = gather(tiles, first, last, shift, window)[0]
            if n < MIN_CELLS:
                break
            regress(window, n, design)
            for cell in range(len(pattern)):
                pattern[cell] = 0
            for k in range(len(effect) - 1, 0, -1):
                effect[k] = window.projection[k, 0]
                for later in range(k + 1, len(effect)):
                    effect[k] -= window.cholesky[later, k] * effect[later]
                effect[k] /= window.cholesky[k, k]
                for cell in range(len(pattern)):
                    pattern[cell] += effect[k] * design[k, cell]

            # Both edges are sought from the middle of the best run of tiles.
            run, run_start, best, anchor = 0.0, first, -1e300, first
            for tile in range(first, last):
                if run <= 0:
                    run, run_start = 0.0, tile
                run += _gain(tiles, tile, pattern)
                if run > best:
                    best, anchor = run, (run_start + tile) // 2
            first = _edge(tiles, pattern, taken, anchor, low, gain)
            last = _edge(tiles, pattern, taken, anchor, high, gain) + 1
        for tile in range(first, last):
            taken[tile] = True
        regions[index, 0], regions[index, 1] = first, last
    return regions, effects


@kernel
def _gain(tiles: Tiles, tile: int, pattern: np.ndarray) -> float:
    """Return the log odds that a tile follows `pattern` rather than being flat."""
    summed = squares = product = residual = 0.0
    for entry in range(tiles.indptr[tile], tiles.indptr[tile + 1]):
        expected = pattern[tiles.cell[entry]]
        summed += tiles.weight[entry] * expected
        squares += tiles.weight[entry] * expected**2
        product += tiles.residual[entry] * expected
        residual += tiles.residual[entry]
    centre = summed / (tiles.total[tile] + 1e-9)
    return (product - centre * residual - (squares - centre * summed) / 2) / _NOISE - _LENGTH_COST


@kernel
def _edge(tiles: Tiles, pattern: np.ndarray, taken: np.ndarray, anchor: int, stop: int, odds: np.ndarray) -> int:
    """Return the posterior median of the last tile of a region, walking from `anchor` towards `stop`."""
    step = 1 if stop > anchor else -1
    tile, best, odds[anchor] = anchor, 0.0, 0.0
    while tile + step != stop and not taken[tile + step] and odds[tile] > best - _GIVE_UP:
        tile += step
        odds[tile] = odds[tile - step] + _gain(tiles, tile, pattern)
        best = max(best, odds[tile])
    remaining = 0.0
    for candidate in range(anchor, tile + step, step):
        remaining += np.exp(odds[candidate] - best) / 2
    for candidate in range(anchor, tile, step):
        remaining -= np.exp(odds[candidate] - best)
        if remaining <= 0:
            return candidate
    return tile
