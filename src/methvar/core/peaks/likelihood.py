"""The beta-binomial likelihood of IP reads out of IP plus input reads, summed over each peak's replicates."""

import numpy as np
from scipy import sparse
from scipy.special import digamma, expit, gammaln


def beta_shapes(logit: np.ndarray, log_precision: np.ndarray) -> np.ndarray:
    """Stack alpha, beta and their sum."""
    precision = np.exp(log_precision)
    return np.stack(np.broadcast_arrays(precision * expit(logit), precision * expit(-logit), precision))


def shape_slopes(shapes: np.ndarray) -> np.ndarray:
    """Differentiate `beta_shapes` by the logit. Their derivative by the log precision is the shapes themselves."""
    slope = shapes[0] * shapes[1] / shapes[2]
    return np.stack([slope, -slope, np.zeros_like(slope)])


def draw_ip(rng: np.random.Generator, total: np.ndarray, logit: np.ndarray, log_precision: np.ndarray) -> np.ndarray:
    """Draw beta-binomial IP counts."""
    alpha, beta, _ = beta_shapes(logit, log_precision)
    return rng.binomial(total, rng.beta(alpha, beta, total.shape))


def pooled_reads(ip: np.ndarray, total: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sum each peak's IP and input reads over replicates, scaled so that their ratio is net of the offsets."""
    return np.exp(-offsets / 2) @ ip, np.exp(offsets / 2) @ (total - ip)


def pooled_logit(ip: np.ndarray, total: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return a rough, finite logit degree per peak."""
    enriched, background = pooled_reads(ip, total, offsets)
    return np.log((enriched + 0.5) / (background + 0.5))


class PeakCounts:
    """Counts of replicates x peaks, indexed by their distinct values.

    The likelihood is a signed sum of ``lgamma(count + shape) - lgamma(shape)`` over the IP, input and total counts.
    Counts repeat, so each term is tabulated once per distinct count, and a sparse product adds them up by peak.
    Methods take `shapes` of 3 x replicates x K; if replicates are `alike` they share a table, and it is 3 x 1 x K.
    """

    def __init__(self, ip: np.ndarray, total: np.ndarray, *, alike: bool = False) -> None:
        counts = np.stack([ip, total - ip, total])
        tables = [np.unique(row, return_inverse=True) for row in counts.reshape(3 if alike else 3 * len(ip), -1)]
        self._sizes = np.array([len(values) for values, _ in tables])
        self._firsts = np.cumsum(self._sizes) - self._sizes
        self._values = np.concatenate([values for values, _ in tables]).astype(float)[:, None]
        entries = np.concatenate([at + first for (_, at), first in zip(tables, self._firsts, strict=True)])
        signs = np.repeat([1.0, 1.0, -1.0], len(ip))
        n = ip.shape[1]
        self._terms = sparse.csr_array(
            (np.tile(signs, n), entries.reshape(-1, n).T.ravel(), np.arange(n + 1) * len(signs)),
            shape=(n, len(self._values)),
        )
        self._log_choose = -(self._terms @ gammaln(self._values + 1))

    def log_likelihood(self, shapes: np.ndarray) -> np.ndarray:
        """Return log-likelihoods, peaks x K."""
        result = self._terms @ (gammaln(self._values + self._rows(shapes)) - self._rows(gammaln(shapes)))
        result += self._log_choose
        return result

    def gradient(self, shapes: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Differentiate, by the shapes, the sum of log-likelihoods under `weights` of peaks x K."""
        return self._totals((self._terms.T @ weights) * self._slopes(shapes), shapes)

    def derivatives(self, shapes: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Differentiate by the logit and log precision: scores, K x 2 x peaks, and weighted Hessians, K x 2 x 2."""
        slopes, by_logit = self._slopes(shapes), shape_slopes(shapes)
        tables = np.stack([slopes * self._rows(by_logit), slopes * self._rows(shapes)], axis=2)
        scores = np.ascontiguousarray((self._terms @ tables.reshape(len(tables), -1)).T)

        histogram = self._terms.T @ weights
        first = self._totals(histogram * slopes, shapes)
        bends = _trigamma(self._values + self._rows(shapes)) - self._rows(_trigamma(shapes))
        second = self._totals(histogram * bends, shapes)
        logit_logit = second * by_logit**2 + first * by_logit * (shapes[1] - shapes[0]) / shapes[2]
        by_shape = second * shapes + first
        hessian = np.array([[logit_logit, by_shape * by_logit], [by_shape * by_logit, by_shape * shapes]])
        return scores.reshape(shapes.shape[2], 2, -1), hessian.sum(axis=(2, 3)).transpose(2, 0, 1)

    def _slopes(self, shapes: np.ndarray) -> np.ndarray:
        return digamma(self._values + self._rows(shapes)) - self._rows(digamma(shapes))

    def _rows(self, per_table: np.ndarray) -> np.ndarray:
        return np.repeat(per_table.reshape(len(self._sizes), -1), self._sizes, axis=0)

    def _totals(self, per_row: np.ndarray, shapes: np.ndarray) -> np.ndarray:
        return np.add.reduceat(per_row, self._firsts).reshape(shapes.shape)


def _trigamma(x: np.ndarray) -> np.ndarray:
    """Good to 0.2%, which is enough for a step length, and many times quicker than SciPy's."""
    inverse = 1 / (x + 0.5)
    return 1 / (x * x) + inverse - inverse * inverse * inverse / (12 + 4.2 * inverse * inverse)
