import anndata as ad
import pandas as pd
import pytest

import methvar as mv
from methvar.io.annotation.gtf import read_genes, read_gtf


def write(path, rows, head="", tail=""):
    lines = (f"chr1\t.\t{kind}\t{start}\t{end}\t.\t+\t.\t{text}\n" for kind, start, end, text in rows)
    path.write_text(head + "".join(lines) + tail)
    return path


def genes(path):
    return read_genes(path)[["gene_id", "gene_name", "start", "end"]].to_numpy().tolist()


GENCODE = 'gene_id "G1"; gene_type "protein_coding"; gene_name "Rag1";'
REFSEQ = 'gene_id "G1"; description "activating gene 1; gene 2; x"; gene "Rag1"; gene_biotype "protein_coding"; '
SOURCES = {  # the attributes of a gene, its transcript, and the transcript's parts
    "gencode.gtf": (GENCODE, *[f'{GENCODE} transcript_id "T1";'] * 2),
    "refseq.gtf": (f'{REFSEQ}transcript_id "";', *[f'{REFSEQ}transcript_id "T1";'] * 2),
    "bare.gtf": (
        "gene_id G1; gene_name Rag1; gene_type protein_coding",
        "gene_id G1; transcript_id T1",
        "transcript_id T1",
    ),
    "gencode.gff3": (
        "ID=G1;gene_id=G1;gene_type=protein_coding;gene_name=Rag1",
        "ID=T1;Parent=G1;gene_id=G1;transcript_id=T1",
        "ID=exon:T1:1;Parent=T1;gene_id=G1;transcript_id=T1",
    ),
    "ensembl.gff3": (
        "ID=gene:G1;Name=Rag1;biotype=protein_coding;description=a gene%3B gene=1;gene_id=G1",
        "ID=transcript:T1;Parent=gene:G1;Name=Rag1-201;biotype=other;transcript_id=T1",
        "Parent=transcript:T1;Name=E1",
    ),
    "refseq.gff": (
        'ID=gene-G1;Name=Rag1;Note=5" end;gene=Rag%31;gene_biotype=protein_coding',
        "ID=rna-T1;Parent=gene-G1;Name=T1",
        "ID=same;Parent=rna-T1",
    ),
}


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("name", SOURCES)
def test_every_source_gives_the_same(tmp_path, name, order):
    gene, transcript, part = SOURCES[name]
    is_gff = ".gff" in name
    rows = [("region", 1, 9000, "ID=chr1;Name=1")] * is_gff
    rows += [("gene", 101, 900, gene), ("mRNA" if is_gff else "transcript", 101, 900, transcript)]
    rows += [("exon", 101, 300, part), ("exon", 501, 900, part), ("CDS", 201, 300, part), ("CDS", 501, 600, part)]
    path = write(tmp_path / name, rows[::order], "##version\n", "###\n##FASTA\n>chr1\nACGT\n" * is_gff)
    bodies = mv.io.read_regions(path, kind="gene_bodies")
    assert bodies.to_numpy().tolist() == [["chr1", 100, 900, "+", "Rag1", "G1", "protein_coding"]]
    peaks = ad.AnnData(
        var=pd.DataFrame({"chrom": "chr1", "start": [110, 520, 700], "end": [130, 540, 720]}, list("abc"))
    )
    mv.pp.annotate_peaks(peaks, path)
    assert peaks.var["part"].tolist() == ["5'UTR", "CDS", "3'UTR"]
    assert set(peaks.var["gene"]) == {"Rag1"}
    assert set(peaks.var["transcript"]) == {"T1"}


def test_gff3_hierarchies(tmp_path):
    rows = [
        ("ncRNA_gene", 1, 90, "ID=g;Name=Mir1"),
        ("primary_transcript", 1, 90, "ID=p;Parent=g"),
        ("miRNA", 11, 30, "ID=m;Parent=p"),
        ("exon", 11, 30, "Parent=m,p"),
        ("enhancer", 100, 200, "ID=e"),
        ("pseudogene", 301, 400, "ID=q"),
        ("exon", 301, 400, "Parent=q"),
        ("tRNA", 501, 570, "ID=t"),
        ("exon", 501, 570, "Parent=t"),
        ("exon", 701, 800, "Parent=absent"),
    ]
    path = write(tmp_path / "a.gff3", rows)
    assert genes(path) == [
        ["g", "Mir1", 0, 90],
        ["q", "q", 300, 400],
        ["t", "t", 500, 570],
        ["absent"] * 2 + [700, 800],
    ]
    assert read_gtf(path, features=["exon"])["transcript_id"].tolist() == ["m", "p", "q", "t", "absent"]


