"""The scMET model in NumPyro. The optimiser and NUTS both take the priors from this one statement of it."""

from typing import Any, NamedTuple

import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import handlers

from .likelihood import Likelihood
from .problem import Design, Problem
from .trend import Basis, expected_dispersion, expected_level


class Block(NamedTuple):
    """The model's inputs for some of the features. Log densities add over the blocks of a problem."""

    likelihood: Likelihood
    design: Design
    real: Any
    """False for the repeats that pad a block to its size, or True for a block without any."""
    share: Any
    """The block's share of the features, and so of the priors on global parameters."""
    spans: Any
    weight_prior: Any
    s_mu: Any
    s_gamma_prior: Any


def padded(n_features: int, size: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Cut the features into blocks of one size, which compile once; return positions, and flags for real ones."""
    positions = np.arange(-(-n_features // size) * size).reshape(-1, size)
    return [(np.minimum(block, n_features - 1), block < n_features) for block in positions]


def blocks(problem: Problem, size: int) -> list[Block]:
    """Cut a problem into blocks of `size` features."""
    n_features, priors = len(problem.start.level), problem.priors
    weight_sd = np.full(len(problem.weight_centre), priors.s_w_gamma)
    weight_sd[: problem.design.mean.shape[1]] = priors.s_w_mu
    shared = problem.spans, (problem.weight_centre, weight_sd), priors.s_mu, (priors.s_gamma_shape, priors.s_gamma_rate)
    return [
        Block(problem.likelihood.take(features), problem.design.take(features), real, real.sum() / n_features, *shared)
        for features, real in padded(n_features, size)
    ]


def model(block: Block, basis: Basis) -> dict[str, Any]:
    """State the model. For methylation the level is logit mu and the dispersion logit gamma."""
    design = block.design
    with handlers.scale(scale=block.share):
        weights = numpyro.sample("weights", dist.Normal(*block.weight_prior, validate_args=False).to_event(1))
        s_gamma = numpyro.sample("s_gamma", dist.InverseGamma(*block.s_gamma_prior, validate_args=False))

    with numpyro.plate("features", len(design.mean)), handlers.mask(mask=block.real):
        level = numpyro.sample("level", dist.Normal(expected_level(weights, design), block.s_mu, validate_args=False))
        epsilon = numpyro.sample("epsilon", dist.Normal(0.0, s_gamma, validate_args=False))
        dispersion = expected_dispersion(level, weights, design, block.spans, basis) + epsilon
        numpyro.factor("counts", block.likelihood.log_prob(level, dispersion))
    return {"level": level, "dispersion": dispersion, "epsilon": epsilon}
