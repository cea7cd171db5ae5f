import gzip
import random
import re

import pandas as pd
import pytest
from call_files import LABELLED, WRITERS, Call, counts, edge_regions, expected, random_calls, regions_of, write_calls

import methvar as mv

CALLS = random_calls(0)
REGIONS = edge_regions(CALLS)
MIXED = random_calls(1, contexts=("CGA", "CAG", "CCC", "CTA"))
WHOLE = regions_of(("chr1", 0, 1000))


@pytest.mark.parametrize("layout", WRITERS)
def test_every_layout(tmp_path, layout):
    for unit, gz in [("sites", False), ("reads", True)]:
        adata = mv.io.read_calls(write_calls(tmp_path / "cell", CALLS, layout, gz=gz), regions=REGIONS, unit=unit)
        assert counts(adata) == expected(CALLS, REGIONS, unit)
        assert list(adata.obs_names) == ["cell"]


@pytest.mark.parametrize("layout", LABELLED)
def test_contexts_and_totals(tmp_path, layout):
    kinds = {"CG": ["CG"], "CH": ["CHG", "CHH"], "CHG": ["CHG"], "CHH": ["CHH"]}
    path = write_calls(tmp_path / "cell", MIXED, layout)
    mdata = mv.io.read_calls(path, regions=REGIONS, context=list(kinds), unit="reads")
    for name, wanted in kinds.items():
        calls = [call for call in MIXED if call.kind in wanted]
        assert counts(mdata[name]) == expected(calls, REGIONS, "reads")
        totals = mdata["CG"].obs[[f"n_sites_{name}", f"mc_{name}", f"cov_{name}"]].iloc[0].tolist()
        assert totals == [len(calls), sum(c.m for c in calls), sum(c.n for c in calls)]
    if layout == "cgmap":  # it gives two bases only
        assert "mc_CCC" not in mdata.obs
    else:
        assert mdata.obs["mc_CCC"].item() == sum(c.m for c in MIXED if c.bases == "CCC")
    if not layout.startswith("biscuit"):
        with pytest.raises(ValueError, match="would pick out GpC"):
            mv.io.read_calls(path, regions=REGIONS, context="GpC")


def _share(n, rate):
    return round(int(n) * rate), int(n) - round(int(n) * rate)


# From a row's fields to chromosome, 0-based position, M, U, and whether it is a 5mC call at a CpG.
SAMPLES = {
    "bismark_cov": lambda f: (f[0], int(f[1]) - 1, f[4], f[5], True),
    "bismark_report": lambda f: (f[0], int(f[1]) - 1, f[3], f[4], f[5] == "CG"),
    "allc": lambda f: (f[0], int(f[1]) - 1, f[4], int(f[5]) - int(f[4]), f[3][:2] == "CG"),
    "methyldackel": lambda f: (f[0], f[1], f[4], f[5], True),
    "methylkit": lambda f: (f[1], int(f[2]) - 1, *_share(f[4], float(f[5]) / 100), True),
    "biscuit": lambda f: (f[0], f[1], *_share(f[4], float(f[3])), True),
    "bedmethyl": lambda f: (f[0], f[1], f[11], int(f[9]) - int(f[11]), f[3] != "h"),
    "cgmap": lambda f: (f[0], int(f[2]) - 1, f[6], int(f[7]) - int(f[6]), f[3] == "CG"),
    "scnmt_tsv": lambda f: (f[0], int(f[1]) - 1, f[2], f[3], True),
}


@pytest.mark.parametrize("folder", SAMPLES)
def test_real_files_match_an_independent_parse(data_dir, folder):
    paths = [path for path in (data_dir / "formats" / folder).iterdir() if path.suffix != ".sizes"]
    assert paths
    for path in paths:
        text = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        fields = (line.split() for line in text.decode().splitlines())
        rows = [SAMPLES[folder](f) for f in fields if f[1].isdigit() or f[2].isdigit()]
        context = "CG" if any(row[4] for row in rows) else "CH"
        calls = [Call(row[0], *map(int, row[1:4])) for row in rows if row[4] == (context == "CG")]
        regions = edge_regions([call for call in calls if call.n])
        for unit in ("sites", "reads"):
            adata = mv.io.read_calls(path, regions=regions, unit=unit, context=context)
            assert counts(adata) == expected(calls, regions, unit), path
        assert adata.obs[f"cov_{context}"].item() == sum(call.n for call in calls)


