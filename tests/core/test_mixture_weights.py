import numpy as np
import pytest
from scipy import optimize, special, stats

from methvar.core.mixture_weights import mixture_weights


@pytest.mark.parametrize("pseudo_counts", [None, np.array([40.0, 1, 1])])
def test_weights_maximise_the_penalised_likelihood(pseudo_counts):
    rng, centres = np.random.default_rng(0), np.array([0, -2, 3])
    likelihood = stats.norm.pdf(rng.normal(rng.choice(centres, 300, p=[0.5, 0.2, 0.3]))[:, None], centres)

    def loss(logits):
        weights = special.softmax(logits)
        return -np.log(likelihood @ weights).sum() - (0 if pseudo_counts is None else pseudo_counts @ np.log(weights))

    expected = special.softmax(optimize.minimize(loss, np.zeros(3)).x)
    np.testing.assert_allclose(mixture_weights(likelihood, pseudo_counts, steps=200), expected, atol=1e-4)
