"""Doublets, as cells that a mixture of two cell states explains better than any one state.

The states are points in an embedding, and two cells in a well lie on the line between theirs. A cell's counts give a
Gaussian likelihood of its position that is as wide as its depth makes it, so a shallow cell is not taken for a mixture.
"""

from typing import NamedTuple, cast

import numpy as np
from scipy.special import softmax

from methvar.core.counts.tiles import even_spans
from methvar.core.embed.embedding import Methylation, View, embed_cells, one_blas_thread
from methvar.core.tracking import Track, untracked

from .depth import SHALLOW, typical_depth

_COMPONENTS = 15
_LEAST_VARIANCE = 2.0  # of a component that is used; one without signal has a variance near 1
_LEAST_OWN_SHARE = 1 / 3  # of a component's information that the cell's global level does not explain
_CELLS_PER_STATE, _MOST_STATES, _MOST_CELLS = 10, 40, 2000
# In each round a state loses this many cells, or this share of all, so that doublets cannot keep one to themselves.
_COST_CELLS, _COST_SHARE = 3.0, 0.006
# The prior of a place off every state and line. Without it the nearest mixture would claim a very rare type.
_STRAY = 1e-6
# Cells vary about a state by this multiple of the squared distance to the nearest one. With less, the lines between
# states would cover a continuum better than the states do.
_SPREAD = 1.8
_LEAST_SPREAD = 0.05  # as a share of the states' distance from the centre; it bridges the steps of `_SHARES`
_PRIOR = 0.1  # the share of doublets, at the high end of what plates have
_SHARES = (0.2, 0.35, 0.5, 0.65, 0.8)  # of a doublet's reads that come from its first cell
_LEAST_DISTANCE = 6.0  # in a typical cell's standard errors; mixtures of nearer states look like either
_STARTS, _ROUNDS, _ROUNDS_WITHOUT_DOUBLETS = 3, 12, 3
_RIDGE = 0.1  # against a precision near 1 in an average cell


class _Likelihoods(NamedTuple):
    """Each cell's log likelihood of the position z is ``pull @ z - z @ precision @ z / 2``, plus a constant."""

    pull: np.ndarray
    precision: np.ndarray

    @property
    def depth(self) -> np.ndarray:
        return np.einsum("ikk->i", self.precision)

    def of(self, cells: np.ndarray | slice) -> "_Likelihoods":
        return _Likelihoods(self.pull[cells], self.precision[cells])

    def at(self, points: np.ndarray) -> np.ndarray:
        """Return cells x points."""
        return self.pull @ points.T - self.precision.reshape(len(self.pull), -1) @ _outer(points).T / 2

    def peaks(self) -> np.ndarray:
        """Return the likeliest positions."""
        ridge = _RIDGE * np.eye(self.pull.shape[1], dtype=np.float32)
        return np.linalg.solve(self.precision + ridge, self.pull[..., None])[..., 0]

    def widened(self, variance: float) -> "_Likelihoods":
        """Return the likelihoods of the state about which a cell's position has this variance."""
        damping = np.linalg.inv(np.eye(self.pull.shape[1], dtype=np.float32) + variance * self.precision)
        return _Likelihoods(np.einsum("ikl,il->ik", damping, self.pull), damping @ self.precision)

    def anywhere(self, variance: float) -> np.ndarray:
        """Return the log likelihoods of a position drawn with this variance about the origin."""
        volume = np.linalg.slogdet(np.eye(self.pull.shape[1], dtype=np.float32) + variance * self.precision)[1]
        return (variance * np.sum(self.pull * self.widened(variance).pull, axis=1) - volume) / 2

    def without_first(self, count: int) -> "_Likelihoods":
        """Integrate out the first coordinates, under a standard normal prior."""
        gone, kept = slice(count), slice(count, None)
        posterior = self.precision[:, gone, gone] + np.eye(count)
        slope = np.linalg.solve(posterior, self.precision[:, gone, kept]).astype(np.float32)
        pull = self.pull[:, kept] - np.einsum("igk,ig->ik", slope, self.pull[:, gone])
        return _Likelihoods(pull, self.precision[:, kept, kept] - self.precision[:, kept, gone] @ slope)


class _States(NamedTuple):
    places: np.ndarray
    weights: np.ndarray
    metric: np.ndarray
    """A typical cell's precision, or zero for a model without doublets."""

    def membership(self, cells: _Likelihoods, stray: np.ndarray) -> np.ndarray:
        """Return each cell's probability of being of each state and then of none, whose log likelihood is `stray`.

        The rest is that of a doublet.
        """
        pairs = np.array(np.triu_indices(len(self.places), 1))
        step = self.places[pairs[0]] - self.places[pairs[1]]
        first, second = pairs[:, np.sum(step @ self.metric * step, axis=1) > _LEAST_DISTANCE**2]
        mixtures = [share * self.places[first] + (1 - share) * self.places[second] for share in _SHARES]
        of_mixture = _PRIOR * 2 * self.weights[first] * self.weights[second] / len(_SHARES)
        prior = np.concatenate([(1 - _PRIOR) * self.weights, [_STRAY], *[of_mixture] * len(_SHARES)], dtype=np.float32)
        likelihood = np.column_stack([cells.at(self.places), stray, cells.at(np.vstack(mixtures))])
        return softmax(likelihood + np.log(prior), axis=1)[:, : len(self.places) + 1]


