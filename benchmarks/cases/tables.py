"""Tables, regions, other tools' matrices, quality control and feature annotation."""

import gzip
import warnings

import anndata as ad
import numpy as np
import pandas as pd
import polars as pl

import methvar as mv

from ..harness import Job, case, render

SCALE = {"small": 0.02, "usual": 1, "large": 10}


def scaled(usual, size):
    return round(usual * SCALE[size])


def windows(n, width=20_000):
    at = np.arange(n)
    start = at // 20 * width
    frame = pd.DataFrame({"chrom": pd.Categorical.from_codes(at % 20, [f"chr{c + 1}" for c in range(20)])})
    return frame.assign(start=start, end=start + width).set_axis([f"region_{i}" for i in at])


def counts(n_cells, n_features):
    """Draw a few hundred cells and repeat them, which is far quicker than drawing all."""
    rng = np.random.default_rng(71)
    cov = rng.integers(-11, 25, (min(n_cells, 211), n_features), np.int32).clip(min=0)
    mc = (rng.random(cov.shape, np.float32) * (cov + 0.99)).astype(np.int32)
    rows = np.arange(n_cells) % len(cov)
    obs = pd.DataFrame({"plate": pd.Categorical(rows % 4)}, index=[f"cell_{i}" for i in range(n_cells)])
    return ad.AnnData(obs=obs, var=windows(n_features), layers={"mc": mc[rows], "cov": cov[rows]})


def described(adata):
    return f"{adata.n_obs:,} cells x {adata.n_vars:,} features"


def cached(path, write):
    if not path.exists():
        write(path)
    return path


def gtf(size, folder):
    """Return a file of genes with 3 transcripts of 4 exons, and its number of rows."""
    n = scaled(30_000, size) * 12

    def write(path):
        row, gene = pl.int_range(n), pl.int_range(n) // 12
        start = gene // 20 * 90_000 + row % 4 * 7_000 + row % 12 // 4 * 100 + 1
        attributes = 'gene_id "G{}"; transcript_id "T{}"; gene_type "protein_coding"; gene_name "Gene{}"; level 2;'
        pl.select(
            pl.format(
                "chr{}\thavana\texon\t{}\t{}\t.\t+\t.\t" + attributes,
                gene % 20 + 1,
                start,
                start + 200,
                gene,
                row // 4,
                gene,
            )
        ).write_csv(path, include_header=False, quote_style="never")

    return cached(folder / f"genes_{size}.gtf", write), n


def pandas_genes(path):
    rows = pd.read_csv(path, sep="\t", header=None)
    rows["gene"] = rows[8].str.extract('gene_name "([^"]+)"')
    return rows.groupby(rows[8].str.extract('gene_id "([^"]+)"')[0]).agg(
        {0: "first", 3: "min", 4: "max", "gene": "first"}
    )


@case("io.read_table")
def read_table(size, folder):
    shape = scaled(500, size), 30_000
    path = cached(folder / f"long_{size}.tsv", lambda path: mv.io.write_table(counts(*shape), path))

    def pivot():
        rows = pd.read_csv(path, sep="\t", dtype={"Feature": "category", "Cell": "category"})
        return rows.pivot(index="Cell", columns="Feature").fillna(0)

    text = f"{shape[0]:,} cells x {shape[1]:,} features, {shape[0] / 50:g} million rows"
    return Job(text, lambda: mv.io.read_table(path), "pandas read_csv and pivot", pivot if size != "large" else None)


@case("io.write_table")
def write_table(size, folder):
    adata = counts(scaled(500, size), 30_000)
    part = adata[:50].copy()

    def to_csv():
        row, col = np.nonzero(part.layers["cov"])
        values = {name: part.layers[name][row, col] for name in ("cov", "mc")}
        rows = pd.DataFrame({"Feature": part.var_names[col], "Cell": part.obs_names[row]} | values)
        rows.to_csv(folder / "written.tsv", sep="\t", index=False)

    def run():
        mv.io.write_table(adata, folder / "written.tsv")

    return Job(described(adata), run, "pandas to_csv", to_csv, adata.n_obs / part.n_obs)


