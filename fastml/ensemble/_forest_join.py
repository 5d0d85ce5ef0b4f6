"""Join forests that were fitted apart, on the same rows or on different ones."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastml.tree._growth import class_lists
from fastml.tree._table import set_levels
from fastml_kernels.tree.forest import Forest, join_forests
from fastml_kernels.tree.storage import forest_from_arrays, forest_to_arrays


def join_fitted(parts: Sequence[Any]) -> Any:
    """Return one fitted forest with all the parts' trees, classes and category levels.

    The parts are left as they are. They must agree in their kind, columns and outputs.
    """
    if not parts or len({_task(part) for part in parts}) > 1:
        raise ValueError("Forests can only be joined if their kind, columns and outputs agree.")
    joined = copy.copy(parts[0])
    joined._forget_derived()
    set_levels(
        joined, {j: {x for part in parts for x in part.categories_[j]} for j in joined.categories_}
    )
    if hasattr(joined, "classes_"):
        outputs = zip(*map(class_lists, parts), strict=True)
        classes = [np.unique(np.concatenate(own)) for own in outputs]
        counts = np.array([len(own) for own in classes])
        joined.classes_, joined.n_classes_ = (
            (classes[0], counts[0]) if len(classes) == 1 else (classes, counts)
        )
    joined._forest = join_forests([_renumbered(part, joined) for part in parts])
    joined._keep_origins([origin for part in parts for origin in part._origins()])
    joined.n_estimators = joined._forest.n_trees
    return joined


def _task(forest: Any) -> tuple[Any, ...]:
    names = tuple(getattr(forest, "feature_names_in_", ()))
    columns = forest.n_features_in_, names, tuple(forest.categories_)
    return type(forest), forest._grown().criterion, forest.n_outputs_, columns


def _renumbered(part: Any, joined: Any) -> Forest:
    """Return a part's trees with the class and level numbers of the joined forest."""
    grown = part._grown()
    same_classes = np.array_equal(grown.n_classes, np.ravel(getattr(joined, "n_classes_", ())))
    if same_classes and part._level_numbers == joined._level_numbers:
        return grown
    arrays = forest_to_arrays(grown)
    owners = np.repeat(arrays["feature"][np.isnan(arrays["threshold"])], arrays["level_counts"])
    arrays["levels"] = levels = arrays["levels"].astype(np.int64)
    for j, numbers in joined._level_numbers.items():
        new = np.array([numbers[level] for level in part.categories_[j]], np.int64)
        levels[owners == j] = new[levels[owners == j]]
    if not same_classes:
        arrays["n_classes"] = counts = np.ravel(joined.n_classes_)
        outputs = zip(class_lists(joined), class_lists(part), np.cumsum(counts), strict=True)
        places = np.concatenate([np.searchsorted(a, b) + end - len(a) for a, b, end in outputs])
        codes = arrays["codes"]
        arrays["codes"] = np.where(codes < 0, codes, places[np.maximum(codes, 0)])
        for name, extra in ("mixed", 0), ("splits", 1):  # the latter ends in the impurity
            if name in arrays:
                wider = np.zeros((len(arrays[name]), counts.sum() + extra))
                wider[:, [*places, *[-1] * extra]] = arrays[name]
                arrays[name] = wider
    return forest_from_arrays(arrays)