def _shuffled(text):
    lines = text.splitlines(keepends=True)
    random.Random(0).shuffle(lines)
    return "".join(lines)


@pytest.mark.parametrize(
    "change",
    [
        _shuffled,
        lambda text: text.replace("chr", ""),
        lambda text: text.replace("chr1", "1", 20),
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text,
        lambda text: "chr\tstart\tend\tpercent\tM\tU\n" + text,
        lambda text: "Plate 3, run 12 of 2024\n\ntrack type=bedGraph\n" + "# a remark\n" * 2000 + text,
        lambda text: text.replace("\nchr2", "\n\n# next\nchr2", 1) + "\n\n",
        lambda text: text.rstrip(),
        lambda text: text.replace("chr2", " chr2 "),
        lambda text: text.replace("\t", ","),
        lambda text: text.replace("\t", ";").replace(".", ","),
        lambda text: text.replace("\t", "  "),
        lambda text: text.replace("\n", "\t\n"),
        lambda text: text.replace("chr1", '"chr1"'),
        lambda text: text.replace("\t1\n", "\t1e+00\n"),
    ],
)
def test_files_as_people_save_them(tmp_path, change):
    path = write_calls(tmp_path / "cell", CALLS)
    path.write_bytes(change(path.read_text()).encode())
    assert counts(mv.io.read_calls(path, regions=REGIONS)) == expected(CALLS, REGIONS)


@pytest.mark.parametrize(
    "row",
    [
        "chr1\t9",
        "chr1\t9\t9\t0\t-1\t2",
        "chr1\t9\t9\t0\t0.5\t2",
        "chr1\t0\t0\t0\t0\t2",
        "chr1\t9\t10\t0\t0\t2",
        "chr1\t9\t9\t0\t0\t2\t9\t9",
        "chr1\tx\t9\t0\t0\t2",
        "chr1\t9\t9\t0\t0\t2.000",
        "\t9\t9\t0\t0\t2",
        "chr1\t9\t9\t100\t1\t2",
        "chr1\t9\t9\t1\t1\t0",
        "#N/A\t9\t9\t100\t1\t0",
    ],
)
def test_bad_row_is_named_by_its_line(tmp_path, row):
    path = write_calls(tmp_path / "cell", CALLS)
    path.write_text(f"track name=x\n{path.read_text()}\n{row}")
    with pytest.raises(ValueError, match=rf"cell.bismark.cov, line {len(CALLS) + 3}:"):
        mv.io.read_calls(path, window=100)


@pytest.mark.parametrize("damage", [lambda b: b[:-3], lambda b: b[:40], lambda b: b"", lambda b: b[:-9] + bytes(9)])
@pytest.mark.parametrize("repeats", [1, 300])
def test_damaged_gzip(tmp_path, damage, repeats):
    path = write_calls(tmp_path / "cell", CALLS * repeats, gz=True)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=r"cell.bismark.cov.gz is truncated or corrupt"):
        mv.io.read_calls(tmp_path, window=100)


