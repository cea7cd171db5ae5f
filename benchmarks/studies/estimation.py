"""Estimation against maximum likelihood, interval coverage, and the share of false highly variable calls."""

import warnings
from itertools import product

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.stats import norm

import methvar as mv


def measure(n_cells, n_cpgs, s_gamma, seed):
    adata = mv.datasets.simulate(n_cells, 1000, n_cpgs=n_cpgs, s_gamma=s_gamma, rng=[n_cells, n_cpgs, seed])
    mv.tl.fit(adata, covariates="cpg_density")
    mv.tl.fit(adata, method="mle", key_added="mle")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*features pass")
        mv.tl.hvf(adata)
    var, row = adata.var, {"cells": n_cells, "cpgs": n_cpgs, "s_gamma": s_gamma}
    for name in ("mu", "gamma", "epsilon"):
        error = var[name] - var[f"true_{name}"]
        row[f"{name}_covered"] = np.mean((error.abs() < norm.ppf(0.95) * var[f"{name}_sd"])[error.notna()])
        if name != "epsilon":
            row[f"{name}_error"] = error.pow(2).mean() ** 0.5
            row[f"{name}_error_mle"] = (var[f"mle_{name}"] - var[f"true_{name}"]).pow(2).mean() ** 0.5
    truth = var.loc[var["highly_variable"], "true_epsilon"]
    return row | {"calls": len(truth), "false_calls": (truth < adata.uns["hvf"]["threshold"]).sum()}


def main(out, quick=False):
    cells = (20, 100) if quick else (20, 25, 50, 100, 200, 400, 1000)
    rows = [
        measure(*setting) for setting in product(cells, (1, 2, 3, 8, 15, 50), (0.25, 0.6), range(1 if quick else 5))
    ]
    table = pd.DataFrame(rows).groupby(["s_gamma", "cpgs", "cells"], as_index=False).mean()
    table["false_share"] = table.pop("false_calls") / table["calls"]
    table.round(4).to_csv(out / "estimation.tsv", sep="\t", index=False)

    figure, axes = plt.subplots(1, 3, figsize=(11, 3.3), layout="constrained")
    drawn = table.query("s_gamma == 0.25 and cpgs >= 3").groupby("cpgs")
    for color, (cpgs, part) in zip(("C3", "C0", "C1", "C2"), drawn, strict=True):
        for ax, name in zip(axes, ("mu", "gamma"), strict=False):
            ax.plot(part["cells"], part[f"{name}_error"], "o-", color=color, label=f"{cpgs} CpGs")
            ax.plot(part["cells"], part[f"{name}_error_mle"], "--", color=color)
            ax.set(xscale="log", xlabel="Cells", ylabel=rf"RMS error of $\{name}$", ylim=(0, None))
        axes[2].plot(part["cells"], part["gamma_covered"], "o-", color=color)
    axes[0].legend(title="Dashed: maximum likelihood", frameon=False)
    axes[2].axhline(0.9, color="black", linewidth=0.8)
    axes[2].set(xscale="log", xlabel="Cells", ylabel=r"90% intervals that cover $\gamma$", ylim=(0.8, 1))
    figure.savefig(out / "estimation.png", dpi=100)
