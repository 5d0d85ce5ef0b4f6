"""Resamples of rows, as row numbers or as counts."""

import numbers
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastml._validation import draw_seed
from fastml_kernels.resample.bags import bag_counts, bag_rows
from fastml_kernels.resample.draws import Sampler, bag_size, make_sampler


def seed_from(rng: Any) -> int:
    """Return a seed from None, an int, a `SeedSequence`, a `Generator` or a `RandomState`."""
    if rng is None or isinstance(rng, np.random.RandomState):
        return draw_seed(rng)
    return int(np.random.default_rng(rng).integers(2**62))


def sampler_from(
    n_rows: int,
    n_resamples: int,
    scheme: str,
    size: float | None,
    weights: ArrayLike | None,
    strata: ArrayLike | None,
    block_length: int | None,
    rng: Any,
) -> Sampler:
    """Check the arguments of `resample_indices`, and prepare its draws."""
    if not isinstance(n_resamples, numbers.Integral) or n_resamples < 1:
        raise ValueError(f"n_resamples must be a positive integer; got {n_resamples!r}.")
    if not (size is None or isinstance(size, numbers.Integral) or 0 < size <= 1):
        raise ValueError(f"size must be a count, or a share above 0 and up to 1; got {size!r}.")
    n_present = n_rows if weights is None else int(np.count_nonzero(weights))
    n_draws = None if size is None else bag_size(size, n_present)
    n_parts = n_resamples if scheme == "disjoint" else None
    seed = seed_from(rng)
    return make_sampler(n_rows, seed, scheme, n_draws, weights, strata, block_length, n_parts)


def resample_indices(
    n_rows: int,
    n_resamples: int = 1,
    *,
    scheme: str = "bootstrap",
    size: float | None = None,
    weights: ArrayLike | None = None,
    strata: ArrayLike | None = None,
    block_length: int | None = None,
    rng: Any = None,
    n_jobs: int | None = None,
) -> NDArray[np.intp] | list[NDArray[np.intp]]:
    """Return the rows of each resample, (n_resamples, size); disjoint parts come as a list.

    Parameters
    ----------
    n_rows, n_resamples : int
        How many rows there are to draw from, and how many resamples to draw.
    scheme : {"bootstrap", "stratified", "subsample", "disjoint", "blocks"}
        With replacement; the same within each stratum; without replacement; `n_resamples` parts
        that hold each row once; or runs of consecutive rows, for time series.
    size : int or float, optional
        The draws in a resample, as a count or a share; by default, one for each row.
    weights : array of shape (n_rows,), optional
        Rows of weight zero are absent. The first two schemes draw in proportion to weight.
    strata : array of shape (n_rows,), optional
        The labels whose shares "stratified" keeps.
    block_length : int, optional
        The length of a run of "blocks"; by default the cube root of the rows.
    rng : None, int, Generator or RandomState
        The source of randomness.
    n_jobs : int, optional
        Threads; None for all. The result does not depend on it.
    """
    sampler = sampler_from(n_rows, n_resamples, scheme, size, weights, strata, block_length, rng)
    rows, sizes = bag_rows(sampler, np.arange(n_resamples), n_jobs)
    if scheme == "disjoint":
        return [part[:size] for part, size in zip(rows, sizes, strict=True)]
    return rows


def resample_counts(
    n_rows: int,
    n_resamples: int = 1,
    *,
    scheme: str = "bootstrap",
    size: float | None = None,
    weights: ArrayLike | None = None,
    strata: ArrayLike | None = None,
    block_length: int | None = None,
    rng: Any = None,
    n_jobs: int | None = None,
) -> NDArray[np.int32]:
    """Return each row's copies, (n_resamples, n_rows), in the resamples of `resample_indices`."""
    sampler = sampler_from(n_rows, n_resamples, scheme, size, weights, strata, block_length, rng)
    return bag_counts(sampler, np.arange(n_resamples), n_jobs)
