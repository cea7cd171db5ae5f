import numpy as np
import pytest

import methvar as mv
from methvar._data.groups import as_labels, chosen_groups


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
