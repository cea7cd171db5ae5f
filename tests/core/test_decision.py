import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from methvar.core.decision import efdr_calls, ranks


@given(
    st.lists(st.sampled_from([np.nan, 0, 0.59, 0.6, 0.75, 0.875, 1]) | st.floats(0, 1), max_size=30),
    st.floats(0.01, 0.5),
)
def test_calls_are_the_largest_set_within_the_target(values, efdr):
    probability = np.array(values)
    allowed = [cut for cut in values if cut >= 0.6 and np.mean(1 - probability[probability >= cut]) <= efdr]
    assert (efdr_calls(probability, efdr) == (probability >= min(allowed, default=2))).all()


def test_later_scores_break_ties():
    np.testing.assert_array_equal(ranks(np.array([1, 1, np.nan, 0.5]), np.array([2, 3, 9, 9])), [2, 1, np.nan, 3])
