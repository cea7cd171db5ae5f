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


class Features(NamedTuple):
    """Each feature's Gaussian posterior, given the global parameters."""

    level: Any
    epsilon: Any
    covariance: Symmetric

    def after(self, mean_shift: Any, trend_shift: Any, s_mu: Any, s_gamma: Any, new_s_gamma: Any) -> "Features":
        """Follow a change of the global parameters, taking each likelihood to be Gaussian.

        The prior mean of the level moves by `mean_shift`, and the trend by `trend_shift`.
        """
        aa, ae, ee = self.covariance
        # The prior's share of the precision of epsilon is capped so that the result stays positive definite.
        prior_precision = (1 / ee).clip(max=1 / s_gamma**2)
        added = prior_precision * ((s_gamma / new_s_gamma) ** 2 - 1)
        kept = 1 / (1 + added * ee)
        covariance = Symmetric(aa - added * kept * ae**2, kept * ae, kept * ee)
        pull = (prior_precision + added) * trend_shift - added * self.epsilon
        level_step, epsilon_step = covariance.times(mean_shift / s_mu**2, pull)
        return Features(self.level + level_step, self.epsilon + epsilon_step - trend_shift, covariance)
