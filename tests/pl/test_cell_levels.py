"""Plots treat the cells' levels and batches as the tests do."""

import containers
import numpy as np
import pytest
from neurons import simulate_neurons
from scipy.special import expit

import methvar as mv


def counts(logits, context, sites=400):
    cov = np.full(logits.shape, sites)
    adata = containers.from_counts(np.random.default_rng(0).binomial(cov, expit(logits)), cov)
    adata.var["context"] = context
    return adata


def shifted(context):
    """Group B lies 1.6 logits above A, and 0.8 below that at the first five features."""
    in_b = np.arange(60) >= 30
    adata = counts(-3.5 + np.outer(in_b, 1.6 - 0.8 * (np.arange(100) < 5)), context)
    adata.obs["group"] = np.where(in_b, "B", "A")
    return adata


def heatmap_ratio(ax):
    rates = ax.images[0].get_array()
    return rates[:, 30:].mean() / rates[:, :30].mean()


def strip_ratio(ax):
    in_a, in_b = (cloud.get_offsets()[:, 1].mean() for cloud in ax.collections)
    return in_b / in_a


@pytest.mark.parametrize(("context", "cell_offset"), [("CH", None), ("CG", True)])
def test_lower_markers_are_drawn_lower(context, cell_offset):
    adata = shifted(context)
    mv.tl.diff(adata, "group", cell_offset=cell_offset, mu_tolerance=0.3)
    heatmap = mv.pl.marker_heatmap(adata, groups="B", direction="lower")
    assert heatmap_ratio(heatmap) == pytest.approx(np.exp(-0.8), abs=0.07)
    for strip in (mv.pl.feature_rates(adata, "0"), mv.pl.feature_rates(adata, "0", groupby="group")):
        assert strip_ratio(strip) == pytest.approx(np.exp(-0.8), abs=0.1)
    named = [heatmap.images[0].colorbar.ax.get_ylabel(), strip.get_ylabel(), mv.pl.ma(adata).get_xlabel()]
    assert all("net of cell level" in label for label in named)
    assert strip_ratio(mv.pl.feature_rates(adata, "0", cell_offset=False)) > 2


def test_a_test_of_raw_rates_is_drawn_raw():
    adata = shifted("CH")
    mv.tl.diff(adata, "group", cell_offset=False, key_added="raw")
    strip = mv.pl.feature_rates(adata, "0", key="raw")
    assert (strip_ratio(strip) > 2, strip.get_ylabel()) == (True, "Methylation rate")
    assert heatmap_ratio(mv.pl.marker_heatmap(adata, key="raw")) > 2
    assert strip_ratio(mv.pl.feature_rates(adata, "0", groupby="group")) < 0.6


@pytest.mark.parametrize("layout", ["dense", "csr", "dask"])
def test_heatmap_follows_the_context_or_the_option(layout):
    for context, cell_offset, ratio in [("CH", None, 1), ("CH", False, 4.4), ("CG", None, 4.4), ("CG", True, 1)]:
        adata = containers.with_layout(shifted(context), layout)
        ax = mv.pl.heatmap(adata, features=["50", "9"], groupby="group", cell_offset=cell_offset)
        assert heatmap_ratio(ax) == pytest.approx(ratio, rel=0.15)


def test_heatmap_follows_the_fit_behind_the_selection():
    adata = shifted("CG")
    mv.tl.fit(adata, cell_offset=True, key_added="net")
    mv.tl.lvf(adata, n_top=5, key="net", key_added="steady")
    ax = mv.pl.heatmap(adata, n_top=10, groupby="group", key="steady")
    assert (heatmap_ratio(ax), ax.get_ylabel()) == (pytest.approx(1, abs=0.1), "Least variable features")
    assert "net of cell level" in mv.pl.mean_overdispersion(adata, key="net").get_xlabel()


def test_batches_do_not_turn_a_marker_around():
    # B is lower on either plate, but lies mostly on the higher plate; C takes no part, and lies on the lower one.
    group, plate = np.repeat(["A", "B", "C"], 30), np.repeat([0, 1, 0, 1, 0], [24, 6, 6, 24, 30])
    logits = np.outer(2.0 * plate - 0.8 * (group == "B") + 4 * (group == "C"), np.arange(40) < 4) - 1
    adata = counts(logits, "CG")
    adata.obs["group"], adata.obs["plate"] = group, plate
    mv.tl.diff(adata, "group", groups="B", reference="A", batch_key="plate", mu_tolerance=0.3)
    ax = mv.pl.feature_rates(adata, "0", groups=["A", "B"])
    assert (strip_ratio(ax) < 0.85, ax.get_ylabel()) == (True, "Methylation rate,\nnet of batch")
    assert heatmap_ratio(mv.pl.marker_heatmap(adata, direction="lower")) > 1.15  # B is drawn first


def test_rna_gene_draws_the_rates_that_are_correlated():
    met, rna = simulate_neurons(100, 200, 0)
    _, raw = mv.pl.rna_gene(met, "Gene3", rna=rna, groupby="type", cell_offset=False)
    _, net = mv.pl.rna_gene(met, "Gene3", rna=rna, groupby="type")
    assert strip_ratio(raw) < 0.5
    assert strip_ratio(net) == pytest.approx(1, abs=0.2)
    assert "net of cell level" in net.get_ylabel()
