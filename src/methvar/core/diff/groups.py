"""Variability within the groups that make up the rest.

Pooling the rest would count the differences between its groups' means as variability. So each group has its own trend,
and each of its parts (a donor within a batch) its own level. With the levels integrated out, the parts' log-likelihoods
of epsilon add up. They are computed once, and serve the group's own comparison and all those whose rest it is in.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from methvar._parallel import ordered_map
from methvar.core.counts.summary import Summary, moments
from methvar.core.scmet.problem import Design, Priors
from methvar.core.scmet.svi import block_size
from methvar.core.scmet.trend import Basis

from .curves import NARROWEST_EPSILON_PRIOR, Curves, Trend
from .plan import Parts, Unit, pooled_at, spread_sample, well_covered
from .sides import TREND_FEATURES, side_curves, side_trend
from .sum import summed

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
    def learn(
        cls, parts: Parts, summary: Summary, design: Design, basis: Basis, priors: Priors, min_cells: int
    ) -> "Groups":
        """Fit each group's trend on a sample of the features that it covers."""
        trends = {}
        for group in np.unique(parts.group):
            units = parts.against_rest(group)
            if len(features := well_covered(units, summary, min_cells)):
                features = features[spread_sample(design.classes[features], 2 * TREND_FEATURES)]
                trends[group] = side_trend(units, 0, summary.take(features), design.take(features), basis, priors)
        return cls(parts, trends, min_cells)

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

        priors = self._level_priors(summary, design)

        def fill(task: tuple[int, np.ndarray]) -> None:
            group, features = task
            own, trend, chosen = np.flatnonzero(self.parts.group == group), self.trends[group], design.take(features)
            pooled = [pooled_at(summary, part, features) for part in own[:, None]]
            if len(own) > 1:
                found = side_curves(trend, pooled, chosen, [False] * len(own))
            else:
                centre, sd = priors[group]
                near = np.stack([centre[features], np.zeros(len(features))])
                found = [trend.curves(pooled[0], chosen, near=near, level_sd=sd[features])]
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

    def _level_priors(self, summary: Summary, design: Design) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """Return the centre and the standard deviation of each group's level, as the feature's groups suggest them.

        The prior that all features share would be counted once per group. In small groups it would then explain an
        extreme level by overdispersion, and that bias would add up over the rest. The spread between groups is the
        moment estimate of DerSimonian and Laird, from deviations in rate that are carried to the logit scale.
        """
        levels, cells, sites = np.zeros((3, len(self.trends), len(summary.cells)))
        for index, group in enumerate(self.trends):
            pooled = summary.pooled(np.flatnonzero(self.parts.group == group))
            levels[index], _, cells[index] = moments(pooled)
            sites[index] = pooled.totals()[2, :, 0]
        rates, cells, sites = expit(levels), cells + 1e-9, sites + 1e-9
        overall = np.average(rates, axis=0, weights=cells)
        slope = overall * (1 - overall)
        genome_wide = ((rates - overall) * cells).sum(axis=1) / (slope * cells).sum(axis=1)
        centre = logit(overall) + genome_wide[:, None]
        typical = expit(centre)
        gamma = expit([trend.at(level, design) for trend, level in zip(self.trends.values(), centre, strict=True)])
        precision = sites * typical * (1 - typical) / (1 + (sites / cells - 1) * gamma)
        squares = ((rates - typical) / (typical * (1 - typical))) ** 2
        total, df = precision.sum(axis=0), (cells >= 1).sum(axis=0) - 1
        spread = ((precision * squares).sum(axis=0) - df) / (total - (precision**2).sum(axis=0) / total + 1e-12)
        # A lone marker hardly moves the spread, so a prior also reaches its group's own level in two deviations.
        own = (squares - 1 / precision) / 4
        sd = np.sqrt(np.clip(np.maximum(spread, own), _LEVEL_SDS[0] ** 2, _LEVEL_SDS[1] ** 2))
        return dict(zip(self.trends, zip(centre, sd, strict=True), strict=True))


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
        level, epsilon = (
            Curves(*(field.take(features, axis=1) for field in curves)) for curves in (self.level, self.epsilon)
        )
        return GroupCurves(self.groups, level, epsilon, self.expected[:, features], self.cells[:, features])

    @property
    def s_gamma(self) -> float:
        """The standard deviation of epsilon within a group, averaged over cells."""
        trends, parts = self.groups.trends, self.groups.parts
        sizes = np.bincount(parts.group, parts.size)[list(trends)]
        return float(np.average([trend.s_gamma for trend in trends.values()], weights=sizes))

    def trend_of(self, unit: Unit) -> Trend:
        """Return the trend of the one group that a unit lies in."""
        return self.groups.trends[self.groups.parts.group[unit.parts[0]]]

    def of_part(self, part: int) -> tuple[Curves, Curves]:
        """Return one part's curves of the level and of epsilon."""
        level, epsilon = (Curves(*(field[part].astype(float) for field in one)) for one in (self.level, self.epsilon))
        return level, epsilon

    def common_epsilon(self, parts: np.ndarray) -> Curves:
        """Return the curve of an epsilon that these parts share, while each keeps its own level."""
        return summed(self.epsilon, parts, max(self.s_gamma, NARROWEST_EPSILON_PRIOR))

    def expected_dispersion(self, parts: np.ndarray) -> np.ndarray:
        """Average over these parts' cells what their trends expect; NaN without any."""
        cells = self.cells[parts]
        with np.errstate(invalid="ignore"):
            return (self.expected[parts] * cells).sum(axis=0) / cells.sum(axis=0)
