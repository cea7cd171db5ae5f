"""Fit the scMET model."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import partial

import numpy as np
from scipy.special import expit

from methvar._data import (
    CellOffset,
    Data,
    Mask,
    Result,
    Seed,
    check_key,
    check_not_merip,
    estimated_levels,
    feature_mask,
    inputs_of,
    modality,
    recorded_min_cov,
    result_column,
    spread,
    store,
    uses_cell_offset,
)
from methvar._data.design import Columns, as_list
from methvar._data.problem import build_problem, checked_priors, trend_basis
from methvar._docs import documented
from methvar._logging import logger, timed
from methvar._parallel import takes_n_jobs
from methvar.core.counts.summary import global_level_share
from methvar.core.scmet.posterior import DISPERSION, EPSILON, LEVEL

from ._inference import Inference, Method, trend_curves


@takes_n_jobs
@documented
def fit(
    adata: Data,
    *,
    covariates: Columns = None,
    dispersion_covariates: Columns = None,
    trend_key: str | None = None,
    cell_offset: CellOffset = None,
    batch_key: str | None = None,
    method: Method = "svi",
    n_basis: int = 4,
    priors: Mapping[str, float] | None = None,
    max_steps: int = 500,
    n_draws: int = 500,
    n_warmup: int = 200,
    n_chains: int = 4,
    mask_var: Mask = None,
    rng: Seed = 0,
    mod: str | None = None,
    key_added: str = "fit",
    n_jobs: int | None = None,
    copy: bool = False,
) -> "Data | None":
    """Estimate each feature's mean methylation, overdispersion and residual overdispersion.

    This is the hierarchical beta-binomial model of Kapourani et al. (2021); see :doc:`/model`.

    Parameters
    ----------
    {counts}
    covariates
        ``var`` columns that predict the mean, such as CpG density.
    dispersion_covariates
        ``var`` columns that predict overdispersion, such as log length. Epsilon is net of them.
    trend_key
        A ``var`` column of classes, such as promoter and enhancer. Each gets its own trend and average mean.
    cell_offset
        Work net of each cell's global level: True estimates it, and a name takes it from an ``obs`` column of rates.
        The default is True for non-CG contexts.
    batch_key
        An ``obs`` column of batches. Each feature may have another mean in each, which is not counted as variability.
    method
        ``"svi"`` is variational and deterministic, ``"nuts"`` samples the exact posterior, and ``"mle"`` maximises
        each feature's likelihood alone.
    n_basis
        Basis functions of the trend, with the intercept.
    priors
        Changes to ``s_mu`` (1.5), ``s_w_mu`` (2), ``s_w_gamma`` (2), ``s_gamma_shape`` (2) and ``s_gamma_rate`` (3).
    max_steps
        The most steps of optimisation.
    n_draws, n_warmup, n_chains
        For NUTS: kept and discarded draws per chain, and chains.
    mask_var
        The features to fit, as booleans or a ``var`` column; by default ``pass_filter``, if it is there.
    {rng}
    {mod}
    {key_added}
    {n_jobs}
    {copy}

    Returns
    -------
    ``var["mu"]``, ``["gamma"]``, ``["epsilon"]``
        Posterior medians, NaN for masked and unobserved features.
    ``var["mu_sd"]``, ``["gamma_sd"]``, ``["epsilon_sd"]``
        Posterior standard deviations, each on its parameter's own scale. NUTS adds ``r_hat`` and ``ess``.
    ``var["informative"]``
        Whether the feature is seen in two cells or more and at two sites in some cell, with both methylated and
        unmethylated counts.
    ``varm["fit_median"]``, ``["fit_covariance"]``, and from NUTS ``["fit_draws"]``
        The posterior of logit mu, logit gamma and epsilon.
    ``obs["cell_offset"]``
        If levels are taken out: each cell's, in logits from the median.
    ``uns["fit"]``
        ``converged``, ``s_gamma``, the weights, ``global_level_share``, diagnostics and ``params``. Results that
        this fit outdates are removed; see :doc:`/data`.

    Examples
    --------
    >>> import methvar as mv
    >>> adata = mv.datasets.simulate()
    >>> mv.tl.fit(adata, covariates=["cpg_density"])
    >>> adata.uns["fit"]["converged"]
    True
    """
    data, adata = adata, modality(adata, mod)
    check_key(adata, "fit", key_added)
    infer = Inference(method, max_steps, n_draws, n_warmup, n_chains, rng)
    infer.check_options(fit, priors=priors)
    check_not_merip(adata, "tl.fit")
    cell_levels = uses_cell_offset(adata, cell_offset)
    basis, chosen_priors = trend_basis(adata, n_basis), checked_priors(priors)
    mask, design = feature_mask(adata, mask_var, default="pass_filter"), (covariates, dispersion_covariates, trend_key)

    with timed(f"Fitted {mask.sum():,} features in {adata.n_obs:,} cells"):
        built = build_problem(adata, mask, design, cell_offset, batch_key, basis, chosen_priors)
        result = infer(built.problem)

    offsets, cells, (hits, misses, sites) = built.offsets, built.problem.start.cells, built.totals
    mu, gamma = expit(result.median[:, [LEVEL, DISPERSION]].T)
    diagnostics = dict(result.diagnostics)
    columns = {
        "mu": mu,
        "gamma": gamma,
        "epsilon": result.median[:, EPSILON],
        "mu_sd": result.sd(LEVEL, expit),
        "gamma_sd": result.sd(DISPERSION, expit),
        "epsilon_sd": result.sd(EPSILON),
        "informative": (cells > 1) & (sites > cells) & (hits > 0) & (misses > 0),
        **diagnostics.pop("per_feature", {}),
    }
    matrices = {"median": result.median, "covariance": result.covariance, "draws": result.draws}
    place = partial(spread, features=built.features, n_vars=adata.n_vars)
    var = {result_column(name, key_added, "fit"): place(values) for name, values in columns.items()}
    varm = {f"{key_added}_{name}": place(values) for name, values in matrices.items()}
    if offsets is None and np.isfinite(share := global_level_share(built.halves, built.unmasked, mu, gamma)):
        diagnostics["global_level_share"] = share
        logger.info("Cells' global levels explain about %.0f%% of the variation between cells", 100 * share)
    params = {
        "covariates": as_list(covariates),
        "dispersion_covariates": as_list(dispersion_covariates),
        "trend_key": trend_key,
        "cell_offset": cell_levels,
        "batch_key": batch_key,
        "n_basis": n_basis,
        "priors": asdict(chosen_priors),
        "min_cov": recorded_min_cov(adata),
        **asdict(infer),
    }
    found = {"s_gamma": result.s_gamma} | built.design.weights(result.weights)
    found |= trend_curves(built.problem, result, expit)
    obs = {result_column("cell_offset", key_added, "fit"): offsets.cell} if offsets and cell_levels else {}
    follows_filter = mask_var is None or (isinstance(mask_var, str) and mask_var == "pass_filter")
    inputs = inputs_of(adata, pass_filter=follows_filter, columns=[batch_key, cell_offset])
    fitted = Result("fit", key_added, params, inputs, found | diagnostics, obs=obs, var=var, varm=varm)
    return store(data, mod, fitted, estimated_levels(adata, offsets, cell_levels), copy=copy)
