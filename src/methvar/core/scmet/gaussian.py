"""Algebra of one 2 x 2 Gaussian per feature, over (level, epsilon), for NumPy and JAX arrays alike."""

from typing import Any, NamedTuple


class Symmetric(NamedTuple):
    """Symmetric 2 x 2 matrices; ``a`` stands for the level and ``e`` for epsilon."""

    aa: Any
    ae: Any
    ee: Any

    def inverse(self) -> "Symmetric":
        """Invert each matrix."""
        determinant = self.aa * self.ee - self.ae**2
        return Symmetric(self.ee / determinant, -self.ae / determinant, self.aa / determinant)

    def times(self, a: Any, e: Any) -> tuple[Any, Any]:
        """Multiply each matrix by a vector."""
        return self.aa * a + self.ae * e, self.ae * a + self.ee * e

    def cholesky(self) -> "Lower":
        """Factor each matrix."""
        aa = self.aa**0.5
        return Lower(aa, self.ae / aa, (self.ee - self.ae**2 / self.aa) ** 0.5)

    def floored(self, least: Any) -> "Symmetric":
        """Raise every eigenvalue to at least `least`."""
        centre, half_gap = (self.aa + self.ee) / 2, (self.aa - self.ee) / 2
        radius = (half_gap**2 + self.ae**2 + 1e-30) ** 0.5
        high, low = (centre + radius).clip(min=least), (centre - radius).clip(min=least)
        kept = (high - low) / (2 * radius)
        return Symmetric((high + low) / 2 + kept * half_gap, kept * self.ae, (high + low) / 2 - kept * half_gap)


class Lower(NamedTuple):
    """Lower triangular 2 x 2 matrices."""

    aa: Any
    ea: Any
    ee: Any

    def times(self, a: Any, e: Any) -> tuple[Any, Any]:
        """Multiply each matrix by a vector."""
        return self.aa * a, self.ea * a + self.ee * e

    def solve(self, a: Any, e: Any) -> tuple[Any, Any]:
        """Undo :meth:`times`."""
        return a / self.aa, (e - self.ea * a / self.aa) / self.ee

    def around(self, inner: Symmetric) -> Symmetric:
        """Return ``L @ inner @ L.T``."""
        upper, lower = self.times(inner.aa, inner.ae), self.times(inner.ae, inner.ee)
        return Symmetric(self.aa * upper[0], self.aa * upper[1], self.ea * upper[1] + self.ee * lower[1])


class FeatureGaussians(NamedTuple):
    """Each feature's Gaussian posterior, given the global parameters."""

    level: Any
    epsilon: Any
    covariance: Symmetric

    def after(self, shift: "Shift", s_mu: Any, s_gamma: Any, new_s_gamma: Any) -> "FeatureGaussians":
        """Follow a change of the global parameters, taking each likelihood to be Gaussian."""
        # Measured from the old trend the likelihood stays as it is, and only the prior of epsilon is exchanged.
        # The cap on what is taken out keeps the result positive definite.
        old = (0.99 / self.covariance.ee).clip(max=1 / s_gamma**2)
        new = old * (s_gamma / new_s_gamma) ** 2
        aa, ae, ee = self.covariance.inverse()
        covariance = Symmetric(aa + new * shift.slope**2, ae - new * shift.slope, ee + new - old).inverse()
        pull = new * (shift.trend - self.epsilon)
        step = covariance.times(shift.mean / s_mu**2 - pull * shift.slope, pull + old * self.epsilon)
        from_new_trend = Lower(1.0, -shift.slope, 1.0)
        level_step, epsilon_step = from_new_trend.times(*step)
        epsilon = self.epsilon + epsilon_step - shift.trend
        return FeatureGaussians(self.level + level_step, epsilon, from_new_trend.around(covariance))


class Shift(NamedTuple):
    """How a change of the weights moves each feature's prior mean of the level, its trend, and the trend's slope."""

    mean: Any
    trend: Any
    slope: Any


class Sensitivity(NamedTuple):
    """The derivatives of :class:`Shift` in the weights, as features x weights."""

    mean: Any
    trend: Any
    slope: Any
    bend: Any
    """The part of the trend's change, within a feature's uncertainty, that no straight line follows."""

    def follow(self, features: FeatureGaussians, s_mu: Any, shared: Any, step: Any) -> FeatureGaussians:
        """Move the features with a `step` of the global parameters (the weights, then log s_gamma) from `shared`."""
        exp = step.__array_namespace__().exp
        return features.after(self.shift(step), s_mu, exp(shared[-1]), exp(shared[-1] + step[-1]))

    def shift(self, step: Any) -> Shift:
        """Apply a step of the global parameters."""
        of_mean, of_trend = step[: self.mean.shape[1]], step[self.mean.shape[1] : -1]
        return Shift(self.mean @ of_mean, self.trend @ of_trend, self.slope @ of_trend)
