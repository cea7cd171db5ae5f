"""A layout, an origin or a context is taken only on evidence."""

import gzip
import logging
import re

import anndata
import numpy as np
import pytest
from call_files import SCALE_ALLC, WRITERS, Call, counts, edge_regions, expected, random_calls, regions_of, write_calls

import methvar as mv
from methvar.io.calls.cells import resolve_cells
from methvar.io.calls.reader import make_reader

LAYOUTS = [*WRITERS, *SCALE_ALLC]
POOLED = [name for name in LAYOUTS if "merge" in name]
CALLS = random_calls(0)
REGIONS = edge_regions(CALLS)
# The methylated and unmethylated reads of a stretch of sites.
RUNS = {
    "methylated": lambda rng: (int(rng.integers(1, 4)), 0),
    "unmethylated": lambda rng: (0, int(rng.integers(1, 4))),
    "one methylated read": lambda rng: (1, 0),
    "one unmethylated read": lambda rng: (0, 1),
    "one read": lambda rng: [(1, 0), (0, 1)][rng.integers(2)],
    "tied": lambda rng: (1, 1),
    "deep": lambda rng: (100 * int(rng.integers(2)), 0) if rng.integers(2) else (int(rng.integers(50)), 1),
    "ordinary": lambda rng: (int(m := rng.binomial(n := rng.geometric(0.6), rng.choice([0.1, 0.9]))), int(n - m)),
}


def _cell(rng, *runs):
    reads = [RUNS[name](rng) for name, length in runs for _ in range(length)]
    places = np.cumsum(rng.integers(2, 100, len(reads))).tolist()
    return [Call("chr1", pos, *pair) for pos, pair in zip(places, reads, strict=True) if sum(pair)]


def _write(path, rows):
    path.write_text("".join("\t".join(map(str, row)) + "\n" for row in rows))
    return path


def _by_base(path, **options):
    """Return a cell's calls as a set of position, methylated and all reads."""
    adata = mv.io.read_calls(path, window=1, unit="reads", **options)
    return {site for site in zip(adata.var["start"], *counts(adata), strict=True) if site[2]}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_random_cells_give_their_counts_or_a_refusal(tmp_path, layout):
    rng, reader = np.random.default_rng(LAYOUTS.index(layout)), make_reader(unit="reads")
    for run in RUNS:
        for is_ordinary in (True, False):
            calls = _cell(rng, (run, int(rng.choice([2, 40, 1200]))), ("ordinary", 60 * is_ordinary))
            # Ordinary cells keep the tool's name for the file. The others may lose that evidence too.
            ending = None if is_ordinary or rng.integers(2) else ".txt"
            path = write_calls(tmp_path / "cell", calls, layout, ending=ending)
            try:
                sites = reader.read(resolve_cells(path)[0][0]).sites["CG"]
            except ValueError as error:
                refusal = str(error)
            else:
                found = list(zip(sites.pos, sites.mc, sites.cov, strict=True))
                assert found == [(call.pos, call.m, call.n) for call in calls], run
                continue
            assert not calls or (not is_ordinary and "ambiguous" in refusal), (run, refusal)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_rows_that_ran_together_are_refused_anywhere(tmp_path, layout):
    path = write_calls(tmp_path / "cell", CALLS, layout)
    lines = path.read_text().splitlines()
    lines[100] += "\t" + lines[101]
    path.write_text("\n".join(lines))
    with pytest.raises(ValueError, match="line 101"):
        mv.io.read_calls(path, window=100)


