import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import methvar as mv


@pytest.fixture(scope="module")
def fitted():
    return mv.tl.fit(mv.datasets.simulate(100, 6000, s_gamma=0.7), copy=True)


@pytest.mark.parametrize("by", ["epsilon", "gamma"])
@pytest.mark.parametrize(("tool", "name", "sign"), [("hvf", "highly_variable", 1), ("lvf", "lowly_variable", -1)])
def test_false_share_is_near_the_efdr(fitted, tool, name, sign, by):
    adata = getattr(mv.tl, tool)(fitted, by=by, copy=True)
    called, threshold = adata.var[adata.var[name]], adata.uns[tool]["threshold"]
    assert threshold == pytest.approx(adata.var[by].quantile(0.5 + 0.4 * sign), rel=1e-4)
    assert len(called) > 100
    assert 0.09 < adata.uns[tool]["efdr"] <= 0.1
    assert np.mean(sign * called[f"true_{by}"] < sign * threshold) == pytest.approx(0.1, abs=0.04)
    assert called[f"{tool}_rank"].max() == len(called)
    pd.testing.assert_series_equal(adata.var["epsilon"], fitted.var["epsilon"])


def test_a_given_threshold_and_ties(fitted):
    var = mv.tl.hvf(fitted, threshold=-5.0, n_top=50, key_added="low", copy=True).var
    np.testing.assert_allclose(var["low_hvf_prob"], norm.sf(-5, var["epsilon"], var["epsilon_sd"]))
    assert set(var.index[var["low_highly_variable"]]) == set(var.nlargest(50, "epsilon").index)


def test_weak_evidence_names_n_top():
    adata = mv.tl.fit(mv.datasets.simulate(10), copy=True)
    with pytest.warns(UserWarning, match="0 of .* `n_top`"):
        mv.tl.hvf(adata)
    assert not adata.var["highly_variable"].any()


@pytest.mark.parametrize("flavor", ["binomial", "gaussian", "normdisp"])
def test_baselines_match_pandas(flavor):
    adata = mv.datasets.simulate(60, 400)
    mv.tl.hvf(adata, flavor=flavor, n_top=40)
    rates = pd.DataFrame(adata.layers["mc"]) / pd.DataFrame(adata.layers["cov"])
    by_mean = (rates.var() / rates.mean()).groupby(pd.qcut(rates.mean(), 20), observed=True)
    score = {
        "binomial": (rates * (1 - rates)).mean(),
        "gaussian": rates.var(),
        "normdisp": by_mean.transform(lambda x: (x - x.median()) / (x - x.median()).abs().median()),
    }[flavor]
    assert set(np.flatnonzero(adata.var["highly_variable"])) == set(score.nlargest(40).index)


def test_the_random_flavor_follows_its_seed():
    adata = mv.datasets.simulate()
    first, same, other = (
        mv.tl.hvf(adata, flavor="random", rng=seed, copy=True).var["highly_variable"] for seed in (1, 1, 2)
    )
    assert first.sum() == 30
    assert first.equals(same)
    assert not first.equals(other)


def test_missing_steps_and_bad_options(fitted):
    adata = mv.datasets.simulate()
    with pytest.raises(ValueError, match=r"methvar\.tl\.fit"):
        mv.tl.hvf(adata)
    mv.tl.fit(adata, method="mle")
    with pytest.raises(ValueError, match="no EFDR"):
        mv.tl.hvf(adata)
    mv.tl.hvf(adata, n_top=1)
    assert adata.var["epsilon"].idxmax() == adata.var["highly_variable"].idxmax()
    for name, value in {"efdr": 10, "percentile": 90, "n_top": 0, "by": "mu", "flavor": "seurat"}.items():
        with pytest.raises(ValueError, match=name):
            mv.tl.hvf(fitted, **{name: value})


def test_exported_draws_have_the_stored_moments(fitted):
    some = np.arange(fitted.n_vars) < 50
    posterior = mv.get.posterior(fitted, n_draws=4000, mask_var=some).posterior
    for name in ("mu", "gamma", "epsilon"):
        np.testing.assert_allclose(posterior[name].std(("chain", "draw")), fitted.var[f"{name}_sd"][some], rtol=0.06)
    assert list(posterior["feature"].values) == list(fitted.var_names[some])
