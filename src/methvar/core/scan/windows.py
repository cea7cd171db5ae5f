"""Statistics of windows of tiles. The cell is the unit throughout, so correlation along a cell is only noise."""

from typing import NamedTuple

import numpy as np

from methvar._compile import compiled

from .tiles import Tiles

kernel = compiled(error_model="numpy", fastmath=True)

# Column 0 pairs cells with their own residuals, and each further column with those of other cells.
PAIRINGS = 32
# Scores under LOWEST_SCORE are never called. Shuffled scores are counted in steps, up to a last open one.
LOWEST_SCORE, SCORE_STEP, SCORE_STEPS = 1.0, 0.02, 5000
MIN_CELLS = 4
_LANES = 16
# Keeps one stray read in an otherwise uniform window from looking like a large effect.
_VARIANCE_FLOOR = 0.03
_PRIOR_CELLS = 12.0
_PRIOR_CORRELATION, _PRIOR_PAIRS = 0.15, 10.0


class Window(NamedTuple):
    """Scratch space for one window, whose first ``n`` entries describe the cells that cover it."""

    slot: np.ndarray
    cell: np.ndarray
    sites: np.ndarray
    scale: np.ndarray
    """One over the standard error of the cell's rate."""
    value: np.ndarray
    """The cell's residual in standard errors."""
    design: np.ndarray
    cholesky: np.ndarray
    projection: np.ndarray
    """Design columns x pairings."""

    @classmethod
    def empty(cls, n_cells: int, n_columns: int = 0) -> "Window":
        """Allocate for up to `n_cells` cells."""
        return cls(
            np.full(n_cells, -1, np.int32),
            np.zeros(n_cells, np.int32),
            np.zeros(n_cells, np.float32),
            np.zeros(n_cells, np.float32),
            np.zeros(n_cells + _LANES + PAIRINGS, np.float32),
            np.zeros((n_columns, n_cells + _LANES), np.float32),
            np.zeros((n_columns, n_columns)),
            np.zeros((n_columns, PAIRINGS), np.float32),
        )


@kernel
def gather(tiles: Tiles, first: int, last: int, shift: np.ndarray, window: Window) -> tuple[int, float, float, float]:
    """Load tiles ``first:last`` into `window`.

    Returns the number of cells, the mean, and the correlation between two sites of one cell with its weight.
    """
    slot, cell, sites, scale, value = window[:5]
    n, total, mean, slope = 0, 1e-9, 0.0, 0.0
    for tile in range(first, last):
        total += tiles.total[tile]
        mean += tiles.total[tile] * tiles.mean[tile]
        slope += tiles.total[tile] * tiles.slope[tile]
    mean, slope = mean / total, slope / total
    owners, weights, residuals = tiles.cell, tiles.weight, tiles.residual
    for entry in range(tiles.indptr[first], tiles.indptr[last]):
        owner = owners[entry]
        if slot[owner] < 0:
            slot[owner], cell[n], sites[n], value[n] = n, owner, 0, 0
            n += 1
        sites[slot[owner]] += weights[entry]
        value[slot[owner]] += residuals[entry]
    for i in range(n):
        slot[cell[i]] = -1
        scale[i] = shift[cell[i]]

    one, prior = np.float32(1), np.float32(_PRIOR_CORRELATION)
    excess = pairs = np.float32(0)
    for i in range(n):
        rate = np.float32(mean) + np.float32(slope) * scale[i]
        scale[i] = sites[i] / (max(rate * (one - rate), np.float32(0)) + np.float32(_VARIANCE_FLOOR))
        value[i] /= sites[i]
        others = sites[i] - one
        precision = others / (one + others * prior) ** 2
        excess += precision * (value[i] ** 2 * scale[i] - one)
        pairs += precision * others
    correlation = (excess + _PRIOR_PAIRS * _PRIOR_CORRELATION) / (pairs + _PRIOR_PAIRS)
    clipped = np.float32(min(max(float(correlation), 0.0), 1.0))
    for i in range(n):
        scale[i] = np.sqrt(scale[i] / (one + (sites[i] - one) * clipped))
        value[i] *= scale[i]
    return n, mean, float(correlation), float(pairs + _PRIOR_PAIRS)