def doublet_probability(
    view: View, sample: np.ndarray, rng: np.random.Generator, track: Track = untracked
) -> np.ndarray:
    """Return each cell's probability of being two cells of different states, which are learned on `sample`."""
    with one_blas_thread():
        cells = _likelihoods(view, sample, rng, track)
        if not cells.precision.any():  # the cells are of one kind
            return np.zeros(len(view.cells), np.float32)
        return np.mean([_probability(cells, rng) for _ in range(_STARTS)], axis=0)


def _probability(cells: _Likelihoods, rng: np.random.Generator) -> np.ndarray:
    """Learn states from one random start, and score every cell."""
    deep_enough = np.flatnonzero(cells.depth >= SHALLOW * typical_depth(cells.depth))
    learners = cells.of(rng.permutation(deep_enough)[:_MOST_CELLS])
    seeds, variance = _seeds(learners, rng)
    learners, extent = learners.widened(variance), float(np.mean(seeds**2))
    states = _fit_states(learners, learners.anywhere(extent), seeds)
    bands = (cells.of(band).widened(variance) for band in even_spans(len(cells.pull), _MOST_CELLS))
    return (1 - np.concatenate([states.membership(band, band.anywhere(extent)).sum(axis=1) for band in bands])).clip(0)


def _likelihoods(view: View, sample: np.ndarray, rng: np.random.Generator, track: Track) -> _Likelihoods:
    """Embed the cells, and return their likelihoods whatever their global levels: a middling one is no mixture."""
    source, n_cells = cast(Methylation, view.source), len(view.cells)
    offered = source.features
    embedding = embed_cells([view], n_cells, min(_COMPONENTS, len(sample) - 1, len(offered)), sample, rng, track)
    signal = embedding.loadings[0][np.isin(offered, source.features)][:, embedding.scores.var(axis=0) > _LEAST_VARIANCE]
    # These span the changes in the logit from shifting it, from scaling the rate, and from failed conversion.
    odds = np.exp(source.baseline.level, dtype=np.float32)
    levels = [np.ones_like(odds), odds, 1 / odds]
    loadings = np.column_stack([*levels, signal])
    size, squares = loadings.shape[1], _outer(loadings)
    whole = _Likelihoods(np.zeros((n_cells, size), np.float32), np.zeros((n_cells, size, size), np.float32))
    for rows, cols, entries in source.stream():
        whole.pull[rows] += entries.weighted @ loadings[cols]
        whole.precision[rows] += (entries.weight @ squares[cols]).reshape(-1, size, size)
    net = whole.without_first(len(levels))
    before, after = (np.einsum("ikk->k", part.precision) for part in (whole, net))
    kept = np.flatnonzero(after > _LEAST_OWN_SHARE * before[len(levels) :])
    return _Likelihoods(net.pull[:, kept], net.precision[:, kept[:, None], kept])


def _seeds(cells: _Likelihoods, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    """Spread states over the deeper cells as k-means++ does. Return them, and the variance of cells about them."""
    places = cells.of(cells.depth >= np.median(cells.depth)).peaks()
    chosen, distance = [], np.full(len(places), np.finfo(np.float32).max, float)
    for _ in range(np.clip(len(cells.pull) // _CELLS_PER_STATE, 1, _MOST_STATES)):
        chosen.append(rng.choice(len(places), p=distance / distance.sum()))
        distance = np.minimum(distance, np.square(places - places[chosen[-1]]).mean(axis=1) + np.finfo(np.float32).tiny)
    least = _LEAST_SPREAD**2 * np.median(np.square(places).sum(axis=1))
    return places[chosen], float(max(_SPREAD * np.median(distance), least))


def _fit_states(cells: _Likelihoods, stray: np.ndarray, seeds: np.ndarray) -> _States:
    """Move and weigh the states by EM. Those that doublets explain die out."""
    metric = np.median(cells.precision, axis=0)
    states = _States(seeds, np.full(len(seeds), 1 / len(seeds), np.float32), 0 * metric)
    for done in range(1, _ROUNDS + 1):
        member = states.membership(cells, stray)[:, :-1]
        size = member.sum(axis=0)
        left = (size - max(_COST_CELLS, _COST_SHARE * len(member))).clip(size == size.max())
        places = _Likelihoods(*(np.tensordot(member.T[left > 0], part, 1) for part in cells)).peaks()
        states = _States(places, left[left > 0] / left.sum(), metric * (done >= _ROUNDS_WITHOUT_DOUBLETS))
    return states


def _outer(rows: np.ndarray) -> np.ndarray:
    return np.einsum("pk,pl->pkl", rows, rows).reshape(len(rows), rows.shape[1] ** 2)
