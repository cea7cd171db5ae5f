import jax
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from methvar.core.counts.tiles import Counts
from methvar.core.rna.negative_binomial import size_factors, summarise_genes


@settings(max_examples=8)
@given(st.sampled_from([0.3, 30, 3000]), st.sampled_from([0.0, 0.8]), st.integers(0, 99))
def test_likelihood_agrees_with_scipy(mean, size_sd, seed):
    rng = np.random.default_rng(seed)
    sizes = rng.lognormal(0, size_sd, 60)
    counts = rng.negative_binomial(2, 2 / (2 + mean * sizes[:, None]), (60, 4))
    likelihood, _ = summarise_genes(Counts(counts, counts), sizes)
    level, dispersion = np.log(mean) + rng.normal(0, 0.5, (2, 4)), rng.uniform(-6, 2, (2, 4))
    with jax.enable_x64(True):
        ours = np.array([likelihood.log_prob(*point) for point in zip(level, dispersion, strict=True)])
    delta, means = np.exp(dispersion)[:, None], np.exp(level)[:, None] * sizes[:, None]
    exact = stats.nbinom.logpmf(counts, 1 / delta, 1 / (1 + delta * means)).sum(axis=1)
    np.testing.assert_allclose(ours[0] - ours[1], exact[0] - exact[1], atol=0.02, rtol=1e-4)


def test_one_abundant_gene_does_not_set_the_size_factors():
    rng = np.random.default_rng(0)
    sizes = rng.lognormal(0, 0.3, 100)
    counts = rng.poisson(10 * sizes[:, None], (100, 500))
    counts[::2, 0] = 100_000
    found = size_factors(Counts(counts, counts), counts.mean(axis=0))
    np.testing.assert_allclose(found, sizes / np.median(sizes), rtol=0.08)
