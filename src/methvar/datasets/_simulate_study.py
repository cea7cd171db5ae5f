"""Simulate studies of age, of pseudotime and of an interaction, each with a confounder."""

from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from methvar._checks import check_between, check_choice, check_integer, check_unused
from methvar._data import Seed
from methvar._docs import documented
from methvar.core.scmet.simulate import simulate_counts, simulate_truth

from ._simulate import annotated
from ._simulate_groups import changes, moved

_SIZES = {"age": (12, 40), "pseudotime": (1, 500), "interaction": (16, 50)}
"""The default donors, and cells of each."""
_MONTHS = np.array([3, 10, 17, 24])
_MALE_SHARES = np.array([1, 1, 2, 2]) / 3
_SECOND_PLATE = 0.2, 0.8
"""Its share of the cells at the two ends of pseudotime."""


@documented
def simulate_study(
    study: Literal["age", "pseudotime", "interaction"] = "age",
    *,
    n_donors: int | None = None,
    n_cells: int | None = None,
    n_features: int = 300,
    n_cpgs: int = 15,
    s_gamma: float = 0.6,
    changed: float = 0.1,
    confounded: float = 0.2,
    odds_ratio: float = 4.0,
    donor_sd: float = 0.3,
    rng: Seed = 0,
) -> AnnData:
    """Simulate a study for the `design` of :func:`methvar.tl.diff`, to try it or to plan an experiment.

    Features are drawn as by :func:`simulate`. Along the tested term some change in mean, and others in residual
    overdispersion. A confounder moves the mean of yet others.

    Parameters
    ----------
    study
        ``"age"``: mice of 3, 10, 17 and 24 months, the older more often male; test ``"~ sex + age"``.
        ``"pseudotime"``: cells from 0 to 1, the later more often on the second plate; test ``"~ plate + pseudotime"``.
        ``"interaction"``: mice with or without a knockout and a drug, each of which also acts alone; test
        ``"~ ko * drug"``.
    n_donors
        Mice in all; by default 12, 1 and 16 for the three studies. Along pseudotime each has cells throughout.
    n_cells
        Cells of each mouse; by default 40, 500 and 50.
    n_features, n_cpgs, s_gamma
        As in :func:`simulate`.
    changed
        The share of features that change in mean, and the share that change in residual overdispersion.
    confounded
        The share of features whose mean the confounder moves.
    odds_ratio
        The size of each change, over the whole range of the term.
    donor_sd
        Standard deviation between mice of each feature's logit mean.
    {rng}

    Returns
    -------
    Counts, with the design's columns and ``donor`` in ``obs``. ``var`` has the parameters midway, as from
    :func:`simulate`, and the changes over the whole range on the logit scale: ``true_mu_effect``,
    ``true_epsilon_effect``, ``true_gamma_effect`` and ``true_confounder_effect``.

    Examples
    --------
    >>> import methvar as mv
    >>> adata = mv.datasets.simulate_study("age", n_donors=8, n_cells=10)
    >>> adata.obs["age"].value_counts(sort=False).to_dict()
    {3: 20, 10: 20, 17: 20, 24: 20}
    >>> int((adata.var["true_mu_effect"] != 0).sum())
    30
    """
    check_choice("study", study, _SIZES)
    n_donors = _SIZES[study][0] if n_donors is None else n_donors
    n_cells = _SIZES[study][1] if n_cells is None else n_cells
    check_integer("n_donors", n_donors, minimum=1 if study == "pseudotime" else 4)
    for name, count in {"n_cells": n_cells, "n_features": n_features, "n_cpgs": n_cpgs}.items():
        check_integer(name, count)
    for name, sd in {"s_gamma": s_gamma, "donor_sd": donor_sd}.items():
        check_between(name, sd, 0, 5, closed=True)
    if n_donors == 1 and donor_sd:
        check_unused(simulate_study, "with one donor", donor_sd=donor_sd)
    check_between("changed", changed, 0, 0.5, closed=True)
    check_between("confounded", confounded, 0, 1 - 2 * changed, closed=True)
    check_between("odds_ratio", odds_ratio, 1, 1000, closed=True)
    generator = np.random.default_rng(rng)

    truth, donor = simulate_truth(n_features, s_gamma, generator), np.repeat(np.arange(n_donors), n_cells)
    obs, term, confounder = _cells(study, donor, generator)
    mean, variability, nuisance = changes([changed, changed, confounded], n_features, odds_ratio, generator)
    departures = generator.normal(0, donor_sd * (n_donors > 1), (n_donors, n_features))
    mc, cov = np.zeros((2, len(donor), n_features), np.int32)
    for (code, x, z), rows in pd.Series(donor).groupby([donor, term - 0.5, confounder - 0.5]).indices.items():
        here = moved(truth, x * mean + z * nuisance, x * variability)
        mc[rows], cov[rows] = simulate_counts(here, len(rows), n_cpgs, generator, departures[int(code)])

    adata = annotated(mc, cov, truth)
    adata.obs = obs.assign(donor=pd.Categorical([f"donor_{code}" for code in donor])).set_index(adata.obs_names)
    along_trend = moved(truth, mean / 2, 0.0).trend - moved(truth, -mean / 2, 0.0).trend
    effects = {"mu": mean, "epsilon": variability, "gamma": variability + along_trend, "confounder": nuisance}
    adata.var = adata.var.assign(**{f"true_{name}_effect": effect for name, effect in effects.items()})
    return adata


def _cells(study: str, donor: np.ndarray, rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """Return the cells' annotations, and their values of the tested term and of the confounder, from 0 to 1."""

    def factor(codes: np.ndarray, *levels: str) -> pd.Categorical:
        return pd.Categorical.from_codes(codes.astype(int), levels)

    if study == "pseudotime":
        time = rng.random(len(donor))
        is_second = rng.random(len(donor)) < np.interp(time, [0, 1], _SECOND_PLATE)
        return pd.DataFrame({"pseudotime": time, "plate": factor(is_second, "first", "second")}), time, is_second
    turn, arm = np.divmod(donor, 4)
    if study == "interaction":
        ko, drug = np.divmod(arm, 2)
        obs = pd.DataFrame({"ko": factor(ko, "WT", "KO"), "drug": factor(drug, "vehicle", "drug")})
        return obs, ko * drug, (ko + drug) / 2
    is_male = turn < np.rint(_MALE_SHARES[arm] * np.bincount(arm)[arm] / np.bincount(donor)[0])
    return pd.DataFrame({"age": _MONTHS[arm], "sex": factor(is_male, "female", "male")}), arm / 3, is_male
