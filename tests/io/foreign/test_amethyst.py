import h5py
import numpy as np
import pytest
from call_files import Call, counts, edge_regions, expected, random_calls, regions_of

import methvar as mv

CALLS = [random_calls(seed) for seed in range(3)]
REGIONS = edge_regions(CALLS[0])


def write(path, cells, *, old=False):
    order = ["chr", "pos", "c", "t"] if old else ["t", "c", "chr", "pos"]
    with h5py.File(path, "w") as file:
        for name, calls in cells.items():
            rows = [{"chr": c.chrom, "pos": c.pos + 1, "c": c.m, "t": c.u} for c in calls]
            fields = [(field, "S10" if field == "chr" else np.int32) for field in order]
            file[name if old else f"{name}/1"] = np.array([tuple(map(row.get, order)) for row in rows], fields)
    return path


@pytest.mark.parametrize("unit", ["sites", "reads"])
def test_both_layouts_and_repeated_barcodes(tmp_path, unit):
    first = write(tmp_path / "a.h5", {"CG/AA": CALLS[0], "CG/CC": CALLS[1][::-1]})
    second = write(tmp_path / "b.h5", {"CG/AA": CALLS[2]}, old=True)
    adata = mv.io.read_amethyst([first, second], regions=REGIONS, unit=unit)
    assert list(adata.obs_names) == ["a_AA", "CC", "b_AA"]
    assert [counts(adata, at) for at in range(3)] == [expected(calls, REGIONS, unit) for calls in CALLS]


def test_contexts(tmp_path):
    path = write(tmp_path / "a.h5", {"CG/AA": CALLS[0], "CG/CC": CALLS[1], "CH/AA": CALLS[2]})
    with pytest.warns(UserWarning, match="no calls in CH.*CC"):
        mdata = mv.io.read_amethyst(path, window=100, context=["CG", "CH"], out=tmp_path / "counts.zarr")
    assert counts(mdata["CH"]) == expected(CALLS[2], mdata["CH"].var)
    with pytest.raises(ValueError, match="no calls in the context GpC"):
        mv.io.read_amethyst(path, window=100, context="GpC")


def test_bad_files(tmp_path):
    path = write(tmp_path / "a.h5", {"CG/AA": [Call("chr1", 5, -1, 2)]})
    with pytest.raises(ValueError, match=r"a.h5, /CG/AA"):
        mv.io.read_amethyst(path, window=100)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(ValueError, match=r"a.h5 is not HDF5, or is truncated"):
        mv.io.read_amethyst(path, window=100)


def test_real_file(data_dir):
    path = data_dir / "formats" / "amethyst_h5" / "test.h5"
    with h5py.File(path) as file:
        calls = [Call(r["chr"].decode(), r["pos"] - 1, r["c"], r["t"]) for r in file["CHH/test/1"][()]]
    regions = regions_of(*[(c.chrom, c.pos + shift, c.pos + shift + 1) for c in calls for shift in (-1, 0, 1)])
    adata = mv.io.read_amethyst(path, regions=regions, context="CHH", unit="reads")
    assert counts(adata) == expected(calls, regions, "reads")


def test_cut_names(tmp_path):
    def read(names, **options):
        calls = [Call(name, pos, 1, 0) for at, name in enumerate(names) for pos in range(at + 2)]
        return mv.io.read_amethyst(write(tmp_path / "a.h5", {"CG/AA": calls}), **options)

    refseq, scaffolds = ["NC_007112.7", "NC_007113.7"], ["chr1", "scaffold_12", "scaffold_13"]
    adata = read(refseq, window=100, chrom_sizes=dict.fromkeys(refseq, 100))
    assert adata.layers["cov"].tolist() == [[2, 3]]
    for named in (None, scaffolds, scaffolds[:2]):
        with pytest.raises(ValueError, match=r"'scaffold_1' may be those of several"):
            read(scaffolds, window=100, chrom_sizes=named and dict.fromkeys(named, 100))
    for options in ({"chrom_sizes": {"1": 100}}, {"exclude_chroms": "scaffold_1"}):
        assert read(scaffolds, window=100, **options).layers["cov"].tolist() == [[2]]


