import pickle
import re
from pathlib import Path

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from containers import as_mudata, from_counts
from numpyro import handlers
from numpyro.infer import SVI, Predictive, Trace_ELBO
from numpyro.infer.autoguide import AutoNormal
from numpyro.infer.reparam import LocScaleReparam
from numpyro.infer.util import log_density
from scipy.special import expit
from scipy.stats import betabinom

import methvar as mv

KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def page():
    """Run the manual's page, in float32, and `tl.fit` on the same data; return the variables."""
    text, variables = (Path(__file__).parents[2] / "docs" / "extending.md").read_text(), {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), variables)
    mv.tl.fit(variables["adata"], covariates="cpg_density")
    return variables


def optimum(model, guide, loss, n_steps=1000):
    return SVI(model, guide, numpyro.optim.Adam(lambda step: 0.05 * 0.01 ** (step / n_steps)), loss).run(
        KEY, n_steps, progress_bar=False
    )[0]


def distance(values, adata, name):
    """In posterior standard deviations of `tl.fit`."""
    return np.sqrt(np.mean(((np.asarray(values) - adata.var[name]) / adata.var[f"{name}_sd"]) ** 2))


def test_our_guide_and_loss_reach_the_fit(page):
    adata, params = page["adata"], page["fit"].params
    assert distance(params["epsilon_loc"], adata, "epsilon") < 0.02
    assert distance(page["gamma"], adata, "gamma") < 0.07
    assert np.exp(params["log_s_gamma_loc"]) == pytest.approx(adata.uns["fit"]["s_gamma"], rel=0.01)


def test_nuts_agrees_with_the_fit(page):
    adata, draws = page["adata"], page["mcmc"].get_samples()
    for name in ("mu", "gamma", "epsilon"):
        assert distance(np.median(draws[name], axis=0), adata, name) < 0.1
        assert np.mean(draws[name].std(axis=0) / adata.var[f"{name}_sd"].to_numpy()) == pytest.approx(1, abs=0.07)
    np.testing.assert_allclose(Predictive(page["scmet"].model, draws)(KEY)["gamma"], draws["gamma"], rtol=1e-4)


def test_random_draws_and_an_autoguide_agree_with_the_fit(page):
    scmet, auto = page["scmet"], AutoNormal(page["scmet"].model)
    ours = optimum(scmet.model, scmet.guide, Trace_ELBO(), 3000)
    assert distance(ours["epsilon_loc"], page["adata"], "epsilon") < 0.1
    median = auto.median(optimum(scmet.model, auto, Trace_ELBO(), 10_000))
    assert distance(median["epsilon"], page["adata"], "epsilon") < 0.15


def test_an_added_site_is_fitted_or_refused_with_the_remedy(page):
    scmet = page["scmet"]
    assert page["slope"] == pytest.approx(2, abs=0.3)

    def larger_guide():
        scmet.guide()
        numpyro.sample("slope", dist.Normal(numpyro.param("slope_loc", 0.0), 1.0))

    for guide in (scmet.guide, larger_guide):
        with pytest.raises(ValueError, match=r"'slope'.*AutoNormal"):
            optimum(page["with_score"], guide, scmet.loss)


def test_our_loss_takes_added_observations_and_parameters(page):
    def with_score():
        mean = numpyro.param("slope", 0.0) * page["scmet"].model()["epsilon"]
        numpyro.sample("score", dist.Normal(mean, 0.5), obs=page["score"])

    assert optimum(with_score, page["scmet"].guide, page["scmet"].loss)["slope"] == pytest.approx(2, abs=0.3)


def test_a_fixed_s_gamma_is_a_sharp_prior(page):
    scmet, fixed = page["scmet"], {"s_gamma": 0.1}
    sharp = {"s_gamma_shape": 1e6, "s_gamma_rate": 1e5}
    expected = mv.tl.fit(page["adata"], covariates="cpg_density", priors=sharp, copy=True)
    hidden = handlers.block(handlers.condition(scmet.guide, fixed), hide=["s_gamma"])
    for model, guide, loss in [
        (page["narrow"], scmet.guide, scmet.loss),
        (handlers.substitute(scmet.model, fixed), scmet.guide, scmet.loss),
        (page["narrow"], hidden, Trace_ELBO()),
    ]:
        assert distance(optimum(model, guide, loss, 3000)["epsilon_loc"], expected, "epsilon") < 0.1


def test_the_options_define_the_same_model_as_in_the_fit():
    adata = mv.datasets.simulate(40, 60, s_gamma=0.6)
    adata.layers["mc"][:, 3] = adata.layers["cov"][:, 3] = 0
    adata.var = adata.var.assign(kind=np.arange(60) % 2, length=np.sin(np.arange(60)), keep=np.arange(60) != 7)
    adata.obs["batch"] = np.arange(40) % 2
    options = {"dispersion_covariates": "length", "trend_key": "kind", "cell_offset": True, "batch_key": "batch"}
    options |= {"n_basis": 3, "priors": {"s_mu": 0.5}, "mask_var": "keep"}
    scmet = mv.get.model(as_mudata(met=adata), mod="met", **options)
    assert not adata.uns
    assert list(adata.var_names.difference(scmet.features)) == ["feature_3", "feature_7"]
    mv.tl.fit(adata, **options)
    with jax.enable_x64(True):
        params = optimum(scmet.model, scmet.guide, scmet.loss, 3000)
    assert distance(params["epsilon_loc"], adata[:, scmet.features], "epsilon") < 0.02


def test_the_likelihood_is_scipys(page):
    layers, draws = page["adata"].layers, page["mcmc"].get_samples()
    ours, scipys = [], []
    for index in (0, 100):
        values = {name: draws[name][index] for name in ("weights", "s_gamma", "level", "epsilon")}
        sites = log_density(page["scmet"].model, (), {}, values)[1]
        mu, size = np.float64(sites["mu"]["value"]), 1 / np.float64(sites["gamma"]["value"]) - 1
        ours.append(sites["counts"]["fn"].log_prob(sites["counts"]["value"]))
        scipys.append(betabinom.logpmf(layers["mc"], layers["cov"], mu * size, (1 - mu) * size).sum(axis=0))
    np.testing.assert_allclose(ours[1] - ours[0], scipys[1] - scipys[0], atol=2e-3)


def test_deep_counts_ask_for_float64():
    rng = np.random.default_rng(0)
    cov = rng.poisson(30_000, (200, 100))
    scmet = mv.get.model(from_counts(rng.binomial(cov, expit(rng.normal(0, 0.2, cov.shape))), cov))
    with pytest.raises(ValueError, match="enable_x64"):
        handlers.seed(scmet.model, 0)()
    with jax.enable_x64(True):
        assert handlers.seed(scmet.model, 0)()["mu"].dtype == np.float64


def test_the_model_pickles_and_can_be_non_centred():
    scmet = pickle.loads(pickle.dumps(mv.get.model(mv.datasets.simulate(20, 30))))
    non_centred = handlers.reparam(scmet.model, {"epsilon": LocScaleReparam(0)})
    sites = handlers.trace(handlers.seed(non_centred, KEY)).get_trace()
    unit, scale, epsilon = (sites[name]["value"] for name in ("epsilon_decentered", "s_gamma", "epsilon"))
    np.testing.assert_allclose(epsilon, scale * unit, rtol=1e-5)
