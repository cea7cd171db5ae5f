"""Stored clusters and annotations of m6A peaks."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd
from anndata import AnnData

from methvar._checks import check_integer

from .access import column
from .groups import chosen_groups
from .records import stored

_DEFAULT_CANDIDATES = range(1, 11)
_MOST_CLUSTERS = 50
PARTS = ["5'UTR", "CDS", "3'UTR", "noncoding", "intron", "intergenic"]


def condition_fits(adata: AnnData, key: str, group: str | None) -> list[Mapping[str, Any]]:
    """Return the stored results of every condition, or of `group` alone."""
    entry = stored(adata, key, "peak_clusters")
    fits = [entry["fits"][str(index)] for index in range(len(entry["fits"]))] if "fits" in entry else [entry]
    if group is None:
        return fits
    if "group" not in fits[0]:
        raise ValueError(f"`group` is {group!r}, but the peaks were clustered without `groupby`. Leave `group` out.")
    chosen = chosen_groups(group, [fit["group"] for fit in fits], "group")
    return [fit for fit in fits if fit["group"] in chosen]


def cluster_labels(adata: AnnData, fit: Mapping[str, Any]) -> pd.Categorical:
    """Return the peaks' clusters in one condition."""
    # Subsetting an AnnData drops unused categories, which would shift the codes.
    names = [str(index) for index in range(fit["n_clusters"])]
    return pd.Categorical(column(adata, "var", fit["cluster_key"])).set_categories(names, ordered=True)


def cluster_counts(n_clusters: int | Iterable[int] | None) -> list[int]:
    """Return the numbers of clusters to try, checked and rising."""
    n_clusters = _DEFAULT_CANDIDATES if n_clusters is None else n_clusters
    sizes = set()
    for size in n_clusters if isinstance(n_clusters, Iterable) and not isinstance(n_clusters, str) else [n_clusters]:
        check_integer("n_clusters", size, maximum=_MOST_CLUSTERS)
        sizes.add(int(size))
    if not sizes:
        raise ValueError("`n_clusters` is empty. Give a number, or several, such as range(1, 11).")
    return sorted(sizes)
