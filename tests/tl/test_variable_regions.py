import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from planted import plant, recovery

import methvar as mv
from methvar.io.store import view as _store_view


@pytest.fixture(scope="module")
def planted():
    return plant(n_cells=120, length=1_500_000, n_regions=80, difference=0.75, rng=11)


@pytest.fixture(scope="module")
def store(planted, tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    return mv.io.import_calls(pd.DataFrame({"path": planted.write(folder), "type": planted.types}), folder / "sites")


@pytest.mark.parametrize("groupby", [None, "type"])
@pytest.mark.parametrize("widest_slice", [100_000, 10**8])
def test_planted_regions_are_recovered(store, planted, groupby, widest_slice, monkeypatch):
    monkeypatch.setattr(_store_view, "_WIDEST_SLICE", widest_slice)
    found = mv.tl.variable_regions(store, groupby=groupby)
    scores = recovery(found, planted.truth)
    assert scores["recall"] >= 0.9
    assert scores["precision"] >= 0.9
    assert scores["jaccard"] >= 0.75
    for _, regions in found.groupby("chrom"):
        assert (regions["start"].to_numpy()[1:] >= regions["end"].to_numpy()[:-1]).all()
    assert found.sort_values("score")["qvalue"].is_monotonic_decreasing


def test_effects_match_the_counts(store, tmp_path):
    found = mv.tl.variable_regions(store, groupby="type", groups=[0, 2], exclude_chroms="2").nlargest(10, "score")
    assert set(found["chrom"]) == {"chr1"}
    adata = mv.io.read_calls(store, regions=found)
    mc, cov = (pd.DataFrame(adata.layers[name]).groupby(adata.obs["type"].to_numpy()).sum() for name in ("mc", "cov"))
    difference = ((mc / cov).loc[0] - (mc / cov).loc[2]).to_numpy()
    assert found["highest"].tolist() == np.where(difference > 0, "0", "2").tolist()
    np.testing.assert_allclose(found["difference"], abs(difference), atol=0.15)
    np.testing.assert_allclose(found["sd"], found["difference"] / 2, rtol=1e-3)
    mv.io.write_bed(found, tmp_path / "found.bed")
    assert mv.io.read_regions(tmp_path / "found.bed").index.tolist() == found.index.tolist()


def test_threads_do_not_change_the_result(store):
    pd.testing.assert_frame_equal(*(mv.tl.variable_regions(store, n_jobs=n_jobs) for n_jobs in (1, 3)))


def test_labels_go_by_cell_name(store, planted):
    labels = pd.Series(planted.types, [f"cell{cell:05d}" for cell in range(120)])
    by_name = mv.tl.variable_regions(store, groupby=labels[:100].sample(frac=1, random_state=0))
    pd.testing.assert_frame_equal(by_name, mv.tl.variable_regions(store, groupby="type", cells=labels.index[:100]))


def test_shuffled_labels_give_no_calls(store, planted):
    rng = np.random.default_rng(0)
    found = [mv.tl.variable_regions(store, groupby=rng.permutation(planted.types)) for _ in range(10)]
    assert sum(len(regions) > 0 for regions in found) <= 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fdr": 5}, "`fdr`"),
        ({"widths": [50]}, "`widths`"),
        ({"widths": []}, "`widths`"),
        ({"groupby": "batch"}, "sample sheet"),
        ({"groupby": ["a", "b"]}, "120 cells"),
        ({"groupby": {"nobody": "a"}}, "nobody"),
        ({"groupby": "type", "groups": ["0"]}, "1 groups"),
        ({"groupby": "type", "groups": ["7"]}, "`groups`"),
        ({"cells": ["cell00000"]}, "needs 4"),
        ({"context": "GpC"}, "holds 'CG'"),
        ({"exclude_chroms": ["1", "2"]}, "leaves none"),
    ],
)
def test_bad_options(store, options, message):
    with pytest.raises(ValueError, match=message):
        mv.tl.variable_regions(store, **options)


