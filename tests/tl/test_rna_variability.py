import dask.array as da
import numpy as np
import pytest
from containers import FORMATS, reloaded
from scipy import sparse

import methvar as mv


@pytest.fixture(scope="module")
def raw():
    return mv.datasets.simulate_rna(200, 1000, linked_share=0, rng=3)["rna"]


@pytest.fixture(scope="module")
def fitted(raw):
    return mv.tl.rna_variability(raw, min_mean=0, copy=True)


def test_recovers_the_truth_and_does_not_follow_the_mean(fitted):
    var, result = fitted.var.dropna(), fitted.uns["rna_variability"]
    assert result["converged"]
    assert result["s_gamma"] == pytest.approx(0.5, abs=0.05)
    assert var["rna_epsilon"].corr(var["true_epsilon"]) > 0.95
    assert np.log(var["rna_delta"]).corr(np.log(var["rna_mu"])) < -0.6
    assert abs(var["rna_epsilon"].corr(np.log(var["rna_mu"]))) < 0.05
    assert np.mean(abs(var["rna_delta"] - var["true_delta"]) < 1.96 * var["rna_delta_sd"]) > 0.92
    assert fitted.obs["rna_size_factor"].corr(fitted.obs["true_size_factor"]) > 0.99


def test_calls_keep_their_error_rate_and_leave_scanpy_alone(fitted):
    called = fitted.var[fitted.var["rna_highly_variable"]]
    assert len(called) > 50
    assert np.mean(called["true_epsilon"] < fitted.uns["rna_variability"]["threshold"]) < 0.17
    assert called["rna_rank"].max() == len(called)
    assert "highly_variable" not in fitted.var


def test_applies_the_papers_filter(raw):
    rna = raw.copy()
    rna.X[:, :4] = 0
    rna.X[:9, 0], rna.X[:10, 1], rna.X[:50, 2] = 100, 5, 4
    mv.tl.rna_variability(rna)
    assert rna.var["rna_epsilon"].notna().iloc[:4].tolist() == [False, True, False, False]


@pytest.mark.parametrize("convert", [sparse.csr_matrix, sparse.csc_matrix, np.float32, lambda x: da.from_array(x, 150)])
def test_layouts_agree(raw, fitted, convert):
    rna = raw.copy()
    rna.layers["counts"], rna.X = convert(rna.X), np.log1p(rna.X)
    mv.tl.rna_variability(rna, layer="counts", min_mean=0)
    np.testing.assert_allclose(rna.var["rna_epsilon"], fitted.var["rna_epsilon"], atol=1e-6)


@pytest.mark.parametrize("file_format", FORMATS)
def test_results_survive_saving(fitted, file_format, tmp_path):
    again = reloaded(fitted, file_format, tmp_path)
    np.testing.assert_array_equal(again.var["rna_epsilon"], fitted.var["rna_epsilon"])
    assert again.uns["rna_variability"]["converged"]


def test_given_size_factors_and_empty_cells(raw, fitted):
    rna = raw.copy()
    mv.tl.rna_variability(rna, size_factor_key="true_size_factor", min_mean=0, key_added="given")
    assert rna.var["given_rna_epsilon"].corr(fitted.var["rna_epsilon"]) > 0.995
    rna.X[0] = 0
    with pytest.warns(UserWarning, match=r"1 cells have no counts.*'cell_0'"):
        mv.tl.rna_variability(rna)
    without = mv.tl.rna_variability(raw[1:].copy(), copy=True)
    np.testing.assert_allclose(rna.var["rna_epsilon"], without.var["rna_epsilon"], atol=0.01)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (2.5, "does not hold counts: gene 'Gene2' is 2.5 in cell 'cell_1'"),
        (-1, "does not hold counts"),
        (np.nan, "does not hold counts"),
        (2e6, "'Gene2' exceed 1,000,000"),
    ],
)
def test_refuses_what_is_not_a_count(raw, value, message):
    rna = raw.copy()
    rna.X = rna.X.astype(float)
    rna.X[1, 2] = value
    with pytest.raises(ValueError, match=message):
        mv.tl.rna_variability(rna)
    assert not rna.uns


def test_shallow_counts_keep_their_genes(raw):
    rna = raw.copy()
    rna.X = np.random.default_rng(0).binomial(rna.X, 0.02)
    mv.tl.rna_variability(rna)
    assert rna.uns["rna_variability"]["params"]["min_mean"] == 1
    assert rna.var["rna_epsilon"].notna().tolist() == list((rna.X > 0).sum(axis=0) >= 10)
    with pytest.raises(ValueError, match=r"0 of 1,000 genes.*Lower these"):
        mv.tl.rna_variability(rna, min_mean=1000)
    with pytest.raises(ValueError, match="no layer 'counts'"):
        mv.tl.rna_variability(rna, layer="counts")
