import errno
import gc
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile

import anndata as ad
import mudata
import numpy as np
import pandas as pd
import pytest
import zarr
from containers import dense
from scipy import sparse

import methvar as mv
from methvar._data.modalities import mudata_defaults
from methvar.io.commit import working

pytestmark = pytest.mark.filterwarnings(
    "ignore:Writing zarr v2", "ignore:Consolidated metadata", "ignore:zarr v3", "ignore:This setting will be removed"
)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return mv.datasets.simulate_calls(tmp_path_factory.mktemp("calls"), n_cells=6, n_regions=20)


@pytest.fixture(scope="module")
def truth(files):
    return mv.io.read_calls(files.sheet, regions=files.regions)


@pytest.fixture
def out(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    monkeypatch.setattr("methvar.io.counting.to_zarr._ROOMY_ENTRIES", 0)
    monkeypatch.setattr("methvar.io.counting.to_zarr._CHUNK_ENTRIES", 50)
    return tmp_path / "counts.zarr"


@pytest.fixture
def read(files, out):
    return lambda **options: mv.io.read_calls(files.sheet, **{"regions": files.regions, "out": out} | options)


def assert_counts(adata, truth):
    expected = truth[adata.obs_names, adata.var_names]
    for name in ("mc", "cov"):
        np.testing.assert_array_equal(dense(adata.to_memory().layers[name]), expected.layers[name])


def count_files(store):
    return {path: path.stat().st_ino for path in store.glob("**/layers/cov/**/*") if path.is_file()}


def snapshots(out):
    gc.collect()
    return list(out.parent.rglob(".methvar-*"))


def test_narrow_counts_come_back_wide(read, out, truth):
    layers = read().layers
    assert zarr.open_group(out, mode="r")["layers/cov"].dtype == np.uint16
    assert layers["cov"].dtype == np.int32
    np.testing.assert_array_equal(layers["mc"] - layers["cov"], truth.layers["mc"] - truth.layers["cov"].astype(int))


@pytest.mark.parametrize("links", ["anywhere", "temporary", "nowhere"])
def test_anndata_can_save_back(read, out, truth, monkeypatch, links):
    link = os.link

    def limited_link(old, new):
        is_refused = links == "nowhere" or (links == "temporary" and out.parent / "tmp" not in new.parents)
        if is_refused and old.parent != new.parent:  # zarr links its own files
            raise OSError(errno.EXDEV, "No link")
        link(old, new)

    monkeypatch.setattr(os, "link", limited_link)
    adata = read()
    for turn in range(2):
        adata.obs["turn"] = turn
        adata.write_zarr(out)
    for found in (adata, read(), ad.read_zarr(out)):
        assert_counts(found, truth)
        assert (found.obs["turn"] == 1).all()
    mv.io.write_zarr(adata, out)
    assert_counts(read(), truth)
    del adata
    assert not snapshots(out)


@pytest.mark.parametrize("change", ["subset", "counts"])
def test_other_counts_that_anndata_saved_are_not_taken_for_the_files(read, out, truth, change):
    adata = read()
    if change == "subset":
        adata[[4, 1], 3:].copy().write_zarr(out)
        assert_counts(mv.io.read_zarr(out), truth)
    else:
        adata.layers["cov"] = adata.layers["cov"] * 2
        adata.write_zarr(out)
    with pytest.raises(ValueError, match="were changed"):
        read()


def test_a_save_that_breaks_off_leaves_a_copy(read, out, truth):
    adata = read()
    adata.uns["odd"] = object()
    with pytest.raises(Exception, match="No method registered"):
        adata.write_zarr(out)
    del adata
    assert not snapshots(out)
    with pytest.raises(ValueError, match="rescued"):
        mv.io.read_zarr(out)
    assert_counts(mv.io.read_zarr(next(out.parent.glob("*.rescued-*"))), truth)


@pytest.mark.parametrize("reason", ["read-only", "another process"])
def test_layers_without_links_read_the_store_until_it_changes(read, out, truth, monkeypatch, reason):
    if reason == "read-only":
        monkeypatch.setattr(os, "access", lambda *_: False)
    layer = read().layers["cov"]
    if reason == "another process":
        layer = pickle.loads(pickle.dumps(layer))
    assert not snapshots(out)
    np.testing.assert_array_equal(layer, truth.layers["cov"])
    shutil.rmtree(out)
    with pytest.raises(ValueError, match="replaced or removed"):
        layer.compute()


def test_a_cleaner_of_the_temporary_folder_takes_nothing(read, out, truth):
    adata = read()
    shutil.rmtree(tempfile.tempdir)
    adata.write_zarr(out)
    assert_counts(mv.io.read_zarr(out), truth)


def test_a_lost_link_never_reads_as_zeros(read, out, truth):
    adata = read()
    next(out.parent.glob(".methvar-*/files/layers/cov/**/*1")).unlink()
    assert_counts(adata, truth)
    shutil.rmtree(out / "layers")
    (out / ("zarr.json" if (out / "zarr.json").exists() else ".zattrs")).unlink()
    with pytest.raises(ValueError, match="replaced or removed"):
        adata.layers["cov"].compute()
    del adata
    gc.collect()
    assert not list(out.parent.glob("*.rescued-*"))


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_the_links_of_a_killed_job_are_removed(read, out):
    read()
    script = "import os, sys, methvar as mv; adata = mv.io.read_zarr(sys.argv[1]); os.kill(os.getpid(), 9)"
    subprocess.run([sys.executable, "-c", script, out], env=os.environ | {"TMPDIR": tempfile.tempdir}, check=False)
    assert snapshots(out)
    read()
    assert not snapshots(out)


@pytest.mark.parametrize("in_memory", [False, True])
def test_results_are_saved_beside_untouched_counts(read, out, truth, in_memory):
    adata = read().to_memory() if in_memory else read()
    before = count_files(out)
    for name in ("notes.txt", "layers/notes.txt"):
        (out / name).write_text("mine")
    adata.obs["dropped"] = 1
    mv.io.write_zarr(adata, out)
    del adata.obs["dropped"]
    mv.pp.qc(adata)
    adata.layers["unmethylated"] = adata.layers["cov"] - adata.layers["mc"]
    mv.io.write_zarr(adata, out)
    assert count_files(out) == before
    assert (out / "notes.txt").read_text() == (out / "layers/notes.txt").read_text() == "mine"
    for found in (read(), ad.read_zarr(out)):
        assert_counts(found, truth)
        pd.testing.assert_frame_equal(found.obs, adata.obs)
        np.testing.assert_array_equal(found.layers["unmethylated"], truth.layers["cov"] - truth.layers["mc"])
    del adata
    gc.collect()
    assert sorted(path.name for path in out.parent.iterdir()) == ["counts.zarr", "tmp"]


def doubled(adata):
    adata.layers["cov"] = adata.layers["cov"] * 2
    return adata


def swapped(adata):
    adata.layers["mc"], adata.layers["cov"] = adata.layers["cov"], adata.layers["mc"]
    return adata


def shuffled_names(adata):
    adata.obs = adata.obs[::-1]
    return adata


@pytest.mark.parametrize("change", [lambda a: a[1:], lambda a: a[:, ::-1], doubled, swapped, shuffled_names])
def test_other_counts_go_only_to_a_copy(read, out, truth, change):
    changed = change(read())
    with pytest.raises(ValueError, match="would replace the counts"):
        mv.io.write_zarr(changed, out)
    assert_counts(read(), truth)
    for _ in range(2):
        mv.io.write_zarr(changed, copy := out.with_name("copy.zarr"))
    assert_counts(mv.io.read_zarr(copy), changed.to_memory())
    for reopened in (mv.io.read_zarr(copy), mv.io.read_zarr(copy).to_memory()):
        with pytest.raises(ValueError, match="would replace the counts"):
            mv.io.write_zarr(reopened[1:].copy(), copy)


def test_jobs_do_not_replace_each_others_results(read, out):
    first, second = read(), read()
    first.obs["first"] = 1
    with working(out.with_name("counts.zarr.partial"), out), pytest.raises(ValueError, match="Another job"):
        mv.io.write_zarr(first, out)
    mv.io.write_zarr(first, out)
    with pytest.raises(ValueError, match="Other results were saved"):
        mv.io.write_zarr(second, out)
    first.uns["odd"] = object()
    with pytest.raises(Exception, match="No method registered"):
        mv.io.write_zarr(first, out)
    assert list(read().obs)[-1] == "first"


OPENERS = {
    "lazy": mv.io.read_zarr,
    "in memory": lambda store: mv.io.read_zarr(store).to_memory(),
    "anndata": ad.read_zarr,
}


@pytest.mark.parametrize("save", [mv.io.write_zarr, ad.AnnData.write_zarr])
@pytest.mark.parametrize("opener", OPENERS)
@pytest.mark.parametrize("column", ["new", "cov_CG"])
def test_results_saved_meanwhile_are_never_lost(read, out, save, opener, column):
    first, second = read(), OPENERS[opener](out)
    first.obs[column] = 1
    save(first, out)
    with pytest.raises(ValueError, match=f"would be lost: 'obs/{column}'"):
        mv.io.write_zarr(second, out)
    assert (mv.io.read_zarr(out).obs[column] == 1).all()


@pytest.mark.parametrize("opener", OPENERS)
def test_a_job_revises_its_own_results(read, out, opener):
    read()
    adata = OPENERS[opener](out)
    for turn in range(2):
        adata.obs["turn"] = turn
        mv.io.write_zarr(adata, out)
        adata = adata.copy()
    assert (read().obs["turn"] == 1).all()


def test_a_script_can_run_twice(read, out):
    for _ in range(2):
        adata = read(window=50_000, out=None)
        mv.pp.qc(adata, mod="50kb")
        mv.tl.fit(adata, mod="50kb")
        mv.io.write_zarr(adata, out)
    assert "mu" in mv.io.read_zarr(out)["50kb"].var


def test_other_folders_are_not_replaced(files, out, truth):
    with pytest.raises(ValueError, match="not a zarr store"):
        mv.io.write_zarr(truth, files.sheet.parent)
    ad.AnnData(np.ones(truth.shape)).write_zarr(out)
    with pytest.raises(ValueError, match="would be lost: 'X'"):
        mv.io.write_zarr(truth, out)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_foreign_store_keeps_all_its_parts(out, truth, zarr_format, monkeypatch):
    adata = ad.AnnData(truth.layers["mc"] / 2, truth.obs, truth.var)
    adata.layers.update({name: sparse.csr_matrix(truth.layers[name].astype(np.uint8)) for name in ("mc", "cov")})
    adata.raw = adata
    with ad.settings.override(zarr_write_format=zarr_format):
        adata.write_zarr(out)
    monkeypatch.setenv("HOME", str(out.parent))
    mv.io.write_zarr(mv.io.read_zarr("~/counts.zarr"), "~/counts.zarr")
    assert_counts(mv.io.read_zarr(out), truth)
    np.testing.assert_array_equal(ad.read_zarr(out).raw.X, adata.X)


def test_several_modalities(read, out):
    mdata, expected = read(window=50_000), read(window=50_000, out=None)
    before = count_files(out)
    mv.pp.qc(mdata, mod="50kb")
    mdata.obsm["X_both"] = np.ones((mdata.n_obs, 2))
    with pytest.raises(ValueError, match="lacks the store's modality"):
        mv.io.write_zarr(mdata["50kb"], out)
    mv.io.write_zarr(mdata, out)
    assert count_files(out) == before
    with mudata_defaults():
        read(window=50_000).write_zarr(out)
    found = read(window=50_000)
    assert "global_rate" in found["50kb"].obs
    assert "X_both" in found.obsm
    for name in expected.mod:
        assert_counts(found[name], expected[name])


def test_a_store_with_other_annotations_is_not_reused(read, files, out):
    regions = mv.io.read_regions(files.regions)
    read(regions=regions.assign(gene="Old"))
    for written_by_release in (False, True):
        if written_by_release:
            root = zarr.open_group(out, use_consolidated=False)
            root.attrs["methvar"] = {name: root.attrs["methvar"][name] for name in ("inputs", "format_version")}
            zarr.consolidate_metadata(out)
        assert (read(regions=regions.assign(gene="Old")).var["gene"] == "Old").all()
        for changed in (regions.assign(gene="New"), regions, regions.assign(gene="Old", strand="+")):
            with pytest.raises(ValueError, match="other annotations"):
                read(regions=changed)


def test_a_users_partial_folder_is_left_alone(read, out):
    (mine := out.with_name("counts.zarr.partial") / "staging" / "notes.txt").parent.mkdir(parents=True)
    mine.write_text("mine")
    with pytest.raises(ValueError, match="did not write"):
        read()
    assert mine.read_text() == "mine"


@pytest.mark.parametrize("axis", [0, 1])
def test_modalities_with_other_cells_stay_aligned(truth, out, axis):
    other = truth[:2].copy() if axis else truth.copy()
    other.var_names = other.var_names + "b" * (axis == 0)
    with mudata_defaults():
        mdata = mudata.MuData({"a": truth[2:].copy(), "b": other}, axis=axis)
        numbers = {name: number for number, name in enumerate(mdata.obs_names)}
        mdata.obsm["number"] = np.arange(6.0)[:, None]
        mv.io.write_zarr(mdata[::-1], out)
    found = mv.io.read_zarr(out)
    assert found.axis == axis
    assert found.obsm["number"].ravel().tolist() == [numbers[name] for name in found.obs_names]
    assert set(found.obs_names[found.obsmap["a"].ravel() > 0]) == set(truth.obs_names[2:])
    assert_counts(found["a"], truth)


@pytest.mark.filterwarnings("ignore:Running on a single-machine scheduler")  # as old releases of anndata write
def test_workers_read_the_links(read, out, truth):
    distributed = pytest.importorskip("distributed")
    adata = read()
    with distributed.Client(processes=False, n_workers=1, dashboard_address=None, protocol="inproc://"):
        adata.write_zarr(out)
        mv.io.write_zarr(adata, out)
        for found in (adata, read()):
            assert_counts(found, truth)
