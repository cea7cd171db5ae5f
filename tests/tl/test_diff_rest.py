"""Against the rest, variability is compared within groups."""

import numpy as np
import pytest
from containers import with_layout
from many_groups import many_groups
from scipy.special import logit

import methvar as mv
from methvar.core.diff import summaries as diff_source


def variability_calls(adata):
    return adata.varm["diff_significant"][:, :, 1:].sum()


@pytest.mark.parametrize(
    ("simulation", "options"),
    [
        ({}, {}),
        ({}, {"groups": "type_2"}),
        ({}, {"method": "scmet"}),
        ({"n_types": 3, "n_batches": 2}, {"batch_key": "batch"}),
        ({"n_types": 3, "n_batches": 2, "batch_sd": 0.3}, {"replicate_key": "batch"}),
        ({"n_types": 3, "level_sd": 0.6}, {"cell_offset": True}),
    ],
)
def test_types_that_differ_in_their_means_alone_are_equally_variable(simulation, options):
    adata = mv.datasets.simulate_cell_types(600, 500, marker_share=0.4, **simulation)
    mv.tl.diff(adata, "cell_type", **options)
    assert adata.varm["diff_significant"][:, :, 0].sum(axis=0).min() > 60
    assert variability_calls(adata) <= 2
    # The markers' gamma is that of the other features, on both sides.
    for side in ("group", "reference"):
        gamma = logit(adata.varm[f"diff_{side}"][adata.var["marker"], :, 2])
        assert np.nanmean(gamma) == pytest.approx(-1.5, abs=0.2)
    assert mv.get.diff_summary(adata)["trend_shift"].abs().max() < 0.2


@pytest.mark.parametrize(
    ("sizes", "changing", "power"), [([200] * 3, 1, 0.65), ([150] * 8, None, 0.6), ([300, 150, 40, 10, 2, 1], 1, 0.65)]
)
def test_real_differences_in_variability_are_found_at_the_stated_error_rate(sizes, changing, power):
    adata, truth = many_groups(sizes, 1500, changing=changing)
    tested = list(range(changing or len(sizes)))
    mv.tl.diff(adata, "group", groups=tested)
    calls, effects = adata.varm["diff_significant"][:, :, 1], np.abs(truth[:, tested, 1])
    assert np.mean(effects[calls] <= np.log(1.5)) <= 0.06
    assert calls[effects > 1].mean() >= power


def test_many_tiny_groups_do_not_add_up_to_a_difference():
    adata, _ = many_groups([400] + [6] * 12, 1000, changing=0)
    mv.tl.diff(adata, "group", groups=0)
    assert variability_calls(adata) <= 3
    assert np.isfinite(adata.varm["diff_prob"][:, 0, 1]).all()


def test_markers_of_tiny_groups_do_not_look_more_variable():
    adata, truth = many_groups([400] + [8] * 15, 2000, changing=0)
    mv.tl.diff(adata, "group", groups=0)
    markers = np.abs(truth[:, 0, 0]) > 1e-6
    assert abs(adata.varm["diff_effect"][markers, 0, 1].mean()) < 0.05


@pytest.mark.parametrize("method", ["joint", "scmet"])
def test_a_rest_of_single_cells_has_a_mean_but_no_variability(method):
    adata, _ = many_groups([60] + [1] * 30, 200, changing=0)
    mv.tl.diff(adata, "group", groups=0, method=method)
    assert np.isfinite(adata.varm["diff_prob"][:, 0]).mean(axis=0).tolist() == [1, 0, 0]


@pytest.mark.parametrize("method", ["joint", "scmet"])
def test_the_mean_is_compared_with_that_of_all_other_cells(method):
    adata, _ = many_groups([100, 60, 30], 400)
    adata.obs["first"] = adata.obs["group"] == 0
    mv.tl.diff(adata, "group", groups=0, method=method)
    mv.tl.diff(adata, "first", groups="True", method=method, key_added="pooled")
    for name, atol in {"prob": 0.02, "effect": 0.05}.items():  # effects are resolved to 0.1
        np.testing.assert_allclose(adata.varm[f"diff_{name}"][..., 0], adata.varm[f"pooled_{name}"][..., 0], atol=atol)


@pytest.mark.parametrize("method", ["joint", "scmet"])
def test_blocks_of_features_give_the_same_answer(monkeypatch, method):
    adata = with_layout(many_groups([100] * 3, 700)[0], "csr")
    whole = mv.tl.diff(adata, "group", groups=0, method=method, copy=True)
    monkeypatch.setattr(diff_source, "SUMMARY_BYTES", 1)
    mv.tl.diff(adata, "group", groups=0, method=method)
    assert np.abs(adata.varm["diff_effect"] - whole.varm["diff_effect"]).mean(axis=0).max() < 0.1
    np.testing.assert_array_equal(adata.varm["diff_cells"], whole.varm["diff_cells"])
