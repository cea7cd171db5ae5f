import anndata as ad
import pandas as pd
import pytest

import methvar as mv
from methvar.cli import main


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_counts_to_clusters_by_condition(tmp_path):
    adata = mv.datasets.simulate_peaks(n_peaks=300, n_replicates=4, degrees=(0.3, 0.8))
    ip, total = adata.to_df("mc").T, adata.to_df("cov").T
    ip.add_suffix("_IP").join((total - ip).add_suffix("_input")).to_csv("counts.csv")
    arguments = ["peaks", "counts.csv", "--out", "out", "--max-clusters", "3", "--conditions", "a", "a", "b", "b"]
    main(arguments)
    table = pd.read_csv("out/peaks.tsv", sep="\t")
    assert table["cluster"].tolist() == adata.var["true_cluster"].tolist() * 2
    assert pd.read_csv("out/clusters.tsv", sep="\t")["group"].tolist() == ["a", "a", "b", "b"]
    assert (ad.read_h5ad("out/peaks.h5ad").layers["cov"] == adata.layers["cov"]).all()

    figure = (tmp_path / "out" / "peaks.png").read_bytes()
    with pytest.raises(SystemExit, match="--overwrite"):
        main(arguments)
    with pytest.raises(SystemExit, match="3 values"):
        main([*arguments[:-1], "--overwrite"])
    assert (tmp_path / "out" / "peaks.png").read_bytes() == figure


def test_reads_to_annotated_peaks(tmp_path, monkeypatch):
    files = {
        "peaks.bed": "chr1\t300\t400\t=first\t0\t+\nchr1\t700\t800\tsecond\t0\t+\n",
        "ip.bed": "chr1\t320\t360\t.\t0\t+\n" * 3,
        "input.bed": "chr1\t320\t360\t.\t0\t+\n",
        "sheet.csv": "sample,ip,input\nliver,ip.bed,input.bed\n",
        "genes.gtf": "".join(
            f'chr1\t.\t{span}\t.\t+\t.\tgene_id "G"; transcript_id "T";\n' for span in ("exon\t1\t999", "CDS\t99\t600")
        ),
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "peaks.tsv").write_text(files["peaks.bed"])
    for arguments, message in {
        "--peaks peaks.tsv --out . --overwrite": "would replace the input 'peaks.tsv'",
        "--peaks peaks.bed --out . --overwrite": "did not write",
        "--peaks peaks.bed --groupby tissue": "`--groupby` is 'tissue'",
        "--peaks peaks.bed --n-clusters 2 --max-clusters 10": "no effect",
        "--peaks peaks.bed --seed=-1": "`--seed` is -1",
        "--groupby sample": "give --conditions",
    }.items():
        with pytest.raises(SystemExit, match=message):
            main(["peaks", "sheet.csv", *arguments.split()])
    monkeypatch.setenv("HOME", str(tmp_path))
    main(["peaks", "~/sheet.csv", "--peaks=~/peaks.bed", "--gtf=~/genes.gtf", "--out=~/out"])
    table = pd.read_csv("out/peaks.tsv", sep="\t", dtype=str, keep_default_na=False)
    assert table[["peak", "part", "degree"]].to_numpy().tolist() == [
        ["'=first", "CDS", "0.75"],
        ["second", "3'UTR", ""],
    ]
