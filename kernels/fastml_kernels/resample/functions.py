"""The bootstrap of any statistic: a Python callable in batches, a Numba function in parallel.

Both see the same resamples for the same seed.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba.extending import is_jitted

from fastml_kernels.resample.draws import Sampler, draw_indices, make_sampler
from fastml_kernels.runtime import frozen, helper, inline, paced, parallel, plugin, threads
from fastml_kernels.runtime.random import stream_key

_BATCH_VALUES = 1 << 19  # resampled values that a Python callable gets at once
_RESAMPLE = -1


class Replicates(NamedTuple):
    """Which observations make up replicate r: resample r, or all but observation r."""

    samplers: tuple[Sampler, ...]  # one for each independent sample
    jackknifed: int  # the sample that loses an observation, or _RESAMPLE


@helper
def _pick_rows(replicates: Replicates, sample: int, replicate: int, rows: np.ndarray) -> int:
    sampler = replicates.samplers[sample]
    if replicates.jackknifed == _RESAMPLE:
        return draw_indices(sampler, replicate, rows)
    skipped = replicate if sample == replicates.jackknifed else sampler.n_rows
    count = sampler.n_rows - (sample == replicates.jackknifed)
    for i in range(count):
        rows[np.uint64(i)] = i + (i >= skipped)
    return count


@parallel
def _pick_batch(task: int, _: int, replicates: Replicates, sample: int, at: int, rows: Any) -> None:
    _pick_rows(replicates, sample, at + task, rows[task])


class FunctionBootstrap:
    """`statistic(*samples)` of samples (..., n_j) that agree in their leading shape.

    A `vectorized` statistic takes `axis=-1` and `batch` resamples at once; any other gets one
    slice of one resample at a time. `paired` samples share their draws.
    """

    def __init__(
        self,
        statistic: Callable[..., Any],
        samples: Sequence[np.ndarray],
        *,
        paired: bool = False,
        vectorized: bool = False,
        batch: int | None = None,
    ) -> None:
        if len({sample.shape if paired else sample.shape[:-1] for sample in samples}) != 1:
            raise ValueError(f"The samples' shapes disagree: {[s.shape for s in samples]}.")
        self._statistic, self._samples, self._vectorized = statistic, samples, vectorized
        self._sizes = [sample.shape[-1] for sample in samples[: 1 if paired else None]]
        self._batch = batch or max(1, _BATCH_VALUES // sum(sample.size for sample in samples))
        self._estimate = self._evaluate([sample.copy() for sample in samples])

    def estimate(self) -> np.ndarray:
        """Return the statistic of the samples as they are."""
        return self._estimate

    def resampled(self, n_resamples: int, seed: int, n_jobs: int | None = None) -> np.ndarray:
        """Return the statistic of each resample, along a new last axis."""
        return self._replicate(Replicates(self._samplers(seed), _RESAMPLE), n_resamples, n_jobs)

    def jackknives(self, n_jobs: int | None = None) -> list[np.ndarray]:
        """Return, for each independent sample, the statistic without each observation."""
        return [
            self._replicate(Replicates(self._samplers(0), sample), size, n_jobs)
            for sample, size in enumerate(self._sizes)
        ]

    def _samplers(self, seed: int) -> tuple[Sampler, ...]:
        return tuple(make_sampler(n, stream_key(seed, j)) for j, n in enumerate(self._sizes))

    def _evaluate(self, samples: Sequence[np.ndarray]) -> np.ndarray:
        if self._vectorized:
            return np.asarray(self._statistic(*samples, axis=-1))
        slices = (sample.reshape(-1, sample.shape[-1]) for sample in samples)
        values = np.array([self._statistic(*one) for one in zip(*slices, strict=True)])
        return np.moveaxis(values, 0, -1).reshape(values.shape[1:] + samples[0].shape[:-1])

    def _replicate(self, replicates: Replicates, count: int, n_jobs: int | None) -> np.ndarray:
        batches = []
        for start in range(0, count, self._batch):
            size, picks = min(self._batch, count - start), []
            for j, n in enumerate(self._sizes):
                picks.append(np.empty((size, n - (j == replicates.jackknifed)), np.intp))
                with threads(n_jobs, work=picks[j].size) as team:
                    _pick_batch(team, size, replicates, j, start, picks[j])
            batch = [s.take(picks[j % len(picks)], axis=-1) for j, s in enumerate(self._samples)]
            batches.append(self._evaluate(batch).copy())  # a view would keep its batch alive
            if batches[-1].shape != (*self._estimate.shape, size):
                raise ValueError(
                    f"The statistic gave shape {batches[-1].shape} for {size} resamples, and "
                    f"{self._estimate.shape} for the data; it must reduce the axis it is given."
                )
        return np.concatenate(batches, axis=-1)


class Workspace(NamedTuple):
    """Each worker's scratch memory for a compiled statistic."""

    rows: np.ndarray  # (n_workers, n_independent_samples, longest)
    counts: np.ndarray  # (n_workers, n_independent_samples + padding): how many rows are in use
    buffers: tuple[np.ndarray, ...]  # for each sample, (n_workers, n_j) of its dtype


