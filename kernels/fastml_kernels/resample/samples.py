"""What the bootstrap of any statistic offers, and the form in which it takes a sample."""

from typing import Protocol

import numpy as np


class Bootstrap(Protocol):
    """A statistic bound to its samples, whose last axis runs over the observations."""

    def estimate(self) -> np.ndarray:
        """Return the statistic of the samples as they are, (...)."""

    def resampled(self, n_resamples: int, seed: int, n_jobs: int | None = None) -> np.ndarray:
        """Return the statistic of each resample, (..., n_resamples)."""

    def jackknives(self, n_jobs: int | None = None) -> list[np.ndarray]:
        """Return, for each independent sample, the statistic without each observation, (..., n).

        Only their spread is used, so they may come in any order and shifted by a constant.
        """


def finite_slices(sample: np.ndarray) -> np.ndarray:
    """Return a sample (..., n) as finite float64 (n_slices, n)."""
    if sample.ndim == 0 or sample.shape[-1] < 2 or sample.size == 0:
        raise ValueError(f"A sample needs two or more observations; got shape {sample.shape}.")
    values = np.asarray(sample, np.float64, order="C").reshape(-1, sample.shape[-1])
    if not np.isfinite(values).all():
        raise ValueError("The data contain NaN or infinity, which this statistic cannot use.")
    return values
