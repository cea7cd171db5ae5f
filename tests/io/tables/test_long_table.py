import containers
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import methvar as mv
from methvar.io.tables import matrix as _matrix

TABLE = "Feature\tCell\ttotal_reads\tmet_reads\n1:11-20\t007\t10\t7\n1:11-20\tNA\t4\t0\nX:5-5\tNA\t3\t3\n"


def read(tmp_path, text, **options):
    (tmp_path / "t.tsv").write_text(text)
    return mv.io.read_table(tmp_path / "t.tsv", **options)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (TABLE, {}),
        ("Run 2 of 3\n" + TABLE.replace("\t", " "), {}),
        ("Counts per cell\n\n" + TABLE.replace("\t", ";").replace("Cell", "CELL"), {}),
        (
            "m,n,a,b\n7,10,007,1:11-20\n0,4,NA,1:11-20\n3,3,NA,X:5-5\n",
            {"feature": "b", "cell": "a", "mc": "m", "cov": "n"},
        ),
        ("007\t1:11-20\tCGI\t7\t10\t70\nNA\t1:11-20\tCGI\t0\t4\t0\nNA\tX:5-5\tIAP\t3\t3\t100\n", {}),
        (
            TABLE.split("\n", 1)[1],
            {role: f"column {at}" for at, role in enumerate(["feature", "cell", "cov", "mc"], 1)},
        ),
    ],
    ids=["scMET", "numbers in the title", "saved by hand", "named", "scNMT", "by position"],
)
def test_layouts(text, options, tmp_path):
    adata = read(tmp_path, text, **options)
    assert (adata.obs_names.tolist(), adata.var_names.tolist()) == (["007", "NA"], ["1:11-20", "X:5-5"])
    assert (adata.layers["mc"].tolist(), adata.layers["cov"].tolist()) == ([[7, 0], [0, 3]], [[10, 0], [4, 3]])
    assert adata.X is None
    assert "start" not in adata.var


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1:11-20\tNA\t0\t0", "feature '1:11-20' in cell 'NA' is a duplicate of line 3"),
        ("f\tc\t3\t4", "the methylated count, 4, exceeds the total, 3"),
        ("f\tc\t3\t-1", "'met_reads' is '-1'"),
        ("f\tc\t3\t0.5", "'met_reads' is '0.5'"),
        ("f\tc\tNaN\t0", "'total_reads' is 'NaN'"),
    ],
)
def test_bad_rows(row, message, tmp_path):
    with pytest.raises(ValueError, match=rf"t\.tsv, line 5: {message}"):
        read(tmp_path, f"{TABLE}{row}\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("f\tc\t10\t7\n", "has no header"),
        ("c\tf\tCGI\t3\t7\t30\n", "line 1: column 6 is not"),
        ("sample\tid\tanno\trate\tweight\nc\tf\tCGI\t30\t10\n", "rates cannot stand in"),
    ],
)
def test_ambiguous_tables_are_refused(text, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text)


def test_coordinates_need_a_stated_convention(tmp_path):
    var = read(tmp_path, TABLE, coordinates="1-based", context="CH").var
    assert var.to_numpy().tolist() == [["1", 10, 20, "CH"], ["X", 4, 5, "CH"]]
    assert read(tmp_path, TABLE.replace("5-5", "5-6"), coordinates="bed").var["start"].tolist() == [11, 5]
    with pytest.raises(ValueError, match="'X:5-5' is not a bed span"):
        read(tmp_path, TABLE, coordinates="bed")


@pytest.mark.parametrize("file_format", containers.FORMATS)
def test_constant_columns_annotate_their_axis(file_format, tmp_path):
    text = "id,cell,met,total,anno,stage,density,noise\n"
    text += "g,a,1,2,prom,E4,0.1,1\ng,a,2,3,body,E4,0.2,2\ng,b,0,1,prom,NA,0.1,3\n"
    adata = containers.reloaded(read(tmp_path, text), file_format, tmp_path)
    assert adata.var.T.to_dict("list") == {"prom:g": ["prom", 0.1], "body:g": ["body", 0.2]}
    assert adata.obs.columns.tolist() == ["stage"]
    assert adata.obs["stage"].dropna().to_dict() == {"a": "E4"}
    assert adata.layers["cov"].tolist() == [[2, 3], [1, 0]]


