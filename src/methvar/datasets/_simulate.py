"""The paper's simulator."""

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.special import expit

from methvar._checks import check_between, check_integer
from methvar._data import Seed
from methvar._docs import documented
from methvar.core.scmet.simulate import Truth, simulate_counts, simulate_truth


@documented
def simulate(
    n_cells: int = 100, n_features: int = 300, *, n_cpgs: int = 15, s_gamma: float = 0.25, rng: Seed = 0
) -> AnnData:
    """Simulate counts as in the scMET paper.

    Each feature is covered in 40-80% of cells, at 40-80% of its CpGs. Its mean falls with CpG density, and its
    overdispersion follows a trend in the mean.

    Parameters
    ----------
    n_cells, n_features
        The shape of the data.
    n_cpgs
        CpGs per feature. The paper uses 8, 15 and 50.
    s_gamma
        Standard deviation of the residual overdispersion.
    {rng}

    Returns
    -------
    Counts in ``layers["mc"]`` and ``layers["cov"]``, and ``cpg_density``, ``true_mu``, ``true_gamma`` and
    ``true_epsilon`` in ``var``.

    Examples
    --------
    >>> import methvar as mv
    >>> mv.datasets.simulate(n_cells=20, n_features=50).shape
    (20, 50)
    """
    for name, value in {"n_cells": n_cells, "n_features": n_features, "n_cpgs": n_cpgs}.items():
        check_integer(name, value)
    check_between("s_gamma", s_gamma, 0, 5, closed=True)
    generator = np.random.default_rng(rng)
    truth = simulate_truth(n_features, s_gamma, generator)
    return annotated(*simulate_counts(truth, n_cells, n_cpgs, generator), truth)


def numbered(mc: np.ndarray, cov: np.ndarray, context: str) -> AnnData:
    """Wrap simulated counts of sites, with numbers for the names of cells and features."""
    obs = pd.DataFrame(index=[f"cell_{index}" for index in range(len(mc))])
    var = pd.DataFrame({"context": context, "unit": "sites"}, [f"feature_{index}" for index in range(mc.shape[1])])
    return AnnData(obs=obs, var=var.astype("category"), layers={"mc": mc, "cov": cov})


def annotated(mc: np.ndarray, cov: np.ndarray, truth: Truth) -> AnnData:
    """Wrap simulated counts with names and the true parameters."""
    adata = numbered(mc, cov, "CG")
    adata.var["cpg_density"] = truth.cpg_density
    adata.var["true_mu"] = expit(truth.level)
    adata.var["true_gamma"] = expit(truth.trend + truth.epsilon)
    adata.var["true_epsilon"] = truth.epsilon
    return adata
