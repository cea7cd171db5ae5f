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
_SPIKE_WIDTHS = 0.0, 0.1, 0.15, 0.2
"""Up to half the default tolerance of epsilon."""
_IMAGINED_UNCHANGED = 0.1
"""Per real feature. They offset the optimism of testing the very features that the prior was learned from."""
_EM_STEPS, _LOCATING_STEPS = 200, 40
_PLACES, _PLACE_SD = STEP / 2 * np.arange(-30, 31), 0.5
"""Where the unchanged features may lie, as seen from the average of all, and the prior of that."""


def learn_weights(likelihood: np.ndarray, pseudo_counts: np.ndarray) -> np.ndarray:
    """Estimate the weights of a mixture, in single precision, which is twice as fast."""
    scaled = likelihood / likelihood.max(axis=1, keepdims=True) + 1e-20
    return mixture_weights(scaled.astype(np.float32), pseudo_counts, steps=_EM_STEPS)


def learn_prior(likelihood: np.ndarray, *, leaky: bool = False) -> tuple[np.ndarray, float]:
    """Learn the distribution of departures over `LAGS` from their likelihoods. Also return the width of its spike.

    That is zero unless `leaky` says that unchanged features may differ a little.
    """
    # One imagined feature, spread over all changes, lets a lone strong difference be called.
    pseudo_counts = np.r_[1 + _IMAGINED_UNCHANGED * len(likelihood), bump(_CENTRES, WIDEST_SD)]
    if_changed, best = likelihood @ _CHANGES.T, -np.inf
    for width in _SPIKE_WIDTHS if leaky else _SPIKE_WIDTHS[:1]:
        spike = bump(LAGS, width) if width else SPIKE
        by_component = np.column_stack([likelihood @ spike, if_changed])
        weights = learn_weights(by_component, pseudo_counts)
        log_posterior = np.log(by_component @ weights).sum() + pseudo_counts[0] * np.log(weights[0])
        if log_posterior <= best:
            break
        best, found = log_posterior, (weights[0] * spike + weights[1:] @ _CHANGES, width)
    return found


def locate(likelihood: np.ndarray) -> tuple[float, float]:
    """Return where the unchanged features lie, however many others change one way, and the standard error of that.

    This is the place for the spike at which the prior fits best. All places are tried in one run of EM.
    """
    likelihood = (likelihood / likelihood.max(axis=1, keepdims=True) + 1e-20).astype(np.float32)
    if_unchanged = likelihood @ bump(LAGS - _PLACES[:, None], STEP).T.astype(np.float32)
    if_changed = likelihood @ _CHANGES[np.isin(np.abs(_CENTRES), _SIZES[::2])].T.astype(np.float32)
    imagined = _IMAGINED_UNCHANGED * len(likelihood)
    spike, others = np.full(len(_PLACES), 0.5, np.float32), np.full((if_changed.shape[1], 1), 0.02, np.float32)
    for _ in range(_LOCATING_STEPS):
        inverse = 1 / (if_unchanged * spike + if_changed @ others)
        others = others * (if_changed.T @ inverse) / (len(likelihood) + imagined) + np.float32(1e-12)
        spike = 1 - others.sum(axis=0)
    fit = imagined * np.log(spike) - np.log(inverse).sum(axis=0, dtype=float) - 0.5 * (_PLACES / _PLACE_SD) ** 2
    best = int(np.argmax(fit[1:-1])) + 1
    before, peak, after = fit[best - 1 : best + 2]
    bend = max(2 * peak - before - after, 1e-3)
    return _PLACES[best] + STEP / 2 * np.clip((after - before) / bend / 2, -1, 1), STEP / 2 / np.sqrt(bend)
