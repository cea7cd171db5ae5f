"""Simulated cell types whose specific markers are known."""

import anndata as ad
import numpy as np
import pandas as pd
from scipy.special import expit


def plate(sizes=(20, 40, 100, 140), n_features=600, drop=3, rng=0):
    """Return counts, and flags of features x types for the markers, which are `drop` logits lower in their type.

    Each type has a thirtieth of the features, and two more thirtieths are lower in two types each.
    """
    rng, codes, kind = np.random.default_rng(rng), np.arange(len(sizes))[:, None], np.arange(n_features) % 30
    own, shared = kind == codes, (kind == 10) & (codes < 2) | (kind == 11) & (codes % 3 == 0)
    types = np.repeat(codes, sizes)
    mu = expit(rng.normal(1.2, 0.5, n_features) - drop * (own | shared))[types]
    cov = rng.poisson(5, mu.shape) * (rng.random(mu.shape) < 0.6)
    cells = np.arange(len(mu))
    obs = pd.DataFrame({"type": np.array(list("ABCDEFGH"))[types], "donor": cells % 3, "batch": cells // 3 % 2})
    layers = {"mc": rng.binomial(cov, rng.beta(4 * mu, 4 * (1 - mu))), "cov": cov}
    return ad.AnnData(obs=obs.rename(index=str), layers=layers), own.T
