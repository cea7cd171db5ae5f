"""Steps 3 to 7 in order, for one term: first to learn from a sample of features, then to test."""

from dataclasses import dataclass, replace

import numpy as np

from methvar._parallel import ordered_map
from methvar.core.counts.summary import Summary
from methvar.core.diff.study import Study, Term

from .baseline import COEFFICIENT_SD, Baseline, Measured
from .contrast import Columns, Contrast
from .curves import EPSILON, LEVEL, PARAMETERS
from .evidence import chance_of_odd_cells, limited
from .genome_wide import Estimate, GenomeWide, sampling_noise, shift_posterior
from .lattice import BROAD, LAGS, SPIKE, STEP, bump
from .prior import learn_prior, locate
from .probability import posterior_mean, probability_within

_WEAK_PRIORS = BROAD, bump(LAGS, 1.0)
"""Under which effects are reported."""
_LEARNING_FEATURES = 2048
_GAP_STEP, _LARGEST_GAP = STEP / 5, 8
"""Gaps between the trends are rounded, so that features can share the posterior of their shift."""
_CLEAR_SHIFT = 0.01


@dataclass(frozen=True)
class Joint:
    """One term's global parameters. Lists hold the level and epsilon."""

    term: Term
    contrasts: list[Contrast]
    genome_wide: GenomeWide
    places: list[np.ndarray]
    """For each tested column, where the unchanged features lie, as seen from the baseline."""
    priors: list[np.ndarray]
    mean_shift: np.ndarray
    """Its posterior over `LAGS`. It is zero if cells' global levels have been taken out."""
    epsilon_shift: Estimate
    """What the trends leave of the genome-wide difference in overdispersion."""
    shifts: dict[str, float]
    """The genome-wide differences, for the record."""

    @classmethod
    def learn(
        cls,
        study: Study,
        term: Term,
        baseline: Baseline,
        summary: Summary,
        measured: Measured,
        cell_rates: list[np.ndarray],
        net_of_levels: bool,
        leaky: bool,
    ) -> "Joint":
        """Learn from a sample of testable features, and from the global rates of each unit's cells."""
        columns, is_curve = Columns.of(study, term), len(term.columns) > 1
        few = slice(None, None, -(-len(summary.cells) // _LEARNING_FEATURES))

        def scatter(parameter: int) -> tuple[Contrast, tuple[float, float]]:
            curves, base = measured.curves[parameter].take(few), measured.bases[parameter][few].copy()
            sds = COEFFICIENT_SD[parameter], baseline.sd[parameter]
            contrast = Contrast(columns, measured.unit_of_curve[parameter], *sds).learned(curves, base)
            return contrast, (0, 0) if is_curve else locate(contrast.likelihood(curves, base, np.ones((len(base), 1))))

        contrasts, found = map(list, zip(*ordered_map(scatter, PARAMETERS), strict=True))
        genome_wide, noise = GenomeWide.of(study, columns), sampling_noise(cell_rates, measured.estimates[LEVEL])
        of_mean = genome_wide.estimates(baseline.levels[None], noise[LEVEL], found[LEVEL])
        of_trend = genome_wide.estimates(measured.trend_at_mean, noise[EPSILON], found[EPSILON])
        posteriors = np.vstack([SPIKE if net_of_levels else shift_posterior(one, np.zeros(1)) for one in of_mean])
        places = [np.full(len(term.columns), place) for place, _ in found]
        if is_curve:
            # A shared curve does not add to a feature's own as a number does. If clear, it stays in every feature.
            places[LEVEL], posteriors = -(posteriors @ LAGS) * (posteriors @ SPIKE < _CLEAR_SHIFT), SPIKE[None]
        (mean_shift, error), (trend_shift, _) = (columns.overall(np.array(one)[:, :2]) for one in (of_mean, of_trend))
        shifts = {"mean_shift": mean_shift, "mean_shift_se": error, "trend_shift": trend_shift}
        epsilon_shift = max(of_trend, key=lambda one: one.error)._replace(value=found[EPSILON][0])
        result = cls(term, contrasts, genome_wide, places, [], posteriors, epsilon_shift, shifts)

        def prior(parameter: int) -> np.ndarray:
            return learn_prior(
                limited(*result._likelihoods(summary, measured, parameter)[1:]), leaky=leaky and parameter == EPSILON
            )

        return replace(result, priors=list(ordered_map(prior, PARAMETERS)))

    def test(self, summary: Summary, measured: Measured, tolerances: np.ndarray) -> tuple[np.ndarray, ...]:
        """Test each feature's mean, epsilon and gamma, given the units' summary. Return what `Outcome.fill` takes."""
        found = (self._likelihoods(summary, measured, parameter) for parameter in PARAMETERS)
        shapes, likelihoods, chances = zip(*found, strict=True)
        columns, change, (level, epsilon) = self.contrasts[LEVEL].columns, self.genome_wide.change, measured.estimates

        # Gamma is epsilon plus the trend, whose slope would magnify noise in the means, so these are shrunk.
        noise = change(level - self._base(measured, LEVEL), shapes[LEVEL])
        noise -= posterior_mean(likelihoods[LEVEL], self.priors[LEVEL])
        trend = measured.trend - measured.slope * (noise[:, None] * shapes[LEVEL] @ columns.tested.T)
        gap = np.clip(change(trend, shapes[EPSILON]), -_LARGEST_GAP, _LARGEST_GAP)
        gaps, of_feature = np.unique(np.rint(gap / _GAP_STEP), return_inverse=True)
        gamma_shift = shift_posterior(self.epsilon_shift, gaps * _GAP_STEP)[of_feature]

        effect, doubt, estimate = *np.zeros((2, len(gap), len(tolerances))), np.zeros((len(gap), len(tolerances), 2))
        tests = [
            (LEVEL, self.mean_shift, level),
            (EPSILON, SPIKE[None], epsilon - columns.tested @ self.places[EPSILON]),
            (EPSILON, gamma_shift, epsilon + measured.trend),
        ]
        cells = summary.cells * (self.term.side >= 0) + 1e-9
        for test, (at, shift, values) in enumerate(tests):
            doubt[:, test] = probability_within(likelihoods[at], self.priors[at], tolerances[test], shift, chances[at])
            effect[:, test] = posterior_mean(likelihoods[at], _WEAK_PRIORS[at]) + shift @ LAGS
            along = shapes[at] @ columns.raw.T
            lower = np.minimum(along.min(axis=1), 0) * (len(self.term.columns) > 1) - np.average(
                along[:, :-1], 1, cells
            )
            to_ends = change(values, shapes[at])[:, None] * (lower[:, None] + [1, 0])
            estimate[:, test] = np.average(values, 1, cells)[:, None] + to_ends
        return effect / self.term.span, doubt, estimate

    def _base(self, measured: Measured, parameter: int) -> np.ndarray:
        return measured.bases[parameter] + self.contrasts[parameter].columns.tested @ self.places[parameter]

    def _likelihoods(self, summary: Summary, measured: Measured, parameter: int) -> tuple[np.ndarray, ...]:
        """Return each feature's shape, the likelihood of its change, and the chance that odd cells explain that."""
        contrast, given = self.contrasts[parameter], (measured.curves[parameter], self._base(measured, parameter))
        shapes = contrast.shapes(*given)
        likelihood = contrast.likelihood(*given, shapes)
        change = posterior_mean(likelihood, BROAD) + (self.mean_shift @ LAGS if parameter == LEVEL else 0)
        rising = np.copysign(1, change)[:, None] * shapes @ contrast.columns.tested.T
        return shapes, likelihood, chance_of_odd_cells(summary, rising, parameter)
