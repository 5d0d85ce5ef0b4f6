"""Write the tables and chart of docs/benchmarks.md from the runs saved by `pytest bench`.

The latest measurement of each contender counts. A workload without one keeps its row.
`python -m bench.report FAMILY` only prints that family's table.
"""

import importlib
import json
import re
import sys
from pathlib import Path
from typing import Any

from bench.table import FAMILIES, NAIVE, OURS, Workload, workloads

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "benchmarks.md"
START, END = "<!-- generated -->\n", "<!-- end of generated -->\n"
HEADER = (
    "| Workload | Goal | Ratio | fastml | Best peer | Others | Quality | Peak MB, ours / peer |\n"
    "|---|---|---|---|---|---|---|---|\n"
)
Results = dict[str, dict[str, Any]]


def _saved_results() -> dict[str, Results]:
    runs = (json.loads(path.read_text()) for path in ROOT.glob(".benchmarks/*/*.json"))
    cases = [
        {**case["extra_info"], "seconds": case["stats"]["min"]}
        for run in runs
        for case in run["benchmarks"]
    ]
    results: dict[str, Results] = {}
    for case in sorted(cases, key=lambda case: case["at"]):
        results.setdefault(case["workload"], {})[case["contender"]] = case
    return results


def duration(seconds: float) -> str:
    unit, scale = next(
        u for u in [("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 0)] if seconds >= u[1]
    )
    return f"{float(f'{seconds / (scale or 1e-9):.3g}'):g} {unit}"


def _row(workload: Workload, results: Results) -> str | None:
    results = {name: results[name] for name in workload.contenders if name in results}
    peers = set(results) - {OURS, NAIVE, *workload.smaller, *workload.unequal}
    if OURS not in results or not peers:
        return None
    peer = min(peers, key=lambda name: results[name]["seconds"])

    def cell(name: str) -> str:
        result = results[name]
        quality = "" if result["quality"] is None else f" ({result['quality']:.6g})"
        size = f" at {workload.smaller[name] * 100:g}% size" if name in workload.smaller else ""
        worse = ", a worse answer" if name in workload.unequal else ""
        label = "" if name == OURS else f"{name} "
        return f"{label}{duration(result['seconds'])}{size}{quality}{worse}"

    ratio = results[peer]["seconds"] / results[OURS]["seconds"]
    peaks = (results[name]["peak_megabytes"] for name in (OURS, peer))
    cells = [
        workload.name,
        f"{workload.goal:g}x",
        f"**{ratio:.1f}x**" if ratio >= workload.goal else f"{ratio // 0.01 / 100:.2f}x, short",
        cell(OURS),
        cell(peer),
        "; ".join(cell(name) for name in results if name not in (OURS, peer)),
        workload.quality[0] if workload.quality else "",
        " / ".join("?" if peak is None else f"{peak:.0f}" for peak in peaks),
    ]
    return f"| {' | '.join(cells)} |\n"


def _rows(family: str, results: dict[str, Results], page: str) -> list[str]:
    kept = {line.split(" | ")[0][2:]: line for line in page.splitlines(keepends=True)}
    rows = (
        _row(workload, results.get(name, {})) or kept.get(name)
        for name, workload in workloads(family).items()
    )
    return [row for row in rows if row]


def _draw(tables: dict[str, list[str]]) -> None:
    """Draw a dot for each row of each titled table."""
    import matplotlib as mpl
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8.5, 1.2 + 0.3 * len(tables)), layout="constrained")
    axes = figure.subplots()
    for short, colour, label in (False, "#2b6cb0", "meets its goal"), (True, "#d9822b", "short"):
        dots = [
            (float(re.findall(r"[\d.]+", cell)[0]), place + (i % 5 - 2) * 0.07)
            for place, rows in enumerate(tables.values())
            for i, cell in enumerate(row.split(" | ")[2] for row in rows)
            if ("short" in cell) == short
        ]
        axes.scatter([x for x, _ in dots], [y for _, y in dots], 16, colour, label=label, alpha=0.8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(tables)), list(tables))
    axes.set(xscale="log", xlabel="time of the fastest peer / time of fastml, for each workload")
    axes.xaxis.set_major_formatter("{x:,g}x")
    axes.invert_yaxis()
    axes.grid(axis="x", alpha=0.3)
    axes.legend(loc="lower right")
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "fastml"}):
        figure.savefig(PAGE.with_suffix(".svg"), metadata={"Date": None})


def write_generated(path: Path, text: str) -> None:
    """Replace the generated part of a page."""
    page = path.read_text(encoding="utf-8")
    before, after = page.partition(START)[0], page.partition(END)[2]
    path.write_text(f"{before}{START}{text}\n{END}{after}", encoding="utf-8")


def main(families: list[str]) -> None:
    """Print the given families' tables or, given none, rewrite the page and its chart."""
    results, page = _saved_results(), PAGE.read_text(encoding="utf-8")
    tables = {
        importlib.import_module(f"bench.workloads.{family}").TITLE: _rows(family, results, page)
        for family in families or FAMILIES
    }
    text = "".join(f"\n## {title}\n\n{HEADER}{''.join(rows)}" for title, rows in tables.items())
    if families:
        print(text)
        return
    write_generated(PAGE, text)
    _draw(tables)


if __name__ == "__main__":
    main(sys.argv[1:])
