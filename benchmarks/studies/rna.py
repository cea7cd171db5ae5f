"""Recovery of RNA residual overdispersion, and the error rate of the link to methylation, on simulated counts."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import methvar as mv


def main(out: Path, quick: bool = False):
    rows, sizes = [], (50, 200, 848)
    figure, grid = plt.subplots(1, len(sizes), figsize=(9, 3), sharey=True, layout="constrained")
    for n_cells, ax in zip(sizes, grid, strict=True):
        n_genes = 1000 if quick else 6000
        rna = mv.datasets.simulate_rna(n_cells, n_genes, linked_share=0, rng=41)["rna"]
        mv.tl.rna_variability(rna)
        var, level = rna.var.dropna(), np.log(rna.var["rna_mu"].dropna())
        called = var[var["rna_highly_variable"]]
        mdata = mv.datasets.simulate_rna(n_cells, n_genes, rng=42)
        table = mv.get.rna_link(mdata)
        found, linked = (table["fdr"] < 0.05).to_numpy(), mdata["rna"].var["linked"][table["gene"]].to_numpy()
        rows.append(
            {
                "cells": n_cells,
                "r_epsilon_truth": var["rna_epsilon"].corr(var["true_epsilon"]),
                "r_epsilon_mean": var["rna_epsilon"].corr(level),
                "r_delta_mean": np.log(var["rna_delta"]).corr(level),
                "false_variable": np.mean(called["true_epsilon"] < rna.uns["rna_variability"]["threshold"]),
                "false_links": np.mean(~linked[found]),
                "link_power": np.mean(found[linked]),
            }
        )
        ax.scatter(var["true_epsilon"], var["rna_epsilon"], s=2, linewidths=0)
        ax.axline((0, 0), slope=1, color="black", lw=0.6)
        ax.set(title=f"{n_cells} cells", xlabel="True epsilon")
    grid[0].set_ylabel("Estimated epsilon")
    pd.DataFrame(rows).to_csv(out / "rna.tsv", sep="\t", index=False, float_format="%.3f")
    figure.savefig(out / "rna.png", dpi=90)
    plt.close(figure)