@case("io.read_regions BED")
def read_bed(size, folder):
    n = scaled(150_000, size)
    path = cached(folder / f"regions_{size}.bed", lambda path: mv.io.write_bed(windows(n), path))

    def baseline():
        return pd.read_csv(path, sep="\t", header=None, index_col=3).index.is_unique

    return Job(f"{n:,} regions", lambda: mv.io.read_regions(path), "pandas read_csv, unchecked", baseline)


@case("io.read_regions GTF")
def read_gtf(size, folder):
    path, n = gtf(size, folder)
    return Job(f"{n:,} exons", lambda: mv.io.read_regions(path, kind="promoters"), "pandas", lambda: pandas_genes(path))


@case("io.write_bed")
def write_bed(size, folder):
    regions, path = windows(scaled(150_000, size)), folder / "written.bed"

    def to_csv():
        regions.assign(name=regions.index, score=0, strand=".").to_csv(path, sep="\t", header=False, index=False)

    return Job(f"{len(regions):,} regions", lambda: mv.io.write_bed(regions, path), "pandas to_csv", to_csv)


def methscan_names(adata):
    return [f"{chrom}:{start + 1}-{end}" for chrom, start, end in adata.var.to_numpy()]


@case("io.read_methscan dense")
def read_methscan_dense(size, folder):
    shape = scaled(500, size), 30_000

    def write(path):
        adata = counts(*shape)
        path.mkdir()
        for layer, name in [("mc", "methylated"), ("cov", "total")]:
            with gzip.open(path / f"{name}_sites.csv.gz", "wt", compresslevel=1) as file:
                file.write(",".join(["", *methscan_names(adata)]) + "\n")
                for cell, row in zip(adata.obs_names, adata.layers[layer], strict=True):
                    file.write(f"{cell},{pl.Series(row).cast(pl.String).str.join(',').item()}\n")

    path = cached(folder / f"methscan_dense_{size}", write)

    def baseline():
        return [pd.read_csv(file, index_col=0).to_numpy() for file in path.iterdir()]

    text = f"{shape[0]:,} cells x {shape[1]:,} regions"
    return Job(text, lambda: mv.io.read_methscan(path), "pandas read_csv", baseline if size != "large" else None)


