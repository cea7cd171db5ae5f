"""Drop cells by their quality measures."""

import numpy as np
from anndata import AnnData

from methvar._checks import check_between
from methvar._data import Data, Result, check_key, column, modality, store, stored
from methvar._data.modalities import become, modalities, without_cells
from methvar._data.results import remove_outdated
from methvar._docs import documented
from methvar._logging import logger

_REMEDIES = {
    "n_sites": "Only reads were counted; use `min_features`.",
    "failed_conversion": "It needs files that label contexts, or `spike_in=` in `methvar.io.read_calls`.",
}


@documented
def filter_cells(
    adata: Data,
    *,
    min_sites: int | None = None,
    max_sites: int | None = None,
    min_features: int | None = 1,
    min_rate: float | None = None,
    max_rate: float | None = None,
    max_failed_conversion: float | None = None,
    mod: str | None = None,
    copy: bool = False,
) -> "Data | None":
    """Drop cells by the measures of :func:`methvar.pp.qc`; by default, only those that cover no feature.

    Good cuts depend on the protocol and tissue: choose them from :func:`methvar.pl.qc`. A cell that lies on a bound is
    kept, as is one whose measure is unknown.

    Parameters
    ----------
    adata
        The output of :func:`methvar.pp.qc`. Lazy layers stay lazy, and are not read.
    min_sites, max_sites
        Bounds on ``obs["n_sites"]``. Doublets have unusually many.
    min_features
        The fewest features that a cell must cover.
    min_rate, max_rate
        Bounds on ``obs["global_rate"]``, as fractions.
    max_failed_conversion
        The largest ``obs["failed_conversion"]``, as a fraction.
    mod
        The modality of a MuData whose measures decide. Cells that fail leave every modality.
    {copy}

    Returns
    -------
    A copy if `copy`, else None. ``uns["filter_cells"]`` has ``dropped``, the cells' names, and ``n_failed``, the
    number that broke each rule. Call :func:`methvar.pp.qc` again to update the measures of features. A fit,
    selection or test that included the dropped cells is removed; see :doc:`/data`.

    Examples
    --------
    >>> import methvar as mv
    >>> adata = mv.datasets.simulate(n_cells=20, n_features=50)
    >>> mv.pp.qc(adata)
    >>> mv.pp.filter_cells(adata, min_sites=adata.obs["n_sites"].nlargest(15).min())
    >>> adata.n_obs
    15
    """
    data, adata = adata, modality(adata, mod)
    stored(adata, "qc", "qc")
    check_key(adata, "filter_cells", "filter_cells")
    rules = {
        "min_sites": ("n_sites", min_sites),
        "max_sites": ("n_sites", max_sites),
        "min_features": ("n_features", min_features),
        "min_rate": ("global_rate", min_rate),
        "max_rate": ("global_rate", max_rate),
        "max_failed_conversion": ("failed_conversion", max_failed_conversion),
    }
    failing = {rule: _failing(adata, rule, name, bound) for rule, (name, bound) in rules.items() if bound is not None}
    dropped = np.any([np.zeros(adata.n_obs, bool), *failing.values()], axis=0)
    n_failed = {rule: int(failed.sum()) for rule, failed in failing.items()}
    tally = ", ".join(f"{count:,} fail `{rule}`" for rule, count in n_failed.items())
    if dropped.all():
        raise ValueError(f"This would remove all {adata.n_obs:,} cells: {tally}. Loosen a bound; see `methvar.pl.qc`.")
    logger.info("Dropping %d of %d cells: %s", dropped.sum(), adata.n_obs, tally)

    names = adata.obs_names[dropped]
    params, summary = {rule: bound for rule, (_, bound) in rules.items()}, {"n_failed": n_failed, "dropped": names}
    if copy:
        data = without_cells(data, mod, dropped)
    elif dropped.any():
        become(data, without_cells(data, mod, dropped))
    store(data, mod, Result("filter_cells", "filter_cells", params, summary=summary), copy=False)
    for name in modalities(data):
        remove_outdated(data, name or None)
    return data if copy else None


def _failing(adata: AnnData, rule: str, name: str, bound: float) -> np.ndarray:
    check_between(rule, bound, 0, np.inf if name.startswith("n_") else 1, closed=True)
    if name not in adata.obs:
        raise ValueError(f"`{rule}` needs `obs[{name!r}]`. {_REMEDIES.get(name, 'Call `methvar.pp.qc` again.')}")
    values = column(adata, "obs", name).to_numpy(float)
    return values < bound if rule.startswith("min") else values > bound
