import gzip
import shutil
import subprocess

import numpy as np
import pytest

import methvar as mv

# What MethSCAn 1.1.0 writes for the regions 1:10-20, 1:30-40 and 2:1-20.
OUTPUT = {
    "dense": {
        "methylated_sites.csv.gz": ',1:10-20,1:30-40,2:1-20\n007,2,0,0\n"b,2",0,1,0\n',
        "total_sites.csv.gz": ',1:10-20,1:30-40,2:1-20\n007,3,0,1\n"b,2",1,1,0\n',
    },
    "sparse": {
        "barcodes.tsv.gz": "007\nb,2",
        "features.tsv.gz": "1:10-21\n1:30-41\n2:1-21",
        "matrix.mtx.gz": "1 1  0.6667 3\n2 1 -0.25 0 1\n2 2  1 1\n1 3  0 1\n",
    },
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).write_bytes(b"".join(gzip.compress(line.encode()) for line in text.splitlines(keepends=True)))
    return folder


@pytest.mark.parametrize("form", OUTPUT)
def test_both_outputs_agree(form, tmp_path):
    adata = mv.io.read_methscan(write(tmp_path, OUTPUT[form]))
    assert adata.obs_names.tolist() == ["007", "b,2"]
    assert adata.var.loc["1:30-40"].tolist() == ["1", 29, 40, "CG", "sites"]
    assert adata.layers["mc"].tolist() == [[2, 0, 0], [0, 1, 0]]
    assert adata.layers["cov"].tolist() == [[3, 0, 1], [1, 1, 0]]


@pytest.mark.parametrize(
    ("form", "name", "old", "new", "message"),
    [
        ("dense", "total_sites.csv.gz", "3,0,1", "3,0", "line 2: there is not one count"),
        ("dense", "total_sites.csv.gz", "3,0,1", "3,,1", "blank counts"),
        ("dense", "total_sites.csv.gz", "3,0,1", "0.5,0,1", "corrupt"),
        ("dense", "total_sites.csv.gz", "007", "008", "do not belong together"),
        ("sparse", "matrix.mtx.gz", "2 2 ", "2 9 ", "line 3: .* out of range"),
        ("sparse", "matrix.mtx.gz", "2 2 ", "2 1 ", "line 3: .* duplicate of line 2"),
    ],
)
def test_damaged_output(form, name, old, new, message, tmp_path):
    write(tmp_path, OUTPUT[form] | {name: OUTPUT[form][name].replace(old, new)})
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        mv.io.read_methscan(tmp_path)


def test_truncated_missing_and_rounded_output(tmp_path):
    with pytest.raises(FileNotFoundError, match="methscan matrix"):
        mv.io.read_methscan(tmp_path)
    with pytest.warns(UserWarning, match="rounds its fractions"):
        mv.io.read_methscan(write(tmp_path, OUTPUT["sparse"] | {"matrix.mtx.gz": "1 1 0 0.5 20000\n"}))
    path = write(tmp_path, OUTPUT["dense"]) / "total_sites.csv.gz"
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match=r"total_sites\.csv\.gz is truncated"):
        mv.io.read_methscan(tmp_path)


@pytest.mark.skipif(not shutil.which("methscan"), reason="MethSCAn is not installed")
def test_coordinates_span_exactly_the_sites_that_methscan_counts(tmp_path):
    calls = np.random.default_rng(0).integers(-1, 2, (3, 120))  # by 0-based position; -1 is uncovered
    calls[:, [8, 9, 39, 40]] = 1
    for cell, row in enumerate(calls):
        lines = [f"1\t{at + 1}\t{at + 1}\t{100 * m}\t{m}\t{1 - m}\n" for at, m in enumerate(row) if m >= 0]
        (tmp_path / f"c{cell}.cov").write_text("".join(lines))
    (tmp_path / "r.bed").write_text("1\t10\t40\n1\t50\t90\n")
    for step in [
        "prepare c0.cov c1.cov c2.cov d",
        "smooth d",
        "matrix r.bed d dense",
        "matrix --sparse r.bed d sparse",
    ]:
        subprocess.run(["methscan", *step.split()], cwd=tmp_path, check=True, capture_output=True)
    for form in OUTPUT:
        adata = mv.io.read_methscan(tmp_path / form)
        assert adata.shape == (3, 2)
        for at, (start, end) in enumerate(adata.var[["start", "end"]].to_numpy()):
            np.testing.assert_array_equal(adata.layers["mc"][:, at], (calls[:, start:end] == 1).sum(axis=1))
            np.testing.assert_array_equal(adata.layers["cov"][:, at], (calls[:, start:end] >= 0).sum(axis=1))