def test_bgzip_cut_between_blocks(tmp_path):
    pysam = pytest.importorskip("pysam")
    path = tmp_path / "cell.allc.tsv.gz"
    pysam.tabix_compress(str(write_calls(tmp_path / "plain", CALLS, "allc")), str(path))
    assert counts(mv.io.read_calls(path, regions=REGIONS)) == expected(CALLS, REGIONS)
    path.write_bytes(path.read_bytes()[:-28])
    with pytest.raises(ValueError, match="truncated"):
        mv.io.read_calls(path, regions=REGIONS)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("track type=bedGraph\nchr1\t9\t10\t33.3\n", "no counts"),
        ("chr\tpos\trate\n1\t9\t1\n", "no counts"),
        ("chr1\t9\t10\t100\t1\t0\n", "ambiguous coordinates"),
        ("chr1\t9\t9\t50\t2\t4\nchr1\t19\t19\t100\t1\t1\n", "column 6 holds the total"),
        ("chr1\t9\t9\t0.5\t2\t4\nchr1\t19\t19\t1\t1\t1\n", "column 6 holds the total"),
        ("chr1\t9\t9\t25\t3\t1\nchr1\t19\t19\t100\t0\t1\n", "column 6 holds the methylated"),
        ("chr1\t9\t9\t25\t4\t1\nchr1\t19\t19\t100\t1\t1\n", "column 5 holds the total"),
        ("chr1\t9\t10\t0\t1\nchr1\t19\t20\t1\t0\n", "line 2"),
        ("1\t90\t0\t1\t0\n" * 40 + "1\t190\t100\t0\t1\n", "ambiguous: it fits premethyst .* and scnmt"),
        ("#N/A\t9\t9\t100\t1\t0\nchr1\t19\t19\t100\t1\t0\n", "line 1"),
        ("chr1\t9\t9\t100\t1\t0\n\0\0\0", "corrupt"),
        ("chr1\t9\t9\tCG\t1\t1\n", "no known format"),
        ("c.9\tchr1\t9\tF\t4\t0.25\t0.75\n", "line 1"),
        ("chr1\t9\t10\t.\t2\t+\t9\t10\t0,0,0\t2\t0.5\n", "line 1"),
        ("chr1\t9\t10\tm,h,C\t1\t.\t9\t10\t255,0,0\t1 100.00 1 0 0 0 3 0 0\n", "duplex"),
        ("chr\tpos\tmet_reads\tnonmet_reads\trate\n1\t9\t1\t0\t1\nTotal\t9\t1\t0\t1\n", "rows of totals"),
        ("1\t9\t9\t100\t1\t0\nNA\t19\t19\t100\t1\t0\n", "'NA' for a chromosome"),
        ("7\t90\t1\t1\n7\t95\t1\t0\n", "format='dss'"),
        ("chr1\t9\t+\tCGA\t3\t2\t1\n", "line 1"),
        ("chr1\t9\t10\t1.0\t1\t0.5\t2\n", "no known format"),
        ("chr1\tx\tx\t100\t1\t0\nchr1\t9\t9\t100\t1\t0\n", "line 1"),
        ("<html>Not found</html>\n", "holds no calls"),
        ("", "no calls"),
    ],
)
def test_refused_files(tmp_path, text, message):
    (path := tmp_path / "cell.txt").write_bytes(text.encode())
    with pytest.raises(ValueError, match=message) as error:
        mv.io.read_calls(path, window=100)
    assert "cell.txt" in str(error.value)


@pytest.mark.parametrize("options", [{"sep": "\t"}, {"sep": ","}, {"sep": "\t", "index_label": False}])
@pytest.mark.parametrize("layout", ["scnmt", "bismark"])
def test_row_numbers_and_float_chromosomes_of_a_data_frame(tmp_path, options, layout):
    frame = pd.DataFrame({"chr": [7.0, 7.0, 8.0], "pos": [5, 15, 5], "met_reads": [1, 0, 3], "nonmet_reads": [0, 1, 1]})
    if layout == "bismark":
        frame.insert(2, "end", frame["pos"])
        frame.insert(3, "percent", [100, 0, 75])
        frame.columns = [f"V{at}" for at in range(6)]
    frame.to_csv(tmp_path / "cell.txt", **options)
    adata = mv.io.read_calls(tmp_path / "cell.txt", window=10, unit="reads")
    assert list(adata.var_names) == ["7:0-10", "7:10-20", "8:0-10"]
    assert counts(adata) == [[1, 0, 3], [1, 1, 4]]


