import gzip

import anndata as ad
import pandas as pd
import pytest

import methvar as mv
from methvar.io.annotation.gtf import read_gtf
from methvar.io.annotation.regions import as_regions

BED = "2\t10\t20\n1\t0\t5\nX\t100000\t200000\n"
GTF = """\
#!genome-build test
chr1\t.\texon\t1001\t1100\t.\t+\t.\tgene_id "A"; transcript_id "A1"; gene_name "Sox2"; gene_type "protein_coding";
chr1\t.\tCDS\t1901\t2000\t.\t+\t0\tgene_id "A"; transcript_id "A1"; gene_name "Sox2"; gene_type "protein_coding";
chr1\t.\texon\t5001\t6000\t.\t-\t.\tref_gene_id Z; transcript_id B1; gene_id B
chr1\t.\texon\t9000001\t9000100\t.\t-\t.\tgene_id B; transcript_id B2;
chr2\t.\tgene\t11\t50\t.\t+\t.\tgene_id "C"; gene_name "";
"""


def regions(tmp_path, text, name="r.bed", **options):
    (tmp_path / name).write_text(text)
    return mv.io.read_regions(tmp_path / name, **options)


@pytest.mark.parametrize(
    "text",
    [
        BED,
        BED.replace("\t", ","),
        "My three regions\n" + BED.replace("\t", " "),
        'browser position chr1:1-2\ntrack name="a b"\n' + BED.replace("\nX", '\ntrack name="c" color=1,2,3\nX'),
        "#chrom\tchromStart\tchromEnd\n" + BED,
        "Regions;;\nChr;Start;End\n" + BED.replace("\t", ";").replace("\n", "\r\n"),
        "where\tfrom\tto\n" + BED.replace("100000", "1e+05"),
        "end,start,seqnames\n20,10,2\n5,0,1\n200000,100000,X\n",
    ],
    ids=range(8),
)
def test_bed_forms(text, tmp_path):
    found = regions(tmp_path, text)
    assert found.to_numpy().tolist() == [["2", 10, 20], ["1", 0, 5], ["X", 100000, 200000]]
    assert found.index.tolist() == ["2:10-20", "1:0-5", "X:100000-200000"]


def test_bed6_bed12_and_scnmt_order(tmp_path):
    assert regions(tmp_path, "1\t0\t5\t007\t0\t-\n").loc["007", "strand"] == "-"
    scnmt = regions(tmp_path, "1\t0\t5\t*\tCGI_1\tCGI\n1\t7\t9\t+\tCGI_2\tCGI\n")
    assert scnmt[["strand", "anno"]].T.to_dict("list") == {"CGI_1": [".", "CGI"], "CGI_2": ["+", "CGI"]}
    spliced = regions(tmp_path, "1 0 50 g 0 + 0 50 255,0,0 2 10,20, 0,30\n1 0 50 g 0 + 0 50 255,0,0 1 50, 0\n")
    assert spliced.index.tolist() == ["1:0-50", "1:0-50-1"]
    assert spliced[["name", "block_sizes", "block_starts"]].iloc[0].tolist() == ["g", "10,20,", "0,30"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BED + "1\t9\t9\n", "line 4: the end, 9, must exceed"),
        ("1\tx\t9\n" + BED, "line 1: .* is 'x'"),
        ("1\t5\n" + BED, "line 1: .* is empty"),
        (BED + "1\t-4\t9\n", "line 4: .* is '-4'"),
        (BED + "Total\t100010\t200025\n", "line 4: 'Total' is not a chromosome"),
        ("chr1\t100\n", "fewer than three columns"),
        ("track name=x\n", "no rows"),
    ],
)
def test_bad_bed(text, message, tmp_path):
    with pytest.raises(ValueError, match=rf"r\.bed.*{message}"):
        regions(tmp_path, text)


