"""Turn columns of ``obs`` into comparisons, or say why they allow none."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData

from methvar._checks import listing
from methvar._logging import logger, warn
from methvar.core.diff.outcome import Options, Outcome
from methvar.core.diff.plan import Parts, Unit, plan, side_parts, side_sizes
from methvar.core.diff.summaries import Summaries

from .groups import chosen_groups, label_text, labels

MAX_GROUPS = 500


@dataclass(frozen=True)
class Comparisons:
    """Groups, each against the reference."""

    groups: list[str]
    reference: str
    parts: Parts
    sides: np.ndarray
    """Groups x sides x parts: which parts are compared, or would be if the group could be tested."""
    units: list[list[Unit]]
    """Empty for a group that cannot be tested."""
    mirrored: bool
    """Whether there are two, and the second is the first with its sides swapped."""
    nothing_tested: str
    """What to say of a comparison in which no feature has enough cells."""

    def run(self, method: Callable[..., list[Outcome]], source: Summaries, options: Options) -> list[Outcome]:
        """Test each group, and keep one at which nothing could be tested from passing for one that does not differ."""
        todo = [0] if self.mirrored else [index for index, units in enumerate(self.units) if units]
        found = dict(zip(todo, method(source, [self.units[index] for index in todo], options), strict=True))
        if self.mirrored:
            found[1] = found[0].mirrored()
        untested = [self.groups[index] for index, outcome in found.items() if np.isnan(outcome.prob).all()]
        if len(untested) == len(found):
            raise ValueError(f"{self.nothing_tested}. Check `cov` and `mask_var`.")
        if untested:
            warn(f"{self.nothing_tested} for {listing(untested)}, whose features are reported as not tested.")
        blank = Outcome.blank(len(source.columns))
        return [found.get(index, blank) for index in range(len(self.groups))]

    def overview(self, outcomes: list[Outcome], levels: np.ndarray | None) -> dict[str, np.ndarray]:
        """Tabulate each comparison's sizes and shifts. A shift that the cells' `levels` took out is still reported."""
        names = ("mean_shift", "mean_shift_se", "trend_shift")
        table = {name: np.array([one.shifts.get(name, np.nan) for one in outcomes]) for name in names}
        for side, (name, sign) in enumerate([("group", 1), ("reference", -1)]):
            members = [np.isin(self.parts.of_cell, side_parts(units, side) if units else []) for units in self.units]
            donors = [{unit.donor for unit in units if unit.side == side} - {-1} for units in self.units]
            table[f"n_cells_{name}"] = np.sum(members, axis=1)
            table[f"n_replicates_{name}"] = np.array([len(one) for one in donors])
            if levels is not None:
                table["mean_shift"] += sign * (members @ levels) / np.maximum(table[f"n_cells_{name}"], 1)
        return table


def comparisons(
    adata: AnnData,
    groupby: str,
    groups: str | Sequence[str] | None,
    reference: str,
    keys: dict[str, str | None],
    min_cells: int,
) -> Comparisons:
    """Plan the comparisons. `keys` holds ``replicate_key`` and ``batch_key``.

    A group that cannot be tested is refused if it was asked for by name, and otherwise skipped with a warning.
    """
    named, reference = labels(adata, "obs", groupby, argument="groupby", allow_missing=True), label_text(reference)
    by_name = groups is not None and not (isinstance(groups, str) and groups == "all")
    chosen = _chosen(named, groupby, groups, reference)
    if named.isna().any():
        warn(f"`obs[{groupby!r}]` is missing for {named.isna().sum():,} cells, which are left out.")
    used = ~named.isna() if reference == "rest" else named.isin([*chosen, reference])
    codes = np.column_stack([named.codes, *(_codes(adata, name, key, used) for name, key in keys.items())])
    distinct, inverse, sizes = np.unique(codes[used], axis=0, return_inverse=True, return_counts=True)
    parts = Parts(np.full(adata.n_obs, -1), distinct[:, 0], sizes)
    parts.of_cell[used] = inverse.ravel()

    names, planned, problems = named.categories.to_numpy(object)[distinct[:, 0]], [], []
    sides = np.zeros((len(chosen), 2, len(sizes)), bool)
    for group, flags in zip(chosen, sides, strict=True):
        side = np.where(names == group, 0, np.where((names == reference) | (reference == "rest"), 1, -1))
        units = plan(side, distinct[:, 1], distinct[:, 2], sizes)
        problem = _problem(units, side, sizes, (group, reference), keys, min_cells)
        if problem:
            problems.append(f"Cannot compare {group!r} with {reference!r}: {problem}")
        elif left := sizes[side >= 0].sum() - side_sizes(units).sum():
            logger.info("%s: %d cells lie in donors or batches with nothing to compare them with", group, left)
        planned.append([] if problem else units)
        for index in range(2):
            flags[index, side == index if problem else side_parts(units, index)] = True
    if problems and (by_name or len(problems) == len(chosen)):
        raise ValueError(" ".join(problems[:2]))
    for problem in problems:
        warn(f"{problem} Its features are reported as not tested.")
    mirrored = reference == "rest" and len(chosen) == len(set(names)) == 2
    donors = "" if keys["replicate_key"] is None else f", from two donors of `obs[{keys['replicate_key']!r}]`,"
    nothing_tested = f"No feature is covered in `min_cells={min_cells}` cells{donors} on both sides"
    return Comparisons(chosen, reference, parts, sides, planned, mirrored, nothing_tested)


def _chosen(named: pd.Categorical, groupby: str, groups: str | Sequence[str] | None, reference: str) -> list[str]:
    known = list(named.categories)
    if not 2 <= len(known) <= MAX_GROUPS:
        raise ValueError(
            f"`obs[{groupby!r}]` (from `groupby`) has {len(known):,} distinct labels: {listing(known)}. "
            f"Name a column with 2 to {MAX_GROUPS} groups."
        )
    if reference == "rest" and "rest" in known and len(known) > 2:
        raise ValueError(
            f"`obs[{groupby!r}]` has a group called 'rest', so `reference` is ambiguous. Rename the group."
        )
    if reference != "rest":
        chosen_groups([reference], known, "reference")
    chosen = [name for name in chosen_groups(groups, known) if name != reference]
    if not chosen:
        raise ValueError(f"`groups` must name at least one group other than the reference, {reference!r}.")
    return chosen


def _codes(adata: AnnData, argument: str, key: str | None, used: np.ndarray) -> np.ndarray:
    if key is None:
        return np.full(adata.n_obs, -1)
    values = labels(adata, "obs", key, argument=argument, allow_missing=~used)
    if len(set(values.codes[used])) > used.sum() / 2:
        raise ValueError(f"`{argument}={key!r}` has under two cells per value, which leaves no variation to see.")
    return values.codes


def _problem(
    units: list[Unit],
    side: np.ndarray,
    sizes: np.ndarray,
    names: tuple[str, str],
    keys: dict[str, str | None],
    min_cells: int,
) -> str | None:
    for index, name in enumerate(names):
        if (size := sizes[side == index].sum()) < min_cells:
            return f"{name!r} has {size} cell{'s' * int(size != 1)}, and `min_cells` is {min_cells}."
    if not units:
        return (
            f"no batch of `obs[{keys['batch_key']!r}]` holds cells of both, so group and batch are confounded. "
            "Without `batch_key`, the differences would include those between the batches."
        )
    for index, name in enumerate(names):
        if keys["replicate_key"] is not None and len({unit.donor for unit in units if unit.side == index}) < 2:
            return (
                f"{name!r} has only one donor or replicate in `obs[{keys['replicate_key']!r}]` that can be compared, "
                "and each side needs two. Without `replicate_key`, the results would hold for these donors alone."
            )
        if (size := side_sizes(units)[index]) < min_cells:
            return f"only {size} of the cells of {name!r} share a donor or batch with the other side."
    return None
