"""Steps 3 to 7 in order, for one term: first to learn from a sample of features, then to test."""

from dataclasses import dataclass, replace

import numpy as np

from methvar._parallel import ordered_map
from methvar.core.diff.study import Study, Term

from .baseline import Measured
from .contrast import Columns, Contrast
from .curves import EPSILON, LEVEL, PARAMETERS
from .evidence import chance_of_odd_cells, limited, with_unknown_variance
from .genome_wide import Estimate, GenomeWide, sampling_noise, shift_posterior
from .lattice import BROAD, LAGS, SPIKE, STEP, bump
from .levels import COEFFICIENT_SD
from .prior import learn_prior, locate
from .probability import posterior_mean, probability_within

_WEAK_PRIORS = BROAD, bump(LAGS, 1.0)
"""Under which effects are reported."""
_LEARNING_FEATURES = 3072
_GAP_STEP, _LARGEST_GAP = STEP / 5, 8
"""Gaps between the trends are rounded, so that features can share the posterior of their shift."""
_LEAK_MARGIN = 1.5
"""A change must exceed the tolerance by so many widths of the spike, as leaks just short of it look much like it."""
_CLEAR_SHIFT = 0.01
"""The most that the chance of no shift may be, for a genome-wide curve to count."""


@dataclass(frozen=True)
class Joint:
    """One term's global parameters. Lists hold the level and epsilon."""

    term: Term
    columns: Columns
    contrasts: list[Contrast]
    genome_wide: GenomeWide
    places: list[np.ndarray]
    """For each tested column, where the unchanged features lie, as seen from the baseline."""
    priors: list[tuple[np.ndarray, float]]
    """Each with the width of its spike."""
    mean_shift: np.ndarray
    """Its posterior over `LAGS`. It is zero if cells' global levels have been taken out."""
    epsilon_shift: Estimate
    """What the trends leave of the genome-wide change in overdispersion."""
    shifts: dict[str, float]
    """The genome-wide changes, for the record."""

    @classmethod
    def learn(
        cls,
        study: Study,
        term: Term,
        measured: Measured,
        cell_rates: list[np.ndarray],
        *,
        net_of_levels: bool,
        leaky: bool,
    ) -> "Joint":
        """Learn from a sample of testable features, and from the global rates of each unit's cells."""
        columns = Columns.of(study, term)
        few = slice(None, None, -(-len(measured.trend) // _LEARNING_FEATURES))

        def scatter(at: int) -> tuple[Contrast, tuple[float, float]]:
            curves, base = measured.curves[at].take(few), measured.bases[at][few].copy()
            contrast = Contrast(columns, measured.unit_of_curve[at], COEFFICIENT_SD[at], measured.sds[at])
            contrast = contrast.learned(curves, base)
            return contrast, (0, 0) if columns.is_curve else locate(contrast.likelihood(curves, base)[0])

        contrasts, found = map(list, zip(*ordered_map(scatter, PARAMETERS), strict=True))
        genome_wide, noise = GenomeWide.of(study, columns), sampling_noise(cell_rates, measured.estimates[LEVEL])
        of_mean = genome_wide.estimates(measured.bases[LEVEL][:1], noise[LEVEL], found[LEVEL])
        of_trend = genome_wide.estimates(measured.trend_at_mean, noise[EPSILON], found[EPSILON])
        (mean_shift, error), (trend_shift, _) = (columns.overall(np.array(one)[:, :2]) for one in (of_mean, of_trend))
        shifts = {"mean_shift": mean_shift, "mean_shift_se": error, "trend_shift": trend_shift}

        posteriors = np.vstack([SPIKE if net_of_levels else shift_posterior(one, np.zeros(1)) for one in of_mean])
        places = [np.full(len(term.columns), place) for place, _ in found]
        if columns.is_curve:
            # A shared curve does not add to a feature's own as a number does. If clear, it stays in every feature.
            places[LEVEL], posteriors = -(posteriors @ LAGS) * (posteriors @ SPIKE < _CLEAR_SHIFT), SPIKE[None]
        epsilon_shift = max(of_trend, key=lambda one: one.error)._replace(value=found[EPSILON][0])
        result = cls(term, columns, contrasts, genome_wide, places, [], posteriors, epsilon_shift, shifts)

        def prior(at: int) -> tuple[np.ndarray, float]:
            likelihood, _, chance = result._evidence(measured, at)
            return learn_prior(limited(likelihood, chance), leaky=leaky and at == EPSILON)

        return replace(result, priors=list(ordered_map(prior, PARAMETERS)))

    def test(self, measured: Measured, tolerances: np.ndarray) -> list[np.ndarray]:
        """Test each feature's mean, epsilon and gamma. Return the effects, doubts and estimates for `Outcome.fill`."""
        likelihoods, shapes, chances = zip(*(self._evidence(measured, at) for at in PARAMETERS), strict=True)
        epsilon, cells = measured.estimates[EPSILON], measured.summary.cells * (self.term.side >= 0) + 1e-9
        tests = [
            (LEVEL, self.mean_shift, measured.curves[LEVEL].centre),
            (EPSILON, SPIKE[None], epsilon - self.columns.tested @ self.places[EPSILON]),
            (EPSILON, self._gamma_shift(measured, likelihoods[LEVEL], shapes), epsilon + measured.trend),
        ]
        found = []
        for (at, shift, of_units), tolerance in zip(tests, tolerances, strict=True):
            ends, along = self.columns.along(shapes[at])
            reach, (prior, leak) = ends[:, 0] - ends[:, 1], self.priors[at]
            doubt = probability_within(
                likelihoods[at], prior, tolerance / reach + _LEAK_MARGIN * leak, shift, chances[at]
            )
            effect = (posterior_mean(likelihoods[at], _WEAK_PRIORS[at]) + shift @ LAGS) * reach / self.term.span
            if self.term.is_interaction:  # which has no ends of its own
                estimate = np.column_stack([np.average(of_units, 1, cells * (self.term.side == one)) for one in (0, 1)])
            else:
                typical, position = (np.average(values, 1, cells)[:, None] for values in (of_units, along))
                estimate = typical + self.genome_wide.change(of_units, shapes[at])[:, None] * (ends - position)
            found.append((effect, doubt, estimate))
        return [np.stack(part, axis=1) for part in zip(*found, strict=True)]

    def _gamma_shift(self, measured: Measured, of_level: np.ndarray, shapes: tuple[np.ndarray, ...]) -> np.ndarray:
        """Return for each feature the posterior of what the trends add to its change in epsilon."""
        # The trend's slope would magnify noise in the levels, so their change is shrunk.
        noise = self.genome_wide.change(measured.estimates[LEVEL] - self._base(measured, LEVEL), shapes[LEVEL])
        noise -= posterior_mean(of_level, self.priors[LEVEL][0])
        trend = measured.trend - measured.slope * (noise[:, None] * shapes[LEVEL] @ self.columns.tested.T)
        gap = np.clip(self.genome_wide.change(trend, shapes[EPSILON]), -_LARGEST_GAP, _LARGEST_GAP)
        gaps, of_feature = np.unique(np.rint(gap / _GAP_STEP), return_inverse=True)
        return shift_posterior(self.epsilon_shift, gaps * _GAP_STEP)[of_feature]

    def _base(self, measured: Measured, at: int) -> np.ndarray:
        return measured.bases[at] + self.columns.tested @ self.places[at]

    def _evidence(self, measured: Measured, at: int) -> tuple[np.ndarray, ...]:
        """Return the likelihood of each feature's change, its shape, and the chance that odd cells explain it."""
        likelihood, shapes = self.contrasts[at].likelihood(measured.curves[at], self._base(measured, at))
        if at == LEVEL:
            likelihood = with_unknown_variance(likelihood, measured.summary.cells)
        change = posterior_mean(likelihood, BROAD) + (self.mean_shift @ LAGS if at == LEVEL else 0)
        rising = np.copysign(1, change)[:, None] * shapes @ self.columns.tested.T
        return likelihood, shapes, chance_of_odd_cells(measured.summary, rising, at)
