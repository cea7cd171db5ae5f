"""Simulate cell types sequenced to very different depths."""

from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.special import expit, logit

from methvar._checks import check_between, check_choice, check_integer, check_unused
from methvar._data import Seed
from methvar._docs import documented
from methvar._parallel import ordered_map

from ._simulate import numbered


@documented
def simulate_cell_types(
    n_cells: int = 400,
    n_features: int = 2000,
    *,
    n_types: int = 4,
    marker_share: float = 0.2,
    effect: float | None = None,
    depth_ratio: float = 10.0,
    n_batches: int = 1,
    batch_sd: float = 0.5,
    context: Literal["CG", "CH"] = "CG",
    level_sd: float | None = None,
    rng: Seed = 0,
) -> AnnData:
    """Simulate beta-binomial counts of cell types, with differences in depth, batch and global level.

    For CG, the deepest cells cover about half of the features, at a few sites each. For CH, every feature has
    hundreds of sites or more, and means run from 0.005 to 0.05. Type, depth, batch and level are independent.

    Parameters
    ----------
    n_cells, n_features
        The shape of the data.
    n_types
        The number of cell types, which are equally common.
    marker_share
        The share of features whose mean differs between types.
    effect
        Standard deviation of a marker's logit mean over types: by default 1.5 for CG and 0.3 for CH.
    depth_ratio
        The depth of the deepest cells over that of the shallowest. Depths are log-uniform between them.
    n_batches, batch_sd
        The number of batches, and the standard deviation of their shifts of every feature's logit mean.
    context
        ``"CG"`` or ``"CH"``.
    level_sd
        Standard deviation of the cells' global logit levels: by default 0 for CG and 0.6 for CH.
    {rng}

    Returns
    -------
    Counts in ``layers["mc"]`` and ``layers["cov"]``; ``cell_type``, ``batch``, ``depth`` (1 is deepest) and
    ``true_level`` in ``obs``; ``marker`` in ``var``.

    Examples
    --------
    >>> import methvar as mv
    >>> adata = mv.datasets.simulate_cell_types(60, 100, n_types=3)
    >>> adata.obs["cell_type"].value_counts().tolist()
    [20, 20, 20]
    """
    check_integer("n_cells", n_cells)
    check_integer("n_features", n_features)
    check_integer("n_types", n_types)
    check_integer("n_batches", n_batches)
    check_choice("context", context, ["CG", "CH"])
    if n_batches == 1 and batch_sd:
        check_unused(simulate_cell_types, "with one batch", batch_sd=batch_sd)
    if marker_share == 0 and effect:
        check_unused(simulate_cell_types, "with `marker_share=0`", effect=effect)
    is_cg = context == "CG"
    effect = (1.5 if is_cg else 0.3) if effect is None else effect
    level_sd = (0.0 if is_cg else 0.6) if level_sd is None else level_sd
    for name, sd in {"effect": effect, "batch_sd": batch_sd, "level_sd": level_sd}.items():
        check_between(name, sd, 0, 5, closed=True)
    check_between("marker_share", marker_share, 0, 1, closed=True)
    check_between("depth_ratio", depth_ratio, 1, closed=True)

    generator = np.random.default_rng(rng)
    types, batches = (generator.permutation(np.arange(n_cells) % count) for count in (n_types, n_batches))
    depth, cell_level = depth_ratio ** -generator.random(n_cells), generator.normal(0, level_sd, n_cells)
    marker = generator.permutation(n_features) < marker_share * n_features
    length = generator.lognormal(0, 0.4, n_features)
    if is_cg:
        level, gamma = generator.normal(0.3, 1, n_features), expit(generator.normal(-1.5, 0.5, n_features))
    else:
        level = generator.uniform(logit(0.005), logit(0.05), n_features)
        gamma = expit(level) * generator.lognormal(np.log(0.04), 0.5, n_features)
    by_type = level + marker * generator.normal(0, effect, (n_types, n_features))
    by_batch = generator.normal(0, batch_sd * (n_batches > 1), (n_batches, n_features))
    fragments_per_feature, sites_per_fragment = (0.8, 4) if is_cg else (60, 30)
    mc, cov = np.zeros((2, n_cells, n_features), np.int32)

    def fill(task: tuple[int, np.random.Generator]) -> None:
        first, generator = task
        fragments = generator.poisson(fragments_per_feature * np.outer(depth[first : first + height], length))
        rows, cols = np.nonzero(fragments)
        total = generator.poisson(sites_per_fragment * fragments[rows, cols])
        rows += first
        logits = by_type[types[rows], cols] + by_batch[batches[rows], cols] + cell_level[rows]
        concentration = 1 / gamma[cols] - 1
        rate = generator.beta(expit(logits) * concentration, expit(-logits) * concentration)
        mc[rows, cols], cov[rows, cols] = generator.binomial(total, rate), total

    height = max(2**19 // n_features, 1)
    starts = range(0, n_cells, height)
    list(ordered_map(fill, zip(starts, generator.spawn(len(starts)), strict=True)))
    adata = numbered(mc, cov, context)
    adata.obs["cell_type"] = pd.Categorical.from_codes(types, [f"type_{code}" for code in range(n_types)])
    adata.obs["batch"] = pd.Categorical.from_codes(batches, [f"batch_{code}" for code in range(n_batches)])
    adata.obs["depth"] = depth
    adata.obs["true_level"] = cell_level
    adata.var["marker"] = marker
    return adata
