"""How far estimates from a few cells lie from the same method's on all cells."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import methvar as mv


def gammas(adata):
    adata = mv.pp.filter(adata, min_cells=5, subset=False, copy=True)
    return pd.DataFrame({method: mv.tl.fit(adata, method=method, copy=True).var["gamma"] for method in ("svi", "mle")})


def main(out, quick=False):
    studies = {"424 simulated cells": (mv.datasets.simulate(424, 2000, s_gamma=0.5), (20, 50, 100, 200))}
    if not quick:
        studies["32 Smallwood cells"] = mv.datasets.smallwood(), (12, 16, 20, 24)
    rng, rows = np.random.default_rng(0), []
    for name, (adata, sizes) in studies.items():
        full = gammas(adata)
        for size in np.repeat(sizes, 5):
            error = gammas(adata[rng.choice(adata.n_obs, size, replace=False)]) - full
            rows.append({"data": name, "cells": size, **error.pow(2).mean() ** 0.5})
    table = pd.DataFrame(rows).groupby(["data", "cells"], as_index=False, sort=False).mean()
    table.round(4).to_csv(out / "downsampling.tsv", sep="\t", index=False)

    figure, axes = plt.subplots(1, len(studies), figsize=(4 * len(studies), 3.2), layout="constrained", squeeze=False)
    for ax, (name, part) in zip(axes[0], table.groupby("data", sort=False), strict=True):
        ax.plot(part["cells"], part["svi"], "o-", label="methvar")
        ax.plot(part["cells"], part["mle"], "o--", label="Maximum likelihood")
        ax.set(title=name, xlabel="Cells kept", ylabel=r"RMS change in $\gamma$", ylim=(0, None))
        ax.legend(frameon=False)
    figure.savefig(out / "downsampling.png", dpi=100)
