import numpy as np
import pandas as pd
import pytest
from containers import FORMATS, LAYOUTS, as_mudata, from_counts, reloaded, with_layout
from scipy import optimize, special, stats
from sklearn.metrics import adjusted_rand_score

import methvar as mv
from methvar.core.peaks.clusters import cluster_peaks
from methvar.core.peaks.mixture import expectation

METHODS = ["two_level", "metcluster"]
OFFSETS = [-0.7, 0.7, 0, 0.7, -0.7, 0]


def clustered(adata, n_clusters=range(1, 6), **options):
    mv.tl.peak_clusters(adata, n_clusters=n_clusters, **options)
    return adata.uns["peak_clusters"]


def agreement(adata):
    return adjusted_rand_score(adata.var["true_cluster"], adata.var["peak_cluster"])


@pytest.fixture
def small():
    adata = mv.datasets.simulate_peaks(n_peaks=200, n_replicates=4)
    adata.obs["condition"] = ["WT", "WT", "L2/3", "L2/3"]
    return adata


def test_metcluster_recovers_its_own_model_and_agrees_with_scipy():
    adata = mv.datasets.simulate_peaks(n_peaks=3000, weights=(0.5, 0.3, 0.2), precision=(40, 80, 60), rng=3)
    fit = clustered(adata, None, method="metcluster")
    assert (fit["n_clusters"], fit["at_edge"], fit["converged"]) == (3, False, True)
    np.testing.assert_allclose(fit["degree"], (0.55, 0.72, 0.88), atol=0.005)
    np.testing.assert_allclose(fit["alpha"] + fit["beta"], (40, 80, 60), rtol=0.1)
    np.testing.assert_allclose(fit["weight"], (0.5, 0.3, 0.2), atol=0.03)
    assert not fit["offsets"].any()

    counts = adata.layers["mc"][..., None], adata.layers["cov"][..., None]
    joint = stats.betabinom.logpmf(*counts, fit["alpha"], fit["beta"]).sum(axis=0) + np.log(fit["weight"])
    likelihood = special.logsumexp(joint, axis=1).sum()
    assert fit["log_likelihood"][2] == pytest.approx(likelihood, rel=1e-10)
    assert fit["bic"][2] == pytest.approx(8 * np.log(3000) - 2 * likelihood, rel=1e-10)
    np.testing.assert_allclose(adata.varm["peak_cluster_prob"], special.softmax(joint, axis=1), atol=1e-8)
    assert (np.diff(fit["trace"]) >= 0).all()


def test_one_cluster_is_the_maximum_that_scipy_finds(small):
    fit = clustered(small, 1, method="metcluster")
    counts = small.layers["mc"], small.layers["cov"]
    best = optimize.minimize(lambda v: -stats.betabinom.logpmf(*counts, *np.exp(v)).sum(), [1, 1], method="Nelder-Mead")
    np.testing.assert_allclose([fit["alpha"][0], fit["beta"][0]], np.exp(best.x), rtol=1e-3)


@pytest.mark.parametrize("options", [{}, {"spread": 0.15, "offsets": OFFSETS}, {"depth": 3e6, "precision": 1e4}])
def test_default_recovers_clusters_and_offsets(options):
    adata = mv.datasets.simulate_peaks(n_peaks=3000, rng=5, **options)
    fit = clustered(adata)
    assert fit["n_clusters"] == 3
    assert agreement(adata) >= 0.9
    assert fit["separation"] > 0.85
    np.testing.assert_allclose(fit["degree"], (0.55, 0.72, 0.88), atol=0.01)
    np.testing.assert_allclose(fit["offsets"], adata.obs["true_offset"], atol=0.03)
    assert fit["width"] == pytest.approx(options.get("spread", 0.05), abs=0.02)
    assert adata.var["peak_cluster"].cat.ordered
    assert (adata.var["peak_cluster"].cat.codes == adata.var["true_cluster"]).mean() > 0.95


@pytest.mark.parametrize(("n_replicates", "spread"), [(6, 0.5), (2, 1.0)])
def test_one_broad_cluster_stays_one(n_replicates, spread):
    fit = clustered(mv.datasets.simulate_peaks(degrees=[0.7], spread=spread, n_replicates=n_replicates))
    assert fit["n_clusters"] == 1
    assert fit["width"] == pytest.approx(spread, rel=0.05)
    assert np.isnan(fit["separation"])


