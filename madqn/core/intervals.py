"""The interval that every mean in madqn is shown with."""

import numpy as np
from numpy.typing import ArrayLike


def half_width(samples: ArrayLike) -> np.ndarray:
    """Of the 95% Student interval of the mean along the first axis; 0 for a single sample."""
    samples = np.asarray(samples, float)
    if len(samples) < 2:
        return np.zeros(samples.shape[1:])
    from scipy.special import stdtrit  # SciPy is slow to import

    with np.errstate(invalid="ignore"):
        return stdtrit(len(samples) - 1, 0.975) * samples.std(0, ddof=1) / len(samples) ** 0.5
