"""Simulated cell types whose differences from the rest are known."""

import numpy as np
from scipy.special import expit, logit

from methvar.core.scmet.simulate import W_GAMMA, simulate_counts, simulate_truth
from methvar.core.scmet.trend import Basis
from methvar.datasets._simulate import annotated


def many_groups(sizes, n_features, *, changing=None, n_donors=1, rng=0):
    """Simulate cell types for tests against the rest, with the true effects as features x groups x tests.

    A fifth of the features are markers, whose logit means scatter over the groups by 1.5. In each of the first
    `changing` groups, by default all, residual overdispersion changes threefold at a tenth of the features. Every
    donor has cells in all groups. The rest's mean is that of its cells, and its variability that within its groups.
    """
    generator, basis, shape = np.random.default_rng(rng), Basis(len(W_GAMMA)), (len(sizes), n_features)
    shared = simulate_truth(n_features, 0.6, generator)
    level = shared.level + (generator.random(n_features) < 0.2) * generator.normal(0, 1.5, shape)
    trend = basis(level, basis.span(shared.level)) @ W_GAMMA
    changes = generator.choice([-np.log(3), 0, np.log(3)], shape, p=[0.05, 0.9, 0.05])
    changes[len(sizes) if changing is None else changing :] = 0
    donors = [np.arange(size) % n_donors for size in sizes]
    departures = generator.normal(0, 0.4 * (n_donors > 1), (n_donors, n_features))
    counts = []
    for group, size in enumerate(sizes):
        truth = shared._replace(level=level[group], trend=trend[group], epsilon=shared.epsilon + changes[group])
        counts.append(simulate_counts(truth, size, 15, generator, departures[donors[group]]))
    mc, cov = (np.vstack(layer) for layer in zip(*counts, strict=True))
    adata = annotated(mc, cov, shared)
    adata.obs["group"], adata.obs["donor"] = np.repeat(np.arange(len(sizes)), sizes), np.concatenate(donors)

    rest = np.array(sizes) * (1 - np.eye(len(sizes)))
    rest /= rest.sum(axis=1, keepdims=True)
    effects = [level - logit(rest @ expit(level)), changes - rest @ changes, changes + trend - rest @ (changes + trend)]
    return adata, np.transpose(effects)
