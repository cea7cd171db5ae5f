import pickle
import shutil
import warnings

import containers
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import methvar as mv
from methvar.io.foreign import mcds as _mcds


def dataset(cells=("a", "b", "c"), regions="bins", prefix=""):
    cov = np.random.default_rng(len(cells)).integers(0, 70_000, (len(cells), 5, 2))
    counts = np.stack([cov, cov // 3], axis=-1).astype(np.uint32)
    labels = {
        "cell": list(cells),
        regions: [f"r{i}" for i in range(5)],
        "mc_type": ["CHN", "CGN"],
        "count_type": ["cov", "mc"],
    }
    coords = {
        f"{regions}_chrom": (regions, np.array(["chr1"] * 3 + ["chrX"] * 2, object)),
        f"{regions}_{prefix}start": (regions, np.arange(5) * 100),
        f"{regions}_{prefix}end": (regions, np.arange(1, 6) * 100),
        "plate": ("cell", np.arange(len(cells))),
    }
    return xr.Dataset({f"{regions}_da": (list(labels), counts)}, coords=labels | coords)


def save(data, path, zarr_format=2):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about the specification of string types
        data.chunk(2).to_zarr(path, zarr_format=zarr_format)


def check(adata, counts):
    for name in ("mc", "cov"):
        np.testing.assert_array_equal(containers.dense(adata.layers[name]), counts.sel(count_type=name))


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_zarr_is_selected_by_label_and_joined(zarr_format, lazy, tmp_path, monkeypatch):
    monkeypatch.setattr(_mcds, "_BLOCK_ENTRIES", 8)
    parts = [dataset(), dataset(["d", "e"])]
    save(parts[0], tmp_path / "1.mcds" / "bins", zarr_format)
    save(parts[1].transpose().rename(cell="nucleus"), tmp_path / "2.mcds" / "bins", zarr_format)
    adata = mv.io.read_mcds(tmp_path / "*.mcds", lazy=lazy)
    assert hasattr(adata.layers["mc"], "compute") == lazy
    check(pickle.loads(pickle.dumps(adata)), xr.concat([part["bins_da"] for part in parts], "cell").sel(mc_type="CGN"))
    assert adata.obs["plate"].to_dict() == {"a": 0, "b": 1, "c": 2, "d": 0, "e": 1}
    expected = {"chrom": "chrX", "start": 300, "end": 400, "context": "CG", "unit": "reads"}
    assert adata.var.loc["r3"].to_dict() == expected


@pytest.mark.parametrize("strands", [["both"], ["+", "-"]])
def test_netcdf(strands, tmp_path):
    pytest.importorskip("h5netcdf")
    data = xr.merge([dataset(prefix="bin_"), dataset(regions="gene")], compat="override").expand_dims(
        strand_type=strands, axis=3
    )
    data.to_netcdf(tmp_path / "old.mcds", engine="h5netcdf")
    adata = mv.io.read_mcds(tmp_path / "old.mcds", regions="bins", context="CH")
    check(adata, data["bins_da"].sel(mc_type="CHN").sum("strand_type"))
    assert containers.reloaded(adata, "h5ad", tmp_path).var["start"].tolist() == [0, 100, 200, 300, 400]
    with pytest.raises(ValueError, match="has counts for 'bins', 'gene'"):
        mv.io.read_mcds(tmp_path / "old.mcds")


def test_refusals(tmp_path):
    save(dataset(), tmp_path / "a" / "bins")
    save(dataset(["z"]).isel(bins=[1, 0, 2, 3, 4]), tmp_path / "shuffled" / "bins")
    save(dataset().rename({"bins_da": "bins_da_CGN-hypo-score"}), tmp_path / "scores" / "bins")
    save(dataset() / 7, tmp_path / "rates" / "bins")
    (tmp_path / "text").write_text("not HDF5")
    for names, options, message in [
        (["a"], {"context": "GpC"}, "has 'CHN', 'CGN'"),
        (["a", "a"], {}, "occur twice"),
        (["a", "shuffled"], {}, "different regions"),
        (["scores"], {}, "holds no counts"),
        (["rates"], {}, "whole counts"),
        (["text"], {}, "cannot be read as an MCDS"),
    ]:
        with pytest.raises(ValueError, match=message):
            mv.io.read_mcds([tmp_path / name for name in names], **options)
    with pytest.raises(FileNotFoundError):
        mv.io.read_mcds(tmp_path / "absent")


@pytest.mark.parametrize("lazy", [False, True])
def test_saved_again_with_one_context(tmp_path, lazy):
    data = dataset().sel(mc_type="CGN")
    save(data, tmp_path / "one.mcds")
    check(mv.io.read_mcds(tmp_path / "one.mcds", lazy=lazy), data["bins_da"])
    with pytest.raises(ValueError, match="has 'CGN'"):
        mv.io.read_mcds(tmp_path / "one.mcds", context="CH")
    data.to_netcdf(tmp_path / "one.nc", engine="h5netcdf")
    check(mv.io.read_mcds(tmp_path / "one.nc", lazy=lazy), data["bins_da"])


def test_stores_of_allcools_equal_their_allc_files(data_dir, tmp_path):
    shutil.unpack_archive(data_dir / "formats" / "mcds" / "allcools_1.1.1.tar.gz", tmp_path, filter="data")
    stores = {"ds": "chrom10m", "ds_w": "gene", "one": "chrom10m", "one_w": "chrom10m", "oldnc": "bins", "oldz": "bins"}
    for name, regions in stores.items():
        for context in ["CG"] if name.startswith("one") else ["CG", "CH"]:
            adata = mv.io.read_mcds(tmp_path / f"{name}.mcds", regions=regions, context=context)
            for at, cell in enumerate(adata.obs_names):
                calls = pd.read_table(
                    tmp_path / f"{cell}.allc.tsv.gz", names=["chrom", "pos", 2, "bases", "mc", "cov", 6]
                )
                calls = calls[calls["bases"].str.match("CG" if context == "CG" else "C[ACT]")]
                expected = [
                    calls.loc[(calls["chrom"] == chrom) & calls["pos"].between(start + 1, end), ["mc", "cov"]]
                    .sum()
                    .tolist()
                    for chrom, start, end in adata.var[["chrom", "start", "end"]].to_numpy()
                ]
                assert np.column_stack([adata.layers["mc"][at], adata.layers["cov"][at]]).tolist() == expected
