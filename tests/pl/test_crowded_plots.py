"""Where marks outnumber pixels, the picture shows the mixture."""

import tracemalloc

import anndata as ad
import containers
import matplotlib.pyplot as plt
import numpy as np
import pytest
from drawn import pixels, shades
from matplotlib.colors import to_rgb
from scipy import sparse

import methvar as mv
from methvar.pl._common import palette


def test_a_heatmap_averages_the_features_that_share_a_pixel():
    cov = np.ones((20, 3000), int)
    adata = containers.from_counts(cov * (np.arange(3000) % 2), cov)
    ax = mv.pl.heatmap(adata, features=adata.var_names, ax=plt.subplots(figsize=(4, 3))[1])
    drawn = shades(pixels(ax, [0, 19], [0, 2999]), ax.images[0].cmap)
    assert 0.42 < drawn.min() <= drawn.max() < 0.58


def test_a_heatmap_loses_no_cell_between_its_pixels():
    cov = np.zeros((1000, 4), int)
    cov[::10] = 1
    ax = mv.pl.heatmap(containers.from_counts(cov, cov), ax=plt.subplots(figsize=(2, 2))[1])
    ax.figure.canvas.draw()
    assert ax.images[0].get_array().shape[1] <= ax.bbox.width
    assert ax.images[0].get_array().count() >= 4 * 100 * int(ax.bbox.width) // 1000


def test_a_heatmaps_sample_does_not_fall_in_with_the_order_of_cells():
    cov = np.ones((1999, 1), int)
    adata = containers.from_counts(cov * (np.arange(1999) % 2)[:, None], cov)
    assert mv.pl.heatmap(adata).images[0].get_array().mean() == pytest.approx(0.5, abs=0.05)


def test_no_group_of_cells_covers_another():
    rng = np.random.default_rng(0)
    cov = rng.integers(1000, 2000, (40_000, 1))
    adata = containers.from_counts((cov * rng.random(cov.shape)).astype(int), cov)
    adata.obs["plate"] = rng.choice(["a", "b"], len(cov), p=[0.7, 0.3])
    mv.pp.qc(adata)
    rgb = pixels(mv.pl.qc(adata, groupby="plate", ax=plt.subplots(figsize=(2, 1.5))[1]), [1100, 1900], [0.1, 0.9])
    first, second = (np.array(to_rgb(color)) for color in palette(2))
    share = (rgb.mean(axis=0) - first) @ (second - first) / np.sum((second - first) ** 2)
    assert share == pytest.approx(0.3, abs=0.05)


def test_empty_features_cost_no_dense_matrix():
    small = mv.datasets.simulate_rna(400, 20)
    wide = {name: sparse.csr_matrix(layer) for name, layer in small["met"].layers.items() if name}
    for layer in wide.values():
        layer.resize(400, 100_000)
    met = ad.AnnData(obs=small["met"].obs, var={"gene": np.tile(small["rna"].var_names, 5000)}, layers=wide)
    calls = [
        lambda: mv.pl.heatmap(met, n_top=100_000),
        lambda: mv.pl.feature_rates(met, "3", groupby="stage", cell_offset=True),
        lambda: mv.get.rna_link(met, rna=small["rna"]),
    ]
    for call in calls:
        tracemalloc.start()
        call()
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak < 4 * 400 * 100_000
