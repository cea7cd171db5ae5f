"""Clustering against the number of features for each flavor of `tl.hvf`, as in Figure 2b of the scMET paper."""

import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from sklearn.metrics import adjusted_rand_score

import methvar as mv

from .embedding import k_means

FLAVORS = ("scmet", "binomial", "gaussian", "normdisp", "random")


def data_sets(quick):
    for seed in range(31, 32 if quick else 34):
        adata = mv.datasets.simulate_cell_types(300 if quick else 800, 6000, n_types=8, marker_share=0.05, rng=seed)
        yield "Simulated, 8 types", adata, "cell_type"
    yield "Embryo promoters", mv.datasets.embryo("promoters"), "stage"
    yield "Embryo enhancers", mv.datasets.embryo("active_enhancers"), "stage"


def main(out: Path, quick: bool = False):
    rows = []
    for name, adata, label in data_sets(quick):
        mv.pp.filter(adata)
        mv.tl.fit(adata)
        for flavor in FLAVORS:
            mv.tl.hvf(adata, n_top=10, flavor=flavor)
            for n_top in (100, 1000) if quick else (50, 100, 200, 300, 500, 750, 1000):
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", ".*no observed feature")
                    mv.tl.embed(adata, n_top=n_top)
                truth = adata.obs[label]
                clusters = k_means(adata.obsm["X_methvar"], truth)
                purity = pd.crosstab(clusters, truth).max(axis=1).sum() / adata.n_obs
                rows.append((name, flavor, n_top, adjusted_rand_score(truth, clusters), purity))
    table = pd.DataFrame(rows, columns=["data", "flavor", "features", "ARI", "purity"])
    table = table.groupby(["data", "flavor", "features"], sort=False, as_index=False).mean()
    table.to_csv(out / "feature_selection.tsv", sep="\t", index=False, float_format="%.3f")

    figure, grid = plt.subplots(2, 3, figsize=(9, 5), sharex=True, sharey="row", layout="constrained")
    for column, (name, part) in zip(grid.T, table.groupby("data", sort=False), strict=True):
        for ax, score in zip(column, ("ARI", "purity"), strict=True):
            curves = part.pivot_table(score, "features", "flavor", sort=False)
            curves.plot(ax=ax, marker=".", legend=ax is grid[1, 2], xlabel="Features", ylabel=score)
        column[0].set_title(name)
    figure.savefig(out / "feature_selection.png", dpi=90)
    plt.close(figure)
