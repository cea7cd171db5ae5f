"""Step 6: learn from all features how far they depart from the genome-wide shift."""

import numpy as np

from methvar.core.diff.lattice import LAGS, SPIKE, bump
from methvar.core.mixture_weights import mixture_weights

WIDEST_SD = 3.0
"""Of differences in logits, before any have been seen."""

_SPACING, _GROWTH = 0.15, 1.15
_SIZES = np.concatenate([_SPACING * np.arange(1, 11), 10 * _SPACING * _GROWTH ** np.arange(1, 16)])
_CENTRES = np.concatenate([-_SIZES, _SIZES])
_CHANGES = bump(LAGS - _CENTRES[:, None], np.maximum(np.abs(_CENTRES) / 10, _SPACING)[:, None])
"""Normal components, evenly spaced up to 1.5, and then ever wider and further apart."""
_WIDER_SPIKES = bump(LAGS, np.array([[0.1], [0.15], [0.2]]))
"""From one step of the lattice to half the default tolerance of epsilon."""
_IMAGINED_UNCHANGED = 0.1
"""Per real feature. They offset the optimism of testing the very features that the prior was learned from."""
_EM_STEPS = 200


def learn_weights(likelihood: np.ndarray, pseudo_counts: np.ndarray) -> np.ndarray:
    """Estimate the weights of a mixture, in single precision, which is twice as fast."""
    scaled = likelihood / likelihood.max(axis=1, keepdims=True) + 1e-20
    return mixture_weights(scaled.astype(np.float32), pseudo_counts, steps=_EM_STEPS)


def learn_prior(likelihood: np.ndarray, *, leaky: bool = False) -> np.ndarray:
    """Learn the distribution of departures over `LAGS` from their likelihoods.

    With `leaky`, unchanged features may differ a little, so the spike's width is learned too.
    """
    # One imagined feature, spread over all changes, lets a lone strong difference be called.
    pseudo_counts = np.r_[1 + _IMAGINED_UNCHANGED * len(likelihood), bump(_CENTRES, WIDEST_SD)]
    if_changed = likelihood @ _CHANGES.T

    def fit(spike: np.ndarray) -> tuple[float, np.ndarray]:
        by_component = np.column_stack([likelihood @ spike, if_changed])
        weights = learn_weights(by_component, pseudo_counts)
        log_posterior = np.log(by_component @ weights).sum() + pseudo_counts[0] * np.log(weights[0])
        return log_posterior, weights[0] * spike + weights[1:] @ _CHANGES

    best, prior = fit(SPIKE)
    for log_posterior, wider in map(fit, _WIDER_SPIKES if leaky else ()):
        if log_posterior <= best:
            break
        best, prior = log_posterior, wider
    return prior
