"""The paper's two-group simulator, with donors, genome-wide shifts and unequal coverage."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from methvar._checks import check_between, check_integer
from methvar._data import Seed
from methvar._docs import documented
from methvar.core.scmet.simulate import W_GAMMA, Truth, simulate_counts, simulate_truth
from methvar.core.scmet.trend import Basis

from ._simulate import annotated


@documented
def simulate_groups(
    n_cells: int | Sequence[int] = 100,
    n_features: int = 300,
    *,
    n_cpgs: int | Sequence[int] = 15,
    s_gamma: float = 0.25,
    changed: float = 0.15,
    odds_ratio: float = 3.0,
    mean_shift: float = 0.0,
    trend_shift: float = 0.0,
    n_donors: int | None = None,
    paired: bool = False,
    donor_sd: float = 0.4,
    donor_level_sd: float = 0.0,
    rng: Seed = 0,
) -> AnnData:
    """Simulate groups A and B as in the scMET paper: B departs from A at some features.

    A is drawn as by :func:`simulate`. In B, a random share of the features has its mean raised or lowered, and
    another, drawn independently, its residual overdispersion. Overdispersion follows one trend in both groups.

    Parameters
    ----------
    n_cells
        Cells in each group, or a pair for A and B.
    n_features
        The number of features.
    n_cpgs
        CpGs per feature, or a pair, which gives the groups unequal coverage.
    s_gamma
        Standard deviation of the residual overdispersion.
    changed
        The share of features that change in mean, and the share that change in residual overdispersion.
    odds_ratio
        The size of each change.
    mean_shift, trend_shift
        Added to the logit mean, and to the logit overdispersion, of every feature in B.
    n_donors
        Deal each group's cells out to this many donors.
    paired
        Use the same donors in both groups.
    donor_sd, donor_level_sd
        Standard deviations between donors of the logit mean: at each feature, and genome-wide.
    {rng}

    Returns
    -------
    Counts, with ``obs["group"]`` and, with donors, ``obs["donor"]``. ``var`` has A's parameters as from
    :func:`simulate`, and B minus A on the logit scale, shifts included, in ``true_mu_effect``,
    ``true_epsilon_effect`` and ``true_gamma_effect``.

    Examples
    --------
    >>> import methvar as mv
    >>> adata = mv.datasets.simulate_groups((30, 20), 100)
    >>> adata.obs["group"].value_counts().to_dict()
    {'A': 30, 'B': 20}
    >>> int((adata.var["true_mu_effect"] != 0).sum())
    15
    """
    sizes, depths = _pair("n_cells", n_cells), _pair("n_cpgs", n_cpgs)
    check_integer("n_features", n_features)
    if n_donors is not None:
        check_integer("n_donors", n_donors, maximum=min(sizes))
    for name, value in {"s_gamma": s_gamma, "donor_sd": donor_sd, "donor_level_sd": donor_level_sd}.items():
        check_between(name, value, 0, 5, closed=True)
    for name, value in {"mean_shift": mean_shift, "trend_shift": trend_shift}.items():
        check_between(name, value, -5, 5, closed=True)
    check_between("changed", changed, 0, 1, closed=True)
    check_between("odds_ratio", odds_ratio, 1, 1000, closed=True)
    generator = np.random.default_rng(rng)

    a = simulate_truth(n_features, s_gamma, generator)
    effects = {test: changes([changed], n_features, odds_ratio, generator)[0] for test in ("mu", "epsilon")}
    effects["mu"] += mean_shift
    b = moved(a, effects["mu"], effects["epsilon"], trend_shift)
    effects["gamma"] = effects["epsilon"] + b.trend - a.trend

    donors = [np.arange(size) % (n_donors or 1) for size in sizes]
    offsets: list[Any] = [0.0, 0.0]
    if n_donors is not None:
        donors[1] += 0 if paired else n_donors
        departures = generator.normal(0, donor_sd, (2 * n_donors, n_features))
        departures += generator.normal(0, donor_level_sd, (2 * n_donors, 1))
        offsets = [departures[codes] for codes in donors]
    counts = [
        simulate_counts(truth, size, depth, generator, offset)
        for truth, size, depth, offset in zip((a, b), sizes, depths, offsets, strict=True)
    ]
    mc, cov = (np.vstack(layer) for layer in zip(*counts, strict=True))
    adata = annotated(mc, cov, a)
    adata.obs["group"] = pd.Categorical(np.repeat(["A", "B"], sizes))
    if n_donors is not None:
        adata.obs["donor"] = pd.Categorical([f"donor_{code}" for code in np.concatenate(donors)])
    for test, effect in effects.items():
        adata.var[f"true_{test}_effect"] = effect
    return adata


def changes(shares: Sequence[float], n_features: int, odds_ratio: float, rng: np.random.Generator) -> np.ndarray:
    """Return a row of logit changes, up or down, for each share of the features. No feature changes in two rows."""
    row = np.searchsorted(np.rint(np.cumsum(shares) * n_features), rng.permutation(n_features), side="right")
    return np.where(row == np.arange(len(shares))[:, None], rng.choice([-1, 1], n_features) * np.log(odds_ratio), 0.0)


def moved(truth: Truth, level: np.ndarray, epsilon: np.ndarray | float, trend_shift: float = 0.0) -> Truth:
    """Add to the logit mean and to residual overdispersion. Overdispersion follows the mean along the same trend."""
    basis = Basis(len(W_GAMMA))
    trend = basis(truth.level + level, basis.span(truth.level)) @ W_GAMMA + trend_shift
    return truth._replace(level=truth.level + level, trend=trend, epsilon=truth.epsilon + epsilon)


def _pair(name: str, value: Any) -> list[int]:
    values = list(value) if np.ndim(value) else [value, value]
    if len(values) != 2:
        raise ValueError(f"`{name}` is {value!r}; give one whole number, or one for each of the two groups.")
    for item in values:
        check_integer(name, item)
    return values
