"""Step 4: limit the evidence for a difference by the number of cells that carry it.

Real features have the odd cell in the opposite state, which the beta-binomial takes for overwhelming evidence.
"""

import numpy as np
from scipy.special import betaln

from methvar.core.counts.summary import Summary
from methvar.core.diff.lattice import BROAD, LAGS
from methvar.core.diff.plan import Unit


def chance_of_odd_cells(units: list[Unit], pooled: list[Summary]) -> tuple[np.ndarray, np.ndarray]:
    """Return the chance that a side's carriers of the rarer state would all fall on that side, as features x sides.

    Also return whether the rarer state is the methylated one.
    """
    membership, points = np.eye(2)[[unit.side for unit in units]], pooled[0].nodes.points
    # A summary sums over k < y, for a cell's count y. There the terms 1 and 2k + 1 add up to y and to its square.
    terms = np.column_stack([np.ones(len(points)), 2 * points + 1])
    by_unit = np.array([one.weights[:, 0, :, :2].sum(axis=1) @ terms for one in pooled])
    sums, squares = np.einsum("us,ufpm->mfsp", membership, by_unit)  # each features x sides x states
    rarer = sums.sum(axis=1).argmin(axis=1)
    cells = np.hstack([one.cells for one in pooled]) @ membership
    carriers = np.minimum((sums**2 / np.maximum(squares, 1))[np.arange(len(rarer)), :, rarer], cells)
    log_chance = _log_choose(cells, carriers) - _log_choose(cells.sum(axis=1, keepdims=True), carriers)
    # Many carriers on a much larger side are no odd cells, although chance would often put them there.
    return np.minimum(np.exp(log_chance), 0.5**carriers), rarer == 0


def limited(likelihood: np.ndarray, chance: np.ndarray, raises: np.ndarray | bool) -> np.ndarray:
    """Raise the likelihood to a floor, so that no Bayes factor exceeds about one over the `chance` of odd cells.

    `raises` says whether odd cells raise the parameter on their side, which tells the side that they must be on.
    """
    higher_in_group = likelihood @ (BROAD * LAGS) > 0
    floor = np.where(higher_in_group == raises, *chance.T) * (likelihood @ BROAD)
    return likelihood + floor[:, None]


def _log_choose(n: np.ndarray, k: np.ndarray) -> np.ndarray:
    return -np.log(n + 1) - betaln(n - k + 1, k + 1)
