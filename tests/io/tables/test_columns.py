"""Users' column names and values survive saving."""

from pathlib import Path

import pandas as pd
import pytest
from call_files import Call, regions_of, write_calls
from containers import reloaded

import methvar as mv
from methvar.io.tables.columns import safe_names

NAMES = [
    "a/b",
    "a_b",
    "a\\b",
    "a_b_2",
    ".",
    "..",
    "_index",
    "index",
    "Plate",
    "plate",
    ".zattrs",
    "zarr.json",
    "é" * 200,
]
NAMES += ["__x", "n_sites_CG", "unit", "profile_contrast", "ip_size"]
MARKS = {name: f"mark{at}" for at, name in enumerate(NAMES)}


def assert_kept(adata, axis, folder, marks=MARKS):
    for file_format in ("h5ad", "zarr"):
        frame = getattr(reloaded(adata, file_format, folder), axis)
        assert list(frame.columns) == list(getattr(adata, axis).columns)
        assert frame.columns.str.casefold().is_unique
        assert set(marks.values()) <= set(frame.iloc[0])
        assert (frame["a_b"].iloc[0], frame["plate"].iloc[0]) == (marks["a_b"], marks["plate"])


@pytest.fixture
def calls(tmp_path):
    return write_calls(tmp_path / "a", [Call("chr1", 5, 1, 0)])


def test_valid_names_keep_their_place():
    assert safe_names(["a/b", "a_b", "a_b_2", "X", "x", "", "n"], taken=["N"]) == [
        *("a_b_3", "a_b", "a_b_2", "X_2", "x", "column", "n_2")
    ]


def test_sheets_and_stores(tmp_path, calls):
    pd.DataFrame({"path": [calls], **MARKS}).to_csv(sheet := tmp_path / "cells.csv", index=False)
    store = mv.io.import_calls(sheet, tmp_path / "sites")
    for source, out in [(sheet, None), (store, tmp_path / "counts.zarr")]:
        adata = mv.io.read_calls(source, window=10, out=out)
        assert adata.obs["n_sites_CG"].tolist() == [1]
        assert_kept(adata, "obs", tmp_path)
    assert_kept(mv.tl.site_profile(store, regions_of(("chr1", 0, 10))), "obs", tmp_path)


def test_dataframes_with_repeated_names_and_odd_values(tmp_path, calls):
    marks = MARKS | {"": "blank", 7: "seven"}
    odd = {"day": pd.Timestamp(2020, 1, 2), "folder": Path("x"), "none": None, "text": pd.array(["t"], "string")}
    extra = pd.DataFrame({**marks, **odd, "bin": pd.cut([1], [0, 2])}, index=[0])
    extra = pd.concat([extra, pd.DataFrame({"plate": ["again"]})], axis=1)
    sheet, regions = extra.assign(path=calls), pd.concat([extra, regions_of(("chr1", 0, 10))], axis=1)
    adata = mv.io.read_calls(sheet.set_axis(pd.Index(["a"], name="plate")), regions=regions)
    for axis in ("obs", "var"):
        assert_kept(adata, axis, tmp_path, marks | {"second": "again", "folder": "x", "day": "2020-01-02 00:00:00"})
    with pytest.raises(ValueError, match="'path' more than once"):
        mv.io.read_calls(pd.concat([sheet, sheet["path"]], axis=1), window=10)


def test_regions_from_an_earlier_result_gain_no_columns(calls):
    first = mv.io.read_calls(calls, window=10)
    pd.testing.assert_frame_equal(mv.io.read_calls(calls, regions=first.var).var, first.var)


def test_tables(tmp_path):
    marks = {name: mark for name, mark in MARKS.items() if name != "unit"}
    table = {"Feature": ["chr1:1-5"], "Cell": "c", "cov": 2, "mc": 1, **marks, "Start": "early", "start": "late"}
    pd.DataFrame(table).to_csv(tmp_path / "long.csv", index=False)
    adata = mv.io.read_table(tmp_path / "long.csv", coordinates="bed")
    assert_kept(adata, "obs", tmp_path, marks | {"Start": "early"})
    assert adata.var[["start", "start_2"]].iloc[0].tolist() == [1, "late"]


def test_merip(tmp_path):
    place = {"chr": ["chr1"], "start": 1, "end": 9}
    pd.DataFrame({**place, **MARKS, "chrom": "other", "x_IP": 1, "x_input": 2}).to_csv(tmp_path / "m.csv", index=False)
    assert_kept(
        mv.io.read_merip(tmp_path / "m.csv", ip="x_IP", input="x_input"), "var", tmp_path, MARKS | {"chrom": "other"}
    )
    for name in ("ip.bed", "input.bed"):
        (tmp_path / name).write_text("chr1\t0\t5\n")
    sheet = pd.DataFrame({"ip": [tmp_path / "ip.bed"], "input": tmp_path / "input.bed", **MARKS})
    assert_kept(mv.io.count_merip(sheet, regions_of(("chr1", 0, 10))), "obs", tmp_path)
