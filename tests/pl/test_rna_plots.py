import numpy as np
import pytest
from drawn import dots

import methvar as mv
from methvar.pl._common import BLUE, GREY, RED


@pytest.fixture(scope="module")
def mdata():
    mdata = mv.datasets.simulate_rna(100, 400)
    mv.tl.fit(mdata, mod="met")
    mv.tl.rna_variability(mdata, mod="rna")
    mv.tl.embed(mdata, mod=["met", "rna"], n_comps=4)
    return mdata


def test_variance_explained_has_bars_for_each_modality(mdata):
    ax = mv.pl.variance_explained(mdata)
    heights = [bar.get_height() for bar in ax.patches]
    np.testing.assert_allclose(heights, 100 * mdata.uns["embed"]["modality_variance_ratio"].ravel())
    assert [text.get_text() for text in ax.get_legend().texts] == ["met", "rna"]
    with pytest.raises(ValueError, match=r"tl\.embed"):
        mv.pl.variance_explained(mdata, mod="met")


def test_rna_link_draws_the_table(mdata):
    table = mv.get.rna_link(mdata).dropna().set_index("gene")
    named = table.index[:2].tolist()
    ax = mv.pl.rna_link(mdata, labels=named)
    rest, both, rna_only = (dots(ax, color) for color in (GREY, RED, BLUE))
    drawn = np.vstack([rest, both, rna_only])
    assert sorted(map(tuple, drawn)) == sorted(zip(table["epsilon"], table["rna_epsilon"], strict=True))
    assert min(both[:, 1].min(), rna_only[:, 1].min()) >= table["rna_epsilon"].quantile(0.9)
    assert rna_only[:, 0].max() < 0 < both[:, 0].min()
    assert {text.get_text() for text in ax.texts} - {""} == set(named)
    with pytest.raises(ValueError, match=r"tl\.fit"):
        mv.pl.rna_link(mv.datasets.simulate_rna(10, 10))


def test_rna_gene_draws_each_groups_cells(mdata):
    met, rna = mdata["met"], mdata["rna"]
    top, bottom = mv.pl.rna_gene(met, "Gene7", rna=rna[::-1], groupby="stage")
    last = (met.obs["stage"] == "stage_3").to_numpy()
    mc, cov = met.layers["mc"][last, 7], met.layers["cov"][last, 7]
    np.testing.assert_allclose(bottom.collections[3].get_offsets()[:, 1], mc[cov > 0] / cov[cov > 0])
    expression = np.log1p(rna.X[:, 7] / rna.obs["rna_size_factor"])[last]
    np.testing.assert_allclose(top.collections[3].get_offsets()[:, 1], expression, rtol=1e-5)
    assert top.get_title() == "Gene7"
    assert [label.get_text() for label in bottom.get_xticklabels()] == list(met.obs["stage"].cat.categories)
    with pytest.raises(ValueError, match="not in both modalities"):
        mv.pl.rna_gene(mdata, "Sox2")
