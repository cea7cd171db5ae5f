import numpy as np
import pandas as pd
import pytest
from containers import as_mudata

import methvar as mv


@pytest.fixture
def pair():
    """Return a MuData whose own `obs` has the labels, in another order, and its methylation with them in its `obs`."""
    adata = mv.datasets.simulate_cell_types(60, 120, n_types=2, n_batches=2)
    adata.obs["rate"] = np.linspace(0.3, 0.7, 60)
    bare, other = adata.copy(), mv.datasets.simulate(70, 10)
    other.obs_names = [*(f"other{at}" for at in range(10)), *adata.obs_names[::-1]]
    other.var_names = "other:" + other.var_names
    bare.obs = bare.obs[[]]
    mdata = as_mudata(other=other, met=bare)
    for name in ("cell_type", "batch", "rate"):
        mdata.obs[name] = adata.obs[name]
    return mdata, adata


def test_a_column_of_the_mudata_works_like_the_modalitys_own(pair):
    mdata, adata = pair
    for data, mod in (mdata, "met"), (adata, None):
        mv.pp.qc(data, mod=mod)
        mv.tl.fit(data, batch_key="batch", cell_offset="rate", mod=mod)
        mv.tl.embed(data, batch_key="batch", n_comps=2, mod=mod)
        mv.tl.diff(data, "cell_type", method="fisher", mod=mod)
        for plot in (mv.pl.qc, mv.pl.heatmap):
            assert plot(data, groupby="cell_type", mod=mod).has_data()
        assert mv.pl.marker_heatmap(data, mod=mod).has_data()
    pd.testing.assert_frame_equal(mdata["met"].var, adata.var)
    pd.testing.assert_frame_equal(mv.get.diff(mdata, mod="met"), mv.get.diff(adata))
    np.testing.assert_array_equal(mdata["met"].obsm["X_methvar"], adata.obsm["X_methvar"])
    assert "cell_type" not in mdata["met"].obs


def test_new_labels_in_the_mudata_outdate_a_test(pair):
    mdata, _ = pair
    mv.tl.diff(mdata, "cell_type", method="fisher", mod="met")
    mdata.obs["cell_type"] = np.roll(mdata.obs["cell_type"], 1)
    mv.tl.fit(mdata, mod="met")
    assert "diff" not in mdata["met"].uns


def test_the_modalitys_own_column_comes_first(pair):
    mdata, _ = pair
    mdata["met"].obs["cell_type"] = ["a", "b"] * 30
    mv.tl.diff(mdata, "cell_type", method="fisher", mod="met")
    assert list(mdata["met"].uns["diff"]["groups"]) == ["a", "b"]


def test_another_modalitys_totals_are_not_borrowed():
    adata = mv.datasets.simulate(20, 30)
    alone = mv.pp.qc(adata, copy=True).obs
    mdata = as_mudata(met=adata)
    mdata.obs[["n_sites_CG", "mc_CG", "cov_CG"]] = 7
    mv.pp.qc(mdata, mod="met")
    pd.testing.assert_frame_equal(mdata.mod["met"].obs, alone)
