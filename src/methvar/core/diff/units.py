"""From the curves of a comparison's units, in one parameter, to the likelihood of the difference between its sides."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from .curves import Curves
from .lattice import LAGS, POINTS, Scaled, bump, difference, mixture, on_lattice, product
from .plan import Unit, side_sizes
from .prior import Estimate, locate, mixture_weights

SPREADS = (0.04, 0.12, 0.25, 0.4, 0.65, 1.1, 2.0)
"""The standard deviations between replicates that a feature may have."""

BROAD = bump(LAGS, 2.5)
_LEARNING_FEATURES = 2048


@cache
def _blur(sd: float) -> np.ndarray:
    return bump(POINTS - POINTS[:, None], sd).T


def consensus(lattices: list[np.ndarray], sd: float) -> np.ndarray:
    """Return the value on which units roughly agree, under a normal prior around zero."""
    density = product([Scaled(bump(POINTS, sd)), *(Scaled(lattice @ _blur(0.4)) for lattice in lattices)]).values
    return density @ POINTS / density.sum(axis=1)


@dataclass(frozen=True)
class Contrast:
    """How the units of a comparison combine in one parameter."""

    units: list[Unit]
    sd: float
    """Of the value that the sides share, between features."""
    offsets: np.ndarray
    """Each unit's genome-wide level."""
    errors: np.ndarray
    spreads: dict[bool, dict[float, float]]
    """For paired and for unpaired units, the share of features with each spread between replicates."""

    @classmethod
    def learn(cls, units: list[Unit], curves: list[Curves], origin: np.ndarray, sd: float) -> "Contrast":
        """Learn the units' genome-wide levels, then the spreads, from curves that lie around `origin`."""
        sample = slice(None, None, -(-len(origin) // _LEARNING_FEATURES))
        curves, origin = [Curves(*(part[sample] for part in unit)) for unit in curves], origin[sample]
        anchor = int(np.argmin([unit.scale.mean() for unit in curves]))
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
                weights = mixture_weights(np.exp(evidence - evidence.max(axis=1, keepdims=True)), weights)
            spreads[paired] = dict(zip(SPREADS, weights, strict=True))
        return replace(result, spreads=spreads)

    def likelihood(self, curves: list[Curves], origin: np.ndarray) -> np.ndarray:
        """Return the likelihood of the difference at `LAGS`, net of the units' genome-wide levels."""
        lattices, rough = self._lay_out(curves, origin)
        parts = (
            mixture([self._given(lattices, rough, paired, spread) for spread in shares], shares.values())
            for paired, shares in self.spreads.items()
        )
        return product(parts).values + 1e-100

    def shift(self, noise: Estimate) -> list[Estimate]:
        """Estimate the genome-wide difference, given the `noise` of sampling cells.

        Donors are the replicates if there are any. Paired and unpaired ones then give an estimate each.
        """
        side, stratum, paired, donor, sizes = np.array([unit[:5] for unit in self.units]).T
        if donor[0] < 0:
            value, _, _ = _side_effect(self.offsets, sizes, side, stratum)
            return [Estimate(value, float(np.hypot(noise.error, np.sort(self.errors)[len(sizes) // 2])), noise.df)]
        # Few cells make a donor's level noisy, but no number of them makes it count for more than one donor.
        weights, repeats = 1 / (1 + 4 / sizes + (self.errors / 0.2) ** 2), self._repeats.mean()
        estimates = []
        for use in (paired == 1, paired == 0):
            if use.sum() > len(set(stratum[use])) + 1:
                estimates.append(_side_effect(self.offsets[use], weights[use], side[use], stratum[use]))
        return [
            Estimate(value, float(np.hypot(error * repeats**0.5, noise.error)), max(df / repeats, 1))
            for value, error, df in estimates or [_side_effect(self.offsets, weights, side, 0 * stratum)]
        ]

    @cached_property
    def _repeats(self) -> np.ndarray:
        """In how many batches each unit's donor appears on its side."""
        counts = Counter((unit.donor, unit.side) for unit in self.units)
        return np.array([counts[unit.donor, unit.side] if unit.donor >= 0 else 1 for unit in self.units])

    def _lay_out(self, curves: list[Curves], origin: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """Return the units' lattices, and the rough values of the two sides, on which each stratum's prior centres."""
        lattices = [on_lattice(unit, origin + offset) for unit, offset in zip(curves, self.offsets, strict=True)]
        if self.units[-1].stratum == 0:
            return lattices, np.zeros((2, 1))
        # A prior that is not the feature's own would be counted once per stratum, and pull the smaller side towards it.
        sides = ([one for unit, one in zip(self.units, lattices, strict=True) if unit.side == at] for at in range(2))
        return lattices, np.array([consensus(side, 2 * self.sd) for side in sides])

    def _strata(self, paired: bool) -> Iterator[list[int]]:
        for stratum in sorted({unit.stratum for unit in self.units if unit.paired == paired}):
            yield [index for index, unit in enumerate(self.units) if unit.stratum == stratum]

    def _given(self, lattices: list[np.ndarray], rough: np.ndarray, paired: bool, spread: float) -> Scaled:
        """Return the likelihood of the difference if replicates scatter by `spread` about their side's value."""

        def of_unit(index: int) -> Scaled:
            curve, repeats = lattices[index] @ _blur(spread) if spread else lattices[index], self._repeats[index]
            # A donor counts once in all, however many batches hold its cells.
            return Scaled(curve ** (1 / repeats) if repeats > 1 else curve)

        def of_stratum(members: list[int]) -> Scaled:
            first, second = (product(of_unit(at) for at in members if self.units[at].side == side) for side in range(2))
            sizes = side_sizes([self.units[at] for at in members])
            shares = sizes / sizes.sum()
            lags = difference(first.values, second.values, shares @ rough, self.sd, shares[0])
            return Scaled(lags, first.log_scale + second.log_scale).normalised()

        return product(map(of_stratum, self._strata(paired)))


def _side_effect(values: np.ndarray, weights: np.ndarray, side: np.ndarray, stratum: np.ndarray) -> Estimate:
    """Regress on the side within strata, by weighted least squares."""
    x = np.column_stack([side == 0, stratum[:, None] == np.unique(stratum)]).astype(float)
    covariance = np.linalg.inv((x.T * weights) @ x)
    coefficients, df = covariance @ (x.T * weights) @ values, len(values) - x.shape[1]
    variance = weights @ (values - x @ coefficients) ** 2 / max(df, 1)
    return Estimate(float(coefficients[0]), float(np.sqrt(variance * covariance[0, 0])), df)