def test_large_empty_matrices_are_sparse(tmp_path, monkeypatch):
    monkeypatch.setattr(_matrix, "_DENSE_ENTRIES", 0)
    text = "Feature,Cell,total_reads,met_reads\n" + "".join(f"f{i},c{i},{i},{i // 2}\n" for i in range(9))
    adata = read(tmp_path, text)
    assert sparse.issparse(adata.layers["cov"])
    np.testing.assert_array_equal(adata.layers["mc"].toarray(), np.diag(np.arange(9) // 2))
    with pytest.raises(ValueError, match=r"line 11.*duplicate of line 2"):
        read(tmp_path, text + "f0,c0,0,0\n")


@pytest.mark.parametrize("layout", containers.LAYOUTS)
def test_round_trip(layout, tmp_path):
    adata = mv.datasets.simulate(n_cells=30, n_features=20)
    adata.obs_names = ["=1+1", 'a,"b"', "#3", *adata.obs_names[3:]]
    mv.io.write_table(containers.as_mudata(met=containers.with_layout(adata, layout)), tmp_path / "t.csv.gz", mod="met")
    written = pd.read_csv(tmp_path / "t.csv.gz")
    assert written.columns.tolist() == ["Feature", "Cell", "total_reads", "met_reads"]
    assert len(written) == np.count_nonzero(adata.layers["cov"])
    back = mv.io.read_table(tmp_path / "t.csv.gz")[adata.obs_names, adata.var_names]
    for name in ("mc", "cov"):
        np.testing.assert_array_equal(back.layers[name], adata.layers[name])


def test_a_failed_export_keeps_the_old_file(tmp_path):
    old = "Feature\tCell\ttotal_reads\tmet_reads\nf\tc\t2\t1\n"
    (tmp_path / "t.tsv").write_text(old)
    with pytest.raises(ValueError, match="cannot exceed"):
        mv.io.write_table(containers.from_counts([[2]], [[1]]), tmp_path / "t.tsv")
    assert [path.read_text() for path in tmp_path.iterdir()] == [old]


def test_real_embryo_table(data_dir):
    path = data_dir / "scbs_embryo_clark2017" / "region_counts.tsv.gz"
    adata, rows = mv.io.read_table(path), pd.read_csv(path, sep="\t")
    at = adata.obs_names.get_indexer(rows["cell"]), adata.var_names.get_indexer(rows["anno"] + ":" + rows["id"])
    assert adata.shape == (15, 73_894)
    np.testing.assert_array_equal(adata.layers["mc"][at], rows["met"])
    assert adata.layers["cov"].sum() == rows["total"].sum()


def test_a_row_of_totals_is_not_a_cell(tmp_path):
    text = "Feature,Cell,total_reads,met_reads\nf,c,3,1\ng,c,2,1\nTotal,all,{},2\n"
    (path := tmp_path / "counts.csv").write_text(text.format(4))
    assert mv.io.read_table(path).shape == (2, 3)
    path.write_text(text.format(5))
    with pytest.raises(ValueError, match="line 4: this is a row of totals"):
        mv.io.read_table(path)


@pytest.mark.parametrize("header", ["seqnames,start,end", "Chr,start,stop"])
def test_coordinates_on_one_chromosome(tmp_path, header):
    rows = "f1,c1,5,2,chr1,101,200,100\nf2,c1,5,2,chr1,301,400,100\n"
    adata = read(tmp_path, f"Feature,Cell,cov,mc,{header},width\n{rows}")
    assert adata.var["start"].tolist() == [100, 300]
    assert adata.obs.columns.empty
