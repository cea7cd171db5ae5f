"""The default fit against our NUTS and the R package's, and NUTS's effective draws per CPU-second."""

import time
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.special import logit

import methvar as mv

REFERENCE = Path(__file__).parents[2] / "tests" / "reference"


def rms(values):
    return np.sqrt(np.mean(np.square(values), axis=0))


def main(out, quick=False):
    names = ["sim_50cells"] if quick else ["sim_50cells", "sim_20cells"]
    figure, axes = plt.subplots(len(names), 3, figsize=(10, 3.2 * len(names)), layout="constrained", squeeze=False)
    rows = []
    for name, panels in zip(names, axes, strict=True):
        adata = mv.io.read_table(REFERENCE / f"{name}.counts.tsv.gz")
        adata.var["cpg_density"] = pd.read_table(REFERENCE / f"{name}.features.tsv", index_col=0)["cpg_density"]
        r = pd.read_table(REFERENCE / f"{name}.nuts.tsv", index_col=0).loc[adata.var_names]
        r_median = np.column_stack([logit(r["mu"]), logit(r["gamma"]), r["epsilon"]])
        r_sd = r[["logit_mu_sd", "logit_gamma_sd", "epsilon_sd"]].to_numpy()
        for method in ("nuts", "svi"):
            start = time.process_time()
            mv.tl.fit(adata, covariates="cpg_density", method=method, key_added=method)
            cpu = time.process_time() - start
            mv.tl.hvf(adata, n_top=30, key=method)
            sd = np.sqrt(adata.varm[f"{method}_covariance"].diagonal(0, 1, 2))
            row = {"data": name, "method": method, "s_gamma": adata.uns[method]["s_gamma"], "cpu_s": cpu}
            row["median_from_r_in_sd"] = rms((adata.varm[f"{method}_median"] - r_median) / r_sd).max()
            row["sd_from_r"] = rms(sd / r_sd - 1).max()
            row["tail_probability_from_r"] = rms(adata.var["hvf_prob"] - r["hvf_prob"])
            rows.append(row | {"effective_draws_per_cpu_s": adata.uns[method].get("ess_median", np.nan) / cpu})
        for ax, parameter in zip(panels, ("gamma", "epsilon", "epsilon_sd"), strict=True):
            ax.scatter(adata.var[f"nuts_{parameter}"], adata.var[f"svi_{parameter}"], s=6)
            ax.axline((adata.var[f"nuts_{parameter}"].median(),) * 2, slope=1, color="black", linewidth=0.8)
            ax.set(xlabel="NUTS", ylabel="SVI", title=f"{parameter}, {adata.n_obs} cells")
    pd.DataFrame(rows).round(3).to_csv(out / "svi_vs_nuts.tsv", sep="\t", index=False)
    figure.savefig(out / "svi_vs_nuts.png", dpi=90)
