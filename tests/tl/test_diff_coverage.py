"""Differential tests where entries are thin or missing."""

import tracemalloc

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from containers import with_layout
from scipy import sparse

import methvar as mv

TESTS = ["mu", "epsilon", "gamma"]


@pytest.mark.parametrize("n_cpgs", [2, 3, (15, 2)])
def test_error_rates_hold_at_a_few_sites_per_entry(n_cpgs):
    adata = mv.datasets.simulate_groups(1200, 1500, n_cpgs=n_cpgs, s_gamma=0.6, odds_ratio=4)
    mv.tl.diff(adata, "group", reference="A")
    for index, (test, tolerance) in enumerate(zip(TESTS, np.log([2, 1.5, 1.5]), strict=True)):
        called = adata.var[f"true_{test}_effect"][adata.varm["diff_significant"][:, 0, index]]
        assert len(called) > 60
        assert np.mean(called.abs() <= tolerance) <= 0.08


@pytest.mark.parametrize("method", ["joint", "scmet"])
@pytest.mark.parametrize("n_cpgs", [1, (15, 1)])
def test_one_site_per_entry_shows_the_mean_but_no_variability(n_cpgs, method):
    adata = mv.datasets.simulate_groups(150, 400, n_cpgs=n_cpgs, odds_ratio=10)
    mv.tl.diff(adata, "group", reference="A", method=method)
    table = mv.get.diff(adata)
    assert table.groupby("test")["tested"].mean().to_dict() == {"mu": 1, "epsilon": 0, "gamma": 0}
    called = adata.var.loc[table.loc[table["significant"], "feature"], "true_mu_effect"]
    assert len(called) > 42
    if method == "joint":  # the paper's rule does not control its error rate
        assert np.mean(called == 0) <= 0.08
    assert mv.get.diff_summary(adata)["trend_shift"].isna().all()


def test_cortex_subtypes_differ_and_halves_of_one_do_not(cortex):
    adata = cortex
    mv.pp.filter(adata)
    mv.tl.fit(adata)
    mv.tl.hvf(adata)
    mv.tl.diff(adata, "subtype", groups="mPv", reference="mSst-1")
    assert len(mv.get.diff(adata, significant=True)) >= 520
    one = adata[adata.obs["subtype"] == "mDL-2"].copy()
    depth = np.ravel(one.layers["cov"].sum(axis=1))
    random = [np.random.default_rng(seed).permutation(one.n_obs) % count for seed, count in enumerate([2, 2, 3])]
    for labels in [depth > np.median(depth), *random]:
        one.obs["split"] = labels
        mv.tl.diff(one, "split")
        assert not one.varm["diff_significant"].any()


@pytest.mark.parametrize("layout", ["dense", "csr", "dask"])
@pytest.mark.parametrize("masked", [False, True])
def test_rows_are_those_of_the_features_that_a_comparison_covers(layout, masked):
    adata = mv.datasets.simulate_groups(45, 40)
    adata.obs["type"] = np.repeat(["a", "b", "c", "lone"], [30, 30, 29, 1])
    for layer in ("mc", "cov"):
        adata.layers[layer][:, :10] = adata.layers[layer][30:, 10:20] = 0
    covered = pd.DataFrame(adata.layers["cov"] > 0, columns=adata.var_names).groupby(adata.obs["type"].to_numpy()).sum()
    adata = with_layout(adata, layout)
    with pytest.warns(UserWarning, match="'lone' has 1 cell"):
        mv.tl.diff(adata, "type", reference="c", method="fisher", mask_var=np.arange(40) < 35 if masked else None)
    for group, n_rows, n_tested in [("a", 30, 20 - 5 * masked), ("b", 20, 20 - 5 * masked), ("lone", 20, 0)]:
        rows = mv.get.diff(adata, group=group)
        assert rows["rank"].tolist() == list(range(1, n_rows + 1))
        assert rows["tested"].sum() == n_tested
        np.testing.assert_array_equal(rows["n_cells_group"], covered.loc[group, rows["feature"]])
        np.testing.assert_array_equal(rows["n_cells_reference"], covered.loc["c", rows["feature"]])


def test_empty_features_cost_no_more_than_their_stored_results():
    small, n_vars = mv.datasets.simulate_groups(60, 100), 300_000
    small.obs["type"] = np.arange(120) % 4
    spread = sparse.csr_matrix((np.ones(100, np.int32), (np.arange(100), 3000 * np.arange(100))), (100, n_vars))
    adata = ad.AnnData(
        obs=small.obs, layers={name: sparse.csr_matrix(small.layers[name]) @ spread for name in ("mc", "cov")}
    )
    mv.tl.diff(small, "type")
    tracemalloc.start()
    try:
        mv.tl.diff(adata, "type")
        table, peak = mv.get.diff(adata), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 70 * 4 * n_vars
    assert adata.varm["diff_prob"].shape == (n_vars, 4, 3)
    pd.testing.assert_frame_equal(table.drop(columns="feature"), mv.get.diff(small).drop(columns="feature"))
