"""Step 6: learn from all features how far they depart from the genome-wide shift."""

import numpy as np

from methvar.core.mixture_weights import mixture_weights

from .lattice import LAGS, SPIKE, STEP, bump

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
_EM_STEPS, _LOCATING_STEPS = 200, 40
_PLACES = STEP / 2 * np.arange(-30, 31)
"""Where the unchanged features may lie, as seen from the average of all."""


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


def locate(likelihood: np.ndarray) -> tuple[float, float]:
    """Return where the unchanged features lie, however many others change one way, and the standard error of that.

    This is the place for the spike at which the prior fits best. All places are tried in one run of EM.
    """
    likelihood = (likelihood / likelihood.max(axis=1, keepdims=True) + 1e-20).astype(np.float32)
    if_unchanged = likelihood @ bump(LAGS - _PLACES[:, None], STEP).T.astype(np.float32)
    if_changed = likelihood @ _CHANGES[np.tile(np.arange(len(_SIZES)) % 2 == 0, 2)].T.astype(np.float32) + np.float32(
        1e-20
    )
    imagined = _IMAGINED_UNCHANGED * len(likelihood)
    spike, others = np.full(len(_PLACES), 0.5, np.float32), np.full((if_changed.shape[1], 1), 0.02, np.float32)
    for _ in range(_LOCATING_STEPS):
        inverse = 1 / (if_unchanged * spike + if_changed @ others)
        others = others * (if_changed.T @ inverse) / (len(likelihood) + imagined) + np.float32(1e-12)
        spike = 1 - others.sum(axis=0)
    fit = imagined * np.log(spike) - np.log(inverse).sum(axis=0, dtype=float)
    best = int(np.argmax(fit[1:-1])) + 1
    before, peak, after = fit[best - 1 : best + 2]
    bend = max(2 * peak - before - after, 1e-3)
    return _PLACES[best] + STEP / 2 * np.clip((after - before) / bend / 2, -1, 1), STEP / 2 / np.sqrt(bend)
