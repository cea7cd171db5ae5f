import logging
import os
import shutil
import signal
import subprocess
import sys
import warnings
from types import SimpleNamespace

import anndata as ad
import mudata
import pandas as pd
import pytest
import zarr
from call_files import counts, edge_regions, expected, random_calls, write_calls

import methvar as mv
from methvar.io.calls import reader as _call_reader

CELLS = [random_calls(seed) for seed in range(12)]
REGIONS = edge_regions(CELLS[0])


@pytest.fixture
def paths(tmp_path):
    return [write_calls(tmp_path / "calls" / f"cell{at}", calls, gz=True) for at, calls in enumerate(CELLS)]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "counts.zarr"


@pytest.fixture
def opened(monkeypatch):
    read, paths = _call_reader.read_rows, []
    monkeypatch.setattr(_call_reader, "read_rows", lambda path, *a, **k: paths.append(path) or read(path, *a, **k))
    return paths


def assert_whole(adata):
    adata = adata.to_memory()
    assert [counts(adata, at) for at in range(adata.n_obs)] == [expected(calls, adata.var) for calls in CELLS]


def assert_unreadable(out):
    assert not out.exists()
    with pytest.raises(ValueError, match="incomplete"):
        mv.io.read_zarr(out)
    with pytest.raises((OSError, ValueError)):
        ad.read_zarr(f"{out}.partial")


def test_store_equals_memory(paths, out, monkeypatch, caplog):
    monkeypatch.setattr("methvar.io.counting.to_zarr._BLOCK_BYTES", 1000)
    monkeypatch.setattr("methvar.io.counting.to_zarr._CHUNK_ENTRIES", 50)
    sheet = pd.DataFrame({"path": paths, "donor": pd.Categorical(list("ab") * 6)})
    with caplog.at_level(logging.INFO, "methvar"):
        lazy = mv.io.read_calls(sheet, window=100, out=out)
    assert "will take about" in caplog.text
    assert min(lazy.layers["cov"].numblocks) > 1
    assert sorted(path.name for path in out.parent.glob("[!.]*")) == ["calls", "counts.zarr"]
    in_memory = mv.io.read_calls(sheet, window=100)
    for adata in (lazy, ad.read_zarr(out)):
        assert_whole(adata)
        pd.testing.assert_frame_equal(adata.obs, in_memory.obs, check_index_type=False)
        assert list(adata.var_names) == list(in_memory.var_names)


def test_several_modalities(paths, out):
    lazy = mv.io.read_calls(paths, regions=REGIONS, window=100, out=out)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        loaded = mudata.read_zarr(out)
    for mdata in (lazy, loaded):
        assert list(mdata.mod) == ["regions", "100bp"]
        for adata in mdata.mod.values():
            assert_whole(adata)


def test_resumes_after_a_bad_file(paths, out, opened):
    good = paths[9].read_bytes()
    paths[9].write_bytes(good[:-9])
    write_calls(paths[2].parent / "cell2", CELLS[2][:5], gz=True)
    with pytest.raises(ValueError, match="cell9"):
        mv.io.read_calls(paths, window=100, out=out)
    assert_unreadable(out)
    paths[9].write_bytes(good)
    write_calls(paths[2].parent / "cell2", CELLS[2], gz=True)
    opened.clear()
    assert_whole(mv.io.read_calls(paths, window=100, out=out))
    assert {paths[2], paths[9]} <= set(opened) <= {paths[2], *paths[9:]}


def test_other_options_or_damaged_rows_are_not_reused(paths, out):
    (bad := paths[0].with_name("bad.cov.gz")).write_bytes(b"")
    for options in ({"unit": "reads"}, {}):
        earlier = set(out.parent.glob("*.partial/cells/*/*"))
        with pytest.raises(ValueError, match="bad"):
            mv.io.read_calls([*paths, bad], window=100, out=out, **options)
    row = min(set(out.parent.glob("*.partial/cells/*/*")) - earlier)
    row.write_bytes(row.read_bytes()[:-2])
    with pytest.raises(ValueError, match="damaged"):
        mv.io.read_calls(paths, window=100, out=out)
    assert_unreadable(out)
    assert_whole(mv.io.read_calls(paths, window=100, out=out))


def test_existing_output_is_kept(paths, out, opened):
    mv.io.read_calls(paths, window=100, out=out)
    opened.clear()
    assert_whole(mv.io.read_calls(paths, window=100, out=out))
    assert not opened
    with pytest.raises(ValueError, match="exists, and was not made from"):
        mv.io.read_calls(paths, window=50, out=out)
    with pytest.raises(ValueError, match="not a zarr store"):
        mv.io.read_calls(paths, window=50, out=paths[0].parent)
    assert_whole(mv.io.read_zarr(out))
    zarr.open_group(out, use_consolidated=False).attrs["methvar"] = {"format_version": 2}
    with pytest.raises(ValueError, match="format version 2"):
        mv.io.read_zarr(out)


def test_full_disk_is_foreseen(paths, out, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100))
    with pytest.raises(ValueError, match="GB free"):
        mv.io.read_calls(paths, window=100, out=out)


KILLED_IMPORT = """
import os, signal, sys
import methvar as mv
from methvar.io.calls import reader as _call_reader

read = _call_reader.read_rows
def read_or_die(path, *args, **options):
    if path.name.startswith("cell7"):
        os.kill(os.getpid(), signal.SIGKILL)
    return read(path, *args, **options)
_call_reader.read_rows = read_or_die
mv.io.read_calls(sys.argv[1], window=100, out=sys.argv[2], n_jobs=1)
"""
needs_sigkill = pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")


@needs_sigkill
def test_resumes_after_a_kill(paths, out, opened):
    killed = subprocess.run([sys.executable, "-c", KILLED_IMPORT, paths[0].parent, out], check=False)
    assert killed.returncode == -signal.SIGKILL
    assert_unreadable(out)
    assert_whole(mv.io.read_calls(paths, window=100, out=out))
    assert set(opened) == set(paths[7:])


@needs_sigkill
@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_cluster_survives_a_killed_worker(paths, out, opened, tmp_path):
    distributed = pytest.importorskip("distributed")
    flag = tmp_path / "killed"

    def die_once():
        from methvar.io.calls import reader as _call_reader

        read = _call_reader.read_rows

        def read_or_die(path, *args, **options):
            if path.name.startswith("cell7") and not flag.exists():
                flag.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return read(path, *args, **options)

        _call_reader.read_rows = read_or_die

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": tmp_path, "silence_logs": 50}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        assert_whole(mv.io.read_calls(paths, regions=REGIONS))
        client.run(die_once)
        assert_whole(mv.io.read_calls(paths, window=100, out=out))
        paths[3].write_bytes(b"")
        with pytest.raises(ValueError, match=r"cell3.*truncated"):
            mv.io.read_calls(paths, window=100)
    assert flag.exists()
    assert not opened