def test_real_scalemethyl_files_lie_on_the_cpgs_of_their_genome(data_dir, tmp_path):
    folder = data_dir / "formats" / "scalemethyl"
    (fasta := tmp_path / "genome.fa").write_bytes((folder / "genome.fa").read_bytes())
    cov, allc = folder / "CG" / "AAAA+CCCC+GGGG.CG.cov.gz", folder / "AAAA+CCCC+GGGG.allc.tsv.gz"
    (renamed := tmp_path / "cell.allc.tsv").write_bytes(gzip.decompress(allc.read_bytes()))
    for path, options in [(cov, {}), (cov, {"fasta": fasta}), (allc, {}), (renamed, {"fasta": fasta})]:
        adata = mv.io.read_calls(path, regions=regions_of(("chr1", 0, 128), ("chr1", 128, 129)), **options)
        assert counts(adata) == [[0, 1], [0, 1]]
        assert adata.obs[["mc_CG", "cov_CG"]].iloc[0].tolist() == [2477, 3140]
    with pytest.raises(ValueError, match=r"fits allc .*1-based.* and scalemethyl .*0-based"):
        mv.io.read_calls(renamed, window=100)


def test_siblings_settle_a_layout_unless_they_disagree(tmp_path):
    open_ = _write(tmp_path / "a.txt", [("chr1", 10, 100, 0, 1), ("chr1", 20, 0, 1, 0)])
    premethyst = _write(tmp_path / "b.txt", [("chr1", 10 + k, 0, 1, 0) for k in range(50)] + [("chr1", 90, 50, 2, 2)])
    scnmt = _write(tmp_path / "c.txt", [("chr1", 10, 3, 0, 1)])
    other_kind = write_calls(tmp_path / "d", CALLS, ending=".txt")
    assert _by_base([open_, premethyst]) == {(9, 1, 1), (19, 0, 1)}
    assert _by_base([open_, scnmt]) == {(9, 100, 100), (19, 0, 1)}
    for paths in ([open_], [open_, other_kind], [open_, premethyst, scnmt]):
        with pytest.raises(ValueError, match=r"a.txt is ambiguous: it fits premethyst .* and scnmt"):
            mv.io.read_calls(paths, window=100)
    store = mv.io.import_calls([open_, premethyst], tmp_path / "store")
    assert _by_base(store) == {(9, 1, 1), (19, 0, 1)}


def test_layouts_are_logged_and_stored(tmp_path, caplog):
    paths = [write_calls(tmp_path / name, CALLS, name) for name in ("dss", "scalemethyl")]
    layouts = [
        "dss (chrom, pos, cov, mc; 1-based), context CG",
        "scalemethyl (chrom, pos, fraction, mc, uc; 0-based), context CG",
    ]
    with caplog.at_level(logging.INFO, "methvar"):
        adata = mv.io.read_calls(paths, window=100)
    assert all(layout in caplog.text for layout in layouts)
    adata.write_h5ad(tmp_path / "saved.h5ad")
    mv.io.import_calls(paths[:1], store := tmp_path / "store")
    mv.io.import_calls(paths[1:], store, append=True)
    on_disk = mv.io.read_calls(paths, window=100, out=tmp_path / "counts.zarr")
    for found in (anndata.read_h5ad(tmp_path / "saved.h5ad"), mv.io.read_calls(store, window=100), on_disk):
        assert list(found.uns["read_calls"]["layouts"]) == layouts


def test_options_at_their_defaults_leave_fingerprints_alone():
    assert repr(make_reader(spike_in=["lambda"])) == (
        "Reader(contexts=('CG',), unit='sites', format=None, modification='m', pool_strands=False, fasta=None, "
        "spike_in='lambda')"
    )
    assert repr(make_reader(zero_based=False)) != repr(make_reader())


