"""Tables for `repr`, and the parts that the plots share."""

from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

PLAIN = {"parse_math": False, "usetex": False}  # for text that comes from the user
SIGNED = {"cmap": "RdBu_r", "vmin": -1, "vmax": 1}  # the colours of correlations
_MOST_ROWS = 12
_MOST_TICKS = 40
_LONGEST_NAME = 28


def text(value: Any) -> str:
    """Return a value on one line, a fraction with four significant digits."""
    is_fraction = isinstance(value, Real) and not isinstance(value, Integral)
    return f"{value:.4g}" if is_fraction else " ".join(str(value).split())


def tick_text(value: Any) -> str:
    """Return `text`, shortened in the middle if it would crowd out the plot."""
    full, half = text(value), _LONGEST_NAME // 2
    return full if len(full) <= _LONGEST_NAME else f"{full[: half - 1]}…{full[-half:]}"


def listing(title: str, entries: Mapping[str, Any]) -> str:
    """Return a title above a line for each named value."""
    width = max(map(len, entries))
    return "\n".join([title, *(f"  {name:{width}}  {text(x)}" for name, x in entries.items())])


def table(title: str, columns: Mapping[str, Any], marked: int | None = None) -> str:
    """Return a title above columns. A long table shows evenly spaced rows and the `marked` one."""
    n_rows = len(next(iter(columns.values())))
    rows = set(np.linspace(0, n_rows - 1, min(n_rows, _MOST_ROWS)).round().astype(int).tolist())
    shown = sorted(rows if marked is None else rows | {marked})
    cells = [[name, *(text(values[row]) for row in shown)] for name, values in columns.items()]
    aligned = [[cell.rjust(max(map(len, column)) + 2) for cell in column] for column in cells]
    marks = ["", *("  <- best" if row == marked else "" for row in shown)]
    lines = [title, *map("".join, zip(*aligned, marks, strict=True))]
    return "\n".join(lines + [f"  ({len(shown)} of {n_rows} rows)"] * (len(shown) < n_rows))


def labelled_axes(ax: Any, title: str, x_label: str, y_label: str) -> Any:
    """Return `ax`, or the axes of a new figure, with a title and labels."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.set_title(title, **PLAIN)
    ax.set_xlabel(x_label, **PLAIN)
    ax.set_ylabel(y_label, **PLAIN)
    return ax


def whole_ticks(ax: Any) -> None:
    """Put the ticks of a linear x axis on whole numbers."""
    ax.xaxis.get_major_locator().set_params(integer=True)


def heat_map(ax: Any, matrix: np.ndarray, names: Sequence[Any], label: str, **colours: Any) -> Any:
    """Draw a square matrix with its rows' names, and a colour bar."""
    ax.figure.colorbar(ax.imshow(matrix, interpolation="nearest", **colours), ax=ax, label=label)
    step = -(-len(names) // (_MOST_TICKS if isinstance(names[0], str) else 10))
    places, labels = range(0, len(names), step), [tick_text(name) for name in names[::step]]
    style = {"fontsize": "x-small" if len(labels) > 20 else None, **PLAIN}
    ax.set_xticks(places, labels, rotation=90 if max(map(len, labels)) > 3 else 0, **style)
    ax.set_yticks(places, labels, **style)
    return ax
