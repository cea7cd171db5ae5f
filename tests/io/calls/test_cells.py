import numpy as np
import pandas as pd
import pytest

import methvar as mv
from methvar.io.calls.cells import lists_files, resolve_cells
from methvar.io.calls.reader import make_reader


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, rows):
    """Write rows of chromosome, position, M, U and optionally the context, in the layout that the name calls for."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = []
    for chrom, pos, m, u, bases in ((*row, "CGA")[:5] for row in rows):
        if "allc" in path.name:
            lines.append((chrom, pos, "+", bases, m, m + u, 1))
        elif "_report" in path.name:
            lines.append((chrom, pos, "+", m, u, "CG", bases))
        else:
            lines.append((chrom, pos, pos, 100 * m / (m + u), m, u))
    path.write_text("".join("\t".join(map(str, line)) + "\n" for line in lines))
    return path


def cells_of(folder, files):
    """Return the contexts of each cell's files. `files` are names, or map them to their chromosome."""
    chroms = files if isinstance(files, dict) else dict.fromkeys(files, "1")
    paths = [write(folder / name, [(chrom, 5, 1, 0)] if chrom else []) for name, chrom in chroms.items()]
    return {cell.name: [file.context for file in cell.files] for cell in resolve_cells(paths)[0]}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"A.chrchr1.CpG_report.txt": "chr1", "A.chrGL456210.1.CpG_report.txt": "GL456210.1"}, {"A": 2}),
        ({f"A.CpG_report.txt.chr{c}.CpG_report.txt": c for c in "1X"}, {"A": 2}),
        ({"allc_P_1_1.tsv": "1", "allc_P_1_Un_x.tsv": "chrUn_x", "allc_P_1_Y.tsv": None}, {"P_1": 3}),
        ({f"allc_P_{cell}_{c}.tsv": c for cell in "12" for c in "12"}, {"P_1": 2, "P_2": 2}),
        ({"allc_P_1.tsv": "1", "allc_P_2.tsv": "1"}, {"P_1": 1, "P_2": 1}),
        ({"allc_P_1.tsv": "1", "allc_P_2.tsv": "2", "allc_P_3.tsv": "1"}, {"P_1": 1, "P_2": 1, "P_3": 1}),
        ({"allc_A_1.tsv": "1", "allc_A_2.tsv": "2", "allc_B_1.tsv": "1", "allc_B_2.tsv": None}, {"A": 2, "B": 2}),
        ({"allc_B_1.tsv": "1", "allc_B_2.tsv": None}, {"B_1": 1, "B_2": 1}),
        (["A.christmas.cov", "A.chrome.cov"], {"A.christmas": 1, "A.chrome": 1}),
        ([f"A_S1_L00{n}_R1_001_val_1_bismark_bt2_pe.bismark.cov" for n in (1, 2)], {"A_S1": 2}),
        (["P_L001.cov", "P_L002.cov"], {"P_L001": 1, "P_L002": 1}),
        (["A_R1.cov", "A_R2.cov"], {"A_R1": 1, "A_R2": 1}),
        (
            [
                "A_R1_val_1_bismark_bt2_pe.bismark.cov",
                *(f"A_R{n}_val_{n}.fq.gz_unmapped_reads_{n}_bismark_bt2.bismark.cov" for n in (1, 2)),
            ],
            {"A": 3},
        ),
        (
            [f"c_{n}{part}.cov" for n in (1, 2) for part in ("", "_unmapped_reads_1", "_unmapped_reads_2")],
            {"c_1": 3, "c_2": 3},
        ),
    ],
)
def test_parts_of_a_cell_by_name(tmp_path, files, expected):
    assert {name: len(found) for name, found in cells_of(tmp_path, files).items()} == expected


PE, SE = "_bismark_bt2_pe", "_bismark_bt2"


@pytest.mark.parametrize(
    ("stems", "expected"),
    [
        ([f"A_R1_trimmed{PE}", *(f"A_R{n}_trimmed.fq.gz_unmapped_reads_{n}{SE}" for n in "12")], {"A": 3}),
        ([f"A_1.trim{PE}", *(f"A_{n}.trim.fastq.gz_unmapped_reads_{n}{SE}" for n in "12")], {"A": 3}),
        ([f"A_R1{PE}", f"A_R2.fastq.gz_unmapped_reads_2{SE}"], {"A": 2}),
        (["A_pe", *(f"A_unmapped_reads_{n}{SE}" for n in "12")], {"A": 3}),
        ([f"A_S1_L00{n}_R1_001_val_1{PE}.sorted.deduplicated" for n in "12"], {"A_S1": 2}),
        ([f"A_S1_L00{n}_R1_001_bismark_mm2" for n in "12"], {"A_S1": 2}),
        ([f"A_L00{n}_1_val_1{PE}" for n in "12"], {"A": 2}),
        ([f"c_{n}_val_1{part}" for n in "12" for part in (PE, ".fq.gz_unmapped_reads_1")], {"c_1": 2, "c_2": 2}),
        ([f"c_1{PE}", f"c_2{PE}", "c_2_unmapped_reads_2"], {"c_1": 1, "c_2": 2}),
    ],
)
def test_lanes_and_mates(tmp_path, stems, expected):
    cells = cells_of(tmp_path, [f"{stem}.bismark.cov" for stem in stems])
    assert {name: len(found) for name, found in cells.items()} == expected


