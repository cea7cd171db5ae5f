from functools import partial

import numpy as np
import pandas as pd
import pytest

import methvar as mv
from methvar._data.groups import as_labels, chosen_groups, labels


def test_labels_are_spelt_alike_whatever_their_type():
    found = as_labels(np.array([2.0, np.nan, "2", " ", 1.5, 2], object))
    assert found.astype(object).tolist() == ["2", np.nan, "2", np.nan, "1.5", "2"]
    assert list(as_labels([np.nan, np.nan]).categories) == []


def test_groups_are_chosen_by_name_or_all():
    assert chosen_groups(None, ["1", "b"]) == chosen_groups("all", ["1", "b"]) == ["1", "b"]
    assert chosen_groups(["b", 1.0, 1], ["1", "b"]) == ["b", "1"]
    assert chosen_groups("all", ["all", "b"]) == ["all"]
    with pytest.raises(ValueError, match="`groups` names 'c', but the groups are '1', 'b'"):
        chosen_groups(["b", "c"], ["1", "b"])


def test_every_function_with_groups_takes_all(tmp_path):
    adata = mv.datasets.simulate_groups(n_features=100)
    mv.tl.diff(adata, "group", groups="all", method="fisher")
    assert mv.get.diff(adata, group="all").equals(mv.get.diff(adata))
    assert mv.pl.marker_heatmap(adata, groups="all").has_data()
    assert len(mv.pl.feature_rates(adata, "feature_1", groups="all").get_xticks()) == 2

    files = mv.datasets.simulate_calls(tmp_path / "calls", n_cells=12, n_regions=20)
    store, options = mv.io.import_calls(files.sheet, tmp_path / "sites"), {"groupby": "cell_type", "groups": "all"}
    assert len(mv.io.write_bedgraph(store, tmp_path / "tracks", **options)) == 3
    assert mv.tl.variable_regions(store, **options).equals(mv.tl.variable_regions(store, groupby="cell_type"))
    assert mv.pl.locus(store, "chr1:1-9000", **options).has_data()


CELLS, RANDOM = np.arange(240), np.random.default_rng(0)


@pytest.mark.parametrize(
    "values",
    [
        CELLS % 12,
        np.where(CELLS, CELLS % 12 * 7.0 + 1001, np.nan),
        CELLS % 4 + 4.5,
        np.r_[np.arange(10), CELLS[10:] % 5 + 10],
        pd.Categorical(CELLS % 12 / 2),
    ],
    ids=["clusters", "plates as floats", "stages", "lone cells", "categorical"],
)
def test_numbers_can_be_labels(values):
    adata = mv.datasets.simulate(240, 5)
    adata.obs["x"] = values
    assert len(labels(adata, "obs", "x", argument="groupby", allow_missing=True).categories) == adata.obs["x"].nunique()


@pytest.mark.parametrize(
    "values",
    [RANDOM.random(240), CELLS % 12 / 2, RANDOM.poisson(300, 240), RANDOM.random(240).astype(object)],
    ids=["pseudotime", "ages as halves", "depth", "objects"],
)
@pytest.mark.parametrize(
    ("function", "argument"),
    [
        (mv.tl.diff, "groupby"),
        (partial(mv.tl.diff, groupby="group"), "batch_key"),
        (partial(mv.tl.diff, groupby="group"), "within"),
        (mv.tl.fit, "batch_key"),
        (mv.tl.embed, "batch_key"),
        (partial(mv.pl.feature_rates, feature="feature_0"), "groupby"),
    ],
)
def test_measurements_are_no_labels(values, function, argument):
    adata = mv.datasets.simulate_groups(120, 20)
    adata.obs["x"] = values
    with pytest.raises(ValueError, match=rf"`obs\['x'\]` \(from `{argument}`\) is continuous.*`design`"):
        function(adata, **{argument: "x"})


def test_whole_ages_are_groups_with_a_hint(caplog):
    adata = mv.datasets.simulate_study(n_cells=5, n_features=20)
    mv.tl.diff(adata, "age", method="fisher")
    assert "For a trend, give `design='~ age'`" in caplog.text
