import containers
import matplotlib.pyplot as plt
import numpy as np
import pytest
from drawn import dots, in_order

import methvar as mv
from methvar.pl import _heatmap


@pytest.fixture
def adata():
    adata = containers.from_counts(
        [[1, 0, 2], [0, 0, 0], [0, 4, 0], [3, 1, 0]], [[4, 0, 2], [0, 0, 0], [1, 8, 2], [3, 4, 0]]
    )
    adata.obs["plate"] = ["c", None, "_a$^$", "b"]
    adata.var["gene"] = ["Sox2", None, "Nanog"]
    return adata


def ticks(labels):
    return [label.get_text() for label in labels]


def test_qc_draws_the_stored_measures(adata):
    with pytest.raises(ValueError, match=r"pp\.qc"):
        mv.pl.qc(adata)
    mv.pp.qc(adata)
    _, ax = plt.subplots()
    assert mv.pl.qc(adata, ax=ax) is ax
    np.testing.assert_allclose(dots(ax), in_order([[6, 0.5], [11, 4 / 11], [7, 4 / 7]]))
    assert "1 without a value" in ax.get_title()
    grouped = mv.pl.qc(adata, groupby="plate")
    grouped.figure.canvas.draw()
    assert ticks(grouped.get_legend().get_texts()) == ["_a$^$", "b", "c", "unlabelled"]
    assert [bar.get_height() for bar in mv.pl.qc(adata, kind="features").patches] == [0, 0, 2, 1]


def test_qc_conversion(adata):
    with pytest.raises(ValueError, match="spike_in"):
        mv.pl.qc(mv.pp.qc(adata, copy=True), kind="conversion")
    adata.obs = adata.obs.assign(mc_CCC=1, cov_CCC=100)
    ax = mv.pl.qc(mv.pp.qc(adata, copy=True), kind="conversion")
    assert ax.collections[0].get_offsets()[:, 1].tolist() == [0.01] * 3


@pytest.mark.parametrize("layout", containers.LAYOUTS)
def test_heatmap_leaves_unobserved_entries_blank(adata, layout):
    ax = mv.pl.heatmap(containers.with_layout(adata, layout), features=["Nanog", "1"], groupby="plate")
    image = ax.images[0]
    np.testing.assert_array_equal(image.get_array().filled(np.nan), [[0, np.nan, 1], [0.5, 0.25, np.nan]])
    assert image.to_rgba(image.get_array())[..., 3].tolist() == [[1, 0, 1], [1, 1, 0]]
    assert (ticks(ax.get_yticklabels()), ticks(ax.get_xticklabels())) == (["Nanog", "1"], ["_a$^$", "b", "c"])


def test_heatmap_chooses_features(adata):
    assert ticks(mv.pl.heatmap(adata, n_top=1).get_yticklabels()) == ["Sox2"]
    adata.var["hvf_rank"] = [np.nan, 2, 1]
    assert ticks(mv.pl.heatmap(adata, n_top=1).get_yticklabels()) == ["Nanog"]
    assert sorted(ticks(mv.pl.heatmap(adata).get_yticklabels())) == ["1", "Nanog"]
    with pytest.raises(ValueError, match="'Oct4'"):
        mv.pl.heatmap(adata, features=["Oct4"])


def test_heatmap_samples_cells_but_keeps_rare_groups(monkeypatch):
    monkeypatch.setattr(_heatmap, "_MAX_CELLS", 10)
    adata = mv.datasets.simulate(n_cells=100, n_features=5)
    adata.obs["type"] = ["common"] * 99 + ["rare"]
    ax = mv.pl.heatmap(adata, groupby="type")
    assert (ax.get_xlabel(), ticks(ax.get_xticklabels())) == ("11 of 100 cells", ["common", "rare"])