@pytest.mark.parametrize(
    "stems",
    [
        ["ESC", "ESC_1_val_1"],
        ["ESC", "ESC_val_1", "ESC_1_val_1", "ESC_2_val_1"],
        ["A", "A_pe", "A_trimmed", "A_bismark_mm2", f"A{PE}.sorted"],
        [f"P_L00{lane}_{cell}_val_1" for lane, cell in ("11", "12", "21")],
        [f"P_S1_L001_R1_001{PE}.ACGT", f"P_S1_L002_R1_001{PE}.TTGA"],
        [f"{donor}_{well}" for donor in ("CG", "CH") for well in ("A1", "A2")] + ["JS_A1"],
    ],
)
def test_cells_in_one_file_keep_their_names(tmp_path, stems):
    assert cells_of(tmp_path, [f"{stem}.cov" for stem in stems]) == {stem: [None] for stem in stems}


@pytest.mark.parametrize(
    "stems", [["A_S1", "A_S1_L001", "A_S1_L002"], ["A", "A_1_val_1", "A_2_val_2"], ["A_CG", "A_CH", "A_JS"]]
)
def test_ambiguous_names_need_a_sheet(tmp_path, stems):
    with pytest.raises(ValueError, match="in a sample sheet"):
        cells_of(tmp_path, [f"{stem}.cov" for stem in stems])


def test_whole_cells_named_like_their_first_chromosome(tmp_path):
    files = {
        n: write(tmp_path / f"allc_cell_{n}.tsv", [(chrom, at, 1, 0) for chrom in (n, "X") for at in range(1, 400)])
        for n in ("1", "10")
    }
    with pytest.raises(ValueError, match="also holds 'X'"):
        mv.io.read_calls(tmp_path, window=1000)
    assert mv.io.read_calls(files, window=1000).n_obs == 2


def test_only_the_name_of_a_cell_adds_files_up(tmp_path, caplog):
    paths = [write(tmp_path / plate / "A1.cov", [("1", 5, 1, 0)]) for plate in ("p1", "p2")]
    sheet = pd.DataFrame({"cell": "A1", "path": paths})
    for column in ("sample", "name", "id", "barcode"):
        sheet.rename(columns={"cell": column}).assign(run=[1, 2]).to_csv("sheet.csv", index=False)
        with pytest.raises(ValueError, match="Add a column 'cell'"):
            resolve_cells("sheet.csv")
    with pytest.raises(ValueError, match="'body_part'"):
        resolve_cells(sheet.assign(body_part=["liver", "brain"]))
    lanes = [write(tmp_path / f"A_S1_L00{n}.cov", [("1", 5, 1, 0)]) for n in "12"]
    for files in ({"A1": paths}, sheet.assign(run_id=[1, 2]), pd.DataFrame({"sample": "A", "path": lanes})):
        assert len(resolve_cells(files)[0]) == 1
    assert "different folders" not in caplog.text
    resolve_cells(sheet)
    assert "different folders" in caplog.text


def test_stated_columns_among_other_tables(tmp_path):
    (tmp_path / "a.tsv").write_text("sample\tchr\tpos\tm\tn\ns1\tchr1\t5\t1\t2\n")
    adata = mv.io.read_calls("a.tsv", window=100, unit="reads", columns=["_", "chrom", "pos", "mc", "cov"])
    assert adata.layers["cov"].tolist() == [[2]]
    (tmp_path / "a.tsv").write_text("chr1\t5\t2\t1\n")
    (tmp_path / "peaks.bed").write_text("chr1\t100\t200\t5\n")
    with pytest.raises(ValueError, match=r"several kinds.*peaks\.bed"):
        mv.io.read_calls(tmp_path, window=100, columns=["chrom", "pos", "cov", "mc"])


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ([f"{s}/{c}_context.bismark.cov" for s in "AB" for c in ("CpG", "CHH")], {s: ["CG", "CHH"] for s in "AB"}),
        (["GpC_A.cov", "CpG_A.cov", "CpG_B.cov"], {"A": ["GpC", "CG"], "B": ["CG"]}),
        (["A_CG_rep1.cov", "A_CH_rep1.cov"], {"A_rep1": ["CG", "CH"]}),
        ([f"{s}_{c}.cov" for s in "AB" for c in ("cg", "ch")], {s: ["CG", "CH"] for s in "AB"}),
        (["mouse_ch.cov", "CH_12.cov", "a_cg_1.cov"], {"mouse_ch": [None], "CH_12": [None], "a_cg_1": [None]}),
        (["patient_CH.allc.tsv", "patient_AB.allc.tsv"], {"patient_CH": [None], "patient_AB": [None]}),
        (["CH/A.allc.tsv", "chh_ko.allc.tsv"], {"A": [None], "chh_ko": [None]}),
    ],
)
def test_contexts_in_names(tmp_path, files, expected):
    assert cells_of(tmp_path, files) == expected


