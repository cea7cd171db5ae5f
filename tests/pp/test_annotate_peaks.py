import numpy as np
import pandas as pd
import pytest
from containers import FORMATS, as_mudata, reloaded

import methvar as mv

EXONS, CDS = [(100, 300), (500, 800), (1000, 1500)], [(200, 300), (500, 800), (1000, 1100)]


def write_gtf(path, *transcripts):
    with path.open("w") as file:
        for name, strand, exons, cds in transcripts:
            for kind, spans in ("exon", exons[::-1]), ("CDS", cds):
                for start, end in spans:
                    names = f'gene_id "G{name}"; transcript_id "{name}";'
                    file.write(f"1\t.\t{kind}\t{start + 1}\t{end}\t.\t{strand}\t.\t{names}\n")
    return path


def peaks(rows, **columns):
    adata = mv.datasets.simulate_peaks(n_peaks=len(rows), n_replicates=1)
    adata.var = pd.DataFrame(rows, adata.var_names, ["start", "end", "strand"]).assign(chrom="chr1", **columns)
    return adata


@pytest.mark.parametrize("strand", "+-")
def test_every_base_equals_a_walk_along_the_transcript(tmp_path, strand):
    bases = [base for span in EXONS for base in range(*span)][:: 1 if strand == "+" else -1]
    sizes = [100, 500, 400] if strand == "+" else [400, 500, 100]
    adata = peaks([(base, base + 1, strand) for base in bases])
    mv.pp.annotate_peaks(adata, write_gtf(tmp_path / "a.gtf", ("T", strand, EXONS, CDS)))
    assert adata.var["part"].tolist() == np.repeat(["5'UTR", "CDS", "3'UTR"], sizes).tolist()
    expected = np.concatenate([part + (np.arange(size) + 0.5) / size for part, size in enumerate(sizes)])
    np.testing.assert_allclose(adata.var["metagene"], expected)


def test_hosts(tmp_path):
    transcripts = [("short", "+", EXONS[1:], CDS[1:]), ("long", "+", EXONS, CDS), ("antisense", "-", [(500, 600)], [])]
    transcripts.append(("retained", "+", [(700, 1100)], []))
    rows = [(520, 560, "+"), (520, 560, "-"), (520, 560, "."), (740, 820, "+"), (790, 900, "+"), (350, 400, "+")]
    adata = peaks([*rows, (1200, 1300, "-")])
    mv.pp.annotate_peaks(adata, write_gtf(tmp_path / "a.gtf", *transcripts))
    assert adata.var["transcript"].tolist() == ["long", "antisense", "long", "long", "retained", "long", np.nan]
    assert adata.var["part"].tolist() == ["CDS", "noncoding", "CDS", "CDS", "noncoding", "intron", "intergenic"]
    assert (adata.var["metagene"].notna() == (adata.var["part"] == "CDS")).all()


def test_a_spliced_peak_is_placed_by_its_blocks(tmp_path):
    adata = peaks([(280, 1020, "+")], block_sizes="20,20", block_starts="0,720")
    mv.pp.annotate_peaks(
        adata, write_gtf(tmp_path / "a.gtf", ("all", "+", EXONS, CDS), ("inner", "+", [(300, 1000)], [(300, 1000)]))
    )
    assert adata.var[["gene", "metagene"]].iloc[0].tolist() == ["Gall", 1.5]


@pytest.mark.parametrize("file_format", FORMATS)
def test_peaks_outside_genes_in_a_mudata_survive_saving(tmp_path, file_format):
    mdata = as_mudata(m6a=peaks([(5000, 5100, "+")]))
    mv.pp.annotate_peaks(mdata, write_gtf(tmp_path / "a.gtf", ("T", "+", EXONS, [])), mod="m6a", key_added="ref")
    assert reloaded(mdata["m6a"], file_format, tmp_path).var["ref_part"].tolist() == ["intergenic"]


def test_faults_are_named(tmp_path):
    adata, gtf = peaks([(1, 2, "+")]), write_gtf(tmp_path / "a.gtf", ("T", "+", [], CDS))
    with pytest.raises(ValueError, match="no exon rows"):
        mv.pp.annotate_peaks(adata, gtf)
    adata.var["chrom"] = "scaffold9"
    with pytest.raises(ValueError, match="'scaffold9'"):
        mv.pp.annotate_peaks(adata, gtf)
    with pytest.raises(ValueError, match="no coordinates"):
        mv.pp.annotate_peaks(mv.datasets.simulate_peaks(n_peaks=2), gtf)


def test_real_peaks_gather_at_the_stop_codon(data_dir):
    folder = data_dir / "merip_cerebellum_chr19"
    adata = mv.io.read_merip(folder / "tress_peaks.tsv")
    mv.pp.annotate_peaks(adata, folder / "mm9_chr19_knownGene.gtf.gz")
    assert adata.var["transcript"].notna().all()
    assert np.histogram(adata.var["metagene"].dropna(), np.arange(0.25, 3, 0.5))[0].argmax() == 3
