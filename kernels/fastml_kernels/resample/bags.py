"""Many bags at once, as tables."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastml_kernels.resample.draws import Sampler, draw_counts, draw_indices
from fastml_kernels.runtime import frozen, parallel, threads


@parallel
def _fill_counts(task: int, _: int, sampler: Sampler, bags: Any, out: Any) -> None:
    draw_counts(sampler, bags[task], out[task])


@parallel
def _fill_rows(task: int, _: int, sampler: Sampler, bags: Any, out: Any, sizes: Any) -> None:
    sizes[task] = draw_indices(sampler, bags[task], out[task])


def bag_counts(sampler: Sampler, bags: ArrayLike, n_jobs: int | None = None) -> np.ndarray:
    """Return each row's copies in the numbered bags, int32 (n_bags, n_rows)."""
    numbers = frozen(np.ravel(bags), np.int64)
    out = np.empty((len(numbers), sampler.n_rows), np.int32)
    with threads(n_jobs, work=2 * out.size) as team:
        _fill_counts(team, len(out), sampler, numbers, out)
    return out


def bag_rows(
    sampler: Sampler, bags: ArrayLike, n_jobs: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows of the numbered bags, (n_bags, n_draws), and how many each bag has."""
    numbers = frozen(np.ravel(bags), np.int64)
    out, sizes = np.zeros((len(numbers), sampler.n_draws), np.intp), np.empty(len(numbers), np.intp)
    with threads(n_jobs, work=2 * out.size) as team:
        _fill_rows(team, len(out), sampler, numbers, out, sizes)
    return out, sizes


def expected_counts(sampler: Sampler) -> np.ndarray:
    """Return each row's mean copies in a bag, (n_rows,), but for the ends of moving blocks."""
    sizes, counts = np.diff(sampler.starts), np.zeros(sampler.n_rows)
    odds = np.repeat(sampler.quotas / sizes, sizes) * (sampler.n_draws / sampler.quotas.sum())
    if len(sampler.cumulative):
        ends = np.minimum(sampler.cumulative, np.repeat(sizes, sizes))
        begins = np.roll(ends, 1)
        begins[sampler.starts[:-1]] = 0.0
        odds *= np.maximum(ends - begins, 0.0)
    counts[sampler.rows if len(sampler.rows) else slice(None)] = odds
    return counts
