"""Whether a fit has converged, and how close it comes to a known truth."""

from typing import Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from methvar._checks import check_choice
from methvar._data import Data, column, modality, stored
from methvar._docs import documented

from ._common import BLACK, GREY, axes, palette
from ._fitted import AXIS_LABELS, estimate, scale_axes, top_legend
from ._marks import points


@documented
def convergence(adata: Data, *, key: str = "fit", mod: str | None = None, ax: Axes | None = None) -> Axes:
    """Plot the ELBO's distance from its best value at each step or, after NUTS, each chain of ``s_gamma``.

    Parameters
    ----------
    {fitted}
    {fit_key}
    {mod}
    {ax}

    Examples
    --------
    >>> import methvar as mv
    >>> adata = mv.datasets.simulate()
    >>> mv.tl.fit(adata)
    >>> ax = mv.pl.convergence(adata)
    """
    fit = stored(modality(adata, mod), key, "fit")
    if fit["params"]["method"] == "mle":
        raise ValueError(f"Maximum likelihood keeps no trace. See `uns[{key!r}]['converged']`.")
    ax, verdict = axes(ax), "Converged" if fit["converged"] else "Not converged"
    if fit["params"]["method"] == "nuts":
        for chain, color in zip(fit["s_gamma_draws"], palette(len(fit["s_gamma_draws"])), strict=True):
            ax.plot(chain, color=color, linewidth=0.5, alpha=0.7)
        title = f"{verdict}: R-hat up to {fit['r_hat_max']:.3f}, {fit['divergences']} divergences"
        ax.set(xlabel="Draw", ylabel=r"$s_\gamma$")
    else:
        elbo, title = np.asarray(fit["elbo"]), f"{verdict} after {fit['n_steps']} steps"
        ax.plot(np.arange(1, len(elbo) + 1), elbo.max() - elbo, ".-", color=BLACK)
        ax.set_yscale("symlog", linthresh=0.1)
        ax.set(xlabel="Step", ylabel="ELBO below its best", ylim=(-0.01, None))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set_title(title, fontsize=10)
    return ax


@documented
def estimated_vs_true(
    adata: Data,
    *,
    parameter: Literal["mu", "gamma", "epsilon"] = "gamma",
    truth: str | None = None,
    key: str = "fit",
    mod: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot estimates against the values that were simulated.

    Parameters
    ----------
    {fitted}
    parameter
        The estimate to draw.
    truth
        The ``var`` column to compare with; by default ``true_<parameter>``, which the simulators write.
    {fit_key}
    {mod}
    {ax}

    Examples
    --------
    >>> import methvar as mv
    >>> adata = mv.datasets.simulate()
    >>> mv.tl.fit(adata)
    >>> ax = mv.pl.estimated_vs_true(adata, parameter="mu")
    """
    adata = modality(adata, mod)
    check_choice("parameter", parameter, AXIS_LABELS)
    estimated = estimate(adata, key, parameter)
    truth = f"true_{parameter}" if truth is None else truth
    true = pd.to_numeric(column(adata, "var", truth, argument="truth"), errors="coerce").to_numpy(float)
    if not (known := np.isfinite(true + estimated)).any():
        raise ValueError(f"`var[{truth!r}]` (from `truth`) has no number for any fitted feature. Name another column.")
    true, estimated = true[known], estimated[known]
    ax, ends = axes(ax), [np.min([true, estimated]), np.max([true, estimated])]
    points(ax, true, estimated, np.zeros(len(true), np.int8), [GREY])
    error = np.mean((true - estimated) ** 2) ** 0.5
    equality = ax.plot(ends, ends, color=BLACK, linewidth=0.8, label=f"Equality (RMS error {error:.2g})")
    scale_axes(ax, adata, key, parameter, parameter)
    ax.set(xlabel=f"{AXIS_LABELS[parameter]}, true", ylabel=f"{ax.get_ylabel()}, estimated")
    top_legend(ax, equality)
    return ax
