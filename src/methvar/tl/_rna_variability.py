"""Residual overdispersion of RNA counts."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from methvar._checks import check_between, check_integer, listing
from methvar._data import (
    Data,
    Mask,
    Result,
    Seed,
    check_key,
    column,
    feature_mask,
    inputs_of,
    modality,
    result_column,
    spread,
    store,
)
from methvar._data.counts import as_counts
from methvar._data.expression import expression_kind, expression_matrix
from methvar._data.problem import checked_priors
from methvar._docs import documented
from methvar._logging import logger, timed, warn
from methvar._parallel import takes_n_jobs
from methvar.core.counts.margins import Margins, margins
from methvar.core.counts.nodes import LADDER
from methvar.core.counts.tiles import Counts
from methvar.core.decision import efdr_calls, ranks
from methvar.core.rna.negative_binomial import size_factors, summarise_genes
from methvar.core.scmet.posterior import DISPERSION, EPSILON, LEVEL, tail_probability
from methvar.core.scmet.problem import Design, Problem
from methvar.core.scmet.trend import Basis

from ._inference import Inference, Method, trend_curves

_PAPERS_MIN_MEAN, _LEAST_KEPT_SHARE = 5.0, 0.2
_LARGEST = LADDER[-1].largest


@takes_n_jobs
@documented
def rna_variability(
    adata: Data,
    *,
    layer: str | None = None,
    min_cells: int = 10,
    min_mean: float | None = None,
    size_factor_key: str | None = None,
    percentile: float = 0.9,
    efdr: float = 0.1,
    method: Method = "svi",
    n_basis: int = 8,
    priors: Mapping[str, float] | None = None,
    max_steps: int = 500,
    n_draws: int = 500,
    n_warmup: int = 200,
    n_chains: int = 4,
    mask_var: Mask = None,
    rng: Seed = 0,
    mod: str | None = None,
    key_added: str = "rna_variability",
    n_jobs: int | None = None,
    copy: bool = False,
) -> "Data | None":
    """Estimate each gene's mean expression, overdispersion and residual overdispersion, and call variable genes.

    Counts are negative binomial with cell size factors. The trend prior, inference and decision rule are those of
    :func:`methvar.tl.fit` and :func:`methvar.tl.hvf`; see :doc:`/rna`. Scanpy's ``highly_variable`` is left alone.

    Parameters
    ----------
    adata
        Raw counts of up to a million, in ``X`` or `layer`: dense, sparse or lazy.
    layer
        The layer that holds the counts.
    min_cells, min_mean
        The paper's filter: fit genes that have counts in `min_cells` cells, with an average of `min_mean` over those
        cells. By default that is the paper's 5, or 1 if under a fifth of the detected genes reach 5, as with UMIs.
    size_factor_key
        An ``obs`` column of positive size factors. By default they are estimated from all genes.
    percentile, efdr
        Call genes whose residual overdispersion is above this quantile, at this expected false discovery rate.
    method, n_basis, priors, max_steps, n_draws, n_warmup, n_chains, rng
        As in :func:`methvar.tl.fit`, but ``s_mu``, the spread of log means, is 3.
    mask_var
        Fit only among these genes, given as booleans or a ``var`` column.
    {mod}
    {key_added}
    {n_jobs}
    {copy}

    Returns
    -------
    ``var["rna_mu"]``, ``["rna_delta"]``, ``["rna_epsilon"]``
        Posterior medians of the mean count at size factor 1, the overdispersion (the variance is ``m + delta m^2``),
        and the residual of log delta from its trend. NaN for filtered genes. Each has a column ending in ``_sd``.
    ``var["rna_highly_variable"]``, ``["rna_prob"]``, ``["rna_rank"]``
        The calls, the tail probability and the rank, where 1 is the most variable.
    ``obs["rna_size_factor"]``
        With a median of 1. Cells without counts get 0 and are left out.
    ``uns["rna_variability"]``
        ``converged``, ``s_gamma``, the ``threshold`` on epsilon, ``n_fitted``, the trend and ``params``.

    Examples
    --------
    >>> import methvar as mv
    >>> rna = mv.datasets.simulate_rna(n_cells=100, n_genes=300)["rna"]
    >>> mv.tl.rna_variability(rna)
    >>> bool(rna.var["rna_epsilon"].corr(rna.var["true_epsilon"]) > 0.8)
    True
    """
    data, adata = adata, modality(adata, mod)
    check_integer("min_cells", min_cells)
    if min_mean is not None:
        check_between("min_mean", min_mean, 0, closed=True)
    check_between("percentile", percentile, 0, 1)
    check_between("efdr", efdr, 0, 1)
    check_integer("n_basis", n_basis, maximum=50)
    check_key(adata, "rna_variability", key_added)
    infer = Inference(method, max_steps, n_draws, n_warmup, n_chains, rng)
    infer.check_options(rna_variability, priors=priors, efdr=efdr)
    chosen_priors = checked_priors(priors, s_mu=3.0)
    matrix, mask = expression_matrix(adata, layer), feature_mask(adata, mask_var)
    counts = as_counts(adata, matrix, matrix)

    with timed(f"Fitted RNA counts of {adata.n_obs:,} cells"):
        sums = _checked_margins(adata, counts, layer)
        genes, min_mean = _expressed(sums, mask, min_cells, min_mean)
        _refuse_huge(counts, genes[sums.feature_cov[genes] > _LARGEST], adata.var_names)
        if size_factor_key is None:
            sizes = size_factors(counts, sums.feature_cov / adata.n_obs)
        else:
            sizes = _given_size_factors(adata, size_factor_key)
        if (empty := sizes == 0).any():
            warn(f"{empty.sum():,} cells have no counts and are left out: {listing(adata.obs_names[empty])}.")
        likelihood, start = summarise_genes(counts.select(genes), sizes)
        problem = Problem.of(likelihood, start, Design.of(len(genes)), Basis(int(n_basis), "link"), chosen_priors)
        result = infer(problem)

    epsilon = result.median[:, EPSILON]
    threshold, draws = np.quantile(epsilon, percentile), None if result.draws is None else result.draws[:, EPSILON]
    probability = tail_probability(epsilon, result.covariance[:, EPSILON, EPSILON], draws, threshold)
    if method == "mle":
        probability[:] = np.nan  # no posterior, so no calls
    mu, delta = np.exp(result.median[:, [LEVEL, DISPERSION]].T)
    columns = {"mu": mu, "delta": delta, "epsilon": epsilon, "mu_sd": result.sd(LEVEL, np.exp)}
    columns |= {"delta_sd": result.sd(DISPERSION, np.exp), "epsilon_sd": result.sd(EPSILON), "prob": probability}
    columns["rank"] = ranks(np.nan_to_num(probability), epsilon)
    columns = {name: spread(values, genes, adata.n_vars) for name, values in columns.items()}
    columns["highly_variable"] = efdr_calls(columns["prob"], efdr)
    var, obs = (
        {result_column(f"rna_{name}", key_added, "rna_variability"): values for name, values in slot.items()}
        for slot in (columns, {"size_factor": sizes})
    )
    params: dict[str, Any] = {
        "layer": layer,
        "min_cells": min_cells,
        "min_mean": min_mean,
        "size_factor_key": size_factor_key,
    }
    params |= {"percentile": percentile, "efdr": efdr, "n_basis": n_basis, "priors": asdict(chosen_priors)}
    found = {name: value for name, value in result.diagnostics.items() if name != "per_feature"}
    found |= trend_curves(problem, result, np.exp) | {"threshold": threshold, "n_fitted": len(genes)}
    found["s_gamma"] = result.s_gamma
    inputs = inputs_of(adata, counts=False)
    fitted = Result("rna_variability", key_added, params | asdict(infer), inputs, found, obs=obs, var=var)
    return store(data, mod, fitted, copy=copy)


def _checked_margins(adata: AnnData, counts: Counts, layer: str | None) -> Margins:
    try:
        return margins(counts)
    except ValueError:
        # That message speaks of methylation.
        if (found := expression_kind(counts.cov)(counts.cov).first_non_count()) is None:
            raise
        cell, gene, value = found
        raise ValueError(
            f"{'`X`' if layer is None else f'`layers[{layer!r}]`'} does not hold counts: gene "
            f"{adata.var_names[gene]!r} is {value:g} in cell {adata.obs_names[cell]!r}. The model needs raw counts, "
            "not normalised or log values; name their layer in `layer`. `methvar.get.rna_link` does accept those."
        ) from None


def _expressed(sums: Margins, mask: np.ndarray, min_cells: int, min_mean: float | None) -> tuple[np.ndarray, float]:
    """Return the genes that pass the filter, and the `min_mean` that it used."""
    seen, mean = sums.feature_cells >= min_cells, sums.per_cell(sums.feature_cov)
    if min_mean is None:
        is_shallow = np.sum(mean[seen] >= _PAPERS_MIN_MEAN) < _LEAST_KEPT_SHARE * seen.sum()
        min_mean = 1.0 if is_shallow else _PAPERS_MIN_MEAN
    genes = np.flatnonzero(mask & seen & (mean >= min_mean))
    report = (
        f"{len(genes):,} of {mask.sum():,} genes have counts in `min_cells={min_cells}` cells with an average of "
        f"`min_mean={min_mean:g}` there."
    )
    if len(genes) < 2:
        raise ValueError(f"{report} Lower these.")
    logger.info(report)
    return genes, min_mean


def _refuse_huge(counts: Counts, suspects: np.ndarray, names: pd.Index) -> None:
    if not len(suspects):
        return
    huge = suspects[margins(replace(counts.select(suspects), min_cov=_LARGEST + 1)).feature_cells > 0]
    if len(huge):
        raise ValueError(
            f"Counts of {listing(names[huge])} exceed {_LARGEST:,} in a cell. Leave them out with `mask_var`."
        )


def _given_size_factors(adata: AnnData, name: str) -> np.ndarray:
    sizes = pd.to_numeric(column(adata, "obs", name, argument="size_factor_key"), errors="coerce").to_numpy(float)
    if (bad := ~(np.isfinite(sizes) & (sizes > 0))).any():
        raise ValueError(
            f"`obs[{name!r}]` (from `size_factor_key`) is not positive for {listing(adata.obs_names[bad])}."
        )
    return sizes / np.median(sizes)
