"""Simulate RNA counts beside promoter methylation in the same cells."""

import numpy as np
import pandas as pd
from anndata import AnnData

from methvar._checks import check_between, check_integer
from methvar._data import Data, Seed
from methvar._data.modalities import assemble
from methvar._docs import documented
from methvar.core.scmet.simulate import simulate_counts, simulate_truth

from ._simulate import annotated

_STAGES = 4


@documented
def simulate_rna(
    n_cells: int = 200, n_genes: int = 1000, *, s_gamma: float = 0.5, linked_share: float = 0.05, rng: Seed = 0
) -> Data:
    """Simulate negative binomial read counts and promoter methylation of the same cells, over four stages.

    The overdispersion of expression falls with its mean. Linked genes gain promoter methylation and lose expression
    from stage to stage; for the others, methylation and expression are independent.

    Parameters
    ----------
    n_cells, n_genes
        The shape of each modality.
    s_gamma
        Standard deviation of the residual overdispersion, in both modalities.
    linked_share
        The share of genes that are linked.
    {rng}

    Returns
    -------
    Modality ``"met"``
        Promoters, as from :func:`methvar.datasets.simulate`, with ``var["gene"]``, ``var["linked"]`` and
        ``obs["stage"]``.
    Modality ``"rna"``
        Counts in ``X``, with ``stage`` and ``true_size_factor`` in ``obs``, and ``linked``, ``true_mu``, ``true_delta``
        and ``true_epsilon`` in ``var``. The true values leave out the change over stages.

    Examples
    --------
    >>> import methvar as mv
    >>> mdata = mv.datasets.simulate_rna(n_cells=20, n_genes=50)
    >>> mdata["rna"].shape, mdata["met"].shape
    ((20, 50), (20, 50))
    """
    check_integer("n_cells", n_cells)
    check_integer("n_genes", n_genes)
    check_between("s_gamma", s_gamma, 0, 5, closed=True)
    check_between("linked_share", linked_share, 0, 1, closed=True)
    generator = np.random.default_rng(rng)
    genes, stage = [f"Gene{index}" for index in range(n_genes)], np.arange(n_cells) * _STAGES // n_cells
    linked = generator.permutation(n_genes) < linked_share * n_genes
    silencing = np.outer(np.linspace(-1, 1, _STAGES, dtype=np.float32)[stage], linked)

    truth = simulate_truth(n_genes, s_gamma, generator)
    met = annotated(*simulate_counts(truth, n_cells, 15, generator, 2 * silencing), truth)
    met.var_names = [f"{gene}_promoter" for gene in genes]
    met.var["gene"], met.var["linked"] = genes, linked
    met.obs["stage"] = pd.Categorical.from_codes(stage, [f"stage_{code}" for code in range(_STAGES)])

    mu, epsilon = generator.lognormal(3, 1.5, n_genes), generator.normal(0, s_gamma, n_genes)
    delta, sizes = (0.2 + 4 / np.sqrt(mu)) * np.exp(epsilon), generator.lognormal(0, 0.4, n_cells)
    counts = np.empty((n_cells, n_genes), np.int32)
    for row, size in enumerate(sizes):
        counts[row] = generator.poisson(generator.gamma(1 / delta, delta * mu * size * np.exp(-2 * silencing[row])))
    var = pd.DataFrame({"linked": linked, "true_mu": mu, "true_delta": delta, "true_epsilon": epsilon}, index=genes)
    rna = AnnData(counts, obs=met.obs.assign(true_size_factor=sizes), var=var)
    return assemble({"met": met, "rna": rna}, {})
