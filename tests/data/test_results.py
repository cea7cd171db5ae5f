"""Every result has one record, and none outlives what it was computed from."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from containers import FORMATS, as_mudata, reloaded

import methvar as mv


def snapshot(adata):
    return {slot: set(getattr(adata, slot)) for slot in ("obs", "var", "obsm", "varm", "uns")}


@pytest.fixture(scope="module")
def analysed():
    adata = mv.datasets.simulate_cell_types(60, 120, n_types=3)
    mv.pp.qc(adata)
    mv.pp.filter(adata, subset=False)
    mv.tl.fit(adata)
    mv.tl.hvf(adata, n_top=30)
    mv.tl.embed(adata, n_comps=3)
    mv.tl.diff(adata, "cell_type", method="fisher")
    return adata


@pytest.fixture
def adata(analysed):
    return analysed.copy()


def test_each_record_names_its_tool_and_all_that_it_wrote(adata):
    blank = snapshot(mv.datasets.simulate_cell_types(60, 120, n_types=3))
    tools = set(adata.uns) - blank["uns"]
    assert {adata.uns[key]["tool"] for key in tools} == tools == {"qc", "filter", "fit", "hvf", "embed", "diff"}
    for slot in ("obs", "var", "obsm", "varm"):
        claimed = [name for key in tools for name in adata.uns[key]["wrote"].get(slot, ())]
        assert sorted(claimed) == sorted(set(getattr(adata, slot)) - blank[slot])


@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize(
    ("rules", "removed"),
    [({}, set()), ({"min_mean": 0.4, "max_mean": 0.6}, {"fit", "hvf"}), ({"min_cov": 3}, {"fit", "hvf", "diff"})],
)
def test_a_filter_removes_what_it_outdates(adata, rules, removed, file_format, tmp_path, caplog):
    adata = reloaded(adata, file_format, tmp_path)
    before = snapshot(adata)
    entries = {key: adata.uns[key]["wrote"] for key in removed}
    mv.pp.filter(adata, subset=False, **rules)
    assert before["uns"] - set(adata.uns) == removed
    for slot in ("var", "varm", "obsm"):
        expected = {name for wrote in entries.values() for name in wrote.get(slot, ())}
        assert before[slot] - set(getattr(adata, slot)) == expected
    assert caplog.text.count("Removed the results") == len(removed)


def test_a_named_result_is_kept_but_not_built_on(adata):
    mv.tl.fit(adata, key_added="all")
    mv.pp.filter(adata, min_mean=0.4, subset=False)
    assert adata.var["all_mu"].notna().any()
    with pytest.raises(ValueError, match=r"outdated: .*other rules\. Call `methvar\.tl\.fit` again"):
        mv.tl.hvf(adata, key="all", n_top=5)


def test_no_selection_outlives_its_fit(adata):
    joined = ad.concat([adata[:30], adata[30:]], merge="same")
    mv.tl.fit(adata, key_added="all")
    mv.tl.hvf(adata, key="all", n_top=5)
    for data in (adata, joined):
        assert "highly_variable" in data.var
        mv.pp.filter(data, min_mean=0.4, subset=False)
        assert not {"highly_variable", "hvf_rank"} & set(data.var)


def test_renamed_cells_outdate_nothing(adata):
    adata.obs_names = "plate1_" + adata.obs_names
    assert mv.pl.marker_heatmap(adata).has_data()
    mv.tl.fit(adata)
    assert "diff" in adata.uns


def test_a_column_of_levels_is_an_input(adata):
    adata.obs["cell_offset"] = adata.obs["rate"] = np.linspace(0.3, 0.6, adata.n_obs)
    with pytest.raises(ValueError, match="would replace 'cell_offset' in `obs`"):
        mv.tl.fit(adata, cell_offset="cell_offset")
    mv.tl.fit(adata, cell_offset="rate")
    adata.obs["rate"] = 0.5
    with pytest.raises(ValueError, match=r"`obs\['rate'\]` have changed"):
        mv.tl.hvf(adata, n_top=5)


def test_a_fit_on_chosen_features_does_not_follow_the_filter(adata):
    mv.tl.fit(adata, mask_var=np.arange(adata.n_vars) < 80)
    mv.pp.filter(adata, min_mean=0.4, subset=False)
    mv.tl.hvf(adata, n_top=5)
    assert adata.var["highly_variable"].sum() == 5


def test_results_of_other_cells_are_readable_until_a_new_fit(adata):
    part = adata[:40].copy()
    pd.testing.assert_frame_equal(mv.get.diff(part), mv.get.diff(adata))
    with pytest.raises(ValueError, match="computed from 60 cells, and there are 40"):
        mv.tl.hvf(part, n_top=5)
    mv.tl.fit(part)
    assert not {"diff", "hvf"} & set(part.uns)
    assert "X_methvar" in part.obsm


def test_reordered_cells_and_fewer_features_outdate_nothing(adata):
    part = adata[::-1, :100].copy()
    mv.tl.hvf(part, n_top=5)
    mv.tl.fit(part)
    assert "diff" in part.uns


def test_dropping_cells_removes_results_from_every_modality(adata):
    second = adata.copy()
    second.var_names = "second:" + second.var_names
    mdata = as_mudata(first=adata, second=second)
    mv.pp.filter_cells(mdata, mod="first", min_sites=int(adata.obs["n_sites"].median()))
    for part in mdata.mod.values():
        assert not {"fit", "hvf", "diff"} & set(part.uns)
        assert "highly_variable" not in part.var


def test_a_new_context_or_new_labels_outdate_results(adata):
    adata.var["context"] = "CH"
    with pytest.raises(ValueError, match=r"`var\['context'\]` has changed"):
        mv.tl.hvf(adata, n_top=5)
    adata.var["context"] = "CG"
    adata.obs["cell_type"] = np.roll(adata.obs["cell_type"], 1)
    with pytest.raises(ValueError, match=r"labels in `obs\['cell_type'\]` have changed"):
        mv.pl.marker_heatmap(adata)
    mv.tl.fit(adata)
    assert "diff" not in adata.uns


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: mv.tl.diff(a, "cell_type", key_added="fit"), r"results of `methvar\.tl\.fit`"),
        (lambda a: mv.tl.fit(a, key_added="filter"), r"results of `methvar\.pp\.filter`"),
        (lambda a: mv.tl.embed(a, key_added="lvf"), r"results of `methvar\.tl\.lvf`"),
        (lambda a: mv.tl.hvf(a, n_top=3, key_added="fit"), r"results of `methvar\.tl\.fit`"),
        (lambda a: mv.tl.embed(a, key_added="X_methvar"), r"'X_methvar' in `obsm`"),
        (lambda a: mv.tl.fit(a, key_added="neighbors"), "which methvar did not write"),
        (lambda a: mv.tl.fit(a, key_added="a/b"), "cannot be saved"),
        (lambda a: mv.tl.fit(a, key_added="."), "cannot be saved"),
        (lambda a: mv.tl.hvf(a, key="diff"), r"holds the results of `methvar\.tl\.diff`.*give the key 'fit'"),
        (lambda a: mv.get.features(a, key="typo"), r"no results in `uns\['typo'\]`"),
        (lambda a: mv.get.diff(a, key="fit"), r"holds the results of `methvar\.tl\.fit`"),
        (lambda a: mv.tl.fit(a, n_chains=2), "`n_chains` has no effect with `method='svi'`"),
        (lambda a: mv.tl.fit(a, method="mle", priors={"s_mu": 1}), "`priors` has no effect"),
        (lambda a: mv.tl.hvf(a, n_top=5, efdr=0.01), "`efdr` has no effect"),
        (lambda a: mv.tl.lvf(a, threshold=0, percentile=0.3), "`percentile` has no effect"),
        (lambda a: mv.tl.hvf(a, flavor="gaussian", key="other"), "`key` has no effect"),
    ],
)
def test_keys_and_options_that_cannot_apply_are_refused(adata, call, message):
    adata.uns["neighbors"] = {"params": {"n_neighbors": 15}}
    before = snapshot(adata)
    with pytest.raises(ValueError, match=message):
        call(adata)
    assert snapshot(adata) == before


def test_a_replaced_result_leaves_nothing_behind(adata):
    mv.tl.fit(adata, cell_offset=True)
    mv.tl.fit(adata)
    mv.tl.diff(adata, "cell_type")
    assert "cell_offset" not in adata.obs
    assert "diff_pvalue" not in adata.varm


def test_levels_from_a_column_are_not_reused():
    adata = mv.datasets.simulate_cell_types(60, 120)
    plain = adata[:, :60].copy()
    adata.obs["rate"] = np.linspace(0.1, 0.9, 60)
    mv.tl.fit(adata, cell_offset="rate")
    part = adata[:, :60].copy()
    for data in (part, plain):
        mv.tl.fit(data, cell_offset=True)
    pd.testing.assert_series_equal(part.obs["cell_offset"], plain.obs["cell_offset"])


def test_qc_and_the_filter_count_the_same_cells():
    adata = mv.datasets.simulate(30, 50, n_cpgs=6)
    mv.pp.filter(adata, min_cov=4, min_cells=1, subset=False)
    mv.pp.qc(adata)
    np.testing.assert_array_equal(adata.var["n_cells"], (adata.layers["cov"] >= 4).sum(axis=0))
    np.testing.assert_array_equal(adata.obs["total_cov"], adata.layers["cov"].sum(axis=1))


def test_a_view_leaves_its_parent_alone(adata):
    before = snapshot(adata)
    mv.pp.filter(adata[:, :100], min_cov=3, subset=False)
    assert snapshot(adata) == before
    assert adata.uns["filter"]["params"]["min_cov"] == 1


def test_lazy_tables_lose_outdated_columns_too(adata, tmp_path):
    reloaded(adata, "zarr", tmp_path)
    lazy = ad.experimental.read_lazy(tmp_path / "saved.zarr")
    mv.pp.filter(lazy, min_cov=3, subset=False)
    assert "highly_variable" not in lazy.var.columns


@pytest.mark.parametrize("tool", [mv.tl.fit, mv.tl.embed])
def test_merip_counts_are_not_taken_for_cells(tool):
    with pytest.raises(ValueError, match="MeRIP-seq"):
        tool(mv.datasets.simulate_peaks(n_peaks=50))
