"""Non-CG methylation beside RNA, in cell types whose global levels differ."""

import anndata as ad
import numpy as np
import pandas as pd
from containers import from_counts
from scipy.special import expit


def simulate_neurons(n_cells=300, n_genes=2000, n_linked=150, sites=300, level_gap=1.0, rng=0):
    """Half of the genes are expressed by type. Only the linked genes' methylation departs from the cell's level."""
    rng, shape = np.random.default_rng(rng), (n_cells, n_genes)
    high = np.arange(n_cells) % 2 == 1
    level = level_gap * (high - 0.5 + rng.normal(0, 0.2, n_cells))
    linked, activity = np.arange(n_genes) < n_linked, rng.normal(size=shape)
    mean = expit(rng.normal(-3.5, 0.4, n_genes) + level[:, None] - 0.25 * activity * linked)
    cov = rng.poisson(sites * rng.lognormal(0, 0.5, (n_cells, 1)), shape)
    met = from_counts(rng.binomial(cov, rng.beta(500 * mean, 500 * (1 - mean))), cov)
    met.var = pd.DataFrame({"context": "CH", "linked": linked}, [f"Gene{index}" for index in range(n_genes)])
    met.obs["type"] = pd.Categorical(np.where(high, "high", "low"))
    by_type = np.outer(high - 0.5, rng.normal(0, 1.5, n_genes) * (rng.random(n_genes) < 0.5))
    counts = rng.poisson(np.exp(rng.normal(2, 0.7, n_genes) + by_type + 0.5 * activity))
    return met, ad.AnnData(counts, obs=met.obs[[]], var=met.var[[]])