@pytest.mark.parametrize(
    ("columns", "row", "zero_based"),
    [
        ("chrom pos cov mc", lambda c: (c.chrom, c.pos + 1, c.n, c.m), None),
        (["_", "uc", "cov", "chrom", "pos"], lambda c: ("x", c.u, c.n, c.chrom, c.pos, "more", 1), True),
        ({"chrom": 0, "pos": 1, "percent": 4, "cov": 3}, lambda c: (c.chrom, c.pos, 9, c.n, 100 * c.m / c.n), True),
        ("chrom,start,end,mc,cov", lambda c: (c.chrom, c.pos, c.pos + 1, c.m, c.n), True),
        ("chrom,start,end,mc,cov", lambda c: (c.chrom, c.pos + 1, c.pos + 2, c.m, c.n), False),
        (
            "chrom pos context uc mc",
            lambda c: (c.chrom, c.pos + 1, "CpG" if c.kind == "CG" else c.kind, c.u, c.m),
            None,
        ),
    ],
)
def test_stated_columns(tmp_path, columns, row, zero_based):
    others = [Call("chr1", 3, 1, 0, bases="CAT")] * ("context" in columns)
    (folder := tmp_path / "calls").mkdir()
    _write(folder / "cell.txt", map(row, CALLS + others))
    options = {"columns": columns, "zero_based": zero_based}
    assert counts(mv.io.read_calls(folder, regions=REGIONS, **options)) == expected(CALLS, REGIONS)
    store = mv.io.import_calls(folder, tmp_path / "store", **options)
    assert counts(mv.io.read_calls(store, regions=REGIONS)) == expected(CALLS, REGIONS)
    with pytest.raises(ValueError, match="already holds"):
        mv.io.import_calls(folder, store, columns=columns, zero_based=not zero_based)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": "chrom pos mc"}, "It needs"),
        ({"columns": "chrom pos mc mc cov"}, "It needs"),
        ({"columns": "chrom pos mc depth"}, "has 'depth'"),
        ({"columns": {"chrom": 0, "pos": 1, "mc": 2, "cov": 2}}, "position of its own"),
        ({"columns": "chrom pos _ _ _ mc cov"}, "has 6 columns"),
        ({"columns": "chrom pos end _ mc uc"}, "ambiguous coordinates.*zero_based"),
        ({"columns": "chrom pos _ percent uc mc"}, "column 5 holds the methylated"),
        ({"columns": "chrom pos mc cov", "format": "dss"}, "no effect"),
        ({"format": "bismark_zero", "zero_based": False}, "Leave one out"),
        ({"zero_based": "no"}, "zero_based"),
    ],
)
def test_wrong_statements(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        mv.io.read_calls(write_calls(tmp_path / "cell", CALLS, "bismark zero"), window=100, **options)


def _genome(folder, size):
    """Return a FASTA, and each cytosine's position, strand, and bases from the one before it."""
    text = "".join(np.random.default_rng(1).choice(list("ACGT"), size, p=[0.27, 0.23, 0.23, 0.27]))
    (fasta := folder / "genome.fa").write_text(f">chr1\n{text}\n")
    reverse = text.translate(str.maketrans("ACGT", "TGCA"))
    return fasta, [
        (at, "+", text[at - 1 : at + 3]) if text[at] == "C" else (at, "-", reverse[at - 2 : at + 2][::-1])
        for at in range(3, size - 3)
        if text[at] in "CG"
    ]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_genome_checks_the_origin_of_every_layout(tmp_path, layout):
    fasta, sites = _genome(tmp_path, 1500)
    strands = "+" if layout in POOLED else "+-"
    calls = [Call("chr1", at, 2, 1, way, bases[1:]) for at, way, bases in sites if bases[2] == "G" and way in strands]
    truth = {(call.pos, 2, 3) for call in calls}
    assert _by_base(write_calls(tmp_path / "cell", calls, layout), fasta=fasta) == truth
    for shift in (-1, 1):
        path = write_calls(tmp_path / "cell", [call._replace(pos=call.pos + shift) for call in calls], layout)
        try:
            assert _by_base(path, fasta=fasta) == truth  # the genome chose a layout with the other origin
        except ValueError as error:
            refusal = str(error)
        else:
            continue
        assert re.search(r"cell.* read as .*`zero_based=`", refusal)


@pytest.mark.parametrize("layout", ["report", "allc", "bismark", "dss"])
def test_zero_based_moves_any_layout(tmp_path, layout):
    assert _by_base(write_calls(tmp_path / "cell", [Call("chr1", 6, 2, 1)], layout), zero_based=True) == {(7, 2, 3)}


def test_all_cytosines_of_a_methylated_plant_do_not_pass_for_cpgs(tmp_path):
    (fasta, sites), rng = _genome(tmp_path, 6000), np.random.default_rng(0)
    calls = [Call("chr1", at, 0, 0, way, bases[1:]) for at, way, bases in sites]
    states = rng.random(len(calls)) < [{"CG": 0.9, "CHG": 0.8, "CHH": 0.1}[call.kind] for call in calls]
    calls = [call._replace(m=int(state), u=int(~state)) for call, state in zip(calls, states, strict=True)]
    with pytest.raises(ValueError, match="seems to mix contexts"):
        mv.io.read_calls(path := write_calls(tmp_path / "leaf", calls), window=1000)
    cpgs = [call for call in calls if call.kind == "CG"]
    assert (
        _by_base(path, fasta=fasta) == _by_base(write_calls(tmp_path / "cg", cpgs)) == {(c.pos, c.m, 1) for c in cpgs}
    )


@pytest.mark.parametrize(
    ("name", "gch", "hch", "is_nome"),
    [("cell", 0.02, 0.02, False), ("leaf", 0.3, 0.3, False), ("cell", 0.3, 0.02, True), ("a.NOMe", 0.02, 0.02, True)],
)
def test_a_base_before_the_cytosine_is_no_sign_of_nome(tmp_path, name, gch, hch, is_nome):
    rng, calls = np.random.default_rng(0), []
    for at, way, bases in _genome(tmp_path, 3000)[1]:
        state = int(rng.random() < (0.8 if bases[2] == "G" else gch if bases[0] == "G" else hch))
        calls.append(Call("chr1", at, state, 1 - state, way, bases))
    native = [call for call in calls if call.bases[2] == "G" and not (is_nome and call.bases[0] == "G")]
    assert _by_base(write_calls(tmp_path / name, calls, "allc")) == {(call.pos, call.m, 1) for call in native}


def test_columns_that_only_some_files_have(tmp_path):
    ffs = [
        ("chr1", 2, "+", 1, 0, "CG", "CGA", "", "", ""),
        ("chr1", 9, "+", 0, 2, "CG", "CGA", "CGAT", "CGATT", "TTCGAT"),
    ]
    for rows in (ffs, ffs[::-1]):
        assert _by_base(_write(tmp_path / "a.txt", rows)) == {(1, 1, 1), (8, 0, 2)}
    swapped = [("chrBase", "chr", "base", "strand", "coverage", "freqT", "freqC"), ("c.9", "chr1", 9, "F", 4, 75, 25)]
    assert _by_base(_write(tmp_path / "b.txt", swapped)) == {(8, 1, 4)}
    encode4 = write_calls(
        tmp_path / "c", [Call("chr1", 1, 4, 1), Call("chr1", 5, 0, 5, bases="CAT")], "bedmethyl encode4"
    )
    assert _by_base(encode4) == {(1, 4, 5)}


@pytest.mark.parametrize("spike_in", [["lambda", "pUC19"], ("pUC19", "lambda")])
def test_several_spike_ins(tmp_path, spike_in):
    methylated = {"chr1": 25, "lambda": 1, "pUC19": 49}
    calls = [Call(chrom, 10 * k, int(k < n), int(k >= n)) for chrom, n in methylated.items() for k in range(50)]
    path = write_calls(tmp_path / "cell", calls)
    store = mv.io.import_calls(path, tmp_path / "store", spike_in=spike_in)
    mv.io.import_calls(path, store, spike_in=spike_in[::-1])
    for files, options in [(path, {"spike_in": spike_in}), (store, {"spike_in": spike_in}), (store, {})]:
        adata = mv.io.read_calls(files, window=1000, **options)
        mv.pp.qc(adata)
        assert list(adata.var_names) == ["chr1:0-1000"]
        measures = ["n_sites", "global_rate", "failed_conversion", "mc_spike_in_pUC19"]
        assert adata.obs[measures].iloc[0].tolist() == [50, 0.5, 0.02, 49]


def test_a_methylated_spike_in_alone_does_not_measure_conversion(tmp_path):
    path = write_calls(tmp_path / "cell", [*CALLS, Call("pUC19", 5, 1, 0)])
    with pytest.warns(UserWarning, match="cov_spike_in_lambda"):
        adata = mv.io.read_calls(path, window=1000, spike_in=["lambda", "pUC19"])
    mv.pp.qc(adata)
    assert "failed_conversion" not in adata.obs


@pytest.mark.parametrize(
    ("header", "row", "columns"),
    [
        ("chr pos strand mc cov context trinucleotide", "chr1 9 + 1 3 CG CGA", "chrom pos _ mc cov"),
        ("chr pos strand unmethylated methylated context tri", "chr1 9 + 2 1 CG CGA", "chrom pos _ uc mc"),
        ("chr pos strand context count_unmethylated depth", "chr1 9 + CGA 2 3", "chrom pos _ _ uc cov"),
        ("chr pos strand context ratio coverage", "chr1 9 + CG 1 3", "chrom pos _ _ mc cov"),
    ],
)
def test_a_header_that_contradicts_the_layout_yields_only_to_columns(tmp_path, header, row, columns):
    path = _write(tmp_path / "a.tsv", [header.split(), row.split()])
    with pytest.raises(ValueError, match=r"a.tsv has rows like .* its header has .*`columns=`"):
        _by_base(path)
    assert _by_base(path, columns=columns) == {(8, 1, 3)}


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("chr pos strand mc_class mc_count total methylated", "chr1 9 + CGA 1 3 1"),
        ("chr pos strand context mc cov", "chr1 9 + CpG 1 3"),
        ("chr start end percent_methylated count_methylated count_unmethylated", "chr1 9 9 33.3 1 2"),
        ("", "chr1 9 + CGA 1 3 True"),
        ("", "chr1 9 + CGA 1 3 0.003 x"),
    ],
)
def test_headers_that_agree_and_further_columns(tmp_path, header, row):
    assert _by_base(_write(tmp_path / "a.tsv", [header.split(), row.split()])) == {(8, 1, 3)}


