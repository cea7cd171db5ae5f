"""Run comparisons by the joint model, by the paper's rule, or by Fisher's exact test."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from scipy.special import ndtr
from scipy.stats import false_discovery_control
from threadpoolctl import threadpool_limits

from methvar._logging import progress
from methvar._parallel import ordered_map
from methvar.core.counts.summary import Summary
from methvar.core.decision import efdr_calls
from methvar.core.scmet.problem import Design, Priors
from methvar.core.scmet.svi import block_size
from methvar.core.scmet.trend import Basis

from .fisher import fisher_exact
from .groups import GroupCurves, Groups
from .joint import Cells, Joint
from .plan import TESTS, Results, Unit, pooled_at, shows_variability, well_covered
from .scmet import SideFit, fit_groups
from .summaries import Summaries

MU, EPSILON, GAMMA = (TESTS.index(name) for name in ("mu", "epsilon", "gamma"))


@dataclass(frozen=True)
class Options:
    """The settings that all comparisons share."""

    design: Design
    basis: Basis
    priors: Priors
    tolerances: np.ndarray
    efdr: float
    min_cells: int


@dataclass
class Outcome:
    """One comparison."""

    results: Results
    significant: np.ndarray
    """Features x tests."""
    pvalue: np.ndarray
    shifts: dict[str, float] = field(default_factory=dict)
    """Genome-wide differences, and the standard error of that in the mean."""

    @classmethod
    def blank(cls, size: int) -> "Outcome":
        """Return an outcome in which nothing is tested."""
        return cls(Results.blank(size), np.zeros((size, len(TESTS)), bool), np.full(size, np.nan))

    def decide(self, efdr: float) -> None:
        """Call the features of each test. Gamma follows the mean, so it is tested only where that does not differ."""
        for test in range(len(TESTS)):
            self.significant[:, test] = efdr_calls(self.results.prob[:, test], efdr)
            self.results.prob[self.significant[:, MU], GAMMA] = np.nan
        if np.isnan(self.results.prob[:, EPSILON]).all():
            self.shifts.pop("trend_shift", None)

    def mirrored(self) -> "Outcome":
        """Swap the group and the reference."""
        effect, prob, estimate = self.results
        shifts = {name: value if name.endswith("_se") else -value for name, value in self.shifts.items()}
        return replace(self, results=Results(-effect, prob, estimate[..., ::-1]), shifts=shifts)


def joint(source: Summaries, comparisons: list[list[Unit]], options: Options) -> list[Outcome]:
    """Learn each comparison's global parameters from a sample of features, then test all features."""
    design, outcomes = options.design, [Outcome.blank(len(source.columns)) for _ in comparisons]

    def test(
        model: Joint, summary: Summary, groups: GroupCurves | None, positions: np.ndarray, features: np.ndarray
    ) -> Results:
        within = groups.take(features) if groups and source.parts.several_in_reference(model.units) else None
        pooled = [pooled_at(summary, unit.parts, features) for unit in model.units]
        return model.test(pooled, design.take(positions[features]), within, options.tolerances)

    # The matrices are small, and BLAS threads would only compete with ours.
    with threadpool_limits(1, "blas"):
        models, groups = _learn(source, comparisons, options)
        for positions, summary in source.blocks():
            if groups and source.whole is None:
                groups = groups.groups.curves(summary, design.take(positions))
            for outcome, model in progress(zip(outcomes, models, strict=True), "Testing", total=len(models)):
                if model is not None:
                    features = well_covered(model.units, summary, options.min_cells)
                    size = block_size() * (2 if len(model.units) == 2 else 1)
                    chunks = [features[first : first + size] for first in range(0, len(features), size)]
                    found = ordered_map(partial(test, model, summary, groups, positions), chunks)
                    for chunk, results in zip(chunks, found, strict=True):
                        outcome.results.fill(positions[chunk], results)
                    outcome.shifts = model.shifts
            del summary
    for outcome in outcomes:
        outcome.decide(options.efdr)
    return outcomes


