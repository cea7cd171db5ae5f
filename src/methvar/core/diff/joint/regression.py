"""One feature's regression on its units' curves, with every coefficient integrated out by Laplace's method.

Each coefficient has a normal prior, so donors' own effects are columns like any other. Most columns touch few units,
and the elimination skips what is known to be zero.
"""

from typing import NamedTuple

import numba
import numpy as np

from methvar._compile import compiled

from .curves import Curves, interpolate
from .lattice import LAGS, STEP

ROUNDING_SD = 0.04
"""Blurs a likelihood that is narrower than a step of the lattice, so that it keeps its mean there."""
_MOST_STEPS, _SETTLED_MOVE, _SETTLED_GAIN = 12, 0.2, 4.0
"""Newton's method stops after a step that moves no coefficient this far, and gains less log-likelihood than this."""
_STRIDE = 8
"""Lattice points between refits near zero. The log-likelihood is close to a cubic over one logit, at any depth."""
_NEGLIGIBLE, _OUTWEIGHED = 18.0, 7.0
"""In log-likelihood: where a walk ends, below the peak; and where none starts, below narrower spreads at zero."""


class Model(NamedTuple):
    """A matrix of units x coefficients by rows, and the pattern of the lower triangle of its Cholesky factor."""

    starts: np.ndarray
    columns: np.ndarray
    entries: np.ndarray
    pattern_starts: np.ndarray
    pattern: np.ndarray
    unit_of_curve: np.ndarray
    """A unit's curves are added. One that is marked -1 takes no part."""

    @classmethod
    def of(cls, matrix: np.ndarray, unit_of_curve: np.ndarray | None = None) -> "Model":
        """Store a matrix whose sparsest columns come first. The last is stored in full, so that it can be replaced."""
        stored = np.column_stack([matrix[:, :-1] != 0, np.ones(len(matrix), bool)])
        linked = np.triu(stored.T @ stored.astype(np.float32) > 0, 1)
        for row in linked:
            later = np.flatnonzero(row)
            linked[later[:1]] |= row & (np.arange(len(row)) > later[:1].sum())

        def by_rows(flags: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return np.r_[0, flags.sum(axis=1).cumsum()].astype(np.uint64), np.nonzero(flags)[1].astype(np.uint64)

        unit_of_curve = np.arange(len(matrix)) if unit_of_curve is None else unit_of_curve
        return cls(*by_rows(stored), matrix[stored], *by_rows(linked), unit_of_curve)


@compiled(fastmath=True, error_model="numpy")
def fit(curves: Curves, base: np.ndarray, model: Model, sd: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's most probable coefficients and log evidence, if its units have `base` without them."""
    coefficients, evidence = np.zeros((len(base), len(sd))), np.zeros(len(base))
    scratch, precision = _scratch(base.shape[1], len(sd)), sd**-2
    for feature in range(len(base)):
        found = _mode(curves, feature, base[feature], model, precision, 0.0, coefficients[feature], scratch)
        evidence[feature] = found[0] + found[1]
    return coefficients, evidence


@compiled(fastmath=True, error_model="numpy")
def walk(
    curves: Curves, base: np.ndarray, model: Model, last: np.ndarray, sds: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return each feature's likelihood of its last coefficient at `LAGS`, up to a factor.

    `last` is that coefficient's column for each feature. The others' priors are a mixture, with a row of `sds` and
    one of the `weights` for each component, from the narrowest. The likelihood is followed outwards from zero.
    """
    size, middle = sds.shape[1] + 1, len(LAGS) // 2
    result, logs = np.zeros((len(base), len(LAGS))), np.zeros((len(weights), len(LAGS)))
    reached, entries = np.zeros((len(weights), 2), np.int64), model.entries.copy()
    model = Model(model.starts, model.columns, entries, model.pattern_starts, model.pattern, model.unit_of_curve)
    precisions = np.hstack((sds, np.full((len(sds), 1), ROUNDING_SD))) ** -2
    tie, log_weights = ROUNDING_SD**-2, np.log(weights)
    work, (at_zero, ridge_at_zero, z, ridge) = _scratch(base.shape[1], size), np.zeros((4, size))
    factor = work[0]
    for feature in range(len(base)):
        for unit in range(base.shape[1]):
            entries[model.starts[unit + 1] - np.uint64(1)] = last[feature, unit]
        at_zero[:], best, best_at_zero = 0, -np.inf, -np.inf
        for component in range(len(weights)):
            precision, curve = precisions[component], logs[component]
            height, width = _mode(curves, feature, base[feature], model, precision, 0.0, at_zero, work)
            constant = width + log_weights[component]
            start = height + constant, tie * at_zero[-1], tie - tie**2 / factor[-1, -1]
            curve[middle] = start[0]
            best, best_at_zero = max(best, curve[middle]), max(best_at_zero, curve[middle])
            reached[component] = middle
            if curve[middle] < best_at_zero - _OUTWEIGHED:
                continue
            _ridge(model, factor, tie, ridge_at_zero)
            uphill = 1 if start[1] > 0 else -1
            for direction in (uphill, -uphill):
                (height, slope, bend), point = start, middle
                _copy(at_zero, z)
                _copy(ridge_at_zero, ridge)
                while 0 < point < len(LAGS) - 1:
                    stride = min(_STRIDE + abs(point - middle) // 3, middle - abs(point - middle))
                    if 2 * STEP * bend < direction * slope < stride * STEP * bend:
                        stride = int(direction * slope / bend / STEP + 0.5)  # refit at the peak
                    span = direction * stride * STEP
                    expected = height + span * (slope - 0.5 * bend * span), slope - bend * span, bend
                    is_last = expected[0] < best - _NEGLIGIBLE and direction * expected[1] < 0
                    if not is_last:
                        for column in range(size):
                            z[column] += span * ridge[column]
                        anchor = LAGS[point] + span
                        found = _mode(curves, feature, base[feature], model, precision, anchor, z, work)
                        _ridge(model, factor, tie, ridge)
                        expected = found[0] + constant, tie * (z[-1] - anchor), tie - tie**2 / factor[-1, -1]
                    rise, first, final = expected[0] - height, slope * span, expected[1] * span
                    for ahead in range(1, stride + 1):
                        t, point = ahead / stride, point + direction
                        cubic = t * (first + t * (3 * rise - 2 * first - final + t * (first + final - 2 * rise)))
                        curve[point] = height + cubic
                        best = max(best, curve[point])
                    height, slope, bend = expected
                    if is_last:
                        break
                reached[component, int(direction > 0)] = point
        for component in range(len(weights)):
            for point in range(reached[component, 0], reached[component, 1] + 1):
                result[feature, point] += np.exp(max(logs[component, point] - best, -200.0))
    return result


@numba.njit(inline="always")
def _scratch(n_units: int, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return np.zeros((size, size)), np.zeros(size), np.zeros((n_units, 3))


@numba.njit(inline="always")
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for at in range(len(source)):
        target[at] = source[at]


@numba.njit(inline="always")
def _ridge(model: Model, factor: np.ndarray, tie: float, out: np.ndarray) -> None:
    """Find how the mode moves with the centre of the last coefficient's prior, whose precision is `tie`."""
    for column in range(len(out)):
        out[column] = tie if column == len(out) - 1 else 0.0
    _substitute(model, factor, out)


@numba.njit(inline="always")
def _substitute(model: Model, factor: np.ndarray, x: np.ndarray) -> None:
    for back in range(len(x)):
        column = np.uint64(len(x) - 1 - back)
        for at in range(model.pattern_starts[column], model.pattern_starts[column + np.uint64(1)]):
            x[column] -= factor[column, model.pattern[at]] * x[model.pattern[at]]
        x[column] /= factor[column, column]


@numba.njit(fastmath=True, error_model="numpy")
def _mode(
    curves: Curves,
    feature: int,
    base: np.ndarray,
    model: Model,
    precision: np.ndarray,
    anchor: float,
    z: np.ndarray,
    scratch: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> tuple[float, float]:
    """Move the coefficients `z` to their mode, under priors around zero but for the last, which lies around `anchor`.

    Return the log posterior there, and the log of its width over the prior's. `factor` keeps the eliminated Hessian.
    """
    starts, columns, entries, pattern_starts, pattern, unit_of_curve = model
    (factor, move, units), one = scratch, np.uint64(1)
    for step in range(_MOST_STEPS):
        height = 0.0
        for column in range(np.uint64(len(z))):
            away = z[column] - (anchor if column == len(z) - 1 else 0.0)
            move[column], factor[column, column] = -precision[column] * away, precision[column]
            height += 0.5 * move[column] * away
            for at in range(pattern_starts[column], pattern_starts[column + one]):
                factor[column, pattern[at]] = 0
        for unit in range(np.uint64(len(base))):
            fitted = base[unit]
            for at in range(starts[unit], starts[unit + one]):
                fitted += entries[at] * z[columns[at]]
            units[unit, 0], units[unit, 1], units[unit, 2] = fitted, 0, 0
        for curve in range(np.uint64(len(unit_of_curve))):
            if unit_of_curve[curve] >= 0:
                unit = np.uint64(unit_of_curve[curve])
                value, slope, bend = interpolate(curves, feature, curve, units[unit, 0])
                height += value
                units[unit, 1] += slope
                units[unit, 2] += bend
        for unit in range(np.uint64(len(base))):
            units[unit, 2] = max(units[unit, 2], 0)  # few cells can give a curve that bends upwards
            for at in range(starts[unit], starts[unit + one]):
                move[columns[at]] += entries[at] * units[unit, 1]
                for other in range(at, starts[unit + one]):
                    factor[columns[at], columns[other]] += entries[at] * units[unit, 2] * entries[other]

        gain, narrowing, log_narrowing = 0.0, 1.0, 0.0
        for column in range(np.uint64(len(z))):
            pivot = factor[column, column]
            gain += move[column] ** 2 / pivot
            narrowing *= pivot / precision[column]
            if narrowing > 1e200:
                narrowing, log_narrowing = 1.0, log_narrowing + np.log(narrowing)
            for at in range(pattern_starts[column], pattern_starts[column + one]):
                ratio = factor[column, pattern[at]] / pivot
                move[pattern[at]] -= ratio * move[column]
                for other in range(at, pattern_starts[column + one]):
                    factor[pattern[at], pattern[other]] -= ratio * factor[column, pattern[other]]
        _substitute(model, factor, move)
        longest = 0.0
        for column in range(len(z)):
            longest = max(longest, abs(move[column]))
        share = 1 / max(longest * (0.5 + step / 4), 1)  # steps of at most two logits, and ever shorter
        for column in range(len(z)):
            z[column] += share * move[column]
        if longest < _SETTLED_MOVE and gain < 2 * _SETTLED_GAIN:
            break
    return height + gain * share * (1 - share / 2), -0.5 * (log_narrowing + np.log(narrowing))