def test_gene_bodies_and_promoters_follow_the_strand(tmp_path):
    bodies = regions(tmp_path, GTF, "g.gtf", kind="gene_bodies")
    assert bodies[["start", "end", "gene"]].T.to_dict("list") == {
        "A": [1000, 2000, "Sox2"],
        "B": [5000, 6000, "B"],
        "B-1": [9000000, 9000100, "B"],
        "C": [10, 50, "C"],
    }
    promoters = regions(tmp_path, GTF, "g.gtf", kind="promoters", upstream=100, downstream=1)
    assert promoters.loc[["A", "B", "C"], ["start", "end"]].to_numpy().tolist() == [[900, 1001], [5999, 6100], [0, 11]]
    assert read_gtf(tmp_path / "g.gtf", features=["CDS"])[["start", "transcript_id"]].values.tolist() == [[1900, "A1"]]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (GTF, {}, "kind='promoters'"),
        (BED, {"kind": "promoters"}, "Give a GTF file"),
        ("chr1\t.\tgene\t1\t9\t.\t+\t.\t.\n", {"kind": "promoters"}, "names no genes"),
        (GTF + "chr2\t.\tgene\t11", {"kind": "promoters"}, "line 7: 'end' is empty"),
    ],
    ids=range(4),
)
def test_bad_gtf(text, options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        regions(tmp_path, text, "g.gtf", **options)


def test_data_frames_are_validated_and_left_alone():
    frame = pd.DataFrame({"chrom": [2, 1], "start": [5.0, 0.0], "end": [9, 3], "score": [1, 2]})
    before = frame.copy()
    assert as_regions(frame)["score"].to_dict() == {"2:5-9": 1, "1:0-3": 2}
    pd.testing.assert_frame_equal(frame, before)
    assert as_regions(frame.set_axis(["a", "a"])).index.tolist() == ["a", "a-1"]
    for bad in [{"start": [0.5, 0]}, {"start": [-1, 0]}, {"end": [5, 3]}, {"chrom": [None, "1"]}]:
        with pytest.raises(ValueError, match="Region '0'"):
            as_regions(frame.assign(**bad))


def test_write_bed(tmp_path):
    var = pd.DataFrame({"chrom": "1", "start": [0, 7], "end": [5, 9], "strand": ["+", None]}, index=["a", "b c"])
    adata = ad.AnnData(var=var.assign(top=[False, True]))
    mv.io.write_bed(adata, tmp_path / "out.bed")
    assert (tmp_path / "out.bed").read_text() == "1\t0\t5\ta\t0\t+\n1\t7\t9\tb_c\t0\t.\n"
    mv.io.write_bed(adata, tmp_path / "out.bed", mask_var="top")
    with pytest.raises(ValueError, match="no coordinates"):
        mv.io.write_bed(ad.AnnData(shape=(1, 1)), tmp_path / "out.bed")
    assert mv.io.read_regions(tmp_path / "out.bed").index.tolist() == ["b_c"]
    mv.io.write_bed(var.assign(score=[7.6, 5000]), tmp_path / "out.bed")
    assert [line.split()[4] for line in (tmp_path / "out.bed").read_text().splitlines()] == ["8", "1000"]
    mv.io.write_bed(var[:0], tmp_path / "out.bed")
    assert (tmp_path / "out.bed").read_text() == ""


def test_real_scnmt_regions(data_dir):
    path = data_dir / "scbs_embryo_clark2017" / "genebody.bed.gz"
    rows = [line.split("\t") for line in gzip.decompress(path.read_bytes()).decode().splitlines()]
    found = mv.io.read_regions(path)
    assert found.index.tolist() == [row[4] for row in rows]
    assert found.iloc[:, :4].astype(str).to_numpy().tolist() == [row[:4] for row in rows]


@pytest.mark.parametrize(("width", "start"), [(100, 100), (99, 101)])
def test_a_column_of_widths_shows_whether_both_ends_are_included(tmp_path, width, start):
    (path := tmp_path / "ranges.csv").write_text(f"seqnames,start,end,width,strand\n1.0,101,200,{width},*\n")
    assert mv.io.read_regions(path).index.tolist() == [f"1:{start}-200"]


@pytest.mark.parametrize(
    "header",
    [
        "ensembl_gene_id,chromosome_name,start_position,end_position",
        "name,chr,start_pos,end_pos",
        "gene,where,txStart,txEnd",
        "id,a,b,c",
    ],
)
def test_a_header_out_of_beds_order_is_not_ignored(header, tmp_path):
    with pytest.raises(ValueError, match=r"r\.bed: the header .* not BED's order"):
        regions(tmp_path, f"{header}\nA,1,1000,2000\nB,2,3000,4000\n")


@pytest.mark.parametrize(
    "text",
    [
        "V1\tV2\tV3\n1\t1\t10\t20\n2\t2\t30\t40\n",
        "0\t1\t2\n1\t10\t20\n2\t30\t40\n",
        ",0,1,2\n0,1,10,20\n1,2,30,40\n",
        ",start,end\n1,10,20\n2,30,40\n",
        "chromosome_name,start_position,end_position\n1,10,20\n2,30,40\n",
        "#n,chrom,start,end,note\n7,1,10,20,\n8,2,30,40,\n",
        "#n\tchrom\tstart\tend\tnote\n7\t1\t10\t20\n8\t2\t30\t40\n",
        "n,chrom,start,end,,\n7,1,10,20,x,y\n8,2,30,40,x,y\n",
    ],
)
def test_odd_headers_shift_no_coordinates(text, tmp_path):
    assert regions(tmp_path, text).index.tolist() == ["1:10-20", "2:30-40"]


def test_known_names_count_beside_unknown_ones(tmp_path):
    assert regions(tmp_path, "where,from,to,score,strand,name\n1,10,20,5,-,a\n").loc["a", "strand"] == "-"