@pytest.mark.parametrize(("label", "level"), [("CpG", "1"), ("CG", "1.000000")])
def test_levels_of_all_or_nothing_are_not_the_counts_of_allc(tmp_path, label, level):
    others = [("chr1", at, "+", "CHH", 0, 1) for at in range(1, 50)] * (label == "CpG")
    path = _write(tmp_path / "a.txt", [*others, ("chr1", 90, "+", label, level, 3)])
    with pytest.raises(ValueError, match=r"a.txt.*`columns="):
        _by_base(path)
    assert _by_base(path, columns="chrom pos strand context fraction cov", zero_based=True) == {(90, 3, 3)}
    assert _by_base(path, format="allc") == {(89, 1, 3)}


@pytest.mark.parametrize("order", [1, -1])
def test_labels_do_not_tell_the_origin_of_allc(tmp_path, order):
    rows = [("chr1", 5, "+", "CH", 0, 1, 1), ("chr1", 9, "+", "CG", 1, 3, 1)][::order]
    path = _write(tmp_path / "a.allc.tsv", rows)
    with pytest.raises(ValueError, match=r"a.allc.tsv has ambiguous coordinates"):
        _by_base(path)
    assert _by_base(path, zero_based=False) == {(8, 1, 3)}
    assert _by_base([path, _write(tmp_path / "AC+GT+TA.allc.tsv", rows)]) == {(9, 1, 3)}


