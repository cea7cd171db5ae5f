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

_TIE = 0.03**-2
"""The precision with which a coefficient is held at an anchor. The slack lets a narrow likelihood keep its mean."""
_MOST_STEPS, _SETTLED_MOVE, _SETTLED_GAIN = 12, 0.2, 4.0
"""Newton's method stops after a step that moves no coefficient this far, and gains less log-likelihood than this."""
_STRIDE = 8
"""Lattice points between refits near zero. The log-likelihood is close to a cubic over one logit, at any depth."""
_NEGLIGIBLE, _OUTWEIGHED = 9.0, 5.0
"""In log-likelihood: a walk ends so far below the peak, and none starts for a component so far below the others."""
_UNDERFLOW = 200.0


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
            if row[first := row.argmax()]:  # eliminating a column links all that it is linked to
                linked[first, first + 1 :] |= row[first + 1 :]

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
        height, log_width = _mode(
            (curves, feature, base[feature], model, precision, scratch), 0.0, coefficients[feature]
        )
        evidence[feature] = height + log_width
    return coefficients, evidence


@compiled(fastmath=True, error_model="numpy")
def walk(
    curves: Curves, base: np.ndarray, model: Model, last: np.ndarray, sds: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return each feature's likelihood of its last coefficient at `LAGS`, up to a factor.

    `last` is that coefficient's column for each feature. The others' priors are a mixture, with a row of `sds` and
    one of the `weights` for each component, the heaviest first.
    """
    size, result = sds.shape[1] + 1, np.zeros((len(base), len(LAGS)))
    entries = model.entries.copy()
    model = Model(model.starts, model.columns, entries, model.pattern_starts, model.pattern, model.unit_of_curve)
    precisions, scratch = np.hstack((sds**-2, np.full((len(sds), 1), _TIE))), _scratch(base.shape[1], size)
    at_zero, path, logs = np.zeros(size), np.zeros((3, size)), np.zeros((len(sds), len(LAGS)))
    for feature in range(len(base)):
        for unit in range(base.shape[1]):
            entries[model.starts[unit + 1] - np.uint64(1)] = last[feature, unit]
        at_zero[:], best, best_at_zero, walked = 0, -1e300, -1e300, 0
        for component in range(len(sds)):
            problem = curves, feature, base[feature], model, precisions[component], scratch
            height, log_width = _mode(problem, 0.0, at_zero)
            constant, (slope, bend) = log_width + np.log(weights[component]), _shape(scratch[0], 0.0, at_zero)
            start, best_at_zero = (height + constant, slope, bend), max(best_at_zero, height + constant)
            if start[0] > best_at_zero - _OUTWEIGHED or start[0] + slope**2 / (2 * bend + 1e-9) > best - _OUTWEIGHED:
                best = _follow(problem, at_zero, start, constant, best, path, logs[walked])
                walked += 1
        for curve in logs[:walked]:
            for point in range(len(LAGS)):
                if curve[point] > best - _UNDERFLOW:
                    result[feature, point] += np.exp(curve[point] - best)
    return result


@numba.njit(fastmath=True, error_model="numpy")
def _follow(
    problem: tuple,
    at_zero: np.ndarray,
    start: tuple[float, float, float],
    constant: float,
    best: float,
    path: np.ndarray,
    curve: np.ndarray,
) -> float:
    """Write a log-likelihood to `curve`, outwards from its `start` at zero, until it is far below the `best` seen.

    It is refitted every so often, and a cubic joins the refits. Return the new best.
    """
    model, factor, middle = problem[3], problem[5][0], len(LAGS) // 2
    z, ridge, ridge_at_zero = path[0], path[1], path[2]
    _ridge(model, factor, ridge_at_zero)
    curve[:], best, uphill = -1e300, max(best, start[0]), 1 if start[1] > 0 else -1
    curve[middle] = start[0]
    for direction in (uphill, -uphill):
        (height, slope, bend), point, has_ended = start, middle, False
        for column in range(len(z)):
            z[column], ridge[column] = at_zero[column], ridge_at_zero[column]
        while 0 < point < len(LAGS) - 1 and not has_ended:
            stride = min(_STRIDE + abs(point - middle) // 3, middle - abs(point - middle))
            if 2 * STEP * bend < direction * slope < stride * STEP * bend:
                stride = int(direction * slope / bend / STEP + 0.5)  # refit at the peak
            span = direction * stride * STEP
            next_height, next_slope = height + span * (slope - 0.5 * bend * span), slope - bend * span
            has_ended = next_height < best - _NEGLIGIBLE and direction * next_slope < 0
            if not has_ended:
                for column in range(len(z)):
                    z[column] += span * ridge[column]
                next_height = _mode(problem, LAGS[point] + span, z)[0] + constant
                next_slope, bend = _shape(factor, LAGS[point] + span, z)
                _ridge(model, factor, ridge)
            rise, first, final = next_height - height, slope * span, next_slope * span
            for ahead in range(1, stride + 1):
                t, point = ahead / stride, point + direction
                curve[point] = height + t * (
                    first + t * (3 * rise - 2 * first - final + t * (first + final - 2 * rise))
                )
                best = max(best, curve[point])
            height, slope = next_height, next_slope
    return best


@numba.njit(inline="always")
def _scratch(n_units: int, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return np.zeros((size, size)), np.zeros(size), np.zeros((n_units, 3))


@numba.njit(inline="always")
def _shape(factor: np.ndarray, anchor: float, z: np.ndarray) -> tuple[float, float]:
    """Return the slope and the negative curvature, in the `anchor`, of the height of the mode `z`."""
    return _TIE * (z[-1] - anchor), _TIE - _TIE**2 / factor[-1, -1]


@numba.njit(inline="always")
def _ridge(model: Model, factor: np.ndarray, out: np.ndarray) -> None:
    """Find how the mode moves with the anchor."""
    out[:], out[-1] = 0, _TIE
    _substitute(model, factor, out)


@numba.njit(inline="always")
def _substitute(model: Model, factor: np.ndarray, x: np.ndarray) -> None:
    for back in range(len(x)):
        column = np.uint64(len(x) - 1 - back)
        for at in range(model.pattern_starts[column], model.pattern_starts[column + np.uint64(1)]):
            x[column] -= factor[column, model.pattern[at]] * x[model.pattern[at]]
        x[column] /= factor[column, column]


@numba.njit(fastmath=True, error_model="numpy")
def _mode(problem: tuple, anchor: float, z: np.ndarray) -> tuple[float, float]:
    """Move the coefficients `z` to their mode, under priors around zero but for the last, which lies around `anchor`.

    Return the log posterior there, and the log of its width over the prior's. The scratch keeps the eliminated Hessian.
    """
    curves, feature, base, model, precision, (factor, move, units) = problem
    (starts, columns, entries, pattern_starts, pattern, unit_of_curve), one = model, np.uint64(1)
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
                owner = np.uint64(unit_of_curve[curve])
                value, slope, bend = interpolate(curves, feature, curve, units[owner, 0])
                height += value
                units[owner, 1] += slope
                units[owner, 2] += bend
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
