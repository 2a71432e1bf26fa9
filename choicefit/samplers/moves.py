"""The Metropolis-Hastings acceptance rule."""

import numpy as np

from choicefit.compiled import Array


def accept(rng: np.random.Generator, log_ratio: Array) -> Array:
    """Which proposals are accepted: those where log(uniform) < ``log_ratio``. NaN rejects."""
    return np.asarray(np.log(rng.random(np.shape(log_ratio))) < log_ratio)