@case("io.read_methscan sparse")
def read_methscan_sparse(size, folder):
    shape = scaled(200, size), 30_000

    def write(path):
        adata = counts(*shape)
        path.mkdir()
        for name, lines in [("barcodes", adata.obs_names), ("features", methscan_names(adata))]:
            (path / f"{name}.tsv.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
        row, col = np.nonzero(adata.layers["cov"])
        mc, cov = (adata.layers[name][row, col] for name in ("mc", "cov"))
        pl.DataFrame([row + 1, col + 1, mc / cov - 0.5, mc / cov, cov]).write_csv(
            path / "matrix.mtx.gz",
            separator=" ",
            include_header=False,
            float_precision=4,
            compression="gzip",
            compression_level=1,
        )

    path = cached(folder / f"methscan_sparse_{size}", write)

    def baseline():
        return pd.read_csv(path / "matrix.mtx.gz", sep=" ", header=None).pivot(index=0, columns=1, values=[3, 4])

    text = f"{shape[0]:,} cells x {shape[1]:,} regions"
    return Job(
        text, lambda: mv.io.read_methscan(path), "pandas read_csv and pivot", baseline if size != "large" else None
    )


def mcds(size, folder):
    import xarray as xr

    shape = scaled(1_000, size), 25_000

    def write(path):
        adata = counts(*shape)
        both = np.stack([adata.layers["mc"], adata.layers["cov"]], axis=-1).view(np.uint32)
        labels = {
            "cell": adata.obs_names,
            "bins": adata.var_names,
            "mc_type": ["CHN", "CGN"],
            "count_type": ["mc", "cov"],
        }
        data = xr.Dataset({"bins_da": (list(labels), np.broadcast_to(both[:, :, None], (*shape, 2, 2)))}, labels)
        with warnings.catch_warnings(action="ignore"):
            data.to_zarr(path / "bins", zarr_format=2, encoding={"bins_da": {"chunks": (500, 5_000, 1, 1)}})

    path = cached(folder / f"{size}.mcds", write)

    def baseline():
        return xr.open_zarr(path / "bins")["bins_da"].sel(mc_type="CGN").to_numpy()

    return path, f"{shape[0]:,} cells x {shape[1]:,} regions", baseline


@case("io.read_mcds")
def read_mcds(size, folder):
    path, text, baseline = mcds(size, folder)
    return Job(text, lambda: mv.io.read_mcds(path), "xarray open_zarr, unchecked", baseline)


@case("pp.qc on a lazy MCDS")
def qc_lazy(size, folder):
    path, text, baseline = mcds(size, folder)
    return Job(text, lambda: mv.pp.qc(mv.io.read_mcds(path, lazy=True)), "xarray, loading only", baseline)


@case("pp.qc")
def qc(size, folder):
    adata = counts(scaled(1_000, size), 25_000)

    def baseline():
        mc, cov = adata.layers["mc"][:1000], adata.layers["cov"][:1000]
        return [values.sum(axis=axis) for values in (mc, cov, cov > 0, mc / np.maximum(cov, 1)) for axis in (0, 1)]

    return Job(described(adata), lambda: mv.pp.qc(adata), "NumPy sums", baseline, max(adata.n_obs / 1000, 1))


@case("pp.filter_cells")
def filter_cells(size, folder):
    adata = counts(scaled(1_000, size), 25_000)
    mv.pp.qc(adata)
    least = adata.obs["n_sites"].quantile(0.1)
    return Job(
        described(adata),
        lambda: mv.pp.filter_cells(adata, min_sites=least, copy=True),
        "AnnData subset and copy",
        lambda: adata[adata.obs["n_sites"] >= least].copy(),
    )


@case("pp.cpg_density")
def cpg_density(size, folder):
    import pyfaidx

    adata = ad.AnnData(var=windows(scaled(15_000, size)))

    def write(path):
        lines = (
            np.random.default_rng(5).choice(list(b"ACGTacgt"), (adata.var["end"].max() // 60 + 1, 61)).astype(np.uint8)
        )
        lines[:, -1] = ord("\n")
        with path.open("wb") as file:
            for chrom in adata.var["chrom"].unique():
                file.write(f">{chrom}\n".encode() + lines.tobytes())
        pyfaidx.Fasta(path).close()

    path = cached(folder / f"genome_{size}.fa", write)

    def baseline():
        with pyfaidx.Fasta(path, as_raw=True) as genome:
            return [genome[c][s:e].upper().count("CG") for c, s, e in adata.var[["chrom", "start", "end"]].to_numpy()]

    text = f"{adata.n_vars:,} windows of 20 kb"
    return Job(text, lambda: mv.pp.cpg_density(adata, path), "pyfaidx and str.count", baseline)


@case("pp.nearest_gene")
def nearest_gene(size, folder):
    adata, (path, n) = ad.AnnData(var=windows(scaled(135_000, size))), gtf(size, folder)
    text = f"{adata.n_vars:,} windows, {n:,} exons"
    return Job(text, lambda: mv.pp.nearest_gene(adata, path), "pandas, reading only", lambda: pandas_genes(path))


@case("pl.qc")
def plot_qc(size, folder):
    adata = counts(scaled(5_000, size), 500)
    mv.pp.qc(adata)
    return Job(described(adata), lambda: render(mv.pl.qc(adata, groupby="plate")))


@case("pl.heatmap")
def heatmap(size, folder):
    adata = counts(scaled(1_000, size), 25_000)
    adata.var["hvf_rank"] = np.random.default_rng(3).permutation(adata.n_vars) + 1
    return Job(described(adata), lambda: render(mv.pl.heatmap(adata, groupby="plate")))


@case("pl.summary")
def plot_summary(size, folder):
    adata = mv.datasets.simulate(200, scaled(10_000, size), s_gamma=0.8)
    mv.pp.qc(adata)
    mv.tl.fit(adata)
    mv.tl.hvf(adata)
    return Job(described(adata), lambda: render(mv.pl.summary(adata).axes))
