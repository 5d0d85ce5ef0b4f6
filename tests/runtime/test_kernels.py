import time
from typing import NamedTuple

import numba
import numpy as np
import pytest
from scipy import stats

from fastml_kernels.runtime import (
    SERIAL,
    aligned_empty,
    frozen,
    helper,
    kernel,
    paced,
    parallel,
    plugin,
    thread_count,
    threads,
)
from fastml_kernels.runtime.random import random_below, random_normal, random_uniform, stream_key


@plugin
class Double(NamedTuple):
    def apply(self, x):
        return 2 * x


@plugin
class Lookup(NamedTuple):
    table: np.ndarray
    shift: float

    @helper(reassociate=True)
    def apply(self, x):
        return self.table[x] + self.shift


@parallel
def fill(task, worker, rule, out, workers):
    if task == 1000:
        raise ValueError("too many tasks")
    out[task], workers[task] = rule.apply(task), worker


@kernel
def fill_twice(team, rule, out, workers):
    fill(team, len(out), rule, out, workers)
    fill(team, len(out) // 2, Double(), out, workers)


@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize("n", [0, 1, 2, 301])
def test_every_task_runs_with_its_plugin(n_jobs, n):
    out, workers = np.zeros(n), np.full(n, -1)
    lookup = Lookup(np.arange(n) * 10.0, 0.5)
    with threads(n_jobs) as team:
        fill(team, n, lookup, out, workers)
        np.testing.assert_array_equal(out, lookup.table + 0.5)
        assert set(workers) == set(range(min(n, team.size)))
        fill_twice(team, lookup, out, workers)
    np.testing.assert_array_equal(out[: n // 2], 2 * np.arange(n // 2))


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_an_exception_leaves_the_worker(n_jobs):
    with threads(n_jobs) as team, pytest.raises(ValueError, match="too many tasks"):
        fill(team, 2000, Double(), np.zeros(2000), np.zeros(2000, int))


def test_plugins_around_different_user_functions_stay_apart():
    def wrap(function):
        @plugin
        class Rule(NamedTuple):
            def apply(self, x):
                return function(x)

        return Rule()

    out = np.zeros(3)
    for function in (lambda x: x + 1), (lambda x: x + 5):
        fill(SERIAL, 3, wrap(numba.njit(function)), out, np.zeros(3, int))
        np.testing.assert_array_equal(out, function(np.arange(3)))


def test_a_hosts_compiled_code_calls_kernels():
    @numba.njit
    def host(n):
        out = np.zeros(n)
        fill_twice(SERIAL, Double(), out, np.zeros(n, np.int64))
        return out

    np.testing.assert_array_equal(host(4), [0, 2, 4, 6])


def test_thread_counts():
    everything = thread_count()
    assert thread_count(-1) == thread_count(10**6) == everything
    assert thread_count(-2) == max(1, everything - 1)
    with threads(work=100) as team:
        assert team == SERIAL
    with pytest.raises(ValueError, match="n_jobs"):
        threads(0, work=100)


@kernel
def draw(key, out):
    for i in range(out.shape[1]):
        out[0, i], out[1, i] = random_uniform(key, i), random_normal(key, i)
        out[2, i] = random_below(key, i, 7)


def test_streams_are_uniform_and_independent():
    draws = np.empty((6, 3, 20_000))
    for i, out in enumerate(draws):
        draw(stream_key(i // 3, i % 3), out)
    assert stats.kstest(draws[:, 0].ravel(), "uniform").pvalue > 0.001
    assert stats.kstest(draws[:, 1].ravel(), "norm").pvalue > 0.001
    assert stats.chisquare(np.bincount(draws[:, 2].ravel().astype(int))).pvalue > 0.001
    assert np.abs(np.corrcoef(draws[:, 0]) - np.eye(6)).max() < 0.03


def test_paced_ranges_cover_the_work_and_follow_the_clock(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    ranges = []
    for start, stop in paced(1000, first=4):
        ranges.append((start, stop))
        clock[0] += (stop - start) * 0.001
    assert [i for span in ranges for i in range(*span)] == list(range(1000))
    assert 90 <= max(stop - start for start, stop in ranges) <= 100


def test_array_forms():
    X = np.ones((3, 4))
    assert np.shares_memory(frozen(X), X) and X.flags.writeable
    assert frozen(X.T).flags.c_contiguous and not frozen(X.T).flags.writeable
    assert aligned_empty((3, 5), np.float32).ctypes.data % 64 == 0
