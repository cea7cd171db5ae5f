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
    shared = numpyro.param("shared")
    level_mean, epsilon_mean, scale_aa, scale_ea, scale_ee = numpyro.param("features_gaussian")
    with handlers.scale(scale=block.share):
        numpyro.sample("weights", dist.Delta(shared[:-1], event_dim=1, validate_args=False))
        numpyro.sample("s_gamma", dist.Delta(jnp.exp(shared[-1]), log_density=-shared[-1], validate_args=False))
    with numpyro.plate("features", len(block.real)), handlers.mask(mask=block.real):
        level = numpyro.sample("level", dist.Normal(level_mean, scale_aa, validate_args=False))
        given_level = epsilon_mean + scale_ea * (level - level_mean) / scale_aa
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

        def log_ratio(noise: jax.Array) -> jax.Array:
            def value(site: dict[str, Any]) -> Any:
                if site["type"] != "sample":
                    return None
                fn = getattr(site["fn"], "base_dist", site["fn"])
                return fn.v if isinstance(fn, dist.Delta) else fn.loc + fn.scale * noise[int(site["name"] == "epsilon")]

            log_q, trace = log_density(handlers.substitute(guide, substitute_fn=value), args, kwargs, param_map)
            values = {name: site["value"] for name, site in trace.items() if site["type"] == "sample"}
            return log_density(model, args, kwargs, values)[0] - log_q

        rule = np.outer(weights, weights).ravel()
        return -jax.vmap(log_ratio)(np.array(list(product(points, points)))) @ rule


@partial(jax.jit, static_argnames="basis")
def loss_and_gradients(shared: Any, features: Any, block: Block, basis: Basis) -> tuple[jax.Array, tuple[Any, Any]]:
    """Return a block's loss, and its gradients in the global and the per-feature parameters of the guide."""

    def loss(shared: jax.Array, features: jax.Array) -> jax.Array:
        return QuadratureELBO().loss(
            None, {"shared": shared, "features_gaussian": features}, model, guide, block, basis
        )

    return jax.value_and_grad(loss, argnums=(0, 1))(shared, features)
