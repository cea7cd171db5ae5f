"""The leading eigenvectors of a matrix that is known only by its products."""

from collections.abc import Callable

import numpy as np
from scipy import linalg


def leading_eigenvectors(
    multiply: Callable[[np.ndarray], np.ndarray], shape: tuple[int, int], steps: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return falling eigenvalues of a positive semi-definite matrix, and their vectors as the columns of `shape`.

    This is subspace iteration from a random start, so the last few columns are the least accurate.
    """
    image = rng.standard_normal(shape, np.float32)
    for _ in range(steps):
        basis = linalg.qr(image, mode="economic", check_finite=False)[0]
        image = multiply(basis)
    values, rotation = np.linalg.eigh(basis.T @ image)
    return values[::-1], basis @ rotation[:, ::-1]
