"""What inference is given: a likelihood, the features' design, and priors centred on rough estimates."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from methvar.core.counts.summary import Moments

from .gaussian import Sensitivity
from .posterior import normal_rule
from .trend import Basis, expected_dispersion

if TYPE_CHECKING:
    from .likelihood import Likelihood

# As in the R package.
_RIDGE_PENALTY = 4


@dataclass(frozen=True)
class Priors:
    """The settable priors, with the defaults of the R package."""

    s_mu: float = 1.5
    """Standard deviation of logit mu about its regression."""
    s_w_mu: float = 2.0
    """Standard deviation of the weights of that regression."""
    s_w_gamma: float = 2.0
    """Standard deviation of the weights of the trend and of the dispersion covariates."""
    s_gamma_shape: float = 2.0
    s_gamma_rate: float = 3.0
    """Of the inverse gamma prior on the standard deviation of epsilon."""


class Design(NamedTuple):
    """What is known of each feature, one row each."""

    mean: Any
    """Regressors of the level: an indicator for each class, then standardised covariates."""
    dispersion: Any
    """Standardised covariates of the dispersion."""
    classes: Any
    """Which trend the feature follows, coded from 0."""

    @classmethod
    def of(
        cls,
        n_features: int,
        *,
        mean: np.ndarray | None = None,
        dispersion: np.ndarray | None = None,
        classes: np.ndarray | None = None,
    ) -> "Design":
        """Add the intercepts, and fill in what is not given."""
        none = np.empty((n_features, 0))
        classes = np.zeros(n_features, np.intp) if classes is None else classes.astype(np.intp)
        mean = np.hstack([np.eye(classes.max() + 1)[classes], none if mean is None else mean])
        return cls(mean, none if dispersion is None else dispersion, classes)

    def take(self, features: np.ndarray) -> "Design":
        """Keep these features."""
        return Design(*(part[features] for part in self))


@dataclass(frozen=True)
class Problem:
    """A model ready for inference. The weights form one vector: ``w_mu``, each class's trend, then covariates."""

    likelihood: "Likelihood"
    start: Moments
    design: Design
    basis: Basis
    priors: Priors
    spans: np.ndarray
    """Classes x the ends of the basis, fixed from the starting estimates."""

    @classmethod
    def of(cls, likelihood: "Likelihood", start: Moments, design: Design, basis: Basis, priors: Priors) -> "Problem":
        """Fix each class's basis. Features without cells are allowed, and keep their prior."""
        members = [(design.classes == code) & (start.cells > 0) for code in range(design.classes.max() + 1)]
        known = (start.take(member)[::2] if member.any() else (np.zeros(1), np.ones(1)) for member in members)
        spans = np.array([basis.span(level, cells) for level, cells in known])
        return cls(likelihood, start, design, basis, priors, spans)

    def regressors(self, level: np.ndarray) -> np.ndarray:
        """Return the derivatives of :meth:`trend` in the weights of the dispersion, one row per feature."""
        values = self.basis(level, self.spans[self.design.classes])
        by_class = np.zeros((len(level), len(self.spans), values.shape[1]))
        by_class[np.arange(len(level)), self.design.classes] = values
        return np.hstack([by_class.reshape(len(level), -1), self.design.dispersion])

    def trend(self, level: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the dispersion that the trend and the covariates predict."""
        return expected_dispersion(level, weights, self.design, self.spans, self.basis)

    def sensitivity(self, level: np.ndarray, sd: np.ndarray | float) -> Sensitivity:
        """Expand the regressors in Hermite polynomials of a Gaussian level with this `sd`: docs/optimiser.md, (4)."""
        points, rule = normal_rule(3)
        values = np.array([self.regressors(level + sd * point) for point in points])
        hermite = np.array([np.ones(3), points, (points**2 - 1) / np.sqrt(2)])
        constant, linear, quadratic = np.tensordot(hermite * rule, values, axes=1)
        return Sensitivity(self.design.mean, constant, linear / np.reshape(sd, (-1, 1)), quadratic)

    def regress(self, level: np.ndarray, dispersion: np.ndarray, use: np.ndarray) -> np.ndarray:
        """Estimate the weights from the features in `use`: least squares for the level, ridge for the dispersion."""
        w_mu = np.linalg.lstsq(self.design.mean[use], level[use])[0]
        x = self.regressors(level)[use]
        ridge = _RIDGE_PENALTY * np.eye(x.shape[1])
        return np.concatenate([w_mu, np.linalg.solve(x.T @ x + ridge, x.T @ dispersion[use])])

    @cached_property
    def weight_centre(self) -> np.ndarray:
        """The means of the weights' normal priors."""
        return self.regress(self.start.level, self.start.dispersion, self.start.cells > 0)
