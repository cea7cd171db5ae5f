import matplotlib.pyplot as plt
import numpy as np
import pytest
from drawn import dots, in_order

import methvar as mv
from methvar.pl._common import BLUE, RED


@pytest.fixture(scope="module")
def adata():
    adata = mv.datasets.simulate(100, 400, s_gamma=0.8)
    adata.var["gene"] = [f"Gene{index}" for index in range(400)]
    mv.tl.fit(adata)
    mv.tl.hvf(adata)
    mv.tl.lvf(adata)
    return adata


@pytest.mark.parametrize(("plot", "y"), [("mean_overdispersion", "gamma"), ("residual_overdispersion", "epsilon")])
def test_features_and_calls_are_drawn(adata, plot, y):
    _, ax = plt.subplots()
    assert getattr(mv.pl, plot)(adata, ax=ax) is ax
    for color, rows in {None: "mu > 0", RED: "highly_variable", BLUE: "lowly_variable"}.items():
        np.testing.assert_allclose(dots(ax, color), in_order(adata.var.query(rows)[["mu", y]]))


def test_the_trend_is_gamma_without_epsilon(adata):
    x, y = mv.pl.mean_overdispersion(adata).lines[0].get_data()
    odds = adata.var["gamma"] / (1 - adata.var["gamma"]) / np.exp(adata.var["epsilon"])
    np.testing.assert_allclose(np.interp(adata.var["mu"], x, y), odds / (1 + odds), atol=0.01)


def test_best_or_named_features_are_labelled(adata):
    shown = {text.get_text() for text in mv.pl.tail_probability(adata, key="lvf", labels=3).texts} - {""}
    assert shown == set(adata.var.nsmallest(3, "lvf_rank")["gene"])
    assert "Gene5" in {text.get_text() for text in mv.pl.tail_probability(adata, labels=["Gene5"]).texts}
    with pytest.raises(ValueError, match="'Gad1'"):
        mv.pl.tail_probability(adata, labels=["Gad1"])


def test_the_efdr_curve_passes_through_the_calls(adata):
    curve, _, chosen = mv.pl.efdr(adata).lines
    assert np.interp(chosen.get_xdata()[0], *curve.get_data()) == pytest.approx(adata.uns["hvf"]["efdr"])


def test_diagnostics(adata):
    assert len(mv.pl.convergence(adata).lines[0].get_xdata()) == adata.uns["fit"]["n_steps"]
    np.testing.assert_allclose(dots(mv.pl.estimated_vs_true(adata)), in_order(adata.var[["true_gamma", "gamma"]]))


@pytest.mark.parametrize(("plot", "step"), [("mean_overdispersion", "fit"), ("convergence", "fit"), ("efdr", "hvf")])
def test_a_missing_step_is_named(plot, step):
    with pytest.raises(ValueError, match=rf"methvar\.tl\.{step}"):
        getattr(mv.pl, plot)(mv.datasets.simulate(5, 5))
