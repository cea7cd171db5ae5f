import matplotlib.pyplot as plt
import numpy as np
import pytest
from containers import LAYOUTS, as_mudata, from_counts, with_layout
from neurons import simulate_neurons

import methvar as mv


def two_islands(covered, n_cells=3000):
    """Return one gene's two features, with rates of 0.2 on the left and 0.78 on the right, and an empty one."""
    rng, right = np.random.default_rng(0), np.arange(n_cells) % 2
    cov = 2 * (rng.random((n_cells, 3)) < [covered, covered, 0])
    adata = from_counts(rng.binomial(cov, 0.2 + 0.58 * right[:, None]), cov)
    adata.var_names, adata.var["gene"] = ["a", "b", "c"], ["Gad1", "Gad1", ""]
    adata.obs["side"], adata.obs["number"] = np.where(right, "right", "left"), np.arange(n_cells) / 2
    adata.obsm["X_umap"] = rng.uniform(-1, 1, (n_cells, 2)) + np.outer(right, [6, 0])
    return adata


@pytest.mark.parametrize("covered", [0.05, 0.25, 1])
@pytest.mark.parametrize("name", ["a", "Gad1"])
def test_a_difference_keeps_its_size_at_any_coverage(covered, name):
    adata = two_islands(covered)
    dots = mv.pl.umap(adata, name).collections[0]
    on_right, rates = dots.get_offsets()[:, 0] > 3, dots.get_array()
    assert len(rates) > 0.95 * adata.n_obs
    assert rates[on_right].mean() - rates[~on_right].mean() == pytest.approx(0.58, abs=0.08)
    assert dots.get_clim() == (0, 1)
    left, right = mv.pl.dotplot(adata, name, "side").collections[0].get_array()
    assert right - left == pytest.approx(0.58, abs=0.08)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_dots_are_the_means_of_covered_cells(layout):
    adata = two_islands(0.3, 60)
    ax = mv.pl.dotplot(with_layout(adata, layout), {"One": ["c", "b"], "Two": "Gad1"}, "side", groups=["right"])
    mc, cov = (adata.layers[name][1::2] for name in ("mc", "cov"))
    expected = [(mc[:, 1], cov[:, 1]), (mc.sum(axis=1), cov.sum(axis=1))]
    dots = ax.collections[0]
    np.testing.assert_allclose(dots.get_array(), [np.mean(y[n > 0] / n[n > 0]) for y, n in expected], atol=1e-6)
    assert dots.get_offsets().tolist() == [[1, 0], [2, 0]]
    assert dots.get_sizes()[0] < dots.get_sizes()[1]
    assert [label.get_text() for label in ax.get_xticklabels()] == ["c", "b", "Gad1 (2 features)"]


def test_an_island_without_coverage_is_grey():
    adata = two_islands(0.5, 200)
    adata.layers["mc"][::2] = adata.layers["cov"][::2] = 0
    coloured, grey = mv.pl.umap(adata, "a").collections
    assert coloured.get_offsets()[:, 0].min() > 3
    assert len(grey.get_offsets()) >= 100
    own = mv.pl.umap(adata, "a", n_neighbors=1).collections[0].get_array()
    assert sorted(own) == sorted(adata.layers["mc"][adata.layers["cov"][:, 0] > 0, 0] / 2)
    assert len(mv.pl.umap(adata, "c").collections[1].get_offsets()) == 200
    assert len(mv.pl.dotplot(adata, "c", "side").collections[0].get_offsets()) == 0


def test_annotations_and_cells_without_a_place():
    adata = two_islands(0.5, 40)
    adata.obsm["X_umap"][0], adata.obs.loc["1", "side"] = np.nan, None
    sides, numbers, feature = mv.pl.umap(adata, ["side", "number", "a"])
    assert [text.get_text() for text in sides.get_legend().get_texts()] == ["left", "right"]
    assert len(sides.collections[0].get_offsets()) == len(mv.pl.umap(adata).collections[0].get_offsets()) == 39
    assert numbers.collections[0].get_clim() == (0.5, 19.5)
    feature.figure.canvas.draw()


def test_a_mudata_lends_its_map():
    adata = two_islands(1, 200)
    mdata = as_mudata(other=adata[:, 2:].copy(), met=adata[:99:-1, :2].copy())
    mdata.obsm["X_umap"], mdata.obs["all"] = adata.obsm["X_umap"], "cell"
    del mdata["met"].obsm["X_umap"]
    dots = mv.pl.umap(mdata, "a", mod="met").collections[0]
    assert np.corrcoef(dots.get_offsets()[:, 0], dots.get_array())[0, 1] > 0.8
    assert len(mv.pl.umap(mdata, "all").collections[0].get_offsets()) == 200


def test_non_cg_rates_are_net_of_the_cells_levels():
    met, _ = simulate_neurons(100, 300, n_linked=0)
    net, raw = (mv.pl.dotplot(met, "Gene9", "type", cell_offset=on).collections[0].get_array() for on in (None, False))
    assert net[0] / net[1] == pytest.approx(1, abs=0.15)
    assert raw[0] / raw[1] > 2


def test_refusals_leave_no_figure():
    adata, figures = two_islands(1, 10), plt.get_fignums()
    for options, message in [
        ({"color": "Sst"}, "no feature is called 'Sst'"),
        ({"color": []}, "0 panels"),
        ({"color": "side", "n_neighbors": 3}, "no effect"),
    ]:
        with pytest.raises(ValueError, match=message):
            mv.pl.umap(adata, **options)
    with pytest.raises(ValueError, match="no features"):
        mv.pl.dotplot(adata, [], "side")
    del adata.obsm["X_umap"]
    with pytest.raises(ValueError, match=r"tl\.cluster"):
        mv.pl.umap(adata)
    assert plt.get_fignums() == figures
