"""A logistic regression of every feature on the cells' places in an embedding."""

from dataclasses import dataclass, replace

import numpy as np

from methvar.core.counts.offsets import Offsets
from methvar.core.counts.summary import summarise
from methvar.core.counts.tiles import Counts, Tile, even_spans

from . import packed
from .baseline import Baseline, bands, variation
from .embedding import load, one_blas_thread
from .factors import Entries, ViewFit

# Counts and entries of this many sampled cells times features are held at a time, at 16 bytes each.
_BLOCK_ENTRIES = 2**25
# A component counts if it has as much signal as noise, or this many times the variance of the weakest.
_CLEAR_VARIANCE, _ABOVE_WEAKEST = 2.0, 1.5
_NEWTON_STEPS = 4
# Far from the solution Newton's method overshoots at low rates, so a step moves the cells by at most this
# many logits, as a root mean square.
_LONGEST_STEP = 2.0
# Float32 still tells these logits from rates of 0 and 1.
_LARGEST_LOGIT = 12


@dataclass(frozen=True)
class RateModel:
    """A cell's logit at a feature is its row of `design` times the feature's `coefficients`, plus `offsets`."""

    design: np.ndarray
    coefficients: np.ndarray
    offsets: Offsets

    def logits(self, tile: Tile) -> np.ndarray:
        """Return the logits of a tile's cells and features."""
        logits = self.design[tile.rows] @ self.coefficients[:, tile.cols]
        logits += self.offsets.cell[tile.rows, None].astype(np.float32)
        if len(self.offsets.shift) > 1:
            logits += self.offsets.shift[:, tile.cols][self.offsets.batch[tile.rows]]
        return logits.clip(-_LARGEST_LOGIT, _LARGEST_LOGIT, out=logits)

    def rates(self, tile: Tile) -> np.ndarray:
        """Return the rates of a tile's cells and features."""
        return 1 / (1 + np.exp(-self.logits(tile)))


def with_signal(scores: np.ndarray) -> np.ndarray:
    """Flag the first component, and those that stand out from noise, whose variance is near 1.

    The others were fitted to the noise of the very entries that are regressed on them, and would pass it on.
    """
    variance = scores.var(axis=0)
    return variance >= min(_ABOVE_WEAKEST * variance.min(), _CLEAR_VARIANCE, variance.max())


def regress(counts: Counts, scores: np.ndarray, cell: np.ndarray, batch: np.ndarray, sample: np.ndarray) -> RateModel:
    """Fit the cells at the rising positions `sample`, given all cells' scores, logit levels and batch codes."""
    design = np.column_stack([np.ones(len(scores)), scores / (scores.std() or 1)]).astype(np.float32)
    coefficients = np.zeros((design.shape[1], counts.shape[1]), np.float32)
    shift, seen = np.zeros((batch.max() + 1, counts.shape[1]), np.float32), np.zeros(counts.shape[1], bool)
    n_blocks = -(-counts.shape[1] * len(sample) // _BLOCK_ENTRIES)
    for block in even_spans(counts.shape[1], -(-counts.shape[1] // n_blocks)):
        mc, cov = load(counts.select(block), sample, np.arange(block.stop - block.start))
        offsets = replace(Offsets.none(cov.shape), cell=cell[sample])
        level, gamma, known, varies = variation(summarise(Counts(mc, cov), offsets=offsets))
        coefficients[0, block], seen[block] = level, cov.any(axis=0)
        if varies.any():
            mc, cov, features = mc.compress(varies, 1), cov.compress(varies, 1), block.start + np.flatnonzero(varies)
            offsets = replace(offsets, batch=batch[sample], shift=shift[:, features])
            fitted = RateModel(design[sample], coefficients[:, features], offsets)
            with one_blas_thread():
                _newton(fitted, Baseline.pooled(level[varies], gamma[varies], known[varies]), bands(mc, cov))
            coefficients[:, features], shift[:, features] = fitted.coefficients, offsets.shift
    if not seen.any():
        raise ValueError("No entry is observed. Check `layers['cov']`.")
    coefficients[0, ~seen] = np.median(coefficients[0, seen])
    return RateModel(design, coefficients, replace(Offsets.none(counts.shape), cell=cell, batch=batch, shift=shift))


def _newton(fitted: RateModel, baseline: Baseline, tiles: list[Tile]) -> None:
    """Update the coefficients and the batches' shifts in place, learning their priors on the way."""
    design, coefficients, shift = fitted.design, fitted.coefficients, fitted.offsets.shift
    size, level = design.shape[1], coefficients[0].copy()
    entries = Entries(*np.empty((2, len(design), len(level)), np.float32))
    moments, covariance, fit = packed.outer(design.T), np.float32(design.T @ design / len(design)), None
    for _ in range(_NEWTON_STEPS):
        for tile in tiles:
            entries.weight[tile.rows], entries.weighted[tile.rows] = baseline.entries(fitted.rates(tile), tile)
        if len(shift) > 1:
            _update_shifts(shift, fitted.offsets.batch, entries)
        # The regression is of the working response: the residual plus what is explained so far.
        explained = coefficients.copy()
        explained[0] -= level
        entries.subtract(design, -explained)
        if fit is None:
            fit = ViewFit(entries, np.ones(len(level), np.float32), size - 1)
        else:
            fit.observe(entries)
        step = fit.update(moments, size).mean - explained
        length = np.sqrt(np.einsum("kj,kj->j", covariance @ step, step).clip(0))
        coefficients += step * (_LONGEST_STEP / np.maximum(length, _LONGEST_STEP))


def _update_shifts(shift: np.ndarray, batch: np.ndarray, entries: Entries) -> None:
    """Take a Newton step in the batches' shifts under one Gaussian prior, and take it off the residuals."""
    members = (batch == np.arange(len(shift))[:, None]).astype(np.float32)
    information = members @ entries.weight
    pull = members @ entries.weighted + information * shift
    # By moments: a pull has the variance `information + information**2 * variance`.
    variance = max(np.sum(pull**2 / (information + 1) - information / (information + 1)), 0)
    variance /= np.sum(information**2 / (information + 1))
    step = np.clip(pull * variance / (information * variance + 1) - shift, -_LONGEST_STEP, _LONGEST_STEP)
    shift += step
    entries.subtract(members.T, step)
