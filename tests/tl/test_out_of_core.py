"""In memory, on disk and on a cluster, the tools give the same results."""

import os
import warnings

import anndata as ad
import dask.array as da
import numpy as np
import pytest
import zarr
from containers import from_counts, with_layout
from distributed import Client, LocalCluster

import methvar as mv
from methvar._data import lazy


def analyse(adata, **options):
    mv.pp.qc(adata)
    mv.pp.filter(adata, min_cov=2)
    mv.tl.fit(adata, **options)
    mv.tl.hvf(adata, n_top=100)
    mv.tl.embed(adata, n_comps=3, **options)
    mv.tl.diff(adata, "group", groups=["B"], reference="A", **options)
    return adata


def assert_same(found, expected):
    assert list(found.var_names) == list(expected.var_names)
    np.testing.assert_allclose(found.varm["fit_median"], expected.varm["fit_median"], atol=1e-5)
    np.testing.assert_allclose(found.varm["diff_prob"], expected.varm["diff_prob"], atol=1e-3)
    np.testing.assert_allclose(found.obsm["X_methvar"], expected.obsm["X_methvar"], atol=1e-2)


@pytest.fixture(scope="module")
def counts():
    adata = mv.datasets.simulate_groups()
    adata.obs["batch"] = np.arange(adata.n_obs) % 2
    for name in ("mc", "cov"):
        adata.layers[name][5:, 7] = 0
    return adata


@pytest.fixture(scope="module")
def expected(counts):
    return analyse(counts.copy())


@pytest.fixture(autouse=True)
def _several_pieces(monkeypatch):
    monkeypatch.setattr(lazy, "PIECE_ENTRIES", 2**14)


def saved(adata, path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the writers announce changes to their own defaults
        (adata.write_zarr if path.suffix == ".zarr" else adata.write_h5ad)(path)
    return path


@pytest.mark.parametrize("layout", ["dask", "csr", "csc"])
def test_from_zarr(counts, expected, tmp_path, layout):
    adata = analyse(mv.io.read_zarr(saved(with_layout(counts, layout), tmp_path / "counts.zarr")))
    assert isinstance(adata.layers["cov"], da.Array)
    assert_same(adata, expected)


@pytest.mark.parametrize("kind", ["zarr arrays", "backed sparse", "one lazy layer", "read_lazy h5ad", "read_lazy zarr"])
def test_other_lazy_containers(counts, tmp_path, kind):
    adata = counts.copy()
    if kind.startswith("read_lazy"):
        adata = ad.experimental.read_lazy(saved(adata, tmp_path / f"counts.{kind.split()[1]}"))
    elif kind == "one lazy layer":
        adata.layers["cov"] = da.from_array(adata.layers["cov"], (33, 70))
    else:
        layout, opened = ("csr", ad.io.sparse_dataset) if kind == "backed sparse" else ("dask", lambda array: array)
        layers = zarr.open_group(saved(with_layout(adata, layout), tmp_path / "counts.zarr"), mode="r")["layers"]
        adata.layers = {name: opened(layers[name]) for name in ("mc", "cov")}
    plain = counts.copy()
    for data in (adata, plain):
        mv.pp.qc(data)
        mv.pp.filter(data, subset=False)
        mv.tl.fit(data, batch_key="batch")
        mv.tl.hvf(data, n_top=10)
    np.testing.assert_allclose(adata.varm["fit_median"], plain.varm["fit_median"], atol=1e-5)
    assert mv.get.features(adata)["feature"].head(10).tolist() == mv.get.features(plain)["feature"].head(10).tolist()


def test_a_fit_reads_each_chunk_once(counts):
    reads = []

    def note(chunk, block_id=None):
        reads.append(block_id)
        return chunk

    cov = da.from_array(counts.layers["cov"], (30, 50)).map_blocks(note, meta=np.empty((0, 0), int))
    adata = from_counts(counts.layers["mc"], counts.layers["cov"])
    adata.layers["cov"] = cov
    mv.tl.fit(adata)
    assert sorted(reads) == list(np.ndindex(cov.numblocks))


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_on_two_worker_processes_one_of_which_dies(counts, tmp_path):
    options = {"cell_offset": True, "batch_key": "batch"}
    expected = analyse(counts.copy(), **options)
    adata, persisted = with_layout(counts, "dask"), with_layout(counts, "dask")
    parent = os.getpid()

    def die_once(chunk):  # defined here so that it is pickled by value
        assert os.getpid() != parent
        try:
            (tmp_path / "died").touch(exist_ok=False)
        except FileExistsError:
            return chunk
        os._exit(1)

    adata.layers["mc"] = adata.layers["mc"].map_blocks(die_once, meta=np.empty((0, 0), np.int32))
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster, Client(cluster):
        assert_same(analyse(adata, **options), expected)
        persisted.layers["cov"] = (persisted.layers["cov"] + 0).persist()
        mv.pp.filter(persisted, min_cov=2)
    assert (tmp_path / "died").exists()
    np.testing.assert_allclose(persisted.var["mean_rate"], expected.var["mean_rate"])
