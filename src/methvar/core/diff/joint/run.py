"""Take all studies through the features, a block at a time."""

from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from methvar._parallel import ordered_map
from methvar.core.counts.summary import Summary
from methvar.core.counts.tiles import even_spans
from methvar.core.diff.outcome import Options, Outcome
from methvar.core.diff.plan import Unit, shows_variability, spread_sample
from methvar.core.diff.study import Study
from methvar.core.diff.summaries import Summaries
from methvar.core.scmet.problem import Design

from .baseline import Baseline, Measured
from .rest import Groups, within_groups
from .steps import Joint

_SAMPLE_CURVES, _SAMPLE_FEATURES = 2**17, (1024, 6144)
"""Global parameters are learned from about so many features times units, within these bounds on the features."""
_CHUNK_CURVES, _CHUNK_FEATURES = 2**13, (32, 1024)
"""The same for what is tested at once, which stays in a processor's cache."""


def joint(source: Summaries, comparisons: list[list[Unit]], options: Options) -> list[Outcome]:
    """Test comparisons of two sides, each as the study ``~ batch + group``."""
    return regress(source, [Study.of_sides(units) for units in comparisons], options)


def regress(source: Summaries, studies: list[Study], options: Options) -> list[Outcome]:
    """Learn the global parameters from a sample of features, then test all features. Return each term's outcome."""
    parts, outcomes = source.parts, [[Outcome.blank(len(source.columns)) for _ in one.terms] for one in studies]
    # The matrices are small, and BLAS threads would only compete with ours.
    with threadpool_limits(1, "blas"):
        groups, learned = _learn(source, studies, options)

        def test(summary: Summary, positions: np.ndarray, span: slice) -> None:
            of_parts, design = summary.take(span), options.design.take(positions[span])
            by_part = groups and groups.measure(of_parts, design)
            for study, (baseline, models), own in zip(studies, learned, outcomes, strict=True):
                if baseline is None:
                    continue
                of_units, measured, varying = _measure(study, baseline, of_parts, design, by_part)
                for model, outcome in zip(models, own, strict=True):
                    if model is not None:
                        covered = study.well_covered(model.term, of_parts, options.min_cells)
                        variable = shows_variability([varying.pooled(model.term.side == side) for side in range(2)])
                        effect, doubt, estimate = model.test(of_units, measured, options.tolerances)
                        found = effect, 1 - doubt, estimate, variable
                        outcome.fill(positions[span][covered], *(values[covered] for values in found))
                        outcome.shifts = model.shifts

        for positions, summary in source.blocks():
            spans = even_spans(len(positions), np.clip(_CHUNK_CURVES // len(parts.size), *_CHUNK_FEATURES))
            list(options.track(ordered_map(partial(test, summary, positions), spans), "Testing", total=len(spans)))
            del summary
    for outcome in (flat := [outcome for own in outcomes for outcome in own]):
        outcome.decide(options.efdr)
    return flat


def _measure(
    study: Study, baseline: Baseline, of_parts: Summary, design: Design, by_part: tuple[Measured, Summary] | None
) -> tuple[Summary, Measured, Summary]:
    """Return the units' summary, what they say, and the summary of the cells that count for variability."""
    of_units = study.summary(of_parts)
    measured = baseline.measure(of_units, design)
    if by_part is None:
        return of_units, measured, of_units
    return of_units, within_groups(study, measured, by_part[0], by_part[1].cells), study.summary(by_part[1])


def _learn(
    source: Summaries, studies: list[Study], options: Options
) -> tuple[Groups | None, list[tuple[Baseline | None, list[Joint | None]]]]:
    """Return the groups' baseline if a unit holds several groups, and each study's baseline and terms' models."""
    positions, summary, totals = source.pilot(options.design.classes)
    parts, design, groups = source.parts, options.design.take(positions), None
    covered, net_of_levels = totals[:, 1] > 0, source.offsets is not None
    rates, part_of_rate = totals[covered, 0] / totals[covered, 1], parts.of_cell[covered]

    def sample(usable: np.ndarray, n_units: int) -> tuple[Summary, Design]:
        size, features = np.clip(_SAMPLE_CURVES // n_units, *_SAMPLE_FEATURES), np.flatnonzero(usable)
        features = features[spread_sample(design.classes[features], size)]
        return summary.take(features), design.take(features)

    if any(len(members) > 1 for study in studies for members in study.parts):
        groups = Groups.learn(parts, *sample(summary.cells.any(axis=1), len(parts.size)), options)

    def learn(study: Study) -> tuple[Baseline | None, list[Joint | None]]:
        testable = [study.well_covered(term, summary, options.min_cells) for term in study.terms]
        if not np.any(testable):
            return None, []
        of_parts, features = sample(np.any(testable, axis=0), len(parts.size if groups else study.size))
        baseline = Baseline.learn(study, study.summary(of_parts), features, options)
        of_units, measured, _ = _measure(
            study, baseline, of_parts, features, groups and groups.measure(of_parts, features)
        )
        given = baseline, of_units, measured, [rates[np.isin(part_of_rate, members)] for members in study.parts]
        leaky = groups is not None and groups.leaks(study)
        return baseline, [
            Joint.learn(study, term, *given, net_of_levels, leaky) if flags.any() else None
            for term, flags in zip(study.terms, testable, strict=True)
        ]

    return groups, [learn(study) for study in options.track(studies, "Learning priors")]