@pytest.mark.parametrize("gff", [False, True])
def test_reused_ids_stay_apart(tmp_path, gff):
    rows = []
    for start, name in [(1001, "A"), (5001, "B")]:
        gene = f'gene_id "g"; gene_name "{name}";'
        texts = (
            (f"ID=g;Name={name}", "ID=t;Parent=g", "Parent=t") if gff else (gene, *[f'{gene} transcript_id "t";'] * 2)
        )
        rows += [
            (kind, start, start + 99, text) for kind, text in zip(("gene", "transcript", "exon"), texts, strict=True)
        ]
    path = write(tmp_path / "a.gff", rows)
    assert genes(path) == [["g", "A", 1000, 1100], ["g", "B", 5000, 5100]]
    exons = read_gtf(path, features=["exon"])
    assert exons[["transcript_id", "gene_name"]].to_numpy().tolist() == [["t", "A"], ["t-1", "B"]]


def test_missing_ids(tmp_path):
    rows = [
        ("exon", 1, 10, 'gene_id "A"; transcript_id "unknown_transcript_1";'),
        ("exon", 21, 30, 'gene_id "B"; transcript_id "unknown_transcript_1";'),
        ("exon", 41, 50, 'gene_id ""; transcript_id "unknown_transcript_1";'),
        ("exon", 61, 70, 'transcript_id "t"; gene_name "C";'),
        ("exon", 81, 90, 'transcript_id "u";'),
    ]
    path = write(tmp_path / "a.gtf", rows)
    assert genes(path) == [["A", "A", 0, 10], ["B", "B", 20, 30], ["C", "C", 60, 70], ["u", "u", 80, 90]]
    assert read_gtf(path, features=["exon"])["transcript_id"].is_unique
    with pytest.raises(ValueError, match="line 6: the ninth column"):
        read_genes(write(path, rows, tail="chr1\t.\texon\t1\t9\t.\t+"))


@pytest.mark.parametrize("quote", ['"', '""'])
def test_semicolons_in_quotes(tmp_path, quote):
    texts = ['gene_id "AMT1;1"; gene_name "PIP1;2";', 'gene_id "AMT1;2"; note "a; gene "; gene "B";']
    rows = [("exon", 1, 10, texts[0].replace('"', quote)), ("exon", 21, 30, texts[1])]
    rows += [("exon", 41, 50, 'gene_id ""; transcript_id ""; gene "C";')]
    assert genes(write(tmp_path / "a.gtf", rows)) == [
        ["AMT1;1", "PIP1;2", 0, 10],
        ["AMT1;2", "B", 20, 30],
        ["C", "C", 40, 50],
    ]


def test_a_protein_is_no_gene(tmp_path):
    rows = [
        ("gene", 1, 90, "ID=AT1"),
        ("mRNA", 1, 90, "ID=AT1.1;Parent=AT1"),
        ("protein", 11, 70, "ID=AT1.1-Protein;Name=AT1.1;Derives_from=AT1.1"),
        ("CDS", 11, 70, "Parent=AT1.1,AT1.1-Protein;"),
    ]
    path = write(tmp_path / "a.gff3", rows)
    assert genes(path) == [["AT1", "AT1", 0, 90]]
    assert read_gtf(path, features=["CDS"])["transcript_id"].tolist() == ["AT1.1"]


@pytest.mark.parametrize("text", ['gene_id "g"; transcript_id "t";', 'gene_id "g";'])
def test_exons_further_apart_than_any_intron(tmp_path, text):
    rows = [("exon", start, start + 9, text) for start in (1, 90_000_001, 1_500_001)]
    path = write(tmp_path / "a.gtf", rows)
    assert genes(path) == [["g", "g", 0, 1_500_010], ["g", "g", 90_000_000, 90_000_010]]
    if "transcript_id" in text:
        assert read_gtf(path, features=["exon"])["transcript_id"].tolist() == ["t", "t-1", "t"]
    assert genes(write(path, [("transcript", 1, 90_000_010, text), *rows])) == [["g", "g", 0, 90_000_010]]


def test_refseq_prefix_goes_unless_the_id_is_a_number(tmp_path):
    rows = [("gene", 1, 10, "ID=gene-0610009B22Rik"), ("gene", 21, 30, "ID=gene-12")]
    assert read_genes(write(tmp_path / "a.gff", rows))["gene_id"].tolist() == ["0610009B22Rik", "gene-12"]
