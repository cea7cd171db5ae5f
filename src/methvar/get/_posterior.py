"""Posterior draws for ArviZ."""

from typing import Any

import numpy as np
from scipy.special import expit

from methvar._checks import check_integer, check_unused
from methvar._data import Data, Mask, Seed, feature_mask, modality, stored
from methvar._docs import documented
from methvar._optional import require
from methvar.core.scmet.posterior import gaussian_draws


@documented
def posterior(
    adata: Data, *, n_draws: int = 1000, mask_var: Mask = None, rng: Seed = 0, key: str = "fit", mod: str | None = None
) -> Any:
    """Export draws of ``mu``, ``gamma`` and ``epsilon`` to ArviZ. Needs the ``arviz`` extra.

    After NUTS these are its chains, with ``s_gamma`` too. After the default fit they are one chain of independent
    draws from each feature's Gaussian.

    Parameters
    ----------
    {fitted}
    n_draws
        Draws to make from a variational fit.
    mask_var
        The features to export, as booleans or a ``var`` column; by default all that were fitted.
    {rng}
    {fit_key}
    {mod}

    Returns
    -------
    An ``InferenceData`` with ArviZ 0.x, and a ``DataTree`` with later versions.

    Examples
    --------
    >>> import methvar as mv
    >>> adata = mv.datasets.simulate()
    >>> mv.tl.fit(adata)
    >>> mv.get.posterior(adata, n_draws=100).posterior["epsilon"].shape
    (1, 100, 300)
    """
    adata = modality(adata, mod)
    fit = stored(adata, key, "fit")
    check_integer("n_draws", n_draws)
    if fit["params"]["method"] == "mle":
        raise ValueError("Maximum likelihood gives no posterior. Fit with `method='svi'` or `method='nuts'`.")
    if fit["params"]["method"] == "nuts":
        check_unused(posterior, "after NUTS, whose own draws are exported", n_draws=n_draws)
    arviz = require("arviz", extra="arviz")
    median = adata.varm[f"{key}_median"]
    chosen = feature_mask(adata, mask_var) & ~np.isnan(median[:, 0])
    if f"{key}_draws" in adata.varm:
        draws, shared = adata.varm[f"{key}_draws"][chosen], {"s_gamma": fit["s_gamma_draws"]}
        shape = fit["s_gamma_draws"].shape
    else:
        covariance = adata.varm[f"{key}_covariance"][chosen]
        draws, shared = gaussian_draws(median[chosen], covariance, n_draws, np.random.default_rng(rng)), {}
        shape = (1, n_draws)
    level, dispersion, epsilon = np.asarray(draws).transpose(1, 2, 0).reshape(3, *shape, -1)
    per_feature = {"mu": expit(level), "gamma": expit(dispersion), "epsilon": epsilon}
    axes = {"coords": {"feature": list(adata.var_names[chosen])}, "dims": {name: ["feature"] for name in per_feature}}
    if arviz.__version__.startswith("0."):
        return arviz.from_dict(posterior=per_feature | shared, **axes)
    return arviz.from_dict({"posterior": per_feature | shared}, **axes)
