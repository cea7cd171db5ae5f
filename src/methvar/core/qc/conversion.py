"""Failed bisulfite conversion, from a control or from the features that other cells leave unmethylated."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import betainc, expit, logit, ndtr

from methvar._compile import compiled
from methvar.core.counts.margins import Margins, margins
from methvar.core.counts.tiles import Counts, Tile

# Features count as unmethylated up to this far above the least methylated ones, which are taken at this quantile.
_BAND, _LOWEST = 0.1, 0.005
# With fewer such features, or more methylation there in the median cell, nothing is reliably unmethylated. Promoters
# and islands give 0.02 to 0.055. Enhancers and variable regions give over 0.07, and other cell types methylate them.
_FEWEST_FEATURES, _HIGHEST_BASELINE = 20, 0.06
# A feature's sites are methylated together, so n of them are worth n / (1 + (n - 1) * this) independent ones.
_CORRELATION = 0.25
# In logits. Early embryos and somatic cells differ by this much; beyond it, a cell is methylated everywhere.
_LARGEST_LEVEL = 3.0
_FEWEST_TRIALS = 5  # in the median cell
_SPREADS = 5  # standard deviations of good cells
_SIGNIFICANCE = 0.01
# By control: how far above the median a good cell may always lie, and what none exceeds. Only a spike-in is free of
# biology: neurons methylate up to 3% of CCC and 8% of CH, and plants more.
_LIMITS = {"spike_in": (0.02, 0.05), "CCC": (0.03, 0.2), "CH": (0.08, 0.3), "features": (0.05, 1.0)}


class Conversion(NamedTuple):
    """Each cell's rate at cytosines that should read as unmethylated, and what it would be if all were converted."""

    control: str
    """``"CCC"``, ``"CH"``, ``"features"`` or the name of a spike-in."""
    rate: np.ndarray
    trials: np.ndarray
    natural: np.ndarray | float = 0.0

    @property
    def failure(self) -> np.ndarray:
        """The share of unmethylated cytosines that were not converted; negative by chance."""
        return (self.rate - self.natural) / (1 - self.natural)

    def bound(self) -> float:
        """Return the largest failure that is like that of the better-covered half of the cells."""
        margin, ceiling = _LIMITS.get(self.control, _LIMITS["spike_in"])
        well_covered = self.trials >= np.median(self.trials[self.trials > 0])
        # Failed cells lie above the median, so they cannot widen the spread below it.
        low, median = np.nanquantile(self.failure[well_covered], [ndtr(-1), 0.5])
        return float(min(max(median, 0) + max(_SPREADS * (median - low), margin), ceiling))

    def exceeds(self, bound: float) -> np.ndarray:
        """Tell which cells lie above `bound` with too many counts to have half of it by chance."""
        null = self.natural + (1 - self.natural) * bound / 2
        hits = self.rate * self.trials
        return (self.failure > bound) & (betainc(hits, self.trials - hits + 1, null) < _SIGNIFICANCE)


def from_features(counts: Counts, sums: Margins) -> Conversion | None:
    """Measure conversion at the least methylated features. Return None if too few are unmethylated."""
    hits, trials = _totals(counts, sums, _cut(sums))
    usable = (trials > 0).all(axis=0)
    if not usable.any() or np.median(trials[1, trials[0] > 0]) < _FEWEST_TRIALS:
        return None
    if np.median(hits[1, usable] / trials[1, usable]) > _HIGHEST_BASELINE:
        return None
    elsewhere, unmethylated = logit((hits + 0.5) / (trials + 1))
    level = np.clip(elsewhere - np.median(elsewhere[usable]), 0, _LARGEST_LEVEL)
    natural = expit(np.median((unmethylated - level)[usable]) + level)
    found = Conversion("features", hits[1] / np.where(usable, trials[1], np.nan), trials[1] * usable, natural)

    # A rare cell type may methylate these features, but unlike failed cells it leaves others unmethylated.
    suspects = np.flatnonzero(found.exceeds(found.bound()))
    if len(suspects) > 1:
        own = replace(counts, mc=counts.mc[suspects], cov=counts.cov[suspects])
        own_sums = margins(own)
        hits, trials = _totals(own, own_sums, _cut(own_sums))[:, 1]
        found.rate[suspects] = np.minimum(found.rate[suspects], (hits + 1) / (trials + 1))
    return found


def _smoothed(sums: Margins) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's sum of rates, and its cells. One more cell at a half keeps out those that few cover."""
    return sums.feature_rates + 0.5, sums.feature_cells + 1.0


def _cut(sums: Margins) -> float:
    """Return the mean up to which features count as unmethylated. At least half are left to tell a cell's level."""
    means = np.sort(np.divide(*_smoothed(sums))[sums.features])
    if len(means) <= 2 * _FEWEST_FEATURES:
        return 1.0
    return min(means[max(int(_LOWEST * len(means)), _FEWEST_FEATURES)] + _BAND, np.median(means))


def _totals(counts: Counts, sums: Margins, cut: float) -> np.ndarray:
    """Return (hits, trials) x (other, unmethylated features) x cells."""
    rates, cells = _smoothed(sums)
    totals = np.zeros((counts.shape[0], 2, 2))
    for rows, _, part in counts.map(partial(_tile_totals, rates - cut * (cells - 1)), "Measuring conversion"):
        totals[rows] += part
    return totals.T


def _tile_totals(excess: np.ndarray, tile: Tile) -> np.ndarray:
    totals = np.zeros((len(tile.cov), 2, 2))
    _add_totals(tile.mc, tile.cov, excess[tile.cols], totals)
    return totals


@compiled(error_model="numpy")
def _add_totals(mc: np.ndarray, cov: np.ndarray, excess: np.ndarray, totals: np.ndarray) -> None:
    """Sum hits and trials as cells x (other, unmethylated features) x 2.

    A feature's mean without the cell's own rate is below the cut just when that rate is above the feature's `excess`.
    """
    for row in range(cov.shape[0]):
        for col in range(cov.shape[1]):
            sites = cov[row, col]
            if sites > 0:
                rate, worth = mc[row, col] / sites, sites / (1 + (sites - 1) * _CORRELATION)
                is_unmethylated = 1 if rate > excess[col] else 0
                totals[row, is_unmethylated, 0] += rate * worth
                totals[row, is_unmethylated, 1] += worth
