import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import methvar as mv
from methvar.core.counts import tiles as counts_module
from methvar.core.counts.margins import margins
from methvar.core.counts.offsets import Offsets, estimate_offsets, feature_levels
from methvar.core.counts.summary import summarise, summarise_observed
from methvar.core.counts.tiles import Counts
from methvar.core.embed.embedding import rough_ranking

BATCH = np.arange(40) % 10


@pytest.fixture(scope="module")
def layers():
    rng = np.random.default_rng(0)
    cov = rng.poisson(3, (40, 50))
    cov[:20, :20] = 0  # so that features are first seen out of order
    cov[35, 30] = 400  # and the nodes change on the way
    return rng.binomial(cov, rng.beta(2, 2, cov.shape)), cov


def scattered(layers, n_features):
    columns = np.linspace(3, n_features - 3, 50).astype(int)
    places = np.tile(columns, 40), np.arange(41) * 50
    return columns, Counts(*(sparse.csr_matrix((part.ravel(), *places), (40, n_features)) for part in layers))


def test_empty_features_change_no_result(layers, monkeypatch):
    compact = Counts(*layers)
    expected_offsets = estimate_offsets(compact, cell=True, batch=BATCH)
    expected = summarise(compact, offsets=expected_offsets)
    expected_levels = feature_levels(compact, expected_offsets)

    monkeypatch.setattr(counts_module, "TILE_ROWS", 16)
    monkeypatch.setattr(counts_module, "TILE_ENTRIES", 16 * 40)
    columns, counts = scattered(layers, 1000)
    offsets = estimate_offsets(counts, cell=True, batch=BATCH)
    np.testing.assert_allclose(offsets.select(columns).shift, expected_offsets.select(np.arange(50)).shift, atol=1e-5)
    np.testing.assert_array_equal(offsets.spent[columns], expected_offsets.spent)
    assert not offsets.shifts(columns + 1).any()
    levels = feature_levels(counts, offsets)
    np.testing.assert_allclose(levels[columns], expected_levels, atol=1e-5)
    assert np.isnan(np.delete(levels, columns)).all()

    features, summary, _ = summarise_observed(counts, offsets=offsets)
    np.testing.assert_array_equal(features, columns)
    np.testing.assert_array_equal(summary.totals()[2, :, 0], layers[1].sum(axis=0))
    np.testing.assert_allclose(summary.weights[..., 0], expected.weights[..., 0], atol=1e-6)
    np.testing.assert_array_equal(summarise(counts).cells[:, 0], (counts.cov.toarray() > 0).sum(axis=0))
    np.testing.assert_array_equal(margins(counts).feature_mc, counts.mc.toarray().sum(axis=0))


@pytest.mark.parametrize(
    "work",
    [
        margins,
        lambda counts: summarise_observed(counts, offsets=estimate_offsets(counts, cell=True, batch=BATCH)),
        lambda counts: rough_ranking(counts, Offsets.none(counts.shape), np.ones(counts.shape[1], bool)),
    ],
    ids=["margins", "offsets and summary", "ranking"],
)
def test_an_empty_feature_costs_a_few_bytes(layers, work, monkeypatch):
    monkeypatch.setattr(mv.settings, "n_jobs", 1)
    work(scattered(layers, 1000)[1])  # so that compiling is not counted
    peaks = []
    for n_features in (200_000, 600_000):
        counts = scattered(layers, n_features)[1]
        tracemalloc.start()
        work(counts)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert (peaks[1] - peaks[0]) / 400_000 < 20
