"""Peak clusters as tables."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from methvar._checks import check_choice
from methvar._data import Data, column, modality
from methvar._data.peaks import cluster_labels, condition_fits
from methvar._docs import documented

_ANNOTATION = ("chrom", "start", "end", "strand", "gene", "transcript", "part", "metagene")


@documented
def peak_clusters(
    adata: Data,
    *,
    table: Literal["peaks", "clusters", "bic", "replicates"] = "peaks",
    group: str | None = None,
    key: str = "peak_clusters",
    mod: str | None = None,
) -> pd.DataFrame:
    """Return the results of :func:`methvar.tl.peak_clusters` as a table.

    Parameters
    ----------
    adata
        Clustered peaks.
    table
        What a row is:

        ``"peaks"``
            ``peak``, its coordinates (0-based, half-open) and annotation, its observed ``degree``, its ``cluster``
            and the ``prob`` that it belongs there.
        ``"clusters"``
            ``cluster``, ``n_peaks``, ``weight``, ``degree``, and ``width`` (logit scale) or ``alpha`` and ``beta``.
        ``"bic"``
            ``n_clusters``, ``log_likelihood``, ``bic``, the ``smallest_share`` of any cluster, and ``chosen``.
        ``"replicates"``
            ``replicate``, its logit ``offset`` and, for the two-level model, its ``log_precision``.
    group
        One condition of a run with `groupby`. By default all are returned, told apart by a ``group`` column.
    key
        The `key_added` of that run.
    {mod}

    Examples
    --------
    >>> import methvar as mv
    >>> adata = mv.datasets.simulate_peaks(n_peaks=500)
    >>> mv.tl.peak_clusters(adata, n_clusters=3)
    >>> mv.get.peak_clusters(adata).columns.tolist()
    ['peak', 'degree', 'cluster', 'prob']
    >>> mv.get.peak_clusters(adata, table="clusters").columns.tolist()
    ['cluster', 'n_peaks', 'weight', 'degree', 'width']
    """
    builders = {"peaks": _peaks, "clusters": _clusters, "bic": _bic, "replicates": _replicates}
    check_choice("table", table, builders)
    adata = modality(adata, mod)
    frames = [
        pd.DataFrame(_pick(fit, "group") | builders[table](adata, fit)) for fit in condition_fits(adata, key, group)
    ]
    result = pd.concat(frames, ignore_index=True)
    if "cluster" in result:
        names = max((frame["cluster"].cat.categories for frame in frames), key=len)
        result["cluster"] = pd.Categorical(result["cluster"], names, ordered=True)
    return result


def _pick(fit: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: fit[name] for name in names if name in fit}


def _peaks(adata: AnnData, fit: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "peak": adata.var_names,
        **{name: column(adata, "var", name).array for name in _ANNOTATION if name in adata.var},
        "degree": column(adata, "var", fit["degree_key"]).to_numpy(),
        "cluster": cluster_labels(adata, fit),
        "prob": np.asarray(adata.varm[fit["prob_key"]]).max(axis=1),
    }


def _clusters(adata: AnnData, fit: Mapping[str, Any]) -> dict[str, Any]:
    sizes = cluster_labels(adata, fit).value_counts()
    parameters = _pick(fit, "weight", "degree", "width", "alpha", "beta")
    return {"cluster": sizes.index.array, "n_peaks": sizes.to_numpy()} | parameters


def _bic(_: AnnData, fit: Mapping[str, Any]) -> dict[str, Any]:
    scores = _pick(fit, "log_likelihood", "bic", "smallest_share")
    return {"n_clusters": fit["candidates"]} | scores | {"chosen": fit["candidates"] == fit["n_clusters"]}


def _replicates(_: AnnData, fit: Mapping[str, Any]) -> dict[str, Any]:
    return {"replicate": fit["replicates"], "offset": fit["offsets"]} | _pick(fit, "log_precision")
