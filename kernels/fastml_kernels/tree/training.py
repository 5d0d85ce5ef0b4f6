"""What trees are grown from: a coded training set, and the rules that stop and prune them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastml_kernels.runtime import frozen
from fastml_kernels.tree.cells import as_cells
from fastml_kernels.tree.coding import rank_columns, sparse_columns, value_columns
from fastml_kernels.tree.criteria import Logarithmic, Quadratic
from fastml_kernels.tree.medians import AbsoluteError, MedianTargets
from fastml_kernels.tree.nodes import MAX_FEATURES
from fastml_kernels.tree.sparse import SkipAbsent, SparseShortcut
from fastml_kernels.tree.targets import ClassTargets, OneOutput, RealTargets, SeveralOutputs

MAX_ROWS = 1 << 30
CLASS_CRITERIA = {"gini": Quadratic(), "entropy": Logarithmic(1 / math.log(2))}
REAL_CRITERIA = {
    "squared_error": Quadratic(),
    "poisson": Logarithmic(),
    "absolute_error": AbsoluteError(),
}


@dataclass(frozen=True)
class Rules:
    """scikit-learn's parameters of the same names, with counts in place of fractions."""

    max_features: int | None = None
    max_depth: int | None = None
    min_samples_split: int = 2
    min_samples_leaf: int = 1
    min_weight_fraction_leaf: float = 0.0
    min_impurity_decrease: float = 0.0
    max_leaf_nodes: int | None = None
    ccp_alpha: float = 0.0
    monotonic_cst: np.ndarray | None = None  # -1, 0 or 1 for each column of X
    # For quantiles, a regression keeps this many targets in each leaf, or more while the tree
    # then keeps no more than `tree_targets`.
    leaf_targets: int = 0
    tree_targets: int = 0

    def __post_init__(self) -> None:
        least = {"max_features": 1, "max_depth": 1, "min_samples_leaf": 1, "max_leaf_nodes": 2}
        for name, value in vars(self).items():
            if name != "monotonic_cst" and value is not None and not value >= least.get(name, 0):
                raise ValueError(f"{name} must be at least {least.get(name, 0)}, got {value}.")


def power_of_two(values: np.ndarray) -> float:
    """Return a scale near the largest magnitude; division by it is exact, and bounds squares."""
    return math.ldexp(1.0, math.frexp(max(values.max(), -values.min()))[1] - 1)


class TrainingSet:
    """X, coded once for any number of trees, and its targets.

    X is a float32 or float64 array or canonical CSR, with NaN for missing values; it must not
    change while in use. `levels` gives each categorical column's number of levels, which a dense X
    holds as 0, 1, ..., and 0 for other columns. y has shape (n_rows, n_outputs): class numbers
    below `n_classes[output]`, or values.
    """

    def __init__(
        self,
        X: Any,
        y: np.ndarray,
        criterion: str,
        n_classes: Any = None,
        levels: Any = None,
        splitter: str = "best",
        n_jobs: int | None = None,
    ) -> None:
        self.cells, self.criterion = as_cells(X), criterion
        self.n_rows, self.n_features = n, d = X.shape
        if not (0 < n < MAX_ROWS and 0 < d < MAX_FEATURES):
            raise ValueError(f"X must have 1 to 2**30 rows and 1 to 2**26 columns, got {X.shape}.")
        self.is_sparse, self.density = not isinstance(X, np.ndarray), X.size / (n * d)
        if np.ndim(y) not in (1, 2) or len(y) != n or not np.size(y):
            raise ValueError(f"y must have shape ({n},) or ({n}, n_outputs), got {np.shape(y)}.")
        self.y = np.asarray(y).reshape(n, -1)
        self.n_outputs = self.y.shape[1]
        self.n_classes = () if n_classes is None else tuple(np.ravel(n_classes).tolist())
        self.levels = frozen(np.zeros(d) if levels is None else levels, np.int64)
        self._check_levels(X)
        self.y_unit = 1.0
        self.targets, lines = self._class_targets() if self.n_classes else self._real_targets()
        self.lines = frozen(lines, np.float64)  # (n_outputs, n_rows), as the payload holds them
        scale = self.y_unit * self.y_unit if criterion == "squared_error" else self.y_unit
        self.impurity_unit = self.targets.criterion.unit * scale / self.n_outputs
        if splitter not in ("best", "random"):
            raise ValueError(f"splitter must be 'best' or 'random', got {splitter!r}.")
        self.columns: Any
        if self.is_sparse:
            shortcut = SkipAbsent() if criterion == "absolute_error" else SparseShortcut()
            self.columns = sparse_columns(self.cells, splitter, shortcut, n_jobs)
        elif splitter == "best":
            self.columns = rank_columns(self.cells, (n, d), self.levels, n_jobs)
        else:
            self.columns = value_columns(self.cells, (n, d), n_jobs)
        self.words = self.columns.dense().words

    def _check_levels(self, X: np.ndarray) -> None:
        if (
            self.levels.shape != X.shape[1:]
            or not 0 <= self.levels.min() <= self.levels.max() < MAX_ROWS
        ):
            raise ValueError("levels must hold a number of levels, or 0, for each column of X.")
        if self.is_sparse and self.levels.any():
            raise ValueError("A sparse X cannot have categorical features.")
        for j in np.flatnonzero(self.levels):
            x = X[:, j]
            if ((x < 0) | (x >= self.levels[j]) | (x > np.floor(x))).any():
                raise ValueError(f"Column {j} must hold whole numbers below {self.levels[j]}.")

    def _plugins(self, known: dict[str, Any]) -> tuple[Any, Any]:
        if self.criterion not in known:
            raise ValueError(f"criterion must be one of {list(known)}, got {self.criterion!r}.")
        outputs = OneOutput() if self.n_outputs == 1 else SeveralOutputs(self.n_outputs)
        return known[self.criterion], outputs

    def _class_targets(self) -> tuple[Any, np.ndarray]:
        y, counts = self.y, self.n_classes
        if (
            y.dtype.kind not in "iu"
            or len(counts) != y.shape[1]
            or y.min() < 0
            or (y >= counts).any()
        ):
            raise ValueError("y must hold class numbers from 0 to below n_classes.")
        firsts = frozen(np.cumsum([0, *counts]), np.int64)
        return ClassTargets(*self._plugins(CLASS_CRITERIA), firsts), (y + firsts[:-1]).T

    def _real_targets(self) -> tuple[Any, np.ndarray]:
        criterion, outputs = self._plugins(REAL_CRITERIA)
        self.y = y = self.y.astype(np.float64, copy=False)
        if not np.isfinite(y).all():
            raise ValueError("Input y contains NaN or infinity.")
        if self.criterion == "poisson" and (y.min() < 0 or y.max() == 0):
            raise ValueError(
                "The Poisson criterion needs a y that is never negative and not all zero."
            )
        self.y_unit = power_of_two(y)
        lines = y.T / self.y_unit
        if self.criterion != "absolute_error":
            return RealTargets(criterion, outputs), lines
        ranked = np.sort(lines)
        ranks = [np.searchsorted(*pair) for pair in zip(ranked, lines, strict=True)]
        return MedianTargets(criterion, frozen(ranked)), np.array(ranks)