@pytest.mark.parametrize(("barcode", "pct", "m", "start"), [("A", 50, 1, 9), ("A", 0.5, 1, 10), ("A+C+G", 0, 0, 10)])
def test_origin_follows_the_writer(tmp_path, barcode, pct, m, start):
    fields = [("chr", "S10"), ("pos", int), ("pct", float), ("t", int), ("c", int)]
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file[f"CG/{barcode}"] = np.array([("chr1", 10, pct, 1, m)], fields)
    assert mv.io.read_amethyst(tmp_path / "a.h5", window=1, unit="reads").var["start"].max() == start


def test_scalemethyl_sites_are_cpgs_of_its_genome(data_dir):
    folder = data_dir / "formats" / "scalemethyl"
    adata = mv.io.read_amethyst(folder / "S_cov.h5", window=1)
    assert adata.obs[["mc_CG", "n_sites_CG"]].to_numpy().tolist() == [[2477, 3140], [2522, 3131]]
    records = (text.split() for text in (folder / "genome.fa").read_text().split(">")[1:])
    genome = {name: "".join(lines) for name, *lines in records}
    sites = adata.var[np.asarray(adata.layers["cov"].sum(axis=0)).ravel() > 0]
    assert all("CG" in genome[chrom][max(at - 1, 0) : at + 2] for chrom, at in sites[["chrom", "start"]].to_numpy())
    assert {genome[chrom][at] for chrom, at in sites[["chrom", "start"]].to_numpy()} <= {"C", "G"}


def _coverage(folder, sites, kind="S10", **options):
    fields = [("chr", kind), ("pos", int), ("t", int), ("c", int)]
    with h5py.File(folder / "a.h5", "w") as file:
        file["CG/AA"] = np.array([(*site, 0, 1) for site in sites], fields)
    return counts(mv.io.read_amethyst(folder / "a.h5", unit="reads", **options))[1]


@pytest.mark.parametrize(("kind", "name"), [("S5", "chr11"), ("i4", 11)])
def test_names_that_are_not_cut(tmp_path, kind, name):
    regions = regions_of(("chr11", 0, 100), ("chr11_KI270721v1_random", 0, 100))
    assert _coverage(tmp_path, [(name, 5)], kind, regions=regions) == [1, 0]


def test_scaffolds_under_one_cut_name_are_excluded_together_or_refused(tmp_path):
    scaffolds = ["chrUn_GL000195v1", "chrUn_GL000220v1"]
    sites = [("chr1", 5), ("chr1", 5), (scaffolds[0], 50), (scaffolds[1], 9)]
    for options in ({"window": 100, "exclude_chroms": scaffolds[0]}, {"regions": regions_of((scaffolds[0], 0, 100))}):
        with pytest.raises(ValueError, match="'chrUn_GL00' may be those of several"):
            _coverage(tmp_path, sites, **options)
    for excluded in (scaffolds, "chrUn_GL00"):
        assert _coverage(tmp_path, sites, window=100, exclude_chroms=excluded) == [2]


def test_a_cut_name_that_returns_is_several_scaffolds(tmp_path):
    sites = [("scaffold_12", 5), ("chr1", 5), ("scaffold_13", 90)]
    with pytest.raises(ValueError, match="'scaffold_1' may be those of several"):
        _coverage(tmp_path, sites, window=100)
    assert _coverage(tmp_path, [*sites, ("chr1", 9)], window=100) == [2, 2]  # whole names return too


def test_windows_take_the_whole_name_that_regions_give(tmp_path):
    name = "chrUn_GL000195v1"
    path = write(tmp_path / "a.h5", {"CG/AA": [Call(name, 5, 1, 0)]})
    mdata = mv.io.read_amethyst(path, window=100, regions=regions_of((name, 0, 50)))
    for adata in mdata.mod.values():
        assert (list(adata.var["chrom"]), adata.layers["cov"].tolist()) == ([name], [[1]])
