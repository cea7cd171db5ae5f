import numpy as np
import pytest
from containers import LAYOUTS, dense, from_counts, with_layout
from scipy.special import expit

import methvar as mv


@pytest.mark.parametrize("layout", LAYOUTS)
def test_rates_are_shrunk_to_the_mean(layout):
    adata = with_layout(from_counts([[4, 0, 3], [1, 0, 3], [0, 0, 0]], [[4, 0, 3], [4, 0, 3], [0, 0, 0]]), layout)
    mv.pp.rates(adata)
    assert hasattr(adata.X, "compute") == (layout == "dask")
    rates = dense(adata.X)
    np.testing.assert_allclose(rates[:, 0], [(4 + 5 / 8) / 5, (1 + 5 / 8) / 5, 5 / 8], rtol=1e-6)
    assert np.ptp(rates[:, 1]) == 0
    np.testing.assert_allclose(rates[:, 2], 1, atol=1e-4)
    np.testing.assert_allclose(dense(mv.pp.rates(adata, kind="residuals", copy=True).X), rates - rates[2], atol=1e-6)


@pytest.mark.parametrize("layout", ["dense", "dask"])
def test_cell_levels_and_batches_are_removed(layout):
    rng = np.random.default_rng(0)
    level, batch, shift = rng.normal(0, 0.6, 200), np.arange(200) % 2, rng.normal(0, 0.5, 300)
    cov = rng.poisson(3000, (200, 300))
    adata = with_layout(
        from_counts(rng.binomial(cov, expit(-4 + level[:, None] + np.outer(batch, shift))), cov), layout
    )
    adata.obs["batch"], adata.var["context"] = batch, "CH"
    raw = dense(mv.pp.rates(adata, cell_offset=False, copy=True).X)
    adjusted = dense(mv.pp.rates(adata, batch_key="batch", copy=True).X)
    for effect in (lambda x: x.mean(axis=1), lambda x: x[batch == 0].mean(axis=0) - x[batch == 1].mean(axis=0)):
        assert effect(adjusted).std() < effect(raw).std() / 10
