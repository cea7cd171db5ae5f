"""Steps 1 and 2 for a reference of several groups, whose variability is that within the groups.

Each group has its own trend, and each of its parts (a donor within a batch) its own level. The parts' curves are
computed once, and serve the group's own comparison and all those whose rest it is in.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from methvar._parallel import ordered_map
from methvar.core.counts.summary import Summary, moments
from methvar.core.diff.grid import Curves, summed
from methvar.core.diff.outcome import Options
from methvar.core.diff.plan import Parts, Unit, pooled_at, spread_sample, well_covered
from methvar.core.scmet.problem import Design
from methvar.core.scmet.svi import block_size

from .baseline import TREND_FEATURES, Trend, side_trend
from .curves import NARROWEST_EPSILON_PRIOR, side_curves, unit_curves

_SCORING_STEPS = 8
_LEVEL_SDS = 0.5, 2.0
"""The bounds of a level's prior. A few groups cannot show a smaller spread, and a larger one is as good as flat."""
_LEAKY_SHARE = 0.4
"""With about this share of the rest, a group's threefold change reaches the default tolerance."""


@dataclass(frozen=True)
class Groups:
    """Each group's global parameters."""

    parts: Parts
    trends: dict[int, Trend]
    """A group with too few cells to show any variability has none, and is left out."""
    min_cells: int

    @classmethod
    def learn(cls, parts: Parts, summary: Summary, design: Design, options: Options) -> "Groups":
        """Fit each group's trend on a sample of the features that it covers."""

        def fit(group: int) -> Trend | None:
            units = parts.against_rest(group)
            if not len(features := well_covered(units, summary, options.min_cells)):
                return None
            features = features[spread_sample(design.classes[features], 2 * TREND_FEATURES)]
            return side_trend(units, 0, summary.take(features), design.take(features), options)

        groups = np.unique(parts.group)
        trends = zip(groups, ordered_map(fit, groups), strict=True)
        return cls(parts, {group: trend for group, trend in trends if trend}, options.min_cells)

    @property
    def s_gamma(self) -> float:
        """The standard deviation of epsilon within a group, averaged over cells."""
        sizes = np.bincount(self.parts.group, self.parts.size)[list(self.trends)]
        return float(np.average([trend.s_gamma for trend in self.trends.values()], weights=sizes))

    def leaks(self, rest: np.ndarray) -> bool:
        """Tell whether a change in one group can move the average of these parts by too little to count.

        Against such a rest, a group that has not changed differs a little wherever another group has.
        """
        sizes = np.bincount(self.parts.group[rest], self.parts.size[rest])
        return bool(sizes[sizes > 0].min() < _LEAKY_SHARE * sizes.sum())

    def curves(self, summary: Summary, design: Design) -> "GroupCurves":
        """Compute the curves of every part, at the features that its group covers in `min_cells` cells."""
        shape = summary.cells.T.shape
        level, epsilon = Curves.flat(shape, np.float32), Curves.flat(shape, np.float32)
        expected, cells = np.zeros(shape, np.float32), np.zeros(shape, np.int32)
        centres, level_sd = self._level_prior(summary, design)

        def fill(task: tuple[int, np.ndarray]) -> None:
            group, features = task
            own, trend, chosen = np.flatnonzero(self.parts.group == group), self.trends[group], design.take(features)
            pooled = [pooled_at(summary, part, features) for part in own[:, None]]
            if len(own) > 1:
                found = side_curves(trend, pooled, chosen, [False] * len(own))
            else:
                near = np.stack([centres[group][features], np.zeros(len(features))])
                found = [unit_curves(trend, pooled[0], chosen, near, level_sd[features])]
            for part, pair in zip(own, found, strict=True):
                for stored, values in zip((*level, *epsilon), (*pair[0], *pair[1]), strict=True):
                    stored[part, features] = values
                expected[part, features] = trend.at(pair[0].mean, chosen)
                cells[part, features] = summary.cells[features, part]

        tasks, size = [], 2 * block_size()
        for group in self.trends:
            covered = np.flatnonzero(summary.cells[:, self.parts.group == group].sum(axis=1) >= self.min_cells)
            tasks += [(group, covered[first : first + size]) for first in range(0, len(covered), size)]
        list(ordered_map(fill, tasks))
        return GroupCurves(self, level, epsilon, expected, cells)

    def _level_prior(self, summary: Summary, design: Design) -> tuple[dict[int, np.ndarray], np.ndarray]:
        """Return the centre of each group's level, and its standard deviation, as the feature's groups suggest them."""
        levels, cells, sites = np.zeros((3, len(self.trends), len(summary.cells)))
        for index, group in enumerate(self.trends):
            pooled = summary.pooled(np.flatnonzero(self.parts.group == group))
            levels[index], _, cells[index] = moments(pooled)
            sites[index] = pooled.totals()[2, :, 0]
        cells, sites = cells + 1e-9, sites + 1e-9
        overall = np.average(levels, axis=0, weights=cells)
        genome_wide = np.average(levels - overall, axis=1, weights=cells, keepdims=True)
        typical = overall + genome_wide
        gamma = expit([trend.at(level, design) for trend, level in zip(self.trends.values(), typical, strict=True)])
        variances = (1 + (sites / cells - 1) * gamma) / (sites * expit(typical) * expit(-typical))
        sd = spread_between(levels - genome_wide, variances)
        # Rates are averaged, since a group without a methylated site would drag an average of logits far down.
        centre = logit(np.average(expit(levels - genome_wide), axis=0, weights=1 / (variances + sd**2)))
        return dict(zip(self.trends, centre + genome_wide, strict=True)), np.clip(sd, *_LEVEL_SDS)


def spread_between(values: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Return the standard deviation of the true values behind each column's noisy ones, by REML."""
    between = np.ones(values.shape[1])
    for _ in range(_SCORING_STEPS):
        weights = 1 / (variances + between)
        mean = np.average(values, axis=0, weights=weights)
        excess = np.average((values - mean) ** 2 - variances, axis=0, weights=weights**2)
        between = np.maximum(excess + 1 / weights.sum(axis=0), 0)
    return np.sqrt(between)


@dataclass(frozen=True)
class GroupCurves:
    """What each part says of each feature. All arrays begin with parts x features."""

    groups: Groups
    level: Curves
    epsilon: Curves
    expected: np.ndarray
    """The logit overdispersion that the group's trend gives at the part's level."""
    cells: np.ndarray

    def take(self, features: np.ndarray) -> "GroupCurves":
        """Keep these features."""
        at = np.s_[:, features]
        return GroupCurves(self.groups, self.level.at(at), self.epsilon.at(at), self.expected[at], self.cells[at])

    def trend_of(self, unit: Unit) -> Trend:
        """Return the trend of the one group that a unit lies in."""
        return self.groups.trends[self.groups.parts.group[unit.parts[0]]]

    def of_part(self, part: int) -> tuple[Curves, Curves]:
        """Return one part's curves of the level and of epsilon."""
        return self.level.at(part, float), self.epsilon.at(part, float)

    def common_epsilon(self, parts: np.ndarray) -> Curves:
        """Return the curve of an epsilon that these parts share, while each keeps its own level."""
        return summed(self.epsilon, parts, max(self.groups.s_gamma, NARROWEST_EPSILON_PRIOR))

    def expected_dispersion(self, parts: np.ndarray) -> np.ndarray:
        """Average over these parts' cells what their trends expect; NaN without any."""
        cells = self.cells[parts]
        with np.errstate(invalid="ignore"):
            return (self.expected[parts] * cells).sum(axis=0) / cells.sum(axis=0)
