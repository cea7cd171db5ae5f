import formulaic
import numpy as np
import pytest
from scipy.special import logit

import methvar as mv


@pytest.mark.parametrize(
    ("study", "design", "span"),
    [("age", "sex + age", 21), ("pseudotime", "plate + pseudotime", 1), ("interaction", "ko * drug", 1)],
)
def test_regression_recovers_the_planted_effects(study, design, span):
    adata = mv.datasets.simulate_study(study, n_features=200, n_cpgs=60, s_gamma=0)
    x, var = np.asarray(formulaic.model_matrix(design, adata.obs), float), adata.var
    sets, members = np.unique(np.round(x, 1), axis=0, return_inverse=True)
    mc, cov = (np.eye(len(sets))[members].T @ adata.layers[name] for name in ("mc", "cov"))
    effects = np.linalg.lstsq(sets, logit((mc + 0.5) / (cov + 1)))[0]
    np.testing.assert_allclose(np.polyfit(var["true_mu_effect"], span * effects[-1], 1), [1, 0], atol=0.15)
    nuisance = effects[1:-1].sum(axis=0)
    np.testing.assert_allclose(np.polyfit(var["true_confounder_effect"], nuisance, 1), [1, 0], atol=0.15)
    planted = var[["true_mu_effect", "true_epsilon_effect", "true_confounder_effect"]] != 0
    assert planted.sum().tolist() == [20, 20, 40]
    assert planted.sum(axis=1).max() == 1
    assert np.corrcoef(x[:, 1], x[:, -1])[0, 1] > 0.2


def test_variability_changes_with_age():
    adata = mv.datasets.simulate_study(n_cells=100, n_cpgs=60, donor_sd=0, confounded=0)
    rates = adata.layers["mc"] / np.where(adata.layers["cov"] > 0, adata.layers["cov"], np.nan)
    young, old = (np.nanvar(rates[adata.obs["age"] == age], axis=0) for age in (3, 24))
    changed = adata.var["true_epsilon_effect"] != 0
    np.testing.assert_array_equal((old > young)[changed], adata.var["true_epsilon_effect"][changed] > 0)


def test_shares_cannot_exceed_the_features():
    with pytest.raises(ValueError, match="`confounded`"):
        mv.datasets.simulate_study(changed=0.4, confounded=0.3)