@pytest.mark.parametrize("labels", [["CGTA", "CCGT", "CAGT"], ["ACG", "ACC", "TCA"], ["TACGT", "CACCG", "CTCAG"]])
def test_allc_with_other_numbers_of_flanking_bases(tmp_path, labels):
    rows = [f"chr1\t{at + 1}\t+\t{bases}\t{2**at}\t9\t1\n" for at, bases in enumerate(labels)]
    (path := tmp_path / "cell.allc.tsv").write_text("".join(rows))
    mdata = mv.io.read_calls(path, regions=WHOLE, context=["CG", "CH"], unit="reads")
    assert {name: counts(mdata[name])[0] for name in mdata.mod} == {"CG": [1], "CH": [6]}


def test_all_cytosines_under_a_plain_name_are_told_from_unmethylated_islands(tmp_path):
    def unmethylated(name, motif, weights):
        text = "".join(random.Random(0).choices("ACGT", weights, k=30_000))
        return write_calls(tmp_path / name, [Call("chr1", found.start(), 0, 1) for found in re.finditer(motif, text)])

    mv.io.read_calls(unmethylated("islands", "CG", [17, 33, 33, 17]), window=1000)
    everything = unmethylated("everything", "C", [29, 21, 21, 29])
    with pytest.raises(ValueError, match=r"everything.bismark.cov seems to mix contexts"):
        mv.io.read_calls(everything, window=1000)
    mv.io.read_calls(everything, window=1000, file_context="CG")


def test_stated_format(tmp_path):
    (path := tmp_path / "cell.cov").write_text("chr1\t2\t3\t100\t1\t0\n")
    assert counts(mv.io.read_calls(path, window=1, format="bismark_zero"))[1] == [0, 0, 1]
    assert counts(mv.io.read_calls(path, window=1, format="bismark_merged"))[1] == [0, 1]
    with pytest.raises(ValueError, match="not laid out as 'allc'"):
        mv.io.read_calls(path, window=1, format="allc")
    path.write_text("chr1\t2\t+\t1\t0\tCG\tCGA\nchr1\t9\t+\t0\t0\tCG\tCGA\n")
    assert counts(mv.io.read_calls(path, window=1, format="bismark_report_zero"))[1] == [0, 0, 1]


def test_missing_values_of_biscuit(tmp_path):
    (path := tmp_path / "cell.bed").write_text("chr1\t1\t2\t.\t0\nchr1\t4\t5\t0.667\t3\n")
    assert counts(mv.io.read_calls(path, regions=WHOLE, unit="reads")) == [[2], [3]]


@pytest.mark.parametrize("motifs", [[""], [",CG,0", ",CGCG,0"]])
@pytest.mark.parametrize(("modification", "mc"), [("m", 5), ("h", 2), ("m+h", 7)])
def test_modifications_count_coverage_once(tmp_path, motifs, modification, mc):
    rows = [
        f"chr1\t4\t5\t{code}{motif}\t10\t+\t4\t5\t255,0,0\t10\t{10 * n}\t{n}\t3\t{7 - n}\t0\t0\t0\t0\n"
        for motif in motifs
        for code, n in [("h", 2), ("m", 5)]
    ]
    (path := tmp_path / "cell.bed").write_text("".join(rows))
    assert counts(mv.io.read_calls(path, regions=WHOLE, unit="reads", modification=modification)) == [[mc], [10]]
    with pytest.raises(ValueError, match="no calls of the modification 'a'"):
        mv.io.read_calls(path, regions=WHOLE, modification="a", context="any")
    with pytest.raises(ValueError, match="does not tell modifications apart"):
        mv.io.read_calls(write_calls(tmp_path / "other", CALLS), regions=WHOLE, modification="h")


def test_nome_allc_keeps_the_enzyme_out_of_native_contexts(tmp_path):
    calls = [Call("chr1", at, 2**at, 0, bases=bases) for at, bases in enumerate(["ACGT", "GCGT", "GCAT", "TCAT"])]
    path = write_calls(tmp_path / "cell", calls, "allc")
    mdata = mv.io.read_calls(path, regions=WHOLE, context=["CG", "GpC", "CH"], unit="reads")
    assert {name: counts(mdata[name])[0] for name in mdata.mod} == {"CG": [1], "GpC": [4], "CH": [8]}


