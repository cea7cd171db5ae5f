"""Step 3: from the curves of a comparison's units, in one parameter, to the likelihood of the sides' difference."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize

from methvar.core.diff.grid import Curves
from methvar.core.diff.lattice import BROAD, LAGS, STEP, Scaled, blur, bump, consensus, difference, on_lattice, product
from methvar.core.diff.plan import Unit, batches_per_donor, side_sizes

from .prior import WIDEST_SD, learn_weights
from .probability import posterior_mean

SPREADS = (0.04, 0.12, 0.25, 0.4, 0.65, 1.1, 2.0)
"""The standard deviations between replicates that a feature may have."""
_LEARNING_FEATURES = 2048
_CHANGED_SHARE, _CHANGED_SD = 0.2, 1.2
"""The features that `locate` expects outside the bulk, and how much more widely they scatter."""


@dataclass(frozen=True)
class Contrast:
    """How the units of a comparison combine in one parameter. No other step combines their curves."""

    units: list[Unit]
    sd: float
    """Of the value that the sides share, between features."""
    offsets: np.ndarray
    """Each unit's genome-wide level."""
    errors: np.ndarray
    """The standard errors of `offsets`."""
    spreads: dict[bool, dict[float, float]]
    """For paired and for unpaired units, the share of features with each spread between replicates."""

    @classmethod
    def learn(cls, units: list[Unit], curves: list[Curves], origin: np.ndarray, sd: float) -> "Contrast":
        """Learn the units' genome-wide levels, then the spreads, from curves that lie around `origin`."""
        sample = slice(None, None, -(-len(origin) // _LEARNING_FEATURES))
        curves, origin = [unit.at(sample) for unit in curves], origin[sample]
        anchor = int(np.argmin([unit.scale.mean() for unit in curves]))
        sd = max(sd, STEP)
        base = np.mean(curves[anchor].mean - origin)
        target, found = on_lattice(curves[anchor], origin + base), np.zeros((len(units), 2))
        for index in set(range(len(units))) - {anchor}:
            share = units[index].size / (units[index].size + units[anchor].size)
            centre = share * np.mean(curves[index].mean - origin - base, keepdims=True)
            found[index] = locate(difference(on_lattice(curves[index], origin + base), target, centre, sd, share))
        result = cls(units, sd, base + found[:, 0], found[:, 1], {False: {0.0: 1.0}})
        if len(units) == 2:
            return result

        lattices, rough = result._lay_out(curves, origin)
        spreads = {}
        for paired in {unit.paired for unit in units}:
            weights = np.full(len(SPREADS), 1 / len(SPREADS))
            if sum(unit.paired == paired for unit in units) > 2:
                products = (result._given(lattices, rough, paired, spread) for spread in SPREADS)
                evidence = np.column_stack(
                    [np.log(one.values @ BROAD + 1e-290) + np.ravel(one.log_scale) for one in products]
                )
                weights = learn_weights(np.exp(evidence - evidence.max(axis=1, keepdims=True)), weights)
            spreads[paired] = dict(zip(SPREADS, weights, strict=True))
        return replace(result, spreads=spreads)

    def likelihood(self, curves: list[Curves], origin: np.ndarray) -> np.ndarray:
        """Return the likelihood of the difference at `LAGS`, net of the units' genome-wide levels."""
        lattices, rough = self._lay_out(curves, origin)
        parts = (
            Scaled.mixture([self._given(lattices, rough, paired, spread) for spread in shares], shares.values())
            for paired, shares in self.spreads.items()
        )
        return product(parts).values + 1e-100

    def _lay_out(self, curves: list[Curves], origin: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """Return the units' lattices, and the rough values of the two sides, on which each stratum's prior centres."""
        lattices = [on_lattice(unit, origin + offset) for unit, offset in zip(curves, self.offsets, strict=True)]
        if self.units[-1].stratum == 0:
            return lattices, np.zeros((2, 1))
        sides = ([one for unit, one in zip(self.units, lattices, strict=True) if unit.side == at] for at in range(2))
        return lattices, np.array([consensus(side, 2 * self.sd) for side in sides])

    def _given(self, lattices: list[np.ndarray], rough: np.ndarray, paired: bool, spread: float) -> Scaled:
        """Return the likelihood of the difference if replicates scatter by `spread` about their side's value."""
        units, repeats = self.units, batches_per_donor(self.units)

        def of_unit(index: int) -> Scaled:
            curve = blur(lattices[index], spread) if spread else lattices[index]
            # A donor counts once in all, however many batches hold its cells.
            return Scaled(curve ** (1 / repeats[index]) if repeats[index] > 1 else curve)

        def of_stratum(stratum: int) -> Scaled:
            members = [index for index, unit in enumerate(units) if unit.stratum == stratum]
            first, second = (product(of_unit(at) for at in members if units[at].side == side) for side in range(2))
            sizes = side_sizes([units[at] for at in members])
            shares = sizes / sizes.sum()
            lags = difference(first.values, second.values, shares @ rough, self.sd, shares[0])
            return Scaled(lags, first.log_scale + second.log_scale).normalised()

        return product(map(of_stratum, sorted({unit.stratum for unit in units if unit.paired == paired})))


def locate(likelihood: np.ndarray) -> tuple[float, float]:
    """Return the centre of the bulk of differences, which the changed features do not move, and its standard error."""
    likelihood = (likelihood / likelihood.max(axis=1, keepdims=True) + 1e-20).astype(np.float32)

    def loss(centre: float, log_width: float) -> float:
        width = STEP / 2 + np.exp(log_width)
        bulk, changed = bump(LAGS - centre, width), bump(LAGS - centre, width + _CHANGED_SD)
        prior = (1 - _CHANGED_SHARE) * bulk + _CHANGED_SHARE * changed
        return -float(np.log(likelihood @ (prior + 1e-9).astype(np.float32)).sum(dtype=float))

    start = np.median(posterior_mean(likelihood, bump(LAGS, WIDEST_SD)))
    options = {"initial_simplex": [[start, -1], [start + 0.2, -1], [start, -2]], "xatol": 0.01, "fatol": 0.01}
    best = minimize(lambda x: loss(*x), [start, -1], method="Nelder-Mead", bounds=[(-8, 8), (-4, 1)], options=options)
    centre, log_width = best.x
    curvature = (loss(centre - STEP, log_width) + loss(centre + STEP, log_width) - 2 * best.fun) / STEP**2
    return float(centre), max(curvature, WIDEST_SD**-2) ** -0.5
