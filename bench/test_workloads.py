"""Every contender of every workload, each library in a process of its own."""

import collections
import functools
import os
import re
import time

import joblib
import pytest

from bench.measure import measure
from bench.processes import library_processes
from bench.table import FAMILIES, TINY, workloads

CASES = [
    pytest.param(family, w, name, id=re.sub(r"[^\w.]+", "_", f"{family} {w.name}") + f"-{name}")
    for family in ([os.environ["FASTML_FAMILY"]] if "FASTML_FAMILY" in os.environ else FAMILIES)
    for w in workloads(family).values()
    for name in w.contenders
]


class Replay:
    """A clock that hands pytest-benchmark the times measured in the other process."""

    __name__ = "perf_counter"
    now = 0.0

    def __call__(self):
        return self.now


CLOCK = Replay()


@pytest.fixture(scope="session")
def processes():
    with library_processes() as pools:
        yield pools


@pytest.fixture(scope="session")
def stored(tmp_path_factory):
    """Make an input once for all contenders, and keep only the latest few on disk."""
    paths = collections.deque()

    @functools.lru_cache(4)
    def store(data, size):
        paths.append(tmp_path_factory.mktemp("data") / "input")
        joblib.dump(data(size), paths[-1])
        return paths[-1]

    def fetch(data, size):
        while len(paths) > 8:
            paths.popleft().unlink(missing_ok=True)
        if not store(data, size).exists():
            store.cache_clear()
        return store(data, size)

    yield fetch
    for path in paths:
        path.unlink(missing_ok=True)


@pytest.mark.benchmark(timer=CLOCK)
@pytest.mark.parametrize(("family", "workload", "contender"), CASES)
def test_speed(benchmark, request, processes, stored, family, workload, contender):
    size = TINY if request.config.getoption("--tiny") else workload.smaller.get(contender, 1.0)
    try:
        inputs = stored(workload.data, TINY), stored(workload.data, size)
        job = processes[contender].submit(measure, family, workload.name, contender, *inputs)
        result = job.result()
    except FileNotFoundError as error:
        pytest.skip(f"no data: {error.filename}")
    except ModuleNotFoundError as error:
        if error.name.startswith(("fastml", "tests", "bench")):
            raise
        pytest.skip(f"{error.name} is not installed")
    seconds = result.pop("seconds")
    assert min(seconds) > 0

    def replay():
        CLOCK.now += seconds.pop()

    benchmark.group = workload.name
    benchmark.name = contender
    benchmark.extra_info.update(
        result, family=family, workload=workload.name, contender=contender, at=time.time()
    )
    benchmark.pedantic(replay, rounds=len(seconds))