@kernel
def regress(window: Window, n: int, design: np.ndarray) -> tuple[float, float]:
    """Regress the gathered residuals, in every pairing, on `design` (columns x cells), with N(0, 1) coefficients.

    Column 0 is a nuisance. Fills ``cholesky`` and ``projection``, whose squares are the sums of squares that each
    column adds. Returns the total sum of squares and the log of the Occam factor of the other columns.
    """
    _, cell, _, scale, value, rows, cholesky, projection = window
    weight = centre = total = np.float32(0)
    for i in range(n):
        weight += scale[i] ** 2
        centre += scale[i] * value[i]
    for i in range(n):
        value[i] -= scale[i] * centre / weight
        total += value[i] ** 2
    for pairing in range(PAIRINGS):
        value[n + pairing] = value[pairing]

    occam, padded = 0.0, -(-n // _LANES) * _LANES
    for k in range(len(design)):
        centre = np.float32(0)
        for i in range(n):
            rows[k, i] = design[k, np.uint32(cell[i])]
            centre += rows[k, i] * scale[i] ** 2
        for i in range(n):
            rows[k, i] = (rows[k, i] - centre / weight) * scale[i]
        # Four pairings at a time share their loads, and zeros pad the row to whole vector registers.
        for i in range(n, padded):
            rows[k, i] = 0
        for pairing in range(0, PAIRINGS, 4):
            a = b = c = d = np.float32(0)
            for i in range(padded):
                at = np.uint64(i + pairing)
                a += rows[k, i] * value[at]
                b += rows[k, i] * value[at + np.uint64(1)]
                c += rows[k, i] * value[at + np.uint64(2)]
                d += rows[k, i] * value[at + np.uint64(3)]
            projection[k, pairing], projection[k, pairing + 1] = a, b
            projection[k, pairing + 2], projection[k, pairing + 3] = c, d
        for j in range(k + 1):
            product = np.float32(0)
            for i in range(n):
                product += rows[k, i] * rows[j, i]
            rest = np.float64(product)
            for earlier in range(j):
                rest -= cholesky[k, earlier] * cholesky[j, earlier]
            cholesky[k, j] = rest / cholesky[j, j] if j < k else np.sqrt(max(rest, 0.0) + 1)
        for j in range(k):
            factor = np.float32(cholesky[k, j])
            for pairing in range(PAIRINGS):
                projection[k, pairing] -= factor * projection[j, pairing]
        for pairing in range(PAIRINGS):
            projection[k, pairing] *= np.float32(1 / cholesky[k, k])
        occam += np.log(cholesky[k, k]) if k else 0.0
    return float(total), occam


@kernel
def correlations(tiles: Tiles, starts: np.ndarray, width: int, shift: np.ndarray, window: Window) -> np.ndarray:
    """Return the results of `gather` as rows, with a column per window."""
    found = np.zeros((4, len(starts)))
    for index in range(len(starts)):
        found[0, index], found[1, index], found[2, index], found[3, index] = gather(
            tiles, starts[index], starts[index] + width, shift, window
        )
    return found


@kernel
def cell_residuals(tiles: Tiles, starts: np.ndarray, width: int, shift: np.ndarray, window: Window) -> np.ndarray:
    """Return windows x (scale, value) x cells, with zeros where a cell has no site."""
    found = np.zeros((len(starts), 2, len(shift)), np.float32)
    for index in range(len(starts)):
        for i in range(gather(tiles, starts[index], starts[index] + width, shift, window)[0]):
            found[index, 0, window.cell[i]], found[index, 1, window.cell[i]] = window.scale[i], window.value[i]
    return found


@kernel
def bayes_factors(
    tiles: Tiles, bounds: np.ndarray, shift: np.ndarray, design: np.ndarray, window: Window, seed: int, null: np.ndarray
) -> np.ndarray:
    """Return the log Bayes factor of each window for `design`, or 0 where it is under ``LOWEST_SCORE``.

    Adds to the histogram `null` the expected number of windows at each score when the covering cells are shuffled.
    """
    _, cell, _, scale, value, _, _, projection = window
    scores, explained, state = np.zeros(len(bounds)), np.zeros(PAIRINGS, np.float32), np.uint64(seed)
    for index in range(len(bounds)):
        n = gather(tiles, bounds[index, 0], bounds[index, 1], shift, window)[0]
        if n < MIN_CELLS:
            continue
        # After one shuffle of the cells, each rotation of their residuals is a random permutation.
        for i in range(1, n):
            state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            j = ((state >> np.uint64(32)) * np.uint64(i + 1)) >> np.uint64(32)
            cell[i], cell[j] = cell[j], cell[i]
            scale[i], scale[j] = scale[j], scale[i]
            value[i], value[j] = value[j], value[i]
        total, occam = regress(window, n, design)

        for pairing in range(PAIRINGS):
            explained[pairing] = 0
        for k in range(1, len(design)):
            for pairing in range(PAIRINGS):
                explained[pairing] += projection[k, pairing] ** 2
        power, pairings = (n - 1 + _PRIOR_CELLS) / 2, min(n, PAIRINGS)
        least_share = -np.expm1(-(LOWEST_SCORE + occam) / power)
        for pairing in range(pairings):
            unexplained = total + _PRIOR_CELLS - projection[0, pairing] ** 2
            if explained[pairing] > least_share * unexplained:
                score = -power * np.log(max(1 - explained[pairing] / unexplained, 1e-9)) - occam
                if pairing == 0:
                    scores[index] = score
                else:
                    null[min(max(int(score / SCORE_STEP), 0), SCORE_STEPS - 1)] += 1 / (pairings - 1)
    return scores
