"""Run a method of inference on a problem, and lay its results out for storing."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np

from methvar._checks import check_choice, check_integer, check_unused
from methvar._data import Seed
from methvar._logging import warn
from methvar.core.scmet.mle import fit_mle
from methvar.core.scmet.nuts import sample_nuts
from methvar.core.scmet.posterior import Posterior
from methvar.core.scmet.problem import Problem
from methvar.core.scmet.svi import fit_svi, posterior

Method = Literal["svi", "nuts", "mle"]


@dataclass(frozen=True)
class Inference:
    """A method and its settings, checked."""

    method: Method = "svi"
    max_steps: int = 500
    n_draws: int = 500
    n_warmup: int = 200
    n_chains: int = 4
    rng: Seed = 0

    def __post_init__(self) -> None:
        check_choice("method", self.method, get_args(Method))
        for name, least in {"max_steps": 1, "n_draws": 4, "n_warmup": 1, "n_chains": 1}.items():
            check_integer(name, getattr(self, name), minimum=least)

    def check_options(self, tool: Callable, **bayesian: Any) -> None:
        """Refuse the options of `tool` that this method would ignore. The `bayesian` ones need a posterior."""
        reason = f"with `method={self.method!r}`"
        if self.method != "nuts":
            sizes = {"n_draws": self.n_draws, "n_warmup": self.n_warmup, "n_chains": self.n_chains}
            check_unused(tool, reason, **sizes)
        if self.method == "mle":
            check_unused(tool, reason, **bayesian)

    def __call__(self, problem: Problem) -> Posterior:
        """Fit, and warn if the result cannot be trusted."""
        if self.method == "mle":
            result = fit_mle(problem, max_steps=self.max_steps)
        elif self.method == "svi":
            result = posterior(problem, fit_svi(problem, max_steps=self.max_steps))
        else:
            sizes = {"n_draws": self.n_draws, "n_warmup": self.n_warmup, "n_chains": self.n_chains}
            start = fit_svi(problem, max_steps=self.max_steps)
            result = sample_nuts(problem, start, **sizes, rng=np.random.default_rng(self.rng))
        found = result.diagnostics
        if not found["converged"]:
            warn(
                f"NUTS has not converged: R-hat reaches {found['r_hat_max']:.3f}, with {found['divergences']} "
                "divergences. Raise `n_warmup` and `n_draws`."
                if self.method == "nuts"
                else f"The fit has not converged after {self.max_steps} steps. Raise `max_steps`."
            )
        return result


def trend_curves(problem: Problem, result: Posterior, inverse_link: Callable) -> dict[str, Any]:
    """Trace each class's trend over its features' means, at average covariates, as classes x points."""
    first, weights = problem.n_mean_weights, result.weights
    trends = weights[first : len(weights) - problem.design.dispersion.shape[1]].reshape(len(problem.spans), -1)
    levels = [result.median[problem.design.classes == code, 0] for code in range(len(trends))]
    grid = np.array([np.linspace(level.min(), level.max(), 200) for level in levels])
    values = np.einsum("cpl,cl->cp", problem.basis(grid, problem.spans[:, None]), trends)
    return {"trend_x": inverse_link(grid), "trend_y": inverse_link(values)}
