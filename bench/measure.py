"""Time one contender on one workload; runs in that library's own process."""

import gc
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import joblib
from threadpoolctl import threadpool_info

from bench.table import workloads

_ROUND_SECONDS = 0.02  # quicker calls are repeated within a round
_TOTAL_SECONDS = 1.0
_MOST_ROUNDS = 5


def _timed(call: Callable[[], Any], repeats: int) -> tuple[float, Any]:
    began = time.perf_counter()
    for _ in range(repeats):
        result = call()
    return (time.perf_counter() - began) / repeats, result


def _resident_megabytes(field: str) -> float:
    return int(Path("/proc/self/status").read_text().split(field)[1].split()[0]) / 1024


def measure(family: str, name: str, contender: str, tiny: Path, real: Path) -> dict[str, Any]:
    """Warm up on the tiny input, then return the times, peak memory and quality on the real one."""
    workload = workloads(family)[name]
    prepare = workload.contenders[contender]
    if tiny != real:
        prepare(joblib.load(tiny))()
    data = joblib.load(real)
    call, peak = prepare(data), None
    gc.collect()
    if sys.platform == "linux":
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before = _resident_megabytes("VmRSS:")
    first, result = _timed(call, 1)
    if sys.platform == "linux":
        peak = _resident_megabytes("VmHWM:") - before
    seconds, began = [first], time.perf_counter() - first
    while tiny != real and len(seconds) < _MOST_ROUNDS:
        # A second round of fastml rules out a path that the tiny input did not compile.
        enough = len(seconds) > 1 or contender != "fastml"
        if enough and time.perf_counter() - began > _TOTAL_SECONDS:
            break
        seconds.append(_timed(call, int(_ROUND_SECONDS / min(seconds)) + 1)[0])
    return {
        "seconds": seconds,
        "peak_megabytes": peak,
        "quality": float(workload.quality[1](data, result)) if workload.quality else None,
        "blas": sorted(
            {
                f"{pool['internal_api']} {pool.get('architecture') or ''}".strip()
                for pool in threadpool_info()
                if pool["user_api"] == "blas"
            }
        ),
    }