@pytest.mark.parametrize("marks", [("1", "-1"), ("W", "C"), (".", "."), ("+", "")])
def test_unknown_strands_are_pooled_only_by_the_genome(tmp_path, marks):
    (fasta := tmp_path / "genome.fa").write_text(">chr1\nAACGAA\n")
    path = _write(tmp_path / "a.tsv", [("chr1", 3 + at, mark, "CG", 1, 2) for at, mark in enumerate(marks)])
    options = {"columns": "chrom pos strand context mc cov", "pool_strands": True}
    with pytest.raises(ValueError, match=r"a.tsv gives no strands, or not as \+ and -"):
        _by_base(path, **options)
    assert _by_base(path, fasta=fasta, **options) == {(2, 2, 4)}


def test_a_start_without_an_end_leaves_the_origin_open(tmp_path):
    (fasta := tmp_path / "genome.fa").write_text(">chr1\nAACGAA\n")
    path, columns = _write(tmp_path / "a.bed", [("chr1", 2, 3, 1, 3)]), "chrom start _ mc cov"
    with pytest.raises(ValueError, match=r"a.bed has ambiguous coordinates.*`zero_based=`"):
        _by_base(path, columns=columns)
    for options in ({"zero_based": True}, {"fasta": fasta}):
        assert _by_base(path, columns=columns, **options) == {(2, 1, 3)}