@pytest.mark.parametrize("method", METHODS)
def test_size_factors_set_the_offsets(method):
    offsets = np.array(OFFSETS) + 0.5
    adata = mv.datasets.simulate_peaks(n_peaks=1000, offsets=offsets)
    adata.obs["ip_size"], adata.obs["input_size"] = 1e7 * np.exp(offsets), 1e7
    fit = clustered(adata, 3, method=method, size_factors=("ip_size", "input_size"))
    np.testing.assert_allclose(fit["offsets"], offsets)
    np.testing.assert_allclose(fit["degree"], (0.55, 0.72, 0.88), atol=0.01)
    assert (adata.var["peak_degree"] - adata.var["true_degree"]).abs().mean() < 0.03

    rough = np.column_stack([np.full(6, np.exp(0.5)), np.ones(6)])
    fit = clustered(adata, 3, method=method, size_factors=rough, learn_offsets=True)
    np.testing.assert_allclose(fit["offsets"], offsets, atol=0.05)


def test_min_share_passes_over_tiny_clusters():
    adata = mv.datasets.simulate_peaks(n_peaks=2000, weights=(0.005, 0.5, 0.5), degrees=(0.45, 0.72, 0.88))
    assert clustered(adata)["n_clusters"] == 2
    assert clustered(adata, min_share=0)["n_clusters"] == 3


@pytest.mark.parametrize("n_odd", [8, 18])
@pytest.mark.parametrize("degree", [0, 1])
def test_a_few_odd_peaks_do_not_hide_the_clusters(n_odd, degree):
    adata = mv.datasets.simulate_peaks(n_peaks=2000, spread=0.1)
    adata.layers["mc"][:, :n_odd] = degree * adata.layers["cov"][:, :n_odd]
    fit = clustered(adata)
    np.testing.assert_allclose(fit["degree"], (0.55, 0.72, 0.88), atol=0.01)
    assert fit["width"] == pytest.approx(0.1, abs=0.04)
    assert (adata.var["peak_cluster"].cat.codes[:n_odd] == 2 * degree).all()


@pytest.mark.parametrize("sizes", [(1, 2), (4, 5)])
def test_an_edge_is_reported(small, sizes):
    with pytest.warns(UserWarning, match="edge of the range"):
        assert clustered(small, sizes, method="metcluster")["at_edge"]


@pytest.mark.parametrize("method", METHODS)
def test_the_seed_fixes_the_result_on_any_number_of_threads(method):
    adata = mv.datasets.simulate_peaks(n_peaks=4500, n_replicates=2, spread=0.3)
    first, second = (mv.tl.peak_clusters(adata, n_clusters=4, method=method, n_jobs=n, copy=True) for n in (1, 2))
    np.testing.assert_array_equal(first.varm["peak_cluster_prob"], second.varm["peak_cluster_prob"])
    assert "peak_clusters" not in adata.uns


def test_one_replicate_gets_the_papers_model():
    fit = clustered(mv.datasets.simulate_peaks(n_peaks=2000, n_replicates=1, degrees=(0.3, 0.8)))
    assert (fit["model"], fit["n_clusters"]) == ("metcluster", 2)


@pytest.mark.parametrize("method", METHODS)
def test_masked_peaks_and_those_without_reads_are_unlabelled(small, method):
    small.layers["mc"][:, 0] = small.layers["cov"][:, 0] = 0
    small.layers["mc"][1:, 2] = small.layers["cov"][1:, 2] = 0
    clustered(small, 3, method=method, mask_var=np.arange(200) != 1)
    table = mv.get.peak_clusters(small)
    assert table[["degree", "cluster", "prob"]].isna().sum(axis=1).tolist() == [3, 3] + [0] * 198


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("ip", [[[0, 0, 0]] * 2, [[9, 9, 9]] * 2, [[4, 4, 4]] * 2, [[5], [3]]])
def test_few_and_identical_peaks_make_one_cluster(ip, method):
    adata = from_counts(ip, np.full(np.shape(ip), 9))
    fit = clustered(adata, None, method=method)
    assert fit["n_clusters"] == 1
    assert len(fit["bic"]) == adata.n_vars
    assert fit["degree"][0] == pytest.approx(np.mean(ip) / 9, abs=0.05)