@pytest.fixture
def genome(tmp_path):
    """Return a FASTA and a call at each of its cytosines, with the true context."""
    rng = random.Random(0)
    text = "".join(rng.choices("ACGT", k=600))
    lines = [text[at : at + 50].lower() if at % 100 else text[at : at + 50] for at in range(0, 600, 50)]
    (fasta := tmp_path / "genome.fa").write_text(">0\nACGT\n>1 first\n" + "\n".join(lines) + "\n")
    calls = []
    for pos in range(2, 598):
        reads = rng.randint(1, 3), rng.randint(0, 3)
        if text[pos] == "C":
            calls.append(Call("chr1", pos, *reads, "+", text[pos : pos + 3]))
        elif text[pos] == "G":
            bases = text[pos - 2 : pos + 1][::-1].translate(str.maketrans("ACGT", "TGCA"))
            calls.append(Call("chr1", pos, *reads, "-", bases))
    return fasta, calls


@pytest.mark.parametrize("ending", [".cov", ".CX.cov", ".cx.cov", "_CpG.cov"])
def test_mixed_contexts_are_not_passed_off_as_cpg(tmp_path, genome, ending):
    fasta, calls = genome
    path = write_calls(tmp_path / "cell", calls, ending=ending)
    cg = [call for call in calls if call.kind == "CG"]
    assert counts(mv.io.read_calls(path, regions=REGIONS, fasta=fasta)) == expected(cg, REGIONS)
    if ending.lower() == ".cx.cov":
        with pytest.raises(ValueError, match=f"cell{ending} mixes contexts"):
            mv.io.read_calls(path, regions=REGIONS)
        chg = [call for call in calls if call.kind == "CHG"]
        assert counts(mv.io.read_calls(path, regions=REGIONS, fasta=fasta, context="CHG")) == expected(chg, REGIONS)
        assert counts(mv.io.read_calls(path, regions=REGIONS, context="any")) == expected(calls, REGIONS)


def test_contigs_that_the_genome_lacks_keep_their_cpgs(tmp_path, genome):
    fasta, calls = genome
    calls = [call for call in calls if call.kind == "CG"] + [Call("chr2", pos, 1, 0) for pos in range(0, 900, 9)]
    path, regions = write_calls(tmp_path / "cell", [*calls, Call("lambda", 5, 0, 1)]), edge_regions(calls)
    adata = mv.io.read_calls(path, regions=regions, fasta=fasta, spike_in="lambda")
    assert counts(adata) == expected(calls, regions)
    assert adata.obs["cov_spike_in"].item() == 1


def test_wrong_genome(tmp_path, genome):
    with pytest.raises(ValueError, match="are a C or G in"):
        mv.io.read_calls(write_calls(tmp_path / "cell", CALLS), window=100, fasta=genome[0])


@pytest.mark.parametrize("layout", ["allc", "report", "cgmap", "biscuit -e", "bedmethyl", "bismark"])
def test_pooled_strands(tmp_path, genome, layout):
    fasta, calls = genome
    calls = [call for call in calls if call.kind == "CG"]
    pooled = [call._replace(pos=call.pos - (call.strand == "-")) for call in calls]
    path, regions = write_calls(tmp_path / "cell", calls, layout), edge_regions(pooled)
    if layout == "bismark":
        with pytest.raises(ValueError, match="gives no strands"):
            mv.io.read_calls(path, regions=regions, pool_strands=True)
    adata = mv.io.read_calls(path, regions=regions, pool_strands=True, fasta=fasta if layout == "bismark" else None)
    assert counts(adata) == expected(pooled, regions) != expected(calls, regions)
    merged = write_calls(tmp_path / "merged", pooled, "bismark merged")
    assert counts(mv.io.read_calls(merged, regions=regions, pool_strands=True)) == counts(adata)
