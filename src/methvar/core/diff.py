"""Run comparisons by the joint model, by the paper's rule, or by Fisher's exact test."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from scipy.special import ndtr
from scipy.stats import false_discovery_control
from threadpoolctl import threadpool_limits

from .._logging import progress, warn
from .._parallel import ordered_map
from .decision import efdr_calls
from .diff_joint import Cells, Joint
from .diff_plan import TESTS, Results, Source, Unit, side_cells, side_parts, well_covered
from .fisher import fisher_exact
from .likelihood import BetaBinomial
from .posterior import DISPERSION, EPSILON, LEVEL
from .problem import Design, Priors, Problem
from .summary import Summary, moments, summarise
from .svi import block_size, fit_svi, posterior
from .trend import Basis

MU, GAMMA = TESTS.index("mu"), TESTS.index("gamma")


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
    cells: np.ndarray
    """Features x sides."""
    significant: np.ndarray
    """Features x tests."""
    pvalue: np.ndarray
    shifts: dict[str, float] = field(default_factory=dict)
    """Genome-wide differences, and the standard error of that in the mean."""

    @classmethod
    def blank(cls, size: int) -> "Outcome":
        """Return an outcome in which nothing is tested."""
        return cls(
            Results.blank(size), np.zeros((size, 2), int), np.zeros((size, len(TESTS)), bool), np.full(size, np.nan)
        )

    def decide(self, efdr: float) -> None:
        """Call the features of each test. Gamma follows the mean, so it is tested only where that does not differ."""
        for test in range(len(TESTS)):
            self.significant[:, test] = efdr_calls(self.results.prob[:, test], efdr)
            self.results.prob[self.significant[:, MU], GAMMA] = np.nan

    def mirrored(self) -> "Outcome":
        """Swap the group and the reference."""
        effect, prob, estimate = self.results
        shifts = {name: value if name.endswith("_se") else -value for name, value in self.shifts.items()}
        return replace(
            self, results=Results(-effect, prob, estimate[..., ::-1]), cells=self.cells[:, ::-1], shifts=shifts
        )


def joint(source: Source, comparisons: list[list[Unit]], options: Options) -> list[Outcome]:
    """Learn each comparison's global parameters from a sample of features, then test all features."""
    design, outcomes = options.design, [Outcome.blank(len(source.columns)) for _ in comparisons]

    def test(model: Joint, summary: Summary, positions: np.ndarray, features: np.ndarray) -> Results:
        return model.test(summary.take(features), design.take(positions[features]), options.tolerances)

    # The matrices are small, and BLAS threads would only compete with ours.
    with threadpool_limits(1, "blas"):
        models = _learn(source, comparisons, options, outcomes)
        for positions, summary in source.blocks():
            for index in progress(range(len(comparisons)), "Testing"):
                outcome, model = outcomes[index], models[index]
                outcome.cells[positions] = side_cells(comparisons[index], summary)
                if model is not None:
                    features = well_covered(model.units, summary, options.min_cells)
                    size = block_size() * (2 if len(model.units) == 2 else 1)
                    chunks = [features[first : first + size] for first in range(0, len(features), size)]
                    found = ordered_map(partial(test, model, summary, positions), chunks)
                    for chunk, results in zip(chunks, found, strict=True):
                        outcome.results.fill(positions[chunk], results)
            del summary
    for outcome in outcomes:
        outcome.decide(options.efdr)
    return outcomes


def _learn(
    source: Source, comparisons: list[list[Unit]], options: Options, outcomes: list[Outcome]
) -> list[Joint | None]:
    positions, summary, totals = source.pilot(options.design.classes)
    cells, models = Cells(source.parts, totals), []
    for units, outcome in progress(zip(comparisons, outcomes, strict=True), "Learning priors", total=len(outcomes)):
        model, features = None, well_covered(units, summary, options.min_cells)
        if len(features):
            features = features[Joint.sample(options.design.take(positions[features]))]
            design, net = options.design.take(positions[features]), source.offsets is not None
            model = Joint.learn(units, summary.take(features), design, cells, options.basis, options.priors, net)
            outcome.shifts = model.shifts
        models.append(model)
    return models


def scmet(source: Source, comparisons: list[list[Unit]], options: Options) -> list[Outcome]:
    """Fit each side alone and compare the two posteriors, as the paper does."""
    outcomes = []
    for outcome, features, sides in _sides(source, comparisons, options):
        if len(features):
            design, order = options.design.take(features), [LEVEL, EPSILON, DISPERSION]
            problems = [
                Problem.of(BetaBinomial.of(side), moments(side), design, options.basis, options.priors)
                for side in sides
            ]
            fits = [posterior(problem, fit_svi(problem)) for problem in problems]
            if not all(fit.diagnostics["converged"] for fit in fits):
                warn("The fit of a group has not converged. Drop thinly covered features with `methvar.pp.filter`.")
            estimate = np.stack([fit.median[:, order] for fit in fits], axis=-1)
            effect, variance = estimate @ [1, -1], np.add(*(fit.covariance[:, order, order] for fit in fits))
            prob = ndtr((np.array([effect, -effect]) - options.tolerances) / np.sqrt(variance)).sum(axis=0)
            outcome.results.fill(features, Results(effect, np.minimum(prob, 1), estimate))
            outcome.decide(options.efdr)
            midway = estimate[:, MU].mean(axis=1)
            gap = problems[0].trend(midway, fits[0].weights) - problems[1].trend(midway, fits[1].weights)
            outcome.shifts = {"mean_shift": np.median(effect[:, MU]), "trend_shift": gap.mean()}
        outcomes.append(outcome)
    return outcomes


def fisher(source: Source, comparisons: list[list[Unit]], options: Options) -> list[Outcome]:
    """Test the counts summed over cells; call features that pass both Benjamini-Hochberg and the tolerance."""
    outcomes = []
    for outcome, features, sides in _sides(source, comparisons, options):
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


def _sides(
    source: Source, comparisons: list[list[Unit]], options: Options
) -> Iterator[tuple[Outcome, np.ndarray, list[Summary]]]:
    """Yield each comparison's blank outcome, its testable features, and both sides' summaries of them."""
    for units in progress(comparisons, "Testing"):
        if source.whole is None:
            sides = np.select([np.isin(source.parts, side_parts(units, side)) for side in range(2)], [0, 1], -1)
            summary = summarise(source.counts, groups=sides, offsets=source.offsets).take(source.columns)
            units = [unit._replace(parts=np.array([unit.side])) for unit in units]
        else:
            summary = source.whole[0]
        outcome, features = Outcome.blank(len(source.columns)), well_covered(units, summary, options.min_cells)
        outcome.cells = side_cells(units, summary)
        yield outcome, features, [summary.pooled(unit.parts).take(features) for unit in units]
