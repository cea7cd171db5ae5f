"""The table of features."""

import pandas as pd

from methvar._data import Data, modality, result_column, stored
from methvar._data.access import table
from methvar._docs import documented


@documented
def features(adata: Data, *, key: str = "hvf", mod: str | None = None) -> pd.DataFrame:
    """Return one row per feature with its name and every column of ``var``, the most variable first.

    Parameters
    ----------
    adata
        Data at any stage. Without a ranking, the order is the object's.
    key
        The `key_added` of the :func:`methvar.tl.hvf` or :func:`methvar.tl.lvf` call that sets the order.
    {mod}

    Examples
    --------
    >>> import methvar as mv
    >>> adata = mv.datasets.simulate()
    >>> mv.tl.fit(adata)
    >>> mv.tl.hvf(adata, n_top=10)
    >>> mv.get.features(adata)["hvf_rank"].head(3).tolist()
    [1.0, 2.0, 3.0]
    """
    adata = modality(adata, mod)
    ranked_by = "hvf" if key == "hvf" else stored(adata, key, "hvf", "lvf")["tool"]
    rows = table(adata, "var").rename(columns={"feature": "var_feature"}).rename_axis("feature").reset_index()
    rank = result_column(f"{ranked_by}_rank", key, ranked_by)
    return rows.sort_values(rank, kind="stable", ignore_index=True) if rank in rows else rows
