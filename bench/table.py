"""The table of workloads, gathered from one module of `bench.workloads` for each family."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

OURS = "fastml"
NAIVE = "naive NumPy"
TINY = 0.002
FAMILIES = sorted(path.stem for path in (Path(__file__).parent / "workloads").glob("[!_]*.py"))


@dataclass(frozen=True)
class Workload:
    """One row of the report.

    `data(size)` makes the input; size is 1 for the real run, and `TINY` for warming up and for
    CI. A contender takes that input, does what is not timed, and returns the call to time. It
    imports its library itself, and is skipped if that fails.
    """

    name: str
    goal: float
    data: Callable[[float], Any]
    contenders: dict[str, Callable[[Any], Callable[[], Any]]]
    # (name, function of the input and the call's result), shown beside each time
    quality: tuple[str, Callable[[Any, Any], float]] | None = None
    # contenders too slow for the real size, with the size that they get; they set no ratio
    smaller: dict[str, float] = field(default_factory=dict)
    # contenders whose answer is clearly worse; they are shown but set no ratio
    unequal: tuple[str, ...] = ()


def workloads(family: str) -> dict[str, Workload]:
    """Return a family's workloads by name."""
    return {w.name: w for w in importlib.import_module(f"bench.workloads.{family}").WORKLOADS}
