"""Show a fitted tree as text or as a figure."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from fastml.tree._growth import class_lists
from fastml_kernels.tree.plain import LEAF

_LISTED_LEVELS = 6


class _Words:
    """The phrases that describe a tree's nodes."""

    def __init__(self, model: Any, feature_names: Any, class_names: Any, decimals: int) -> None:
        self.tree, self.decimals = model.tree_, decimals
        if feature_names is None:
            numbered = [f"feature_{j}" for j in range(self.tree.n_features)]
            feature_names = getattr(model, "feature_names_in_", numbered)
        self.features = _names("feature_names", feature_names, self.tree.n_features)
        self.classes: list[Any] = class_lists(model) if is_classifier(model) else []
        if len(self.classes) == 1 and class_names is not None and not isinstance(class_names, bool):
            self.classes = [_names("class_names", class_names, len(self.classes[0]))]

    def numbers(self, values: np.ndarray) -> str:
        return "[" + ", ".join(map(self.number, values.ravel())) + "]"

    def number(self, value: float) -> str:
        fixed = f"{value:.{self.decimals}f}"
        return fixed if float(fixed) or not value else f"{value:.{self.decimals}e}"

    def test(self, node: int, left: bool) -> str:
        name, levels = self.features[self.tree.feature[node]], self.tree.categories(node)
        threshold, takes_missing = self.tree.threshold[node], self.tree.missing_go_to_left[node]
        if levels is not None:
            shown = [str(level) for level in levels[:_LISTED_LEVELS]]
            shown += [f"and {len(levels) - len(shown)} more"] * (len(levels) > len(shown))
            return f"{name} {'not in' if takes_missing == left else 'in'} {{{', '.join(shown)}}}"
        if np.isinf(threshold):
            return f"{name} is {'' if takes_missing == left else 'not '}missing"
        return f"{name} {'<=' if left else '> '} {self.number(threshold)}"

    def label(self, node: int) -> str:
        pairs = zip(self.classes, self.tree.value[node], strict=True)
        return ", ".join(str(names[shares.argmax()]) for names, shares in pairs)

    def value(self, node: int) -> str:
        weight = self.tree.weighted_n_node_samples[node] if self.classes else 1.0
        return self.numbers(self.tree.value[node] * weight)


def _names(what: str, names: Sequence[Any], count: int) -> list[str]:
    if len(names) != count:
        raise ValueError(f"{what} must have {count} entries, got {len(names)}.")
    return [str(name) for name in names]


def _visit(tree: Any, max_depth: int | None) -> Iterator[tuple[int, int, int]]:
    """Yield (node, parent, depth) depth first, down to the children of the nodes at `max_depth`."""
    waiting = [(0, 0, 0)]
    while waiting:
        node, _, depth = entry = waiting.pop()
        yield entry
        if tree.children_left[node] != LEAF and (max_depth is None or depth <= max_depth):
            waiting += [(tree.children_right[node], node, depth + 1), (node + 1, node, depth + 1)]


def export_text(
    decision_tree: Any,
    *,
    feature_names: Sequence[Any] | None = None,
    class_names: Sequence[Any] | None = None,
    max_depth: int | None = 10,
    spacing: int = 3,
    decimals: int = 2,
    show_weights: bool = False,
) -> str:
    """Return a tree's rules, one line for each branch; names default to those of the fit."""
    words, lines = _Words(decision_tree, feature_names, class_names, decimals), []
    tree = words.tree

    def add(depth: int, text: str) -> None:
        lines.append(("|" + " " * spacing) * depth + f"|{'-' * spacing} {text}\n")

    for node, parent, depth in _visit(tree, max_depth):
        if node:
            add(depth - 1, words.test(parent, left=node == parent + 1))
        if tree.children_left[node] != LEAF:
            if max_depth is not None and depth > max_depth:
                add(depth, "truncated branch")
        elif words.classes:
            add(
                depth,
                f"weights: {words.value(node)} " * show_weights + f"class: {words.label(node)}",
            )
        else:
            add(depth, f"value: {words.value(node)}")
    return "".join(lines)