def test_two_letters_that_may_be_initials(tmp_path):
    with pytest.raises(ValueError, match="two cells, or two contexts"):
        cells_of(tmp_path, ["line_cg.cov", "line_ch.cov"])
    adata = mv.io.read_calls({"a": "line_cg.cov", "b": "line_ch.cov"}, window=100)
    assert adata.layers["cov"].tolist() == [[1], [1]]


def test_reads_add_up_before_the_vote(tmp_path):
    first = write(tmp_path / "x.allc.tsv", [("1", 5, 1, 0), ("1", 150, 1, 0), ("1", 9, 1, 0, "CAT")])
    second = write(tmp_path / "y.allc.tsv", [("chr1", 5, 0, 3), ("chr1", 150, 0, 1), ("chr1", 9, 0, 2, "CAT")])
    sheet = pd.DataFrame({"cell": "A", "path": [first, second], "lane": [1, 2], "donor": [None, "d1"]})
    for files in ({"A": [first, second]}, sheet):
        adata = mv.io.read_calls(files, window=100)
        assert (adata.layers["mc"].tolist(), adata.layers["cov"].tolist()) == ([[0, 0]], [[1, 0]])
        assert adata.obs.loc["A", ["n_sites_CH", "mc_CH", "cov_CH"]].tolist() == [1, 0, 1]
    assert adata.obs["donor"].tolist() == ["d1"]
    assert "lane" not in adata.obs
    with pytest.raises(ValueError, match=r"'A' is listed twice.*'plate'"):
        mv.io.read_calls(sheet.assign(plate=[1, 2]), window=100)


def test_repeated_calls_are_never_added(tmp_path):
    rng = np.random.default_rng(0)
    lanes = [[("1", 10 * at + 1, int(m), 1) for at, m in enumerate(rng.integers(0, 3, 200))] for _ in range(2)]
    cov, other = write(tmp_path / "A.cov", lanes[0]), write(tmp_path / "B.cov", lanes[1])
    adata = mv.io.read_calls({"A": [cov, other]}, window=5000, unit="reads")
    assert adata.layers["mc"].item() == sum(row[2] for lane in lanes for row in lane)
    for name, rows in [("A.CpG_report.txt", lanes[0][:1]), ("renamed.CpG_report.txt", lanes[0][:150])]:
        with pytest.raises(ValueError, match="the same calls"):
            mv.io.read_calls({"A": [cov, write(tmp_path / name, rows)]}, window=5000)
    with pytest.raises(ValueError, match="the same calls"):
        cells_of(tmp_path, {"C.bismark.cov": "1", "C.chr1.CpG_report.txt": "1", "C.chr2.CpG_report.txt": "2"})


@pytest.mark.parametrize("names", [["n1", "n2", "n3"], ["01", "2", "3"], ["sample"]])
def test_table_of_allcools(tmp_path, names):
    for at in range(len(names)):
        write(tmp_path / "run" / f"allc_{at}.tsv", [("1", 5, at, 1)])
    table = tmp_path / "run" / "allc_table.tsv"
    table.write_text("".join(f"{name}\tallc_{at}.tsv\n" for at, name in enumerate(names)))
    assert lists_files(table)
    adata = mv.io.read_calls(table, window=100, unit="reads")
    assert dict(zip(adata.obs_names, adata.layers["mc"][:, 0], strict=True)) == {n: at for at, n in enumerate(names)}


@pytest.mark.parametrize("stray", ["chr1\t100\t200\t5\t.\n", "chrom\tstart\tn_cpgs\tscore\nchr1\t100\t9\t5\n"])
def test_stated_columns_do_not_make_a_cell_of_a_stray_table(tmp_path, stray):
    for name in "ab":
        (tmp_path / f"{name}.tsv").write_text(f"chr\tpos\t{name}_N\t{name}_X\nchr1\t5\t2\t1\n")
    (tmp_path / "empty.tsv").write_text("chr\tpos\tN\tX\n")
    columns = ["chrom", "pos", "cov", "mc"]
    assert len(resolve_cells(tmp_path, layout=make_reader(columns=columns).stated).cells) == 3
    (tmp_path / "peaks.tsv").write_text(stray)
    with pytest.raises(ValueError, match=r"several kinds.*peaks\.tsv"):
        mv.io.read_calls(tmp_path, window=100, columns=columns)


def test_a_sheet_is_decoded_once(tmp_path, caplog):
    write(tmp_path / "a.cov", [("1", 5, 1, 0)])
    (tmp_path / "sheet.csv").write_bytes("cell,path,donor,dose\nA,a.cov,Müller,1.50\n".encode("cp1252"))
    assert resolve_cells(tmp_path / "sheet.csv").obs_text == {"dose": {"A": "1.50"}}
    assert caplog.text.count("as cp1252") == 1