def test_conditions_are_clustered_on_their_own(small):
    clustered(small, 3, groupby="condition", method="metcluster")
    alone = mv.tl.peak_clusters(small[2:], n_clusters=3, method="metcluster", copy=True)
    np.testing.assert_array_equal(small.varm["peak_cluster_prob_L2_3"], alone.varm["peak_cluster_prob"])
    assert mv.get.peak_clusters(small)["group"].value_counts().to_dict() == {"WT": 200, "L2/3": 200}
    assert mv.get.peak_clusters(small, table="replicates", group="L2/3")["replicate"].tolist() == ["rep3", "rep4"]
    assert list(alone.varm) == ["peak_cluster_prob"]
    assert alone.var.columns[-2:].tolist() == ["peak_cluster", "peak_degree"]
    assert "peak_cluster_WT" not in alone.var


@pytest.mark.parametrize("layout", LAYOUTS)
def test_containers_give_one_result(small, layout):
    mdata = as_mudata(m6a=with_layout(small, layout))
    mv.tl.peak_clusters(mdata, mod="m6a", n_clusters=2, key_added="two")
    clustered(small, 2)
    pd.testing.assert_frame_equal(mv.get.peak_clusters(mdata, mod="m6a", key="two"), mv.get.peak_clusters(small))


@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize("groupby", [None, "condition"])
def test_results_survive_saving(small, file_format, groupby, tmp_path):
    clustered(small, 2, groupby=groupby, size_factors=np.ones((4, 2)))
    loaded = reloaded(small.copy(), file_format, tmp_path)
    for table in ("peaks", "clusters", "bic", "replicates"):
        found, expected = (mv.get.peak_clusters(adata, table=table) for adata in (loaded, small))
        pd.testing.assert_frame_equal(found, expected, check_dtype=False)


def test_tables_of_a_subset_keep_cluster_numbers(small):
    clustered(small, 3)
    strong = small[:, small.var["peak_cluster"] == "2"]
    assert mv.get.peak_clusters(strong, table="clusters")["n_peaks"].tolist() == [0, 0, strong.n_vars]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_clusters": 9, "mask_var": np.arange(200) < 5}, "only 5 peaks"),
        ({"n_clusters": 0}, "n_clusters"),
        ({"n_clusters": 2.5}, "n_clusters"),
        ({"n_clusters": []}, "empty"),
        ({"n_clusters": range(1, 10**9)}, "the limit is 50"),
        ({"method": "kmeans"}, "metcluster"),
        ({"groupby": "batch"}, "'batch'"),
        ({"size_factors": np.ones(4)}, "4 x 2"),
        ({"size_factors": np.arange(8).reshape(4, 2)}, "'rep1'"),
    ],
)
def test_bad_arguments_change_nothing(small, options, message):
    with pytest.raises(ValueError, match=message):
        mv.tl.peak_clusters(small, **options)
    assert not small.uns


def test_an_empty_replicate_and_swapped_axes_are_named(small):
    small.layers["mc"][1] = small.layers["cov"][1] = 0
    with pytest.raises(ValueError, match="'rep2' have no reads"):
        mv.tl.peak_clusters(small)
    with pytest.raises(ValueError, match="swaps"):
        mv.tl.peak_clusters(mv.datasets.simulate_peaks(n_peaks=600).T)


@pytest.mark.parametrize("study", ["positive_batista_mettl3_2014", "positive_wang_mettl314_2014"])
def test_default_predicts_real_held_out_peaks_better(data_dir, study):
    adata = mv.io.read_merip(data_dir / "merip_mcintyre2020" / f"{study}.counts.tsv.gz")[:2].copy()
    fit = clustered(adata, None)
    assert fit["n_clusters"] <= 6
    assert adata.var["peak_cluster"].value_counts(normalize=True).min() >= 0.01

    counts = np.array([adata.layers["mc"], adata.layers["cov"]])[..., adata.var["peak_cluster"].notna()]
    options = {"offsets": np.zeros(2), "learn_offsets": True, "rng": np.random.default_rng(0)}
    scores = []
    for two_level in (True, False):
        result = cluster_peaks(
            *counts[..., ::2], range(1, 11), two_level=two_level, min_share=0.01 * two_level, **options
        )
        scores.append(expectation(result.model.family(*counts[..., 1::2]), result.best.mixture)[0].mean())
    assert scores[0] > scores[1]
