"""The trend and the curves of cells that are taken to be alike: one side of a comparison, or one group."""

from dataclasses import replace

import numpy as np
from scipy.special import expit, logit

from methvar.core.counts.summary import Summary, moments
from methvar.core.scmet.problem import Design, Priors
from methvar.core.scmet.trend import Basis

from .curves import Curves, Trend
from .lattice import on_lattice
from .plan import Unit, pooled_at, side_parts, spread_sample
from .units import consensus

TREND_FEATURES = 3072
_LEVEL_SD_BETWEEN_SIDES = 0.7


def side_trend(units: list[Unit], side: int, summary: Summary, design: Design, basis: Basis, priors: Priors) -> Trend:
    """Fit one side's trend.

    Where levels spread more than their prior allows, as those of promoters do, it makes a small side explain its zeros
    by overdispersion, which bends that side's trend. The other side's levels then say where each feature lies.
    """
    levels = np.column_stack([moments(summary.pooled(side_parts(units, at))).level for at in range(2)])
    w_mu = np.linalg.lstsq(design.mean, levels)[0]
    departures = levels - design.mean @ w_mu
    spread = float(np.sqrt(max(departures.prod(axis=1).mean(), 0)))  # the sides' errors are independent, and cancel
    if spread <= priors.s_mu:
        return Trend.fit(*_dealt(units, side, summary, design), basis, priors)
    guided = design._replace(mean=np.column_stack([design.mean, departures[:, 1 - side] / spread]))
    trend = Trend.fit(*_dealt(units, side, summary, guided), basis, replace(priors, s_mu=_LEVEL_SD_BETWEEN_SIDES))
    return replace(trend, weights=np.delete(trend.weights, len(w_mu)), s_mu=spread)


def side_curves(
    trend: Trend, pooled: list[Summary], design: Design, gaussian: list[bool]
) -> list[tuple[Curves, Curves]]:
    """Return the curves of the level and of epsilon for each of a side's units."""
    near = _own_values(trend, pooled, design) if len(pooled) > 1 else None
    return [trend.curves(one, design, near=near, gaussian=rough) for one, rough in zip(pooled, gaussian, strict=True)]


def _own_values(trend: Trend, pooled: list[Summary], design: Design) -> np.ndarray:
    """Return each feature's rough level and epsilon over a side's units, on which their priors centre.

    The priors that all features share would be counted once per unit, and bias the result where units are small.
    """
    levels, _, cells = np.array([moments(one) for one in pooled]).swapaxes(0, 1)
    near = np.stack([logit(np.average(expit(levels), axis=0, weights=cells + 1e-9)), np.zeros(levels.shape[1])])
    near[1] = consensus([on_lattice(trend.curves(one, design, near=near)[1], 0.0) for one in pooled], trend.s_gamma)
    return near


def _dealt(units: list[Unit], side: int, summary: Summary, design: Design) -> tuple[Summary, Design]:
    """Show features through one of a side's units at a time, so that the trend is that within donors and batches."""
    own = [unit for unit in units if unit.side == side]
    shares = np.cumsum([unit.size for unit in own])
    # Small units say little each, so more pairs of a feature and a unit are taken.
    wanted = TREND_FEATURES * int(np.clip(60 * len(own) // shares[-1], 1, min(len(own), 4)))
    features = spread_sample(design.classes, wanted)
    rounds = np.clip(wanted // len(features), 1, len(own))
    # Multiples of the golden ratio spread evenly, in step with no order that the features may have.
    turns = (np.arange(len(features)) * 0.6180339887 + np.arange(rounds)[:, None] / rounds) % 1
    owner = np.searchsorted(shares, turns * shares[-1], side="right")
    dealt = [features[(owner == index).any(axis=0)] for index in range(len(own))]
    pieces = [pooled_at(summary, unit.parts, chosen) for chosen, unit in zip(dealt, own, strict=True)]
    weights, cells = np.concatenate([one.weights for one in pieces]), np.concatenate([one.cells for one in pieces])
    return replace(summary, weights=weights, cells=cells), design.take(np.concatenate(dealt))
