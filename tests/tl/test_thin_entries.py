"""The fit's intervals and calls where an entry has one to three sites, as most entries of real cells do."""

import numpy as np
import pytest
from scipy.stats import norm

import methvar as mv

NAMES = ("mu", "gamma", "epsilon")
Z = norm.ppf(0.95)


def covered(var, name):
    return np.mean((var[name] - var[f"true_{name}"]).abs() < Z * var[f"{name}_sd"])


def test_intervals_cover_the_truth_and_few_calls_are_false():
    adata, single = (mv.datasets.simulate(400, 3000, n_cpgs=n_cpgs, s_gamma=0.6, rng=1) for n_cpgs in (3, 1))
    has_one_site = np.arange(3000) < 1000
    for name in ("mc", "cov"):
        adata.layers[name][:, has_one_site] = single.layers[name][:, has_one_site]
    mv.tl.fit(adata, covariates="cpg_density")
    mv.tl.hvf(adata)
    for var in (adata.var[has_one_site], adata.var[~has_one_site]):
        assert [covered(var, name) for name in NAMES] == pytest.approx([0.9] * 3, abs=0.03)
    called = adata.var["highly_variable"]
    assert called.sum() > 100
    assert not called[has_one_site].any()
    assert np.mean(adata.var.loc[called, "true_epsilon"] < adata.uns["hvf"]["threshold"]) < 0.15


@pytest.mark.parametrize("n_batches", [5, 50])
def test_thinly_covered_batches_do_not_bias_gamma(n_batches):
    adata = mv.datasets.simulate(250, 1000, n_cpgs=3, s_gamma=0.6, rng=2)
    adata.obs["plate"] = np.arange(250) % n_batches
    mv.tl.fit(adata, covariates="cpg_density", batch_key="plate")
    assert abs((adata.var["gamma"] - adata.var["true_gamma"]).mean()) < 0.015


def test_halves_of_the_cortex_cells_agree_within_their_intervals(cortex):
    adata = cortex
    mv.pp.filter(adata)
    order = np.random.default_rng(0).permutation(adata.n_obs)
    first, second = (mv.tl.fit(adata[order[start::2]].copy(), copy=True).var for start in range(2))
    assert first["epsilon"].corr(second["epsilon"]) > 0.6
    for name in NAMES:
        gap = (first[name] - second[name]) / np.hypot(first[f"{name}_sd"], second[f"{name}_sd"])
        assert np.mean(gap.dropna().abs() < Z) > 0.87