def _learn(
    source: Summaries, comparisons: list[list[Unit]], options: Options
) -> tuple[list[Joint | None], GroupCurves | None]:
    """Return each comparison's model and, if a reference holds several groups, their curves on the pilot's features."""
    positions, summary, totals = source.pilot(options.design.classes)
    parts, design, basis, priors = source.parts, options.design.take(positions), options.basis, options.priors
    cells, net, groups = Cells(parts.of_cell, totals), source.offsets is not None, None
    if any(map(parts.several_in_reference, comparisons)):
        learned = Groups.learn(parts, summary, design, basis, priors, options.min_cells)
        groups = learned.curves(summary, design) if learned.trends else None

    def learn(units: list[Unit]) -> Joint | None:
        features = well_covered(units, summary, options.min_cells)
        if not len(features):
            return None
        features = features[Joint.sample(design.take(features))]
        within = groups.take(features) if groups and parts.several_in_reference(units) else None
        return Joint.learn(units, summary.take(features), design.take(features), within, cells, basis, priors, net)

    return [learn(units) for units in progress(comparisons, "Learning priors")], groups


def scmet(source: Summaries, comparisons: list[list[Unit]], options: Options) -> list[Outcome]:
    """Fit each side alone and compare the two posteriors, as the paper does.

    A reference of several groups is pooled for the mean. Its epsilon and gamma are the averages of those groups' own.
    """
    outcomes, fit = [], partial(SideFit.of, design=options.design, basis=options.basis, priors=options.priors)
    groups = None
    if any(map(source.parts.several_in_reference, comparisons)):
        groups = fit_groups(source, fit, options.min_cells)
    for units in progress(comparisons, "Testing"):
        outcome, (features, sides) = Outcome.blank(len(source.columns)), source.sides(units, options.min_cells)
        if len(features):
            reference = fit(sides[1], features)
            if groups is None:
                fits = [fit(sides[0], features), reference]
            else:
                own, others = (source.parts.group[unit.parts] for unit in units)
                rest = [groups[group] for group in others if group in groups]
                fits = [groups[own[0]].at(features), reference.with_variability_of(rest)]
            estimate = np.stack([one.median for one in fits], axis=-1)
            effect, variance = estimate @ [1, -1], fits[0].variance + fits[1].variance
            prob = ndtr((np.array([effect, -effect]) - options.tolerances) / np.sqrt(variance)).sum(axis=0)
            results = Results(effect, np.minimum(prob, 1), estimate)
            results.forget_variability(~shows_variability(units, sides) | np.isnan(effect[:, GAMMA]))
            outcome.results.fill(features, results)
            midway = estimate[:, MU].mean(axis=1)
            gap = np.subtract(*(one.trend(midway, options.design.take(features)) for one in fits))
            outcome.shifts = {"mean_shift": np.median(effect[:, MU]), "trend_shift": gap.mean()}
            outcome.decide(options.efdr)
        outcomes.append(outcome)
    return outcomes


def fisher(source: Summaries, comparisons: list[list[Unit]], options: Options) -> list[Outcome]:
    """Test the counts summed over cells; call features that pass both Benjamini-Hochberg and the tolerance."""
    outcomes = []
    for units in progress(comparisons, "Testing"):
        outcome, (features, sides) = Outcome.blank(len(source.columns)), source.sides(units, options.min_cells)
        if len(features):
            hits, misses, totals = np.concatenate([side.totals() for side in sides], axis=-1).astype(np.int64)
            # Half a count keeps the odds ratio finite where a side has none.
            half = 0.5 * (np.minimum(hits, misses).min(axis=1, keepdims=True) == 0)
            effect = np.log((hits + half) / (misses + half)) @ [1, -1]
            outcome.pvalue[features] = pvalue = fisher_exact(hits, totals)
            adjusted = false_discovery_control(pvalue)
            outcome.results.effect[features, MU], outcome.results.prob[features, MU] = effect, 1 - adjusted
            with np.errstate(divide="ignore"):
                outcome.results.estimate[features, MU] = np.log(hits / misses)
            outcome.significant[features, MU] = (adjusted <= options.efdr) & (np.abs(effect) > options.tolerances[MU])
            outcome.shifts = {"mean_shift": np.median(effect)}
        outcomes.append(outcome)
    return outcomes