def _then_sample(j: int, rest: Any) -> Any:
    """Return compiled code that gathers sample j and passes it on; dtypes may differ."""

    @inline(allocates=True)
    def gather(samples: Any, part: int, space: Workspace, worker: int, done: Any) -> Any:
        source = j % space.rows.shape[1]
        rows, values = space.rows[worker, source], samples[j][part]
        buffer = space.buffers[j][worker, : space.counts[worker, source]]
        for i in range(len(buffer)):
            buffer[np.uint64(i)] = values[np.uint64(rows[np.uint64(i)])]
        return rest(samples, part, space, worker, done + (buffer,))

    return gather


@functools.lru_cache(32)
def _compiled(statistic: Any, n_samples: int) -> Any:
    @inline(allocates=True)
    def finish(samples: Any, part: int, space: Workspace, worker: int, done: Any) -> Any:
        return statistic(*done)

    chain = functools.reduce(lambda rest, j: _then_sample(j, rest), range(n_samples)[::-1], finish)

    @plugin
    class UserStatistic(NamedTuple):
        samples: tuple[np.ndarray, ...]

        @inline(allocates=True)
        def write(self, part: int, space: Workspace, worker: int, out: np.ndarray) -> None:
            values = np.asarray(chain(self.samples, part, space, worker, ())).ravel()
            if len(values) != len(out):
                raise ValueError("The statistic must return the same number of values each time.")
            for i in range(len(out)):
                out[i] = values[i]

    return UserStatistic


@parallel(allocates=True)
def _run_statistic(
    task: int, worker: int, statistic: Any, replicates: Replicates, space: Any, at: int, out: Any
) -> None:
    for j in range(len(replicates.samplers)):
        space.counts[worker, j] = _pick_rows(replicates, j, at + task, space.rows[worker, j])
    for part in range(out.shape[1]):
        statistic.write(part, space, worker, out[at + task, part])


def runs_compiled(statistic: Any) -> bool:
    """Tell whether a parallel loop can call this: a nopython function with no loop of its own."""
    if not is_jitted(statistic):
        return False
    return not any(statistic.targetoptions.get(option) for option in ("forceobj", "parallel"))


class CompiledBootstrap(FunctionBootstrap):
    """A Numba function of one 1-D array for each sample, which returns a number or an array."""

    def _replicate(self, replicates: Replicates, count: int, n_jobs: int | None) -> np.ndarray:
        samples = tuple(frozen(sample.reshape(-1, sample.shape[-1])) for sample in self._samples)
        statistic, n_slices = _compiled(self._statistic, len(samples))(samples), len(samples[0])
        out = np.empty((count, n_slices, self._estimate.size // n_slices))
        with threads(n_jobs, work=count * sum(sample.size for sample in samples)) as team:
            space = Workspace(
                np.empty((team.size, len(self._sizes), max(self._sizes) + 16), np.int32),
                np.empty((team.size, len(self._sizes) + 8), np.int64),
                tuple(np.empty((team.size, s.shape[1] + 16), s.dtype) for s in samples),
            )
            for start, stop in paced(count, team.size):
                _run_statistic(team, stop - start, statistic, replicates, space, start, out)
        return out.T.reshape(*self._estimate.shape, count)
