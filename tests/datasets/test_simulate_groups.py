import numpy as np
import pytest
from scipy.special import logit

import methvar as mv


def levels(adata, cells):
    return logit(adata.layers["mc"][cells].sum(axis=0) / adata.layers["cov"][cells].sum(axis=0))


def test_counts_follow_the_recorded_effects():
    adata = mv.datasets.simulate_groups((2000, 3000), 100, n_cpgs=(30, 10), mean_shift=0.5)
    in_b = (adata.obs["group"] == "B").to_numpy()
    assert np.std(levels(adata, in_b) - levels(adata, ~in_b) - adata.var["true_mu_effect"]) < 0.07
    assert adata.layers["cov"][~in_b].mean() / adata.layers["cov"][in_b].mean() == pytest.approx(3, rel=0.02)
    assert np.isclose((adata.var["true_mu_effect"] - 0.5).abs(), np.log(3)).sum() == 15
    assert (adata.var["true_epsilon_effect"] != 0).sum() == 15


@pytest.mark.parametrize("paired", [False, True])
def test_donors_differ_by_the_stated_amount(paired):
    adata = mv.datasets.simulate_groups(2000, 300, changed=0, n_donors=2, paired=paired)
    first, second = (levels(adata, (adata.obs["donor"] == name).to_numpy()) for name in ("donor_0", "donor_1"))
    assert np.std(first - second) == pytest.approx(0.4 * np.sqrt(2), rel=0.15)
    assert adata.obs["donor"].nunique() == (2 if paired else 4)


@pytest.mark.parametrize("options", [{"n_cells": (1, 2, 3)}, {"n_donors": 500}, {"changed": 15}, {"n_cpgs": 0}])
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        mv.datasets.simulate_groups(**options)
