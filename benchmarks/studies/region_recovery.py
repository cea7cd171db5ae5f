"""Recovery of planted regions beside MethSCAn, and calls where there is nothing to find."""

import shutil
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

import methvar as mv
from tests.planted import plant, recovery

from ..cases.regions import methscan_regions

PLANTED = {"length": 8_000_000, "n_regions": 160, "difference": 0.7}
NOTHING = {"length": 2_000_000, "n_regions": 0}
# The settings, and whether MethSCAn runs on the first seed.
SCENARIOS = {
    "7.5% coverage": (PLANTED, True),
    "5% coverage": (PLANTED | {"coverage": 0.05}, True),
    "10% coverage": (PLANTED | {"coverage": 0.1}, False),
    "5% coverage, 200 cells": (PLANTED | {"coverage": 0.05, "n_cells": 200}, False),
    "5% coverage, stronger regions (0.8)": (PLANTED | {"coverage": 0.05, "difference": 0.8}, False),
    "weaker regions (0.5)": (PLANTED | {"difference": 0.5}, False),
    "few regions (40)": (PLANTED | {"n_regions": 40}, False),
    "types also differ in level and depth": (PLANTED | {"type_level": 1, "type_depth": 0.5}, False),
    "nothing planted": (PLANTED | {"n_regions": 0}, True),
    "null: strong local noise": (NOTHING | {"local_sd": 2}, False),
    "null: noise over 20 kb": (NOTHING | {"local_sd": 1.5, "local_reach": 20_000}, False),
    "null: one type ten times deeper": (NOTHING | {"type_depth": 10, "shares": (1, 5), "depth_sd": 0.7}, False),
    "null: one type 2 logits lower": (NOTHING | {"type_level": 2}, False),
    "null: cells lose up to 70%": (NOTHING | {"loss": 0.7}, False),
}


def clustering(store, types, **features):
    """Return the ARI of k-means on the embedding of the same cells in these features, and the types' separation."""
    adata = mv.io.read_calls(store, **features)
    mv.pp.filter(adata, min_cov=1)
    mv.tl.embed(adata, n_comps=5)
    scores = adata.obsm["X_methvar"]
    ari = adjusted_rand_score(types, KMeans(len(set(types)), n_init=10, random_state=0).fit_predict(scores))
    return {
        "ari": ari,
        "between_types": pd.DataFrame(scores).groupby(types).transform("mean").var().sum()
        / scores.var(axis=0, ddof=1).sum(),
    }


def trial(settings, seed, with_peer, folder):
    planted = plant(**settings, rng=seed)
    files = planted.write(folder / "calls")
    store = mv.io.import_calls(files, folder / "sites")
    found = {
        "methvar": mv.tl.variable_regions(store, rng=seed),
        "methvar, groupby": mv.tl.variable_regions(store, groupby=planted.types, rng=seed),
    }
    if with_peer:
        found["MethSCAn"] = methscan_regions(files, folder)
    for method, regions in found.items():
        clustered = with_peer and len(planted.truth) and len(regions) and method != "methvar, groupby"
        yield (
            {"method": method}
            | recovery(regions, planted.truth)
            | (clustering(store, planted.types, regions=regions) if clustered else {})
        )
    if len(planted.truth):
        shuffled = mv.tl.variable_regions(store, groupby=np.random.default_rng(seed).permutation(planted.types))
        yield {"method": "methvar, shuffled groupby", "calls": len(shuffled)}
        if with_peer:
            yield {"method": "20 kb windows"} | clustering(store, planted.types, window=20_000)


def main(out: Path, quick: bool = False):
    rows = []
    for number, (name, (settings, peer)) in enumerate(list(SCENARIOS.items())[: 1 if quick else None]):
        for repeat in range(1 if quick else 10 if name.startswith("null") else 3):
            with_peer = peer and not repeat and not quick and shutil.which("methscan")
            with tempfile.TemporaryDirectory() as folder:
                results = trial(settings, 1000 + 100 * number + repeat, with_peer, Path(folder))
                rows += [{"scenario": name, "repeat": repeat} | row for row in results]
    table = pd.DataFrame(rows)
    table.to_csv(out / "region_recovery.tsv", sep="\t", index=False, float_format="%.4g")

    means = table.dropna(subset="recall").groupby(["scenario", "method"], sort=False).mean()
    figure, panels = plt.subplots(1, 3, figsize=(10, 3.2), sharey=True, layout="constrained")
    for ax, (measure, target) in zip(panels, {"recall": 0.9, "precision": 0.9, "jaccard": 0.75}.items(), strict=True):
        for (method, values), marker in zip(means[measure].groupby("method", sort=False), "o+s", strict=False):
            ax.plot(values.to_numpy(), values.index.get_level_values("scenario"), marker, label=method)
        ax.axvline(target, color="grey", lw=0.6)
        ax.set(xlim=(0, 1.03), xlabel=measure.capitalize())
    panels[0].invert_yaxis()
    panels[0].legend(frameon=False, fontsize=8)
    figure.savefig(out / "region_recovery.png", dpi=100)
    plt.close(figure)
