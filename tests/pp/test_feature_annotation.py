import anndata as ad
import containers
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import methvar as mv
from methvar.genome.intervals import Intervals
from methvar.pp import _cpg_density

GTF = """\
chr1\t.\tgene\t1001\t9000\t.\t+\t.\tgene_id "A"; gene_name "Long"; gene_biotype "protein_coding";
chr1\t.\tgene\t4001\t5000\t.\t-\t.\tgene_id "B"; gene_name "Inner"; gene_biotype "lncRNA";
chrM\t.\tgene\t1\t100\t.\t+\t.\tgene_id "C"; gene_biotype "protein_coding";
"""


def features(*spans):
    var = pd.DataFrame(spans, columns=["chrom", "start", "end"], index=[f"f{at}" for at in range(len(spans))])
    return ad.AnnData(np.zeros((1, len(var))), var=var)


def test_cpg_density_equals_a_count_of_the_text(tmp_path, monkeypatch):
    monkeypatch.setattr(_cpg_density, "_PIECE", 37)
    rng = np.random.default_rng(0)
    genome = {name: "".join(rng.choice(list("CGcgATN"), 500)) for name in ("1", "2")}
    wrapped = {name: "\r\n".join(text[at : at + 60] for at in range(0, 500, 60)) for name, text in genome.items()}
    (tmp_path / "g.fa").write_text("".join(f">chr{name} note\r\n{text}\r\n" for name, text in wrapped.items()))
    spans = [(rng.choice(["1", "2"]), start, start + rng.integers(1, 90)) for start in rng.integers(0, 500, 200)]
    adata = mv.pp.cpg_density(features(*spans), tmp_path / "g.fa", copy=True)
    texts = [genome[chrom][start:end].upper() for chrom, start, end in spans]
    assert adata.var["n_cpg"].tolist() == [text.count("CG") for text in texts]
    np.testing.assert_allclose(adata.var["cpg_density"], [text.count("CG") / len(text) for text in texts])


def test_cpg_density_of_another_genome(tmp_path):
    (tmp_path / "g.fa").write_text(">chr1\nACGT\n")
    adata = features(("1", 0, 4), ("1", 4, 9), ("2", 0, 4))
    with pytest.warns(UserWarning, match="2 features on '1', '2' lie outside"):
        mv.pp.cpg_density(adata, tmp_path / "g.fa")
    np.testing.assert_array_equal(adata.var["cpg_density"], [0.25, np.nan, np.nan])
    with pytest.raises(ValueError, match=r"No chromosome is shared.*g\.fa"):
        mv.pp.cpg_density(features(("2", 0, 4)), tmp_path / "g.fa")
    (tmp_path / "bad.fa").write_text("chr1\t1\t2\n")
    with pytest.raises(ValueError, match=r"bad\.fa"):
        mv.pp.cpg_density(adata, tmp_path / "bad.fa")


spans = st.lists(st.tuples(st.integers(0, 60), st.integers(1, 20)), min_size=1, max_size=12)


@given(regions=spans, genes=spans)
def test_nearest_equals_brute_force(regions, genes):
    (start, end), (gene_start, gene_end) = (np.cumsum(pairs, axis=1).T for pairs in (regions, genes))
    gene, distance = Intervals(gene_start, gene_end).nearest(start, end, gene_start)
    for at, bases in enumerate(map(np.arange, start, end)):
        apart = np.array([np.abs(bases[:, None] - body).min() for body in map(np.arange, gene_start, gene_end)])
        assert distance[at] == apart[gene[at]] == apart.min()
        off_centre = np.abs(gene_start - bases.mean())
        assert gene[at] == np.where(apart == apart.min(), off_centre, np.inf).argmin()


@pytest.mark.parametrize("file_format", containers.FORMATS)
def test_nearest_gene(file_format, tmp_path):
    (tmp_path / "g.gtf").write_text(GTF)
    adata = features(("1", 4900, 5100), ("1", 28_999, 29_100), ("1", 29_000, 29_100), ("MT", 100, 101), ("2", 0, 9))
    mv.pp.nearest_gene(adata, tmp_path / "g.gtf")
    var = containers.reloaded(adata, file_format, tmp_path).var
    assert var["gene"].dropna().to_dict() == {"f0": "Inner", "f1": "Long", "f3": "C"}
    np.testing.assert_array_equal(var["gene_distance"], [0, 20_000, np.nan, 1, np.nan])
    mv.pp.nearest_gene(adata, tmp_path / "g.gtf", max_distance=None, gene_type="protein_coding")
    assert adata.var["gene_id"].dropna().tolist() == ["A", "A", "A", "C"]
    far = mv.pp.nearest_gene(features(("1", 90_000, 90_001)), tmp_path / "g.gtf", copy=True)
    assert containers.reloaded(far, file_format, tmp_path).var["gene"].isna().all()


def test_nearest_gene_refusals(tmp_path):
    (tmp_path / "g.gtf").write_text(GTF)
    with pytest.raises(ValueError, match="No chromosome is shared"):
        mv.pp.nearest_gene(features(("NC_1", 0, 9)), tmp_path / "g.gtf")
    with pytest.raises(ValueError, match="'protein_coding', 'lncRNA'"):
        mv.pp.nearest_gene(features(("1", 0, 9)), tmp_path / "g.gtf", gene_type="coding")
