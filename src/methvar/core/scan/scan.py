"""Scan a genome, one slice at a time, for regions whose methylation follows groups, a covariate or learned axes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from methvar._parallel import ordered_map
from methvar.core.tracking import Track, untracked
from methvar.genome.intervals import CHROM_SPAN, overlap_groups

from . import windows
from .axes import cell_axes
from .design import ScanDesign, axes_design, group_design, trend_design
from .donors import donor_factors, tally_peaks
from .edges import REACH, grow
from .tiles import TILE, Calls, Levels, Tiles, fit_levels, level_sums, make_tiles
from .windows import LOWEST_SCORE, MIN_CELLS, PAIRINGS, SCORE_STEP, SCORE_STEPS, Regression, Window

R = TypeVar("R")

FOLDS = 8
# Tiles in each window of the pool that axes are learned from.
_POOL_WIDTH = 10
# How far a mean near one half, which a mixture of cell types gives, raises a window's rank, in standard errors.
_MIXTURE_BONUS = 5
# The pool holds about this many windows x cells, within these numbers of windows.
_POOL_ENTRIES, _POOL_SIZES = 2**24, (2000, 12_000)
# A slice may offer this many windows to the pool, and this share of its covered ones on top.
_OFFER_BASE, _OFFER_SHARE = 100, 0.1


class Span(NamedTuple):
    """A slice of the chromosome numbered `chrom`. Its start is a multiple of ``TILE``."""

    chrom: int
    start: int
    end: int


class Candidates(NamedTuple):
    """Disjoint regions in genome order."""

    chrom: np.ndarray
    start: np.ndarray
    end: np.ndarray
    score: np.ndarray
    """Between samples if there are any, and otherwise between cells."""
    cell_score: np.ndarray
    qvalue: np.ndarray
    """NaN until the whole genome is scored."""
    sd: np.ndarray
    """Standard deviation over cells of the fitted rate."""
    effects: np.ndarray
    """Regions x columns: each group's fitted rate minus the region's mean, or first the slope on the covariate."""

    def take(self, rows: np.ndarray) -> "Candidates":
        """Return the regions at these positions."""
        return Candidates(*(column[rows] for column in self))


@dataclass(frozen=True)
class _Slices:
    read: Callable[[Span], Calls]
    spans: Sequence[Span]
    levels: Levels
    track: Track

    @property
    def n_cells(self) -> int:
        return len(self.levels.shift)

    @property
    def block(self) -> int:
        """Tiles in each run that shares a fold: a megabase, or less in a small genome."""
        length = sum(span.end - span.start for span in self.spans)
        return int(np.clip(length // (8 * FOLDS), 50_000, 1_000_000)) // TILE

    def fold(self, span: Span, tile: np.ndarray) -> np.ndarray:
        return (span.chrom + tile // self.block) % FOLDS

    def map(self, function: Callable[[Span, int, Tiles], R], description: str, margin: int = 0) -> Iterable[R]:
        """Yield ``function(span, number of its first tile, tiles)``, with `margin` more tiles on either side."""

        def apply(span: Span) -> R:
            first, last = max(span.start // TILE - margin, 0), -(-span.end // TILE) + margin
            calls = self.read(Span(span.chrom, first * TILE, last * TILE))
            tiles = make_tiles(calls, first * TILE, last - first, self.levels)
            del calls
            return function(span, first, tiles)

        return self.track(ordered_map(apply, self.spans), description, total=len(self.spans))


def scan(
    read: Callable[[Span], Calls],
    spans: Sequence[Span],
    n_cells: int,
    *,
    groups: np.ndarray | None = None,
    covariate: np.ndarray | None = None,
    donors: np.ndarray | None = None,
    widths: Sequence[int],
    rng: np.random.Generator,
    track: Track = untracked,
) -> Candidates:
    """Return candidate regions with q-values.

    Regions follow the cells' `groups` (codes), their `covariate` or, without either, axes that are learned from the
    calls. With `donors` (codes), they must also do so across those.
    """
    genome = _Slices(read, spans, Levels.flat(n_cells), track)
    sums = genome.map(lambda _, __, tiles: level_sums(tiles), "Estimating cell levels")
    genome = replace(genome, levels=fit_levels(sums))
    if groups is not None:
        design = group_design(groups, donors, genome.levels.shift, rng)
    elif covariate is not None:
        design = trend_design(covariate, donors, genome.levels.shift, rng)
    else:
        design = axes_design(_learn_axes(genome, rng), genome.levels.shift)
    tile_widths = [round(width / TILE) for width in widths]
    found, (cell_null, donor_null) = _score(genome, design, tile_widths, int(rng.integers(2**62)))
    found = _disjoint(found)
    chance = _chance(found.cell_score, cell_null, PAIRINGS)
    if design.samples is not None:
        chance = np.maximum(chance, _chance(found.score, donor_null, min(PAIRINGS, len(design.samples.order))))
    return found._replace(qvalue=_qvalues(chance))


def _learn_axes(genome: _Slices, rng: np.random.Generator) -> list[np.ndarray]:
    """Learn axes for each fold from the other folds, so that no window is tested on axes that it helped to shape."""
    size = int(np.clip(_POOL_ENTRIES // genome.n_cells, *_POOL_SIZES))

    def candidates(span: Span, origin: int, tiles: Tiles) -> tuple[np.ndarray, ...]:
        starts = np.arange(0, len(tiles.mean) - _POOL_WIDTH + 1, _POOL_WIDTH // 2)
        # Windows beside another fold share their local noise with it.
        inset, guard = (origin + starts) % genome.block, max(genome.block // 50, 2 * _POOL_WIDTH)
        starts = starts[(inset >= guard) & (inset + _POOL_WIDTH <= genome.block - guard)]
        window = Window.empty(genome.n_cells)
        cells, mean, correlation, weight = windows.correlations(tiles, starts, _POOL_WIDTH, window)
        covered = cells >= MIN_CELLS
        typical = np.median(correlation[covered]) if covered.any() else 0
        rank = (correlation - typical) * np.sqrt(weight) + _MIXTURE_BONUS * 4 * mean * (1 - mean)
        rank[~covered] = -np.inf
        beside = np.pad(rank, 1, constant_values=-np.inf)
        peaks = np.flatnonzero((rank > beside[:-2]) & (rank >= beside[2:]))
        peaks = peaks[np.argsort(-rank[peaks])][: min(size, _OFFER_BASE + int(_OFFER_SHARE * covered.sum()))]
        residuals = windows.cell_residuals(tiles, starts[peaks], _POOL_WIDTH, window)
        return rank[peaks], genome.fold(span, origin + starts[peaks]), residuals

    pool: list[tuple[float, int, np.ndarray]] = []
    for rank, fold, residuals in genome.map(candidates, "Ranking windows"):
        enters = rank > (pool[-1][0] if len(pool) == size else -np.inf)
        pool += zip(rank[enters], fold[enters], map(np.copy, residuals[enters]), strict=True)
        pool = sorted(pool, key=lambda window: -window[0])[:size]

    def learn(job: tuple[int, np.random.Generator]) -> np.ndarray:
        tested, generator = job
        others = np.array([residuals for _, fold, residuals in pool if fold != tested], np.float32)
        scale, z = others.reshape(-1, 2, genome.n_cells).swapaxes(0, 1)
        return cell_axes(scale, z, generator)

    with threadpool_limits(1):
        return list(ordered_map(learn, enumerate(rng.spawn(FOLDS))))


def _score(genome: _Slices, design: ScanDesign, widths: Sequence[int], seed: int) -> tuple[Candidates, np.ndarray]:
    """Return the regions, and histograms of the scores of shuffled cells and of relabelled samples."""
    designs, nuisances, unit, samples = design
    centred = designs[:, nuisances:] - designs[:, nuisances:].mean(axis=2, keepdims=True)
    covariance_roots = np.linalg.qr(centred.mT / genome.n_cells**0.5).R

    def regions(span: Span, origin: int, tiles: Tiles) -> tuple[Candidates, np.ndarray]:
        bounds = np.concatenate([_window_bounds(span, width) for width in widths]) - origin
        bounds = bounds[tiles.indptr[bounds[:, 1]] - tiles.indptr[bounds[:, 0]] >= MIN_CELLS]
        folds = genome.fold(span, origin + bounds.sum(axis=1) // 2) % len(designs)
        window, fit = Window.empty(genome.n_cells), Regression.empty(designs.shape[1], genome.n_cells, nuisances)
        cell_scores, null = np.zeros(len(bounds)), np.zeros((2, SCORE_STEPS))
        rng = np.random.default_rng([seed, span.chrom, span.start])
        shuffles = rng.integers(2**62, size=len(designs))
        for fold, columns in enumerate(designs):
            own, unpadded = folds == fold, columns[columns.any(axis=1) | (np.arange(len(columns)) < nuisances)]
            cell_scores[own] = windows.bayes_factors(tiles, bounds[own], unpadded, window, fit, shuffles[fold], null[0])
        scores = cell_scores
        if samples is not None:
            pooled = (
                Window.empty(len(samples.block)),
                Regression.empty(1 + len(samples.design), len(samples.block), pairings=1),
            )
            labelled = donor_factors(tiles, bounds, designs[0, 0], samples.draw(rng), window, *pooled)
            tally_peaks(labelled[1:], bounds, len(tiles.mean), null[1])
            scores = np.where((labelled[0] > LOWEST_SCORE) & (cell_scores > 0), labelled[0].astype(float), 0)
        seeds = np.flatnonzero(scores)
        seeds = seeds[np.argsort(-scores[seeds], kind="stable")]
        grown, effects = grow(tiles, bounds[seeds], folds[seeds], designs, window, fit)
        kept = grown[:, 1] > 0
        seeds, (start, end), effects = seeds[kept], (origin + grown[kept].T) * TILE, effects[kept, nuisances:]
        sd = np.linalg.norm(effects @ covariance_roots.mT, axis=2)[folds[seeds], np.arange(len(seeds))]
        chrom, qvalue = np.full(len(seeds), span.chrom), np.full(len(seeds), np.nan)
        return Candidates(chrom, start, end, scores[seeds], cell_scores[seeds], qvalue, sd, effects * unit), null

    parts, null = [], np.zeros((2, SCORE_STEPS))
    for part, counts in genome.map(regions, "Scoring windows", margin=max(widths) + REACH):
        parts.append(part)
        null += counts
    return Candidates(*map(np.concatenate, zip(*parts, strict=True))), null


def _window_bounds(span: Span, width: int) -> np.ndarray:
    """Return the first and end tile of the windows that start in `span`, half a width apart."""
    step = max(width // 2, 1)
    starts = np.arange(-(-span.start // (TILE * step)) * step, -(-span.end // TILE), step)
    return np.column_stack([starts, starts + width])


def _disjoint(found: Candidates) -> Candidates:
    """Sort regions, and join those that overlap because two slices each found one."""
    found = found.take(np.lexsort((found.start, found.chrom)))
    origin = found.chrom * CHROM_SPAN
    group = overlap_groups(origin + found.start, origin + found.end)
    _, heads = np.unique(group, return_index=True)
    best = found.take(np.lexsort((-found.score, group))[heads])
    return best._replace(start=found.start[heads], end=np.maximum.reduceat(found.end, heads))


def _chance(scores: np.ndarray, null: np.ndarray, pairings: int) -> np.ndarray:
    """Return the number of windows expected above each score by chance. Each false region takes at least one."""
    steps = np.minimum(scores / SCORE_STEP, SCORE_STEPS - 1).astype(int)
    # One more shuffled window, so that a score above all the shuffles is not taken for certain.
    return np.cumsum(null[::-1])[::-1][steps] + 1 / (pairings - 1)


def _qvalues(chance: np.ndarray) -> np.ndarray:
    """Divide the windows that `chance` gives at each region by the regions found that are at least as good."""
    order = np.argsort(chance)
    qvalues = np.empty(len(chance))
    qvalues[order] = np.minimum.accumulate((chance[order] / np.arange(1, len(chance) + 1))[::-1])[::-1]
    return np.minimum(qvalues, 1)
