"""Time a subject in each library's own process."""

import collections
import time
import warnings

from threadpoolctl import threadpool_limits

from bench.processes import Pools
from bench.sweep.cases import CASES
from bench.sweep.subjects import LIBRARIES, calls, fitted_case, has_peer_in

_SECONDS, _MOST_ROUNDS = 0.02, 10  # quick calls are repeated up to either
Times = dict[str, dict[str, float]]  # {"interface | case": {library: seconds}}


def _time(library: str, name: str, rounds: int) -> dict[str, float]:
    warnings.simplefilter("ignore")
    seconds = {}
    for case in (fitted_case(name, case) for case in CASES):
        try:
            with threadpool_limits(case.threads):
                for interface, call in calls(library, name, case):
                    times: list[float] = []
                    while len(times) < rounds and sum(times[1:]) < _SECONDS > sum(times) / 10:
                        began = time.perf_counter()
                        call()
                        times.append(time.perf_counter() - began)
                    seconds[f"{interface} | {case}"] = min(times)
        except (ValueError, TypeError):  # a peer that refuses a case is not in its race
            if library == "fastml":
                raise
    return seconds


class Race:
    """Holds the libraries' processes, and which of them have the subject."""

    def __init__(self, pools: Pools) -> None:
        self._pools = pools
        self._entrants: list[str] = []

    def prepare(self, name: str) -> None:
        """Import the libraries that have the subject, and compile fastml's kernels for it."""
        self._entrants = [
            library
            for library in LIBRARIES
            if self._pools[library].submit(has_peer_in, library, name).result()
        ]
        self._pools["fastml"].submit(_time, "fastml", name, 1).result()

    def run(self, name: str) -> Times:
        """Time the subject that was last prepared."""
        times: Times = collections.defaultdict(dict)
        for library in self._entrants:
            job = self._pools[library].submit(_time, library, name, _MOST_ROUNDS)
            for key, seconds in job.result().items():
                times[key][library] = seconds
        return times