def test_locus_of_a_planted_gene(store, planted):
    region = planted.truth.iloc[2]
    genes = pd.DataFrame(
        {"chrom": ["1"], "start": [region.start], "end": [region.end], "strand": ["-"], "gene": ["Sox2"]}
    )
    _, frame = plt.subplots()
    ax = mv.pl.locus(store, "Sox2", flank=500, groupby="type", regions=planted.truth, genes=genes, ax=frame)
    _, means, track = frame.child_axes
    assert (len(means.lines), len(ax.patches), track.texts[0].get_text()) == (3, 1, "Sox2")
    frame.figure.canvas.draw()
    for bad, message in [("chr9:1-5", "no site"), ("Sox2", "`region`"), ("chr1:0-9,000,000", "limit")]:
        with pytest.raises(ValueError, match=message):
            mv.pl.locus(store, bad)


def test_profile_plot_pools_groups(store, planted):
    profile = mv.tl.site_profile(store, planted.truth)
    assert profile.obs["profile_contrast"].mean() < -0.05
    ax, first = mv.pl.site_profile(profile, groupby="type"), profile[planted.types == 0]
    np.testing.assert_allclose(ax.lines[0].get_ydata(), first.layers["mc"].sum(0) / first.layers["cov"].sum(0))
    assert sum(len(lines.get_paths()) for lines in ax.collections) == 120


def test_real_bismark_cells(data_dir, tmp_path):
    store = mv.io.import_calls(str(data_dir / "formats/bismark_cov/AS-*"), tmp_path / "sites")
    assert len(mv.tl.variable_regions(store)) <= 5


def test_real_smallwood_cells(data_dir, tmp_path):
    calls = pd.read_csv(data_dir / "scbs_smallwood2014/cpg_calls.tsv.gz", sep="\t", dtype={"chr": str})
    for cell, rows in calls.assign(percent=100 * calls["met"], unmet=1 - calls["met"]).groupby("cell"):
        rows[["chr", "pos", "pos", "percent", "met", "unmet"]].to_csv(
            tmp_path / f"{cell}.cov", sep="\t", header=False, index=False
        )
    store = mv.io.import_calls(str(tmp_path / "*.cov"), tmp_path / "sites")
    culture = {cell: "2i" if "_2i" in cell else "serum" for cell in calls["cell"].unique()}
    found = mv.tl.variable_regions(store, groupby=culture)
    assert len(found) >= 3
    assert (found["lowest"] == "2i").all()


@pytest.mark.parametrize(("n_sites", "counts"), [(1, "100 1 0"), (3000, "100 1 0"), (3000, "50 1 1")])
def test_uninformative_cells_give_an_empty_table(n_sites, counts, tmp_path):
    for cell in range(4):
        (tmp_path / f"{cell}.cov").write_text(
            "".join(f"1 {50 * at} {50 * at} {counts}\n" for at in range(1, n_sites + 1))
        )
    store = mv.io.import_calls(tmp_path, tmp_path / "sites")
    for groupby in (None, list("aabb")):
        found = mv.tl.variable_regions(store, groupby=groupby)
        assert found.empty
        assert list(found)[:5] == ["chrom", "start", "end", "score", "qvalue"]


@pytest.mark.parametrize(("file", "name"), [("g.gtf", "SOX2"), ("g.gtf", "E1"), ("g.bed", "Sox2")])
def test_locus_finds_a_gene(store, tmp_path, file, name):
    (tmp_path / "g.gtf").write_text('chr1\tx\tgene\t5001\t7000\t.\t+\t.\tgene_id "E1"; gene_name "Sox2";\n')
    (tmp_path / "g.bed").write_text("chr1\t5000\t7000\tSox2\t0\t+\n")
    ax = mv.pl.locus(store, name, genes=tmp_path / file, flank=0)
    assert ax.get_xlim() == (5000, 7000)
    plt.close(ax.figure)
    with pytest.raises(ValueError, match=r"not among `genes` \('Sox2'"):
        mv.pl.locus(store, "Sox3", genes=tmp_path / file)
