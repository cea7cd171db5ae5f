import numpy as np
import pytest
from containers import LAYOUTS, as_mudata, dense, from_counts, with_layout

import methvar as mv

#                 fine  sparse  shallow  high  low coverage
COV = np.array([[10, 10, 2, 10, 3], [10, 0, 2, 10, 3], [2, 0, 2, 10, 4], [10, 0, 2, 10, 1]])
MC = np.array([[5, 5, 1, 10, 1], [1, 0, 1, 10, 1], [2, 0, 1, 9, 1], [0, 0, 1, 10, 1]])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_rule_is_applied_and_counted(layout):
    adata = with_layout(from_counts(MC, COV), layout)
    mv.pp.filter(adata, min_cov=3)
    assert list(adata.var_names) == ["0", "3", "4"]
    assert (dense(adata.layers["cov"]) == COV[:, [0, 3, 4]]).all()
    assert adata.var["pass_filter"].tolist() == [True, False, True]
    assert adata.var["low_coverage"].tolist() == [False, False, True]
    assert adata.var["mean_rate"].iloc[0] == pytest.approx(0.2)
    counted = ["n_entries_censored", "n_dropped", "n_outside_mean", "n_low_coverage", "n_passed"]
    assert [adata.uns["filter"][name] for name in counted] == [6, 2, 1, 1, 2]


def test_every_entry_is_used_by_default():
    adata = from_counts(MC, COV)
    mv.pp.filter(adata, min_cells=1)
    assert adata.var["n_cells"].tolist() == [4, 1, 4, 4, 4]
    assert adata.uns["filter"]["n_entries_censored"] == 0


def test_other_contexts_have_no_bounds_and_subset_can_be_off():
    adata = from_counts(MC, COV)
    adata.var["context"] = "GpC"
    mv.pp.filter(adata, min_cov=3, subset=False)
    assert adata.var["pass_filter"].tolist() == [True, False, False, True, True]


def test_tools_treat_shallow_entries_as_unobserved():
    adata = mv.datasets.simulate(40, 100, n_cpgs=8)
    deep = adata.layers["cov"] >= 4
    by_hand = from_counts(adata.layers["mc"] * deep, adata.layers["cov"] * deep)
    mv.pp.filter(adata, min_cov=4, min_cells=1, min_mean=0, max_mean=1)
    np.testing.assert_allclose(*(mv.tl.fit(data, copy=True).var["gamma"] for data in (adata, by_hand)))


def test_mudata_stays_consistent():
    mdata = as_mudata(met=from_counts(MC, COV))
    assert mv.pp.filter(mdata, min_cov=3, mod="met", copy=True).n_vars == 3
    assert mdata.n_vars == 5
    with pytest.raises(ValueError, match="modalities: 'met'"):
        mv.pp.filter(mdata)
    with pytest.raises(ValueError, match="view of a MuData"):
        mv.pp.filter(mdata[:3], mod="met")


@pytest.mark.parametrize(
    ("options", "message"), [({"min_cov": 11}, "every feature"), ({"min_mean": 0.8}, "No feature")]
)
def test_removing_everything_is_refused(options, message):
    adata = from_counts(MC, COV)
    with pytest.raises(ValueError, match=message):
        mv.pp.filter(adata, **options)
    assert (adata.n_vars, list(adata.var), list(adata.uns)) == (5, [], [])
