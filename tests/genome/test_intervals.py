import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from methvar.genome.intervals import CHROM_SPAN, Axis, Intervals

spans = st.lists(st.tuples(st.integers(0, 40), st.integers(1, 25)), max_size=12)


@given(spans, spans)
def test_overlaps_equal_brute_force(targets, queries):
    targets, queries = (np.array(pairs, int).reshape(-1, 2).cumsum(axis=1) for pairs in (targets, queries))
    expected = [(q, t) for q, (a, b) in enumerate(queries) for t, (c, d) in enumerate(targets) if a < d and c < b]
    assert sorted(zip(*Intervals(*targets.T).overlaps(*queries.T), strict=True)) == expected


def test_distances_are_exact_on_the_last_of_many_scaffolds():
    origin, unknown = Axis(range(100_000)).origins(["chr99999", "chrUn"])
    genes = Intervals(origin + np.array([10, 31]), origin + np.array([20, 40]))
    start = np.array([origin + 26, unknown])
    gene, distance = genes.nearest(start, start + 1, origin + np.array([10, 31]))
    assert (gene[0], distance[0]) == (1, 5)
    assert distance[1] > CHROM_SPAN // 2
