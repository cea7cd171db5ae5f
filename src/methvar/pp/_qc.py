"""Quality measures of cells and features."""

import numpy as np
from anndata import AnnData

from methvar._checks import listing
from methvar._data import Data, Result, column, context, get_counts, modality, recorded_min_cov, store
from methvar._docs import documented
from methvar._logging import warn
from methvar._parallel import takes_n_jobs
from methvar.core.counts.margins import margins

# Above the mCCC of any healthy tissue, neurons included.
_SUSPECT_CONVERSION = 0.05
_METHYLATED_CONTROL = 0.2  # pUC19 is methylated at its CpGs, a quarter of its cytosines


@takes_n_jobs
@documented
def qc(adata: Data, *, mod: str | None = None, n_jobs: int | None = None, copy: bool = False) -> "Data | None":
    """Measure each cell's depth, global methylation and bisulfite conversion, and each feature's coverage.

    Measures of cells use the whole-file totals that :func:`methvar.io.read_calls` leaves in ``obs``. Without these
    they use the layers, in which a site counts once for each feature that holds it. They use every count, whatever
    :func:`methvar.pp.filter` recorded.

    Parameters
    ----------
    {counts}
    {mod}
    {n_jobs}
    {copy}

    Returns
    -------
    A copy if `copy`, else None. Rates are fractions, and NaN where nothing was observed. It writes:

    ``obs["n_features"]``, ``obs["total_cov"]``
        The features that a cell covers, and its sum of ``cov``.
    ``obs["n_sites"]``
        Its covered sites. Absent if only counts of reads are known.
    ``obs["global_rate"]``, ``obs["global_CG"]``, ``obs["global_CH"]`` and so on
        Its methylation in the features' context, and in each context that has totals.
    ``obs["failed_conversion"]``
        Its methylation on the spike-in contig (of several, the least methylated) or, without one, at CCC. Absent if
        neither is known.
    ``var["n_cells"]``, ``var["mean_cov"]``, ``var["mean_rate"]``
        The cells that cover a feature, and the means of ``cov`` and ``mc / cov`` over them. As in
        :func:`methvar.pp.filter`, an entry counts if it reaches the recorded `min_cov`.

    Examples
    --------
    >>> import methvar as mv
    >>> adata = mv.datasets.simulate(n_cells=20, n_features=50)
    >>> mv.pp.qc(adata)
    >>> adata.obs[["n_sites", "n_features", "global_rate"]].shape
    (20, 3)
    """
    data, adata = adata, modality(adata, mod)
    sums = margins(get_counts(adata, min_cov=1))
    own = context(adata) if "context" in adata.var else "CG"
    rates = _whole_file_rates(adata)
    control = _conversion_control(rates)
    obs = {
        "n_sites": _sites(adata, own, sums.cell_cov),
        "n_features": sums.cell_features,
        "total_cov": sums.cell_cov,
        "global_rate": rates.get(own or "", _ratio(sums.cell_mc, sums.cell_cov)),
        **{f"global_{name}": rate for name, rate in rates.items() if not name.startswith("spike_in")},
        "failed_conversion": rates[control] if control else None,
    }
    if own:
        obs[f"global_{own}"] = obs["global_rate"]
    if control and (suspect := rates[control] > _SUSPECT_CONVERSION).any():
        warn(
            f"Over {_SUSPECT_CONVERSION:.0%} of cytosines seem unconverted in {listing(adata.obs_names[suspect])}. "
            "Drop such cells with `methvar.pp.filter_cells(max_failed_conversion=...)`."
        )
    if recorded_min_cov(adata) > 1:
        sums = margins(get_counts(adata))
    var = {
        "n_cells": sums.feature_cells,
        "mean_cov": sums.per_cell(sums.feature_cov),
        "mean_rate": sums.per_cell(sums.feature_rates),
    }
    summary = {"context": own, "conversion_control": control}
    return store(data, mod, Result("qc", "qc", {}, summary=summary, obs=obs, var=var), copy=copy)


def _conversion_control(rates: dict[str, np.ndarray]) -> str | None:
    """Name the totals that measure conversion. Of several spike-ins, the others may have been methylated in vitro."""
    known = {name: np.nanmean(rate) for name, rate in rates.items() if not np.isnan(rate).all()}
    spike_ins = [name for name in known if name.startswith("spike_in")]
    if len(spike_ins) < sum(name.startswith("spike_in") for name in rates):  # the unmethylated one may have no reads
        spike_ins = [name for name in spike_ins if known[name] < _METHYLATED_CONTROL]
    return min(spike_ins, key=known.__getitem__, default="CCC" if "CCC" in known else None)


def _ratio(mc: np.ndarray, cov: np.ndarray) -> np.ndarray:
    return mc / np.where(cov > 0, cov, np.nan)


def _whole_file_rates(adata: AnnData) -> dict[str, np.ndarray]:
    names = [
        name[3:] for name in map(str, adata.obs.columns) if name.startswith("mc_") and f"cov_{name[3:]}" in adata.obs
    ]
    return {
        name: _ratio(
            *(column(adata, "obs", f"{part}_{name}").to_numpy(float, na_value=np.nan) for part in ("mc", "cov"))
        )
        for name in names
    }


def _sites(adata: AnnData, own: str | None, total_cov: np.ndarray) -> np.ndarray | None:
    if f"n_sites_{own}" in adata.obs:
        return column(adata, "obs", f"n_sites_{own}").to_numpy()
    return None if "unit" in adata.var and (column(adata, "var", "unit") == "reads").any() else total_cov
