"""Keep the latest times of each subject, and turn them into docs/sweep.md."""

import json
import statistics
from typing import NamedTuple

from bench.report import ROOT, duration, write_generated
from bench.sweep.race import Times

_SAVED, _PAGE = ROOT / ".benchmarks" / "sweep" / "times", ROOT / "docs" / "sweep.md"
_WORST = 20


class Result(NamedTuple):
    ratio: float
    name: str
    call: str
    seconds: float
    peer: str

    def __str__(self) -> str:
        times = f"{duration(self.seconds)} | {self.peer} {duration(self.seconds * self.ratio)}"
        return f"| {self.ratio:.2f}x | {self.name} | {self.call} | {times} |\n"


def keep(name: str, times: Times) -> None:
    _SAVED.mkdir(parents=True, exist_ok=True)
    (_SAVED / name).write_text(json.dumps(times))


def results() -> list[Result]:
    """Return every saved call that a peer also made, worst first."""
    found = []
    for path in _SAVED.iterdir():
        for call, times in json.loads(path.read_text()).items():
            ours = times.pop("fastml", None)
            if ours and times:
                peer = min(times, key=times.get)
                found.append(Result(times[peer] / ours, path.name.split(".")[1], call, ours, peer))
    return sorted(found)


def _summary(results: list[Result]) -> str:
    mean = statistics.geometric_mean(result.ratio for result in results)
    return f"{len(results)} | {mean:.1f}x | {sum(result.ratio < 1 for result in results)}"


def write_page(results: list[Result]) -> None:
    by_name = {
        name: [result for result in results if result.name == name]
        for name in sorted({result.name for result in results}, key=str.lower)
    }
    text = "".join(
        [
            "\n## The worst calls\n\n| Ratio | Subject | Call | Input | fastml | Best peer |\n",
            "|---|---|---|---|---|---|\n",
            *map(str, results[:_WORST]),
            "\n## By subject\n\n| Subject | Calls | Geometric mean | Below 1x | Worst |\n",
            f"|---|---|---|---|---|\n| **All** | {_summary(results)} | {results[0].ratio:.2f}x |\n",
            *(f"| {n} | {_summary(own)} | {own[0].ratio:.2f}x |\n" for n, own in by_name.items()),
        ]
    )
    write_generated(_PAGE, text)
