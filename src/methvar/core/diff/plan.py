"""Which cells stand against which, and at which features they can be compared."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from methvar.core.counts.summary import Summary


class Unit(NamedTuple):
    """The cells of one side of a comparison that share a donor and a batch."""

    side: int
    """0 for the group and 1 for its reference."""
    stratum: int
    """Units are compared only within a stratum: a batch, or a donor with cells on both sides."""
    paired: bool
    donor: int
    size: int
    parts: np.ndarray
    """Its groups in the summary."""


class Parts(NamedTuple):
    """The sets of cells that share a group, a donor and a batch. Each is summarised on its own."""

    of_cell: np.ndarray
    """Each cell's part, or -1."""
    group: np.ndarray
    size: np.ndarray

    def against_rest(self, group: int) -> list[Unit]:
        """Set each part of a group against all other cells together, whatever their donors and batches."""
        own, rest = np.flatnonzero(self.group == group), np.flatnonzero(self.group != group)
        members = [*((0, part) for part in own[:, None]), (1, rest)]
        return [Unit(side, 0, False, -1, int(self.size[parts].sum()), parts) for side, parts in members]

    def several_in_reference(self, units: list[Unit]) -> bool:
        """Tell whether the reference of a comparison holds more than one group."""
        return len(set(self.group[side_parts(units, 1)])) > 1


def plan(side: np.ndarray, donor: np.ndarray, batch: np.ndarray, sizes: np.ndarray) -> list[Unit]:
    """Form units from the summary's groups, leaving out those that have nothing to be compared with.

    A `side` of -1 takes no part, and a `donor` of -1 means that there are no donors.
    """
    strata = []
    for code in np.unique(batch):
        here = [(batch == code) & (side == index) for index in range(2)]
        shared = np.intersect1d(donor[here[0]], donor[here[1]])
        strata += [(bool(one >= 0), [mask & (donor == one) for mask in here]) for one in shared]
        strata.append((False, [mask & ~np.isin(donor, shared) for mask in here]))
    usable = [(paired, masks) for paired, masks in strata if all(mask.any() for mask in masks)]
    return [
        Unit(index, stratum, paired, int(one), int(sizes[parts].sum()), parts)
        for stratum, (paired, masks) in enumerate(usable)
        for index, mask in enumerate(masks)
        for one in np.unique(donor[mask])
        for parts in [np.flatnonzero(mask & (donor == one))]
    ]


def side_parts(units: list[Unit], side: int) -> np.ndarray:
    """Return the summary's groups that make up one side."""
    return np.concatenate([unit.parts for unit in units if unit.side == side])


def side_sizes(units: list[Unit]) -> np.ndarray:
    """Count the cells of each side."""
    return np.array([sum(unit.size for unit in units if unit.side == side) for side in range(2)])


def batches_per_donor(units: list[Unit]) -> np.ndarray:
    """Count, for each unit, the batches in which its donor appears on its side."""
    counts = Counter((unit.donor, unit.side) for unit in units)
    return np.array([counts[unit.donor, unit.side] if unit.donor >= 0 else 1 for unit in units])


def pooled_at(summary: Summary, parts: np.ndarray, features: np.ndarray) -> Summary:
    """Add these parts at these features, without copying the other parts, or all of these at once."""
    weights = summary.weights[features, parts[0], None]
    for part in parts[1:]:
        weights += summary.weights[features, part, None]
    return replace(summary, weights=weights, cells=summary.cells[features[:, None], parts].sum(axis=1, keepdims=True))


def well_covered(units: list[Unit], summary: Summary, min_cells: int) -> np.ndarray:
    """Find the features seen in enough cells on each side and, if there are donors, in two of them."""
    enough = np.ones(len(summary.cells), bool)
    for side in range(2):
        enough &= summary.cells[:, side_parts(units, side)].sum(axis=1) >= min_cells
        if len(donors := {unit.donor for unit in units if unit.side == side}) > 1:
            own = ([unit for unit in units if unit.donor == donor] for donor in donors)
            enough &= sum(summary.cells[:, side_parts(part, side)].any(axis=1) for part in own) >= 2
    return np.flatnonzero(enough)


def shows_variability(units: list[Unit], pooled: list[Summary]) -> np.ndarray:
    """Flag the features at which each side has a cell with two sites. One site is a coin toss at any overdispersion."""
    pairs = np.array([one.weights[:, 0, :, 2].sum(axis=1) @ one.nodes.points for one in pooled])
    return (pairs.T @ np.eye(2)[[unit.side for unit in units]] > 0.5).all(axis=1)


def spread_sample(classes: np.ndarray, size: int) -> np.ndarray:
    """Choose about `size` positions, the same at every call: a fair sample, topped up for rare classes."""
    order = np.random.default_rng(0).permutation(len(classes))
    codes = np.unique(classes)
    least = [order[classes[order] == code][: max(size // (4 * len(codes)), 1)] for code in codes]
    return np.unique(np.concatenate([order[:size], *least]))
