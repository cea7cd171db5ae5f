"""Promoter methylation beside expression, gene by gene."""

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.stats import false_discovery_control

from .._checks import check_integer
from .._data import CellOffset, Data, column, get_counts, get_offsets
from .._logging import logger
from .._records import result_column, stored
from ..core.correlation import correlate
from ..core.net_rates import NetRates
from ..tl._expression import get_expression
from ..tl._hvf import selection_columns
from ._pairing import Pairing, pair
from ._selections import fit_selections


def rna_link(
    adata: Data,
    *,
    rna: "str | AnnData" = "rna",
    layer: str | None = None,
    gene_key: str | None = None,
    rna_gene_key: str | None = None,
    min_cells: int = 10,
    cell_offset: CellOffset = None,
    key: str = "fit",
    rna_key: str = "rna_variability",
    mod: str | None = None,
) -> pd.DataFrame:
    """Set each promoter's variability beside its gene's, and correlate methylation with expression.

    Cells are paired by name, so the modalities may have different cells in any order. Genes are matched by id, then
    by symbol; see :doc:`/rna`.

    Parameters
    ----------
    adata
        A MuData with promoter methylation and RNA, or the AnnData of the methylation.
    rna
        The name of the RNA modality, or its AnnData.
    layer
        The RNA layer to use in place of ``X``. Whole numbers are taken as counts, divided by size factors and logged;
        other values are taken as normalised already.
    gene_key, rna_gene_key
        The ``var`` columns to match, in methylation and in RNA. By default ``gene_id``, the index, ``gene`` and other
        usual columns are tried.
    min_cells
        Correlate a gene only if its promoter is observed in this many shared cells.
    cell_offset
        Correlate methylation net of each cell's global level: True estimates it, and a name takes it from an ``obs``
        column of rates. The default is True for non-CG contexts.
    key, rna_key
        The `key_added` of :func:`methvar.tl.fit` and :func:`methvar.tl.rna_variability`. Neither has to have run.
    mod
        The methylation modality, if the MuData has more than two.

    Returns
    -------
    One row per matched promoter, by rising p-value. ``attrs`` has ``n_cells`` (shared), ``n_features`` and ``n_genes``
    (matched), and ``n_unmatched`` (features); they are also logged.

    ``gene``, ``feature``, ``rna_feature``
        The gene's symbol if one is known, and the names in the two modalities.
    ``mu``, ``epsilon``, ``highly_variable``
        Of the promoter: NaN without the fit, and False without a :func:`methvar.tl.hvf` of that fit.
    ``rna_mu``, ``rna_epsilon``, ``rna_highly_variable``
        Of the gene: NaN or False without :func:`methvar.tl.rna_variability`.
    ``n_cells``, ``correlation``, ``pvalue``, ``fdr``
        The shared cells that cover the promoter, Pearson's correlation over them weighted by coverage, its two-sided
        p-value, and the Benjamini-Hochberg adjusted one.

    Examples
    --------
    >>> import methvar as mv
    >>> table = mv.get.rna_link(mv.datasets.simulate_rna(n_cells=100, n_genes=200))
    >>> table.attrs["n_genes"], bool(table["correlation"].iloc[0] < -0.4)
    (200, True)
    """
    check_integer("min_cells", min_cells, minimum=3)
    paired = pair(adata, rna, mod, gene_key, rna_gene_key)
    table, counts = variability_table(paired, key, rna_key), get_counts(paired.met)
    distinct, genes = np.unique(paired.genes, return_inverse=True)
    expression = get_expression(paired.rna, layer, rna_key).load(paired.rna_cells, distinct)
    offsets = get_offsets(paired.met, counts, cell_offset=cell_offset, batch_key=None)
    cells, correlation, pvalue = correlate(
        counts, NetRates.of(counts, offsets), paired.met_cells, paired.features, expression, genes, min_cells
    )
    fdr, tested = pvalue.copy(), ~np.isnan(pvalue)
    fdr[tested] = false_discovery_control(pvalue[tested])
    table = table.assign(n_cells=cells, correlation=correlation, pvalue=pvalue, fdr=fdr)
    table = table.sort_values("pvalue", kind="stable", ignore_index=True)
    table.attrs = {
        "n_cells": len(paired.met_cells),
        "n_features": len(table),
        "n_genes": len(distinct),
        "n_unmatched": paired.met.n_vars - len(table),
    }
    report = "{:,} cells are shared; {:,} features match {:,} genes, and {:,} match none"
    logger.info(report.format(*table.attrs.values()))
    return table


def variability_table(paired: Pairing, key: str, rna_key: str) -> pd.DataFrame:
    """Return the stored estimates of each matched promoter and gene."""
    met, rna = paired.met, paired.rna
    if key != "fit":
        stored(met, key, "fit")
    if rna_key != "rna_variability":
        stored(rna, rna_key, "rna_variability")
    table = {"gene": paired.labels(), "feature": met.var_names[paired.features]}
    table["rna_feature"] = rna.var_names[paired.genes]
    for name in ("mu", "epsilon"):
        table[name] = _values(met, result_column(name, key, "fit"), paired.features, np.nan)
    selection = fit_selections(met, key).get("hvf")
    calls = None if selection is None else selection_columns("hvf", selection)[0]
    table["highly_variable"] = _values(met, calls, paired.features, False)
    for name, absent in {"rna_mu": np.nan, "rna_epsilon": np.nan, "rna_highly_variable": False}.items():
        table[name] = _values(rna, result_column(name, rna_key, "rna_variability"), paired.genes, absent)
    return pd.DataFrame(table)


def _values(adata: AnnData, name: str | None, positions: np.ndarray, absent: float) -> np.ndarray:
    if name is None or name not in adata.var:
        return np.full(len(positions), absent)
    return column(adata, "var", name).to_numpy()[positions]
