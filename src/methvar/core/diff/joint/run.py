"""Take all comparisons through the features, a block at a time."""

from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from methvar._parallel import ordered_map
from methvar.core.counts.summary import Summary
from methvar.core.diff.outcome import Options, Outcome
from methvar.core.diff.plan import Unit, pooled_at, spread_sample, well_covered
from methvar.core.diff.summaries import Summaries
from methvar.core.scmet.svi import block_size

from .rest import GroupCurves, Groups
from .steps import Joint

_PRIOR_FEATURES = 6144


def joint(source: Summaries, comparisons: list[list[Unit]], options: Options) -> list[Outcome]:
    """Learn each comparison's global parameters from a sample of features, then test all features."""
    design, outcomes = options.design, [Outcome.blank(len(source.columns)) for _ in comparisons]

    def test(
        model: Joint, summary: Summary, groups: GroupCurves | None, positions: np.ndarray, features: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        within = groups.take(features) if groups and source.parts.several_in_reference(model.units) else None
        pooled = [pooled_at(summary, unit.parts, features) for unit in model.units]
        return model.test(pooled, design.take(positions[features]), within, options.tolerances)

    # The matrices are small, and BLAS threads would only compete with ours.
    with threadpool_limits(1, "blas"):
        models, groups = _learn(source, comparisons, options)
        for positions, summary in source.blocks():
            if groups and source.whole is None:
                groups = groups.groups.curves(summary, design.take(positions))
            for outcome, model in options.track(zip(outcomes, models, strict=True), "Testing", total=len(models)):
                if model is not None:
                    features = well_covered(model.units, summary, options.min_cells)
                    size = block_size() * (2 if len(model.units) == 2 else 1)
                    chunks = [features[first : first + size] for first in range(0, len(features), size)]
                    found = ordered_map(partial(test, model, summary, groups, positions), chunks)
                    for chunk, results in zip(chunks, found, strict=True):
                        outcome.fill(positions[chunk], *results)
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
    parts, design, groups = source.parts, options.design.take(positions), None
    covered, net_of_levels = totals[:, 1] > 0, source.offsets is not None
    rates, part_of_rate = totals[covered, 0] / totals[covered, 1], parts.of_cell[covered]
    if any(map(parts.several_in_reference, comparisons)):
        learned = Groups.learn(parts, summary, design, options)
        groups = learned.curves(summary, design) if learned.trends else None

    def learn(units: list[Unit]) -> Joint | None:
        features = well_covered(units, summary, options.min_cells)
        if not len(features):
            return None
        features = features[spread_sample(design.classes[features], _PRIOR_FEATURES)]
        within = groups.take(features) if groups and parts.several_in_reference(units) else None
        by_unit = [rates[np.isin(part_of_rate, unit.parts)] for unit in units]
        sample = summary.take(features), design.take(features)
        return Joint.learn(units, *sample, within, by_unit, options, net_of_levels)

    return [learn(units) for units in options.track(comparisons, "Learning priors")], groups
