"""Write ``0.1.0.tar.gz``. It ran once, with release 0.1.0, and records how they were made."""

import shutil
from contextlib import chdir
from pathlib import Path

import mudata
import numpy as np

import methvar as mv


def analysed():
    mdata = mv.datasets.simulate_rna(n_cells=24, n_genes=30)
    met = mdata["met"]
    met.obs["group"] = np.repeat(["L2/3", "Pv"], 12)
    met.var[["chrom", "start", "end"]] = [["chr1", 100 * at, 100 * at + 50] for at in range(met.n_vars)]
    met.var = met.var.astype({"start": int, "end": int})
    mv.pp.cpg_density(met, "genome.fa")
    mv.pp.nearest_gene(met, "genes.gtf")
    mv.pp.qc(met)
    mv.pp.filter_cells(met)
    mv.pp.filter(met, subset=False)
    mv.tl.fit(met, cell_offset=True)
    mv.tl.fit(met, method="nuts", n_draws=10, n_warmup=20, n_chains=2, key_added="nuts")
    mv.tl.hvf(met, n_top=10)
    mv.tl.hvf(met, n_top=5, key="nuts", key_added="top")
    mv.tl.hvf(met, flavor="gaussian", key_added="plain")
    mv.tl.lvf(met, n_top=5)
    mv.tl.diff(met, "group")
    mv.tl.diff(met, "group", method="fisher", key_added="fisher")
    mv.tl.embed(met, n_comps=3)
    mv.pp.rates(met)
    mv.tl.rna_variability(mdata, mod="rna", min_cells=3, min_mean=1)
    mv.tl.embed(mdata, mod=["met", "rna"], n_comps=3, key_added="joint")
    return mdata


def peaks():
    adata = mv.datasets.simulate_peaks(n_peaks=60, n_replicates=4)
    adata.obs["condition"] = ["a", "a", "b", "b"]
    adata.var["chrom"], adata.var["strand"], adata.var["start"] = "chr1", "+", 40 * np.arange(60)
    adata.var["end"] = adata.var["start"] + 30
    mv.pp.annotate_peaks(adata, "genes.gtf")
    mv.tl.peak_clusters(adata, n_clusters=2, groupby="condition")
    mv.tl.peak_clusters(adata, n_clusters=2, key_added="pooled")
    return adata


def write():
    row = 'chr1\t.\t{}\t{}\t{}\t.\t+\t.\tgene_id "G1"; transcript_id "T1";\n'
    Path("genes.gtf").write_text(row.format("exon", 1, 2000) + row.format("CDS", 301, 1500))
    Path("genome.fa").write_text(">chr1\n" + "ACGTT" * 1000 + "\n")
    mdata = analysed()
    mdata["met"].write_h5ad("results.h5ad", compression="gzip")
    mdata["met"].write_zarr("results.zarr")
    mudata.write_h5mu("results.h5mu", mdata, compression="gzip")
    peaks().write_h5ad("peaks.h5ad", compression="gzip")

    Path("calls").mkdir()
    for cell in range(4):
        states = {pos: (pos // 100 + cell) % 3 > 0 for pos in range(100, 3000, 100 * (1 + cell % 2))}
        rows = (f"chr1\t{pos}\t{pos}\t{100 * m}\t{2 * m}\t{2 - 2 * m}\n" for pos, m in states.items())
        Path(f"calls/cell{cell}.cov").write_text("".join(rows))
    Path("calls/cells.csv").write_text("cell,path,stage\n" + "".join(f"c{n},cell{n}.cov,E{n % 2}\n" for n in range(4)))
    mv.io.import_calls("calls/cells.csv", "sites")
    mv.io.read_calls("calls/cells.csv", window=1000, out="counts.zarr")
    mv.tl.site_profile("sites", "genes.gtf", flank=400).write_h5ad("profile.h5ad")

    Path("tables").mkdir()
    mv.get.features(mdata, mod="met").to_csv("tables/features.csv", index=False)
    mv.get.diff(mdata, mod="met").to_csv("tables/diff.csv", index=False)
    mv.get.peak_clusters(peaks()).to_csv("tables/peaks.csv", index=False)


if __name__ == "__main__":
    Path("0.1.0").mkdir()
    with chdir("0.1.0"):
        write()
    shutil.make_archive("0.1.0", "gztar", base_dir="0.1.0")