def test_row_numbers_count_among_the_stated_columns(tmp_path):
    (path := tmp_path / "a.csv").write_text(",id,chr,pos,m,n,raw\n0,4,1,9,1,3,5\n1,5,1,19,0,2,5\n")
    for columns in ("_ _ chrom pos mc cov _", {"chrom": 2, "pos": 3, "mc": 4, "cov": 5}):
        assert _by_base(path, columns=columns) == {(8, 1, 3), (18, 0, 2)}
    for columns in ("_ chrom pos mc cov", "chrom _ pos mc cov"):
        with pytest.raises(ValueError, match=r"a.csv begins with a column of row numbers"):
            _by_base(path, columns=columns)


@pytest.mark.parametrize("layout", ["report", "bismark"])
@pytest.mark.parametrize("spike_in", [None, "lambda"])
def test_a_file_may_hold_only_a_contig_that_the_genome_lacks(tmp_path, layout, spike_in):
    (fasta := tmp_path / "genome.fa").write_text(">chr1\nAACGAA\n")
    paths = [write_calls(tmp_path / chrom, [Call(chrom, 2, 1, 2)], layout) for chrom in ("chr1", "lambda")]
    options = {"window": 10, "unit": "reads", "fasta": fasta, "spike_in": spike_in, "pool_strands": True}
    totals = mv.io.read_calls({"cell": paths}, **options).obs.iloc[0]
    assert [totals["cov_CG"], totals.get("cov_spike_in")] == ([3, 3] if spike_in else [6, None])
    (other := tmp_path / "other.fa").write_text(">NC_1\nAACGAA\n")
    with pytest.raises(ValueError, match=r"No chromosome is shared.*other.fa"):
        mv.io.read_calls({"cell": paths}, **options | {"fasta": other})


@pytest.mark.parametrize("separator", "\t, ")
def test_a_header_in_a_comment_counts(tmp_path, separator):
    (path := tmp_path / "a.txt").write_text("# chr pos N X\n" + "chr1 5 3 1\n".replace(" ", separator))
    assert _by_base(path) == {(4, 1, 3)}
    path.write_text("# chrom start end percent unmethylated methylated\n" + "chr1 5 5 25 1 3\n".replace(" ", separator))
    with pytest.raises(ValueError, match="its header has 'unmethylated'"):
        _by_base(path)


@pytest.mark.parametrize(
    ("cpgs", "others"),
    [(["CGA", "ACGT", "TCGA", "TACGA"], ["CCG", "ACAT", "GTCCA", "non-CpG"]), (["ACGT", "CCG"], ["TCAT", "ACCG"])],
)
def test_labels_of_several_lengths(tmp_path, cpgs, others):
    rows = [f"chr1\t{at + 1}\t+\t{label}\t1\t2\t1\n" for at, label in enumerate(cpgs + others)]
    (path := tmp_path / "a.allc.tsv").write_text("".join(rows))
    assert _by_base(path) == {(at, 1, 2) for at in range(len(cpgs))}


def test_a_few_reads_of_all_cytosines_do_not_pass_for_cpgs(tmp_path):
    _, sites = _genome(tmp_path, 400)
    with pytest.raises(ValueError, match="seems to mix contexts"):
        _by_base(write_calls(tmp_path / "all", [Call("chr1", at, 0, 1) for at, *_ in sites]))
    repeat = [Call("chr1", at, 0, 1) for at in range(0, 300, 3)]  # as in (CGG)n
    assert len(_by_base(write_calls(tmp_path / "repeat", repeat))) == 100
