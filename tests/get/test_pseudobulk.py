import numpy as np
import pandas as pd
import pytest
from containers import FORMATS, LAYOUTS, as_mudata, from_counts, reloaded, with_layout

import methvar as mv


@pytest.fixture
def adata():
    adata = mv.datasets.simulate_study(n_cells=6, n_features=20)
    adata.obs["type"] = ["L2/3", "L2/3", "Pv"] * 24
    adata.obs["depth"] = np.arange(72)
    return adata


@pytest.mark.parametrize("layout", LAYOUTS)
def test_sums_are_those_of_pandas(adata, layout):
    bulk = mv.get.pseudobulk(with_layout(adata, layout), ["donor", "type"])
    names = (adata.obs["donor"].astype(str) + "_" + adata.obs["type"]).to_numpy()
    for name, values in dict(adata.layers.items(), n_cells=adata.layers["cov"] > 0).items():
        np.testing.assert_array_equal(bulk.layers[name], pd.DataFrame(values).groupby(names).sum().loc[bulk.obs_names])
    assert list(bulk.obs) == ["age", "sex", "donor", "type", "n_cells"]
    assert bulk.obs.loc["donor_1_Pv"].tolist() == [10, "male", "donor_1", "Pv", 2]
    pd.testing.assert_frame_equal(bulk.var, adata.var)


@pytest.mark.parametrize("file_format", FORMATS)
def test_a_mudatas_column_serves_and_the_result_can_be_saved(adata, file_format, tmp_path):
    data = as_mudata(met=adata)
    data.obs["half"] = np.arange(72) // 36
    assert reloaded(mv.get.pseudobulk(data, "half", mod="met"), file_format, tmp_path).obs["half"].tolist() == [0, 1]


def test_sums_do_not_wrap_and_names_that_meet_stay_apart():
    adata = from_counts(*np.full((2, 5, 1), 2**31 - 1, np.int32))
    adata.obs["a"], adata.obs["b"] = ["x_y", "x_y", "x", "x", None], ["z", "z", "y_z", "y_z", "z"]
    with pytest.warns(UserWarning, match="1 cells lack a label"):
        bulk = mv.get.pseudobulk(adata, ["a", "b"])
    assert bulk.layers["cov"].ravel().tolist() == [2**32 - 2] * 2
    assert bulk.obs_names.is_unique
    assert bulk.obs["a"].tolist() == ["x", "x_y"]


@pytest.mark.parametrize(("groupby", "message"), [([], "is empty"), ("blank", "No cell has"), ("time", "continuous")])
def test_refusals(adata, groupby, message):
    adata.obs["blank"], adata.obs["time"] = "", np.linspace(0, 1, 72)
    with pytest.raises(ValueError, match=message):
        mv.get.pseudobulk(adata, groupby)
