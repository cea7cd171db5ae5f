"""Recovery of simulated peak clusters, and the likelihood of real, held-out peaks, under both methods."""

import os
import warnings
from itertools import product
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

import methvar as mv
from methvar.core.peaks.clusters import cluster_peaks
from methvar.core.peaks.mixture import expectation

METHODS = ("two_level", "metcluster")
THREE = {"degrees": (0.55, 0.72, 0.88)}
OFFSETS = (-0.7, 0.7, 0, 0.7, -0.7, 0)
SCENARIOS = {
    "Paper's model": THREE,
    "Two replicates": THREE | {"n_replicates": 2},
    "20 reads per peak": THREE | {"depth": 20},
    "Unequal sizes and precisions": THREE | {"weights": (0.6, 0.35, 0.05), "precision": (20, 100, 30)},
    "Offsets 0.7": THREE | {"offsets": OFFSETS},
    "Spread 0.15": THREE | {"spread": 0.15},
    "Spread 0.15, offsets 0.7": THREE | {"spread": 0.15, "offsets": OFFSETS},
    "One cluster, spread 0.5": {"degrees": (0.7,), "spread": 0.5},
}


def recovery(n_seeds, n_peaks):
    rows = []
    for (scenario, options), seed, method in product(SCENARIOS.items(), range(100, 100 + n_seeds), METHODS):
        adata = mv.datasets.simulate_peaks(n_peaks=n_peaks, rng=seed, **options)
        with warnings.catch_warnings(action="ignore"):  # a K at the edge is one of the outcomes
            mv.tl.peak_clusters(adata, method=method)
        fit, truth = adata.uns["peak_clusters"], options["degrees"]
        right = fit["n_clusters"] == len(truth)
        rows.append(
            {
                "scenario": scenario,
                "method": method,
                "n_clusters": fit["n_clusters"],
                "right_k": right,
                "ari": adjusted_rand_score(adata.var["true_cluster"], adata.var["peak_cluster"]),
                "degree_error": np.abs(fit["degree"] - truth).max() if right else np.nan,
            }
        )
    return pd.DataFrame(rows)


def real_conditions():
    """Yield each condition of McIntyre et al.'s studies, or of the one that methvar can download."""
    tables = sorted(Path(os.environ.get("METHVAR_TEST_DATA", ""), "merip_mcintyre2020").glob("*.counts.tsv.gz"))
    studies = {path.name.split(".")[0]: mv.io.read_merip(path) for path in tables} or {"mettl3": mv.datasets.mettl3()}
    for (study, adata), condition in product(studies.items(), ("control", "treatment")):
        yield study, condition, adata[adata.obs["ip_column"].str.startswith(condition)].copy()


def held_out(study, condition, adata):
    """Cluster all peaks; then fit each model to a random half, and score the other half."""
    mv.tl.peak_clusters(adata)
    fit, labels = adata.uns["peak_clusters"], adata.var["peak_cluster"]
    row = {"study": study, "condition": condition, "n_clusters": fit["n_clusters"], "separation": fit["separation"]}
    row["smallest_share"] = labels.value_counts(normalize=True).min()
    rng = np.random.default_rng(0)
    halves = np.array_split(rng.permutation(np.flatnonzero(labels.notna())), 2)
    train, test = ([adata.layers[name][:, half] for name in ("mc", "cov")] for half in halves)
    models = {"two_level": (True, True), "metcluster": (False, False), "metcluster_offsets": (False, True)}
    for name, (two_level, learn) in models.items():
        options = {"two_level": two_level, "learn_offsets": learn, "min_share": 0.01 * two_level}
        result = cluster_peaks(*train, range(1, 11), offsets=np.zeros(adata.n_obs), rng=rng, **options)
        row[name] = expectation(result.model.family(*test), result.best.mixture)[0].mean()
        row[f"{name}_k"] = len(result.best.mixture.location)
    return row


def main(out: Path, quick: bool = False):
    runs = recovery(*((1, 1000) if quick else (10, 5000)))
    statistics = {"n_clusters": "median", "right_k": "mean", "ari": "mean", "degree_error": "max"}
    summary = runs.groupby(["scenario", "method"], sort=False).agg(statistics)
    summary.to_csv(out / "peak_recovery.tsv", sep="\t", float_format="%.3f")
    if not quick:
        real = pd.DataFrame([held_out(*condition) for condition in real_conditions()])
        real.to_csv(out / "peak_held_out.tsv", sep="\t", float_format="%.3f", index=False)

    figure, panels = plt.subplots(1, 2, figsize=(8.5, 3.6), sharey=True, layout="constrained")
    for ax, column, label in zip(
        panels, ("n_clusters", "ari"), ("Clusters chosen", "Adjusted Rand index"), strict=True
    ):
        for shift, method, color in zip((-0.15, 0.15), METHODS, ("#0072b2", "#d55e00"), strict=True):
            part = runs[runs["method"] == method]
            height = part["scenario"].map(list(SCENARIOS).index) + shift
            ax.plot(part[column], height, "o", color=color, alpha=0.5, ms=5, label=method)
        ax.set_xlabel(label)
        ax.spines[["top", "right"]].set_visible(False)
    true_sizes = [len(options["degrees"]) for options in SCENARIOS.values()]
    panels[0].plot(true_sizes, range(len(SCENARIOS)), "|", color="black", ms=18, label="truth")
    panels[0].set_yticks(range(len(SCENARIOS)), SCENARIOS)
    panels[0].invert_yaxis()
    panels[0].legend(frameon=False, loc="upper right")
    figure.savefig(out / "peak_recovery.png", dpi=100)
    plt.close(figure)
