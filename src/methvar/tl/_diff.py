"""Test for differences in mean methylation and in variability between groups of cells."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Literal

import numpy as np
from anndata import AnnData

from methvar._checks import check_between, check_choice, check_integer, check_unused
from methvar._data import (
    CellOffset,
    Data,
    Mask,
    Result,
    check_key,
    check_not_merip,
    estimated_levels,
    feature_mask,
    get_counts,
    get_offsets,
    inputs_of,
    is_non_cg,
    modality,
    store,
    uses_cell_offset,
    warn_if_like_ch,
)
from methvar._data.comparisons import comparisons
from methvar._data.design import Columns, as_list, build_design, check_design
from methvar._data.differences import diff_matrices
from methvar._data.problem import checked_priors, trend_basis
from methvar._docs import documented
from methvar._logging import progress, timed, warn
from methvar._parallel import takes_n_jobs
from methvar.core.diff.fisher import fisher
from methvar.core.diff.joint.run import joint
from methvar.core.diff.outcome import TESTS, Options
from methvar.core.diff.scmet import scmet
from methvar.core.diff.summaries import Summaries

METHODS = {"joint": joint, "scmet": scmet, "fisher": fisher}


@takes_n_jobs
@documented
def diff(
    adata: Data,
    groupby: str,
    *,
    groups: str | Sequence[str] | None = None,
    reference: str = "rest",
    method: Literal["joint", "scmet", "fisher"] = "joint",
    replicate_key: str | None = None,
    efdr: float = 0.05,
    mu_tolerance: float | None = None,
    epsilon_tolerance: float | None = None,
    gamma_tolerance: float | None = None,
    min_cells: int = 3,
    covariates: Columns = None,
    dispersion_covariates: Columns = None,
    trend_key: str | None = None,
    cell_offset: CellOffset = None,
    batch_key: str | None = None,
    n_basis: int = 4,
    priors: Mapping[str, float] | None = None,
    mask_var: Mask = None,
    mod: str | None = None,
    key_added: str = "diff",
    n_jobs: int | None = None,
    copy: bool = False,
) -> "Data | None":
    """Find features whose mean, residual overdispersion or overdispersion differs between groups of cells.

    No earlier fit is needed. Read the results with :func:`methvar.get.diff` and :func:`methvar.get.diff_summary`;
    :doc:`/differential` has the methods and their measured error rates.

    Parameters
    ----------
    adata
        Counts in ``layers["mc"]`` and ``layers["cov"]``: dense, sparse or lazy. MeRIP-seq counts are refused.
    groupby
        The ``obs`` column of groups. Cells without a label are left out.
    groups
        The groups to test; by default, or with ``"all"``, every one.
    reference
        The group to compare each with, or ``"rest"`` for all other labelled cells. The rest's mean is that of its cells
        together, and its variability that within its groups.
    method
        ``"joint"`` learns from all features how often, and by how much, they differ. ``"scmet"`` is the rule of
        Kapourani et al. (2021), and ``"fisher"`` an exact test of the mean on counts summed over cells. Those two make
        far more false calls than they state.
    replicate_key
        An ``obs`` column of donors or embryos, which become the unit of replication. Each may lie in one group or have
        cells in several. Each side needs two.
    efdr
        The expected share of false calls, in each comparison and test. For Fisher's test, the Benjamini-Hochberg level.
    mu_tolerance
        The smallest difference in logit mean that counts. By default log 2, or log 1.5 for non-CG contexts and for
        Fisher's test.
    epsilon_tolerance, gamma_tolerance
        The same for residual overdispersion and for logit overdispersion. By default log 1.5. Not for Fisher's test.
    min_cells
        Test only features that are covered in this many cells on each side.
    covariates, dispersion_covariates, trend_key, n_basis, priors
        As in :func:`fit`, for each side. Not for Fisher's test.
    cell_offset
        Work net of each cell's global level, and so of any genome-wide shift of the mean: True estimates it, and a name
        takes it from an ``obs`` column of rates. The default is True for non-CG contexts. Fisher's test cannot do this,
        and takes non-CG counts only with False.
    batch_key
        An ``obs`` column of batches. Cells are compared only within a batch.
    mask_var
        The features to test, as booleans or a ``var`` column; by default all, whatever ``pass_filter`` says.
    {mod}
    key_added
        The key in ``uns``, and the prefix in ``varm``.
    {n_jobs}
    {copy}

    Returns
    -------
    ``varm["diff_effect"]``, ``["diff_prob"]``, ``["diff_significant"]``
        Features x groups x tests: group minus reference on the logit scale, the probability that this exceeds the
        tolerance (NaN if not tested), and the calls.
    ``varm["diff_group"]``, ``["diff_reference"]``
        Features x groups x tests: each side's mu, epsilon and gamma.
    ``varm["diff_cells"]``
        Features x groups x sides: covered cells, also of features that were not tested. Fisher's test adds
        ``varm["diff_pvalue"]``.
    ``uns["diff"]``
        ``groups``, ``tests``, each comparison's sizes and genome-wide shifts in ``comparisons``, and ``params``.

    Examples
    --------
    >>> import methvar as mv
    >>> adata = mv.datasets.simulate_groups()
    >>> mv.tl.diff(adata, "group", groups=["B"], reference="A")
    >>> best = mv.get.diff(adata, test="mu").iloc[0]
    >>> bool(best["effect"] * adata.var.loc[best["feature"], "true_mu_effect"] > 0)
    True
    """
    data, adata = adata, modality(adata, mod)
    check_choice("method", method, METHODS)
    check_key(adata, "diff", key_added)
    check_not_merip(adata, "tl.diff")
    if method == "fisher":
        check_unused(
            diff,
            "with `method='fisher'`, which fits no model and tests only the mean",
            epsilon_tolerance=epsilon_tolerance,
            gamma_tolerance=gamma_tolerance,
            covariates=covariates,
            dispersion_covariates=dispersion_covariates,
            trend_key=trend_key,
            n_basis=n_basis,
            priors=priors,
        )
    check_between("efdr", efdr, 0, 1)
    check_integer("min_cells", min_cells)
    tolerances = _tolerances(adata, method, [mu_tolerance, epsilon_tolerance, gamma_tolerance])
    keys = {"replicate_key": replicate_key, "batch_key": batch_key}
    cell_offset = _supported(adata, method, keys, cell_offset)
    basis, chosen_priors = trend_basis(adata, n_basis), checked_priors(priors)
    counts, mask = get_counts(adata), feature_mask(adata, mask_var)
    check_design(adata, covariates, dispersion_covariates, trend_key)
    planned = comparisons(adata, groupby, groups, reference, keys, min_cells)

    with timed(f"Compared {len(planned.groups)} groups with {planned.reference!r} at {mask.sum():,} features"):
        offsets = get_offsets(adata, counts, cell_offset=cell_offset, batch_key=None)
        source, cells = Summaries.observed(counts, planned.parts, offsets, mask, planned.sides)
        columns = source.columns
        if not len(columns):
            raise ValueError(f"{planned.nothing_tested}. Check `cov` and `mask_var`.")
        design = build_design(adata, columns, covariates, dispersion_covariates, trend_key).design
        options = Options(design, basis, chosen_priors, np.array(list(tolerances.values())), efdr, min_cells, progress)
        outcomes = planned.run(METHODS[method], source, options)
        del source
    if not all(outcome.converged for outcome in outcomes):
        warn("The fit of a group has not converged. Drop thinly covered features with `methvar.pp.filter`.")

    varm = diff_matrices(outcomes, columns, adata.n_vars, method) | {"cells": cells}
    if "context" not in adata.var and cell_offset is False:
        means = varm["reference"][columns, :, 0]
        warn_if_like_ch(means[np.isfinite(means)])
    params = {
        "groupby": groupby,
        "reference": planned.reference,
        "method": method,
        "efdr": efdr,
        **tolerances,
        **keys,
        "min_cells": min_cells,
        "covariates": as_list(covariates),
        "dispersion_covariates": as_list(dispersion_covariates),
        "trend_key": trend_key,
        "cell_offset": cell_offset,
        "n_basis": n_basis,
        "priors": asdict(chosen_priors),
        "min_cov": counts.min_cov,
    }
    table = planned.overview(outcomes, None if offsets is None else offsets.cell)
    summary = {"groups": planned.groups, "tests": TESTS[: varm["prob"].shape[2]], "comparisons": table}
    varm = {f"{key_added}_{name}": values for name, values in varm.items()}
    inputs = inputs_of(adata, columns=[groupby, *keys.values(), cell_offset])
    result = Result("diff", key_added, params, inputs, summary, varm=varm)
    return store(data, mod, result, estimated_levels(adata, offsets, cell_offset), copy=copy)


def _tolerances(adata: AnnData, method: str, given: list[float | None]) -> dict[str, float]:
    # Non-CG levels are measured precisely, and differ between cell types by small factors.
    defaults = np.log([1.5 if method == "fisher" or is_non_cg(adata) else 2, 1.5, 1.5])
    result = {}
    for test, value, default in zip(TESTS, given, defaults, strict=True):
        result[f"{test}_tolerance"] = value = default if value is None else value
        check_between(f"{test}_tolerance", value, 0, 8, closed=True)
    return result


def _supported(adata: AnnData, method: str, keys: dict[str, str | None], cell_offset: CellOffset) -> bool | str:
    """Refuse what the method cannot allow for, and resolve `cell_offset`."""
    unsupported = {} if method == "joint" else keys | ({"cell_offset": cell_offset} if method == "fisher" else {})
    for name, value in unsupported.items():
        if value:
            raise ValueError(f"`method={method!r}` cannot allow for `{name}`. Use the default method, 'joint'.")
    if method == "fisher" and uses_cell_offset(adata, cell_offset):
        raise ValueError(
            "`method='fisher'` cannot take out cells' global levels, which would make every non-CG feature differ. "
            "Use the default method, 'joint', or give `cell_offset=False` to test the raw rates."
        )
    return uses_cell_offset(adata, cell_offset)
