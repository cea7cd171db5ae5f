"""Scan a genome, one slice at a time, for regions whose methylation follows cell groups or learned axes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from methvar._logging import logger, progress
from methvar._parallel import ordered_map

from .axes import cell_axes
from .edges import REACH, grow
from .tiles import TILE, Calls, Levels, Tiles, fit_levels, level_sums, make_tiles
from .windows import MIN_CELLS, PAIRINGS, SCORE_STEP, SCORE_STEPS, Window, bayes_factors, cell_residuals, correlations

R = TypeVar("R")

FOLDS = 8
# Prior standard deviation of a group's rate around the window's mean.
_GROUP_SD = 0.25
# Prior standard deviation of a window's slope on the cells' global level, around the slope expected at its mean.
_LEVEL_SD = 0.5
_POOL_WIDTH = 10
# How far a mean near one half, which a mixture of cell types gives, raises a window's rank, in standard errors.
_MIXTURE_BONUS = 5
_POOL_SHARE, _POOL_ENTRIES, _POOL_SIZES = 0.2, 2**24, (2000, 12_000)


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
    qvalue: np.ndarray
    sd: np.ndarray
    """Standard deviation over cells of the fitted rate."""
    effects: np.ndarray
    """Regions x groups: each group's fitted rate minus the region's mean. Without groups it has no meaning."""


@dataclass(frozen=True)
class _Slices:
    read: Callable[[Span], Calls]
    spans: Sequence[Span]
    levels: Levels
    n_jobs: int | None

    @property
    def n_cells(self) -> int:
        return len(self.levels.shift)

    @property
    def length(self) -> int:
        return sum(span.end - span.start for span in self.spans)

    @property
    def block(self) -> int:
        """Tiles in each run that shares a fold: a megabase, or less in a small genome."""
        return int(np.clip(self.length // (8 * FOLDS), 50_000, 1_000_000)) // TILE

    def fold(self, span: Span, tile: np.ndarray) -> np.ndarray:
        return (span.chrom + tile // self.block) % FOLDS

    def map(self, function: Callable[[Span, int, Tiles], R], description: str, margin: int = 0) -> Iterator[R]:
        """Yield ``function(span, number of its first tile, tiles)``, with `margin` more tiles on either side."""

        def apply(span: Span) -> R:
            first, last = max(span.start // TILE - margin, 0), -(-span.end // TILE) + margin
            calls = self.read(Span(span.chrom, first * TILE, last * TILE))
            tiles = make_tiles(calls, first * TILE, last - first, self.levels)
            del calls
            return function(span, first, tiles)

        yield from progress(ordered_map(apply, self.spans, n_jobs=self.n_jobs), description, total=len(self.spans))


def scan(
    read: Callable[[Span], Calls],
    spans: Sequence[Span],
    n_cells: int,
    *,
    groups: np.ndarray | None,
    widths: Sequence[int],
    rng: np.random.Generator,
    n_jobs: int | None = None,
) -> Candidates:
    """Return candidate regions with q-values. `groups` codes the cells; without it, axes are learned from the calls."""
    genome = _Slices(read, spans, Levels.flat(n_cells), n_jobs)
    sums = genome.map(lambda _, __, tiles: level_sums(tiles, n_cells), "Estimating cell levels")
    genome = replace(genome, levels=fit_levels(sums))
    axes = _learn_axes(genome, rng) if groups is None else [np.eye(int(groups.max()) + 1)[:, groups] * _GROUP_SD]

    designs = np.zeros((len(axes), 1 + max(map(len, axes)), n_cells), np.float32)
    designs[:, 0] = genome.levels.shift * _LEVEL_SD
    for design, columns in zip(designs, axes, strict=True):
        design[1 : 1 + len(columns)] = columns
    found, null = _score(genome, designs, [round(width / TILE) for width in widths], int(rng.integers(2**62)))
    found = _disjoint(found)
    (chrom, start, end), (score, sd) = found[:, :3].astype(np.int64).T, found[:, 3:5].T
    return Candidates(chrom, start * TILE, end * TILE, score, _qvalues(score, null), sd, found[:, 5:] * _GROUP_SD)


def _learn_axes(genome: _Slices, rng: np.random.Generator) -> list[np.ndarray]:
    """Learn axes for each fold from the other folds, so that no window is tested on axes that it helped to shape."""
    size = int(np.clip(_POOL_ENTRIES // genome.n_cells, *_POOL_SIZES))

    def candidates(span: Span, origin: int, tiles: Tiles) -> tuple[np.ndarray, ...]:
        starts = np.arange(0, len(tiles.mean) - _POOL_WIDTH + 1, _POOL_WIDTH // 2)
        # Windows beside another fold share their local noise with it.
        inset, guard = (origin + starts) % genome.block, max(genome.block // 50, 2 * _POOL_WIDTH)
        starts = starts[(inset >= guard) & (inset + _POOL_WIDTH <= genome.block - guard)]
        window = Window.empty(genome.n_cells)
        cells, mean, correlation, weight = correlations(tiles, starts, _POOL_WIDTH, genome.levels.shift, window)
        covered = cells >= MIN_CELLS
        typical = np.median(correlation[covered]) if covered.any() else 0
        rank = (correlation - typical) * np.sqrt(weight) + _MIXTURE_BONUS * 4 * mean * (1 - mean)
        rank[~covered] = -np.inf
        beside = np.pad(rank, 1, constant_values=-np.inf)
        peaks = np.flatnonzero((rank > beside[:-2]) & (rank >= beside[2:]))
        peaks = peaks[np.argsort(-rank[peaks])][: min(size, 100 + int(_POOL_SHARE * covered.sum() / 2))]
        residuals = cell_residuals(tiles, starts[peaks], _POOL_WIDTH, genome.levels.shift, window)
        return rank[peaks], genome.fold(span, origin + starts[peaks]), residuals

    pool: list[tuple[float, int, np.ndarray]] = []
    for rank, fold, residuals in genome.map(candidates, "Ranking windows"):
        enters = rank > (pool[-1][0] if len(pool) == size else -np.inf)
        pool += zip(rank[enters], fold[enters], map(np.copy, residuals[enters]), strict=True)
        pool = sorted(pool, key=lambda window: -window[0])[:size]

    def learn(job: tuple[int, np.random.Generator]) -> np.ndarray:
        others = np.array([residuals for _, fold, residuals in pool if fold != job[0]], np.float32)
        others = others.reshape(-1, 2, genome.n_cells)
        return cell_axes(others[:, 0], others[:, 1], job[1])

    with threadpool_limits(1):
        axes = list(ordered_map(learn, enumerate(rng.spawn(FOLDS)), n_jobs=genome.n_jobs))
    logger.info("Cells differ along %s axes in the %d folds", [len(columns) for columns in axes], FOLDS)
    return axes


def _score(genome: _Slices, designs: np.ndarray, widths: Sequence[int], seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return rows of chromosome, first and last tile, score, sd and effects, and a histogram of shuffled scores."""
    centred = designs[:, 1:] - designs[:, 1:].mean(axis=2, keepdims=True)
    roots = np.linalg.qr(centred.mT / genome.n_cells**0.5).R

    def regions(span: Span, origin: int, tiles: Tiles) -> tuple[np.ndarray, np.ndarray]:
        windows = []
        for width in widths:
            step = max(width // 2, 1)
            starts = np.arange(-(-span.start // (TILE * step)) * step, -(-span.end // TILE), step) - origin
            windows.append(np.column_stack([starts, starts + width]))
        bounds = np.concatenate(windows)
        bounds = bounds[tiles.indptr[bounds[:, 1]] - tiles.indptr[bounds[:, 0]] >= MIN_CELLS]
        folds = genome.fold(span, origin + bounds.sum(axis=1) // 2) % len(designs)
        shift, window = genome.levels.shift, Window.empty(genome.n_cells, designs.shape[1])
        scores, null = np.zeros(len(bounds)), np.zeros(SCORE_STEPS)
        shuffles = np.random.default_rng([seed, span.chrom, span.start]).integers(2**62, size=len(designs))
        for fold, design in enumerate(designs):
            own, unpadded = folds == fold, design[np.r_[True, design[1:].any(axis=1)]]
            scores[own] = bayes_factors(tiles, bounds[own], shift, unpadded, window, shuffles[fold], null)
        seeds = np.flatnonzero(scores)
        seeds = seeds[np.argsort(-scores[seeds], kind="stable")]
        grown, effects = grow(tiles, bounds[seeds], folds[seeds], shift, designs, window)
        kept = grown[:, 1] > 0
        seeds, grown, effects = seeds[kept], grown[kept], effects[kept, 1:]
        sd = np.linalg.norm(effects @ roots.mT, axis=2)[folds[seeds], np.arange(len(seeds))]
        return np.column_stack([np.full(len(seeds), span.chrom), grown + origin, scores[seeds], sd, effects]), null

    found, null = [], np.zeros(SCORE_STEPS)
    for rows, counts in genome.map(regions, "Scoring windows", margin=max(widths) + REACH):
        found.append(rows)
        null += counts
    return np.concatenate(found), null


def _disjoint(found: np.ndarray) -> np.ndarray:
    """Sort regions, and join those that overlap because two slices each found one."""
    found = found[np.lexsort((found[:, 1], found[:, 0]))]
    chrom, start, end = found[:, :3].astype(np.int64).T
    offset = chrom << 32
    reached = np.maximum.accumulate(np.r_[-1, offset + end])[:-1]
    apart = offset + start >= reached
    heads = np.flatnonzero(apart)
    best = found[np.lexsort((-found[:, 3], np.cumsum(apart)))[heads]]
    best[:, 1], best[:, 2] = start[heads], np.maximum.reduceat(end, heads)
    return best


def _qvalues(scores: np.ndarray, null: np.ndarray) -> np.ndarray:
    """Divide the windows expected above each score by chance by the regions found above it.

    Each false region takes at least one such window, so the ratio errs on the high side.
    """
    # One more shuffled window, so that a score above all the shuffles is not taken for certain.
    chance = np.cumsum(null[::-1])[::-1] + 1 / (PAIRINGS - 1)
    order = np.argsort(-scores, kind="stable")
    steps = np.minimum(scores[order] / SCORE_STEP, SCORE_STEPS - 1).astype(int)
    qvalues = np.empty(len(scores))
    qvalues[order] = np.minimum.accumulate((chance[steps] / np.arange(1, len(scores) + 1))[::-1])[::-1]
    return np.minimum(qvalues, 1)