def _fill(words: _Words, node: int) -> tuple[Any, float]:
    """Return a colour and an opacity: the class and its lead, or the size of the prediction."""
    values = words.tree.value[:, 0]
    if words.classes:
        second, first = np.sort(np.append(values[node], 0))[-2:]
        return f"C{values[node].argmax()}", 0.7 * (first - second)
    return "C1", 0.7 * (values[node, 0] - values.min()) / (np.ptp(values) or 1)


def plot_tree(
    decision_tree: Any,
    *,
    max_depth: int | None = None,
    feature_names: Sequence[Any] | None = None,
    class_names: Any = None,
    label: str = "all",
    filled: bool = False,
    impurity: bool = True,
    node_ids: bool = False,
    proportion: bool = False,
    rounded: bool = False,
    precision: int = 3,
    ax: Any = None,
    fontsize: float | None = None,
) -> list[Any]:
    """Draw a tree with matplotlib, and return the boxes. Rows that pass a test go left.

    The options are scikit-learn's. Names are drawn as they are, never as mathematics.
    """
    from matplotlib import colors, pyplot

    if label not in ("all", "root", "none"):
        raise ValueError(f"label must be 'all', 'root' or 'none', got {label!r}.")
    words = _Words(decision_tree, feature_names, class_names, precision)
    tree, nodes = words.tree, list(_visit(words.tree, max_depth))

    def caption(node: int) -> str:
        rows = tree.n_node_samples[node]
        facts = {
            "node": f"#{node}" if node_ids else "",
            decision_tree.criterion: words.number(tree.impurity[node]) if impurity else "",
            "samples": f"{rows / tree.n_node_samples[0]:.1%}" if proportion else str(rows),
            "value": words.numbers(tree.value[node]) if proportion else words.value(node),
            "class": words.label(node) if words.classes else "",
        }
        named = label == "all" or (label == "root" and node == 0)
        lines = [f"{name} = " * named + fact for name, fact in facts.items() if fact]
        return "\n".join([words.test(node, True)] + lines if tree.feature[node] >= 0 else lines)

    # The ends of the branches lie side by side, and a split midway above its children.
    parents = {parent for node, parent, _ in nodes if node}
    ends = [node for node, _, _ in nodes if node not in parents]
    across = {node: (place + 0.5) / len(ends) for place, node in enumerate(ends)}
    for node in sorted(parents, reverse=True):
        across[node] = (across[node + 1] + across[tree.children_right[node]]) / 2
    levels = 1 + max(depth for _, _, depth in nodes)

    ax = pyplot.gca() if ax is None else ax
    ax.clear()
    ax.set(xlim=(0, 1), ylim=(levels - 0.5, -0.5))
    ax.set_axis_off()
    boxes = []
    for node, parent, depth in nodes:
        ax.plot([across[parent], across[node]], [max(depth - 1, 0), depth], "k", linewidth=0.7)
        colour, opacity = _fill(words, node) if filled else ("white", 0.0)
        face = 1 - opacity * (1 - np.array(colors.to_rgb(colour)))
        text = "(...)" if max_depth is not None and depth > max_depth else caption(node)
        frame = {"boxstyle": "round" if rounded else "square", "facecolor": face}
        style = {"ha": "center", "va": "center", "parse_math": False, "usetex": False}
        boxes.append(ax.annotate(text, (across[node], depth), bbox=frame, **style))
    if fontsize is None:
        room, sizes = ax.get_window_extent(), [box.get_window_extent() for box in boxes]
        fit_width = room.width / len(ends) / max(size.width for size in sizes)
        fit_height = room.height / levels / max(size.height for size in sizes)
        fontsize = boxes[0].get_fontsize() * min(1.5, 0.85 * fit_width, 0.7 * fit_height)
    for box in boxes:
        box.set_fontsize(fontsize)
    return boxes
