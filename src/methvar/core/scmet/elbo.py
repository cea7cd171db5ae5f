"""The variational guide, and its evidence lower bound by quadrature, with gradients."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.infer import ELBO
from numpyro.infer.util import log_density

from .model import Block, model
from .posterior import normal_rule
from .trend import Basis


def guide(block: Block, basis: Basis) -> None:
    """Put a Gaussian on each feature's level and epsilon, and point masses on the weights and on log s_gamma."""
    level_mean, epsilon_mean, scale_aa, scale_ea, scale_ee = numpyro.param("features_gaussian")
    log_s_gamma = numpyro.param("log_s_gamma")
    with handlers.scale(scale=block.share):
        numpyro.sample("weights", dist.Delta(numpyro.param("weights_point"), event_dim=1, validate_args=False))
        numpyro.sample("s_gamma", dist.Delta(jnp.exp(log_s_gamma), log_density=-log_s_gamma, validate_args=False))
    with numpyro.plate("features", len(block.real)):
        level = numpyro.sample("level", dist.Normal(level_mean, scale_aa, validate_args=False))
        given_level = epsilon_mean + scale_ea / scale_aa * (level - level_mean)
        numpyro.sample("epsilon", dist.Normal(given_level, scale_ee, validate_args=False))


class QuadratureELBO(ELBO):
    """The ELBO with a 3 x 3 Gauss-Hermite rule in place of random draws, which makes the fit deterministic.

    One rule serves all features at once because the log density is a sum over them.
    """

    def loss(
        self, rng_key: Any, param_map: dict[str, Any], model: Callable, guide: Callable, *args: Any, **kwargs: Any
    ) -> Any:
        """Return minus the ELBO; `rng_key` is not used."""
        points, weights = normal_rule(3)

        def at_node(noise: Any) -> jax.Array:
            def value(site: dict[str, Any]) -> Any:
                if site["type"] == "param":
                    return param_map[site["name"]]
                if site["type"] == "sample":
                    fn = site["fn"]
                    return (
                        fn.v
                        if isinstance(fn, dist.Delta)
                        else fn.loc + fn.scale * noise[int(site["name"] == "epsilon")]
                    )
                return None

            trace = handlers.trace(handlers.substitute(guide, substitute_fn=value)).get_trace(*args, **kwargs)
            sites = {name: site for name, site in trace.items() if site["type"] == "sample"}
            log_joint = log_density(model, args, kwargs, {name: site["value"] for name, site in sites.items()})[0]
            return log_joint + sum(_entropy(site) for site in sites.values())

        return -jax.vmap(at_node)(np.array(list(product(points, points)))) @ np.outer(weights, weights).ravel()


def _entropy(site: dict[str, Any]) -> Any:
    """Return a site's entropy up to a constant, in closed form, which compiles faster than its log density."""
    fn = site["fn"]
    return -site["scale"] * fn.log_density if isinstance(fn, dist.Delta) else jnp.log(fn.scale).sum()


@partial(jax.jit, static_argnames="basis")
def loss_and_gradients(params: dict[str, Any], block: Block, basis: Basis) -> tuple[jax.Array, dict[str, Any]]:
    """Return a block's loss, and its gradients in the parameters of the guide."""
    return jax.value_and_grad(QuadratureELBO().loss, argnums=1)(None, params, model, guide, block, basis)
