import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from methvar.core.diff.fisher import fisher_exact
from methvar.core.diff.plan import plan


@given(st.lists(st.integers(0, 12), min_size=4, max_size=4), st.sampled_from([1, 7, 300]))
def test_fisher_matches_scipy(counts, scale):
    table = np.reshape(counts, (2, 2)) * scale + [[0, 1], [scale % 2, 1]]
    found = fisher_exact(table[None, :, 0], table.sum(axis=1)[None])[0]
    assert found == pytest.approx(stats.fisher_exact(table).pvalue, rel=1e-6, abs=1e-290)


def test_fisher_takes_the_counts_of_an_atlas():
    mc, cov = np.array([[20_000_000, 40_015_000]]), np.array([[10**9, 2 * 10**9]])
    expected = stats.chi2_contingency(np.vstack([mc, cov - mc]), correction=False).pvalue
    assert fisher_exact(mc, cov)[0] == pytest.approx(expected, rel=0.01)


def test_plan_pools_the_parts_of_a_donor_and_drops_batches_with_one_side():
    side, donor, batch = np.array([[0, 1, 0, 1, 1, 0, -1], [0, 0, 1, 2, 2, 4, 5], [0, 0, 0, 0, 0, 1, 1]])
    units = plan(side, donor, batch, np.ones(7, int))
    assert [unit[:4] for unit in units] == [(0, 0, 0, 1), (0, 0, 1, 1), (1, 0, 0, 1), (1, 0, 2, 2)]
