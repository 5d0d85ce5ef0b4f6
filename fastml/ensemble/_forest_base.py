"""What the four forests share: growth, the member trees, and out-of-bag estimates."""

import dataclasses
import warnings
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, MetaEstimatorMixin, MultiOutputMixin
from sklearn.utils import Bunch, Tags
from sklearn.utils.validation import check_is_fitted

from fastml._mapped import in_blocks
from fastml._progress import progress
from fastml._sklearn import Interval, RealNotInt, fit_context
from fastml._validation import draw_seed
from fastml.tree._growth import (
    TREE_CONSTRAINTS,
    adopt,
    balancing_weights,
    present_rows,
    read_data,
    training_set,
    tree_rules,
    with_class_weight,
)
from fastml.tree._table import predict_table
from fastml_kernels.resample.bags import bag_counts, bag_rows
from fastml_kernels.resample.draws import Sampler, make_sampler
from fastml_kernels.runtime import frozen
from fastml_kernels.tree import apply_trees
from fastml_kernels.tree.forest import Forest, join_forests
from fastml_kernels.tree.grow import grow_trees
from fastml_kernels.tree.internals import importances, leaf_nodes, node_table
from fastml_kernels.tree.out_of_bag import out_of_bag_means, permutation_losses

_QUANTILE_SAMPLE = 100  # the fewest targets from which a row's quantiles are read


class _Bags(NamedTuple):
    """How the trees of one call to `fit` drew their rows. A tree's seed picks its bag."""

    n_rows: int
    n_draws: int | None  # None without a bootstrap
    weights: np.ndarray | None

    def sampler(self) -> Sampler | None:
        if self.n_draws is None:
            return None
        return make_sampler(self.n_rows, 0, n_draws=self.n_draws, weights=self.weights)


class BaseForest(MultiOutputMixin, MetaEstimatorMixin, BaseEstimator):
    """A forest keeps its trees packed end to end, and makes `estimators_` on first use."""

    _parameter_constraints = {
        **TREE_CONSTRAINTS,
        "n_estimators": [Interval(Integral, 1, None, closed="left")],
        "bootstrap": ["boolean"],
        "oob_score": ["boolean", callable],
        "verbose": ["verbose"],
        "warm_start": ["boolean"],
        "max_samples": [
            Interval(Integral, 1, None, closed="left"),
            Interval(RealNotInt, 0, None, closed="neither"),
            None,
        ],
    }
    _tree_class: type
    splitter: str
    _forest: Forest
    _seeds: np.ndarray
    _bags: list[_Bags]
    _bag_numbers: np.ndarray  # each tree's place in `_bags`

    @fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the trees on X (n_rows, n_features) and y (n_rows,) or (n_rows, n_outputs)."""
        kept = self._grown().n_trees if self.warm_start and "_forest" in vars(self) else 0
        if self.n_estimators < kept:
            raise ValueError(f"With warm_start, n_estimators must be at least {kept}.")
        before = dict(vars(self))
        try:
            self._fit(X, y, sample_weight, kept, before)
        except BaseException:  # an error or Ctrl-C leaves the forest as it was
            self.__dict__ = before
            raise
        return self

    def _fit(self, X: Any, y: Any, sample_weight: Any, kept: int, before: dict[str, Any]) -> None:
        self._forget_derived()
        matrix, targets, weights = read_data(self, X, y, sample_weight)
        if kept:
            self._check_same_task(before)
        if kept == self.n_estimators:
            warnings.warn("With warm_start, raise n_estimators to grow new trees.", stacklevel=2)
        else:
            self._grow(matrix, targets, weights, slice(kept, None), extend=kept > 0)
        if self.oob_score:
            self._score_out_of_bag(matrix, targets)

    @fit_context(prefer_skip_nested_validation=True)
    def _fit_share(self, X: Any, y: Any, sample_weight: Any, share: slice) -> Self:
        """Grow a share of the trees that `fit` would, for `join_fitted` to put together."""
        self._forget_derived()
        self._grow(*read_data(self, X, y, sample_weight), share, extend=False)
        return self

    def _forget_derived(self) -> None:
        for name in "oob_score_", "oob_prediction_", "oob_decision_function_", "_members":
            self.__dict__.pop(name, None)

    def _origins(self) -> list[tuple[int, _Bags]]:
        """Return each tree's seed, and how it drew its rows."""
        self._grown()
        return [
            (int(seed), self._bags[n])
            for seed, n in zip(self._seeds, self._bag_numbers, strict=True)
        ]

    def _keep_origins(self, origins: list[tuple[int, _Bags]]) -> None:
        distinct = {id(bags): bags for _, bags in origins}
        numbers = dict(zip(distinct, range(len(distinct)), strict=True))
        self._seeds = np.array([seed for seed, _ in origins], np.int64)
        self._bags = list(distinct.values())
        self._bag_numbers = np.array([numbers[id(bags)] for _, bags in origins], np.int64)

    def _check_same_task(self, before: dict[str, Any]) -> None:
        for name in "n_features_in_", "n_outputs_", "classes_", "_level_numbers":
            if _as_lists(before.get(name)) != _as_lists(vars(self).get(name)):
                raise ValueError(
                    "With warm_start, the features, categories, outputs and classes must be "
                    "those of the earlier fit."
                )

    def _grow(self, matrix: Any, targets: Any, weights: Any, share: slice, extend: bool) -> None:
        if not self.bootstrap and (self.oob_score or self.max_samples is not None):
            raise ValueError("oob_score and max_samples need bootstrap=True.")
        by_bag = self.bootstrap and getattr(self, "class_weight", None) == "balanced_subsample"
        weights = weights if by_bag else with_class_weight(self, targets, weights)
        n_rows, n_present = len(targets), present_rows(weights, len(targets))
        n_draws = self._draws(n_present, weights) if self.bootstrap else None
        bags = _Bags(n_rows, n_draws, None if weights is None else weights.copy())
        sampler = bags.sampler()
        draws = np.random.default_rng(draw_seed(self.random_state) % 2**64)
        seeds = draws.integers(2**32, size=(self.n_estimators,))[share]

        def balance(t: int) -> np.ndarray:
            return balancing_weights(targets, bag_counts(sampler, seeds[t], 1)[0])  # type: ignore[arg-type]

        rules = dataclasses.replace(
            tree_rules(self, n_present, self.n_features_in_),
            leaf_targets=-(-_QUANTILE_SAMPLE // self.n_estimators),
            tree_targets=n_present // self.n_estimators,
        )
        # A bootstrap has used the weights already, as the odds of its draws.
        weights = balance if by_bag else None if self.bootstrap else weights
        with progress(self.verbose, len(seeds), "tree") as advance:
            data = training_set(self, matrix, targets)
            grown = grow_trees(
                data, rules, seeds, weights, sampler, None, None, self.n_jobs, advance
            )
        self._forest = join_forests([self._forest, grown]) if extend else grown
        self._keep_origins((self._origins() if extend else []) + [(s, bags) for s in seeds])

    def _draws(self, n_present: int, weights: np.ndarray | None) -> int:
        if self.max_samples is None:
            return n_present
        if isinstance(self.max_samples, Integral):
            return int(self.max_samples)
        total = n_present if weights is None else weights.sum()
        # Weights count as repeats, unless they are too small to be counts.
        return max(1, int(self.max_samples * max(total, n_present)))

    def _grown(self) -> Forest:
        """Return the packed trees, after any edit that the user has made to `estimators_`."""
        listed, packed = vars(self).get("_members", (None, None))
        if listed != packed:
            if not listed or not all(hasattr(tree, "_forest") for tree in listed):
                raise ValueError("estimators_ must hold at least one tree, all fitted by fastml.")
            self._forest = join_forests([tree._forest for tree in listed])
            unknown = 0, _Bags(0, None, None)
            self._keep_origins([getattr(tree, "_origin", unknown) for tree in listed])
            self._members = listed, list(listed)
        return self._forest

    @in_blocks
    def _means(self, X: Any) -> np.ndarray:
        matrix = predict_table(self, X, "_forest")
        return self._grown().mean(matrix, self.n_jobs)

    @property
    def estimator_(self) -> Any:
        """An unfitted tree with the forest's parameters."""
        check_is_fitted(self)
        shared = {name: getattr(self, name) for name in TREE_CONSTRAINTS}
        return self._tree_class(criterion=self.criterion, **shared)

    @property
    def estimators_(self) -> list[Any]:
        """The trees as fitted estimators. Predictions follow edits to this list."""
        check_is_fitted(self)
        if "_members" not in vars(self):
            trees = [self._member(t) for t in range(self._forest.n_trees)]
            self._members = trees, list(trees)
        return self._members[0]

    @estimators_.setter
    def estimators_(self, trees: list[Any]) -> None:
        self._members = list(trees), []

    def _member(self, t: int) -> Any:
        tree = adopt(self.estimator_, self._forest.tree(t), self)
        tree.random_state = int(self._seeds[t])
        tree._origin = tree.random_state, self._bags[self._bag_numbers[t]]
        return tree

    @property
    def estimators_samples_(self) -> list[np.ndarray]:
        """The rows that each tree drew, with their repeats."""
        check_is_fitted(self)
        samples: list[Any] = [None] * self._grown().n_trees
        for bags, numbers in self._trees_by_bags():
            sampler = bags.sampler()
            drawn = None if sampler is None else bag_rows(sampler, self._seeds[numbers])[0]
            for place, t in enumerate(numbers):
                samples[t] = np.arange(bags.n_rows) if drawn is None else drawn[place]
        return samples

    @property
    def feature_importances_(self) -> np.ndarray:
        """The trees' average shares of the impurity that each feature removes, (n_features,)."""
        check_is_fitted(self)
        grown, total = self._grown(), np.zeros(self.n_features_in_)
        for t in range(grown.n_trees):
            removed = importances(node_table(grown, t), len(total))
            total += removed / (removed.sum() or 1)
        return total / (total.sum() or 1)

    def apply(self, X: Any) -> np.ndarray:
        """Return the node number of each row's leaf in each tree, shape (n_rows, n_trees)."""
        matrix, trees = predict_table(self, X, "_forest"), self._grown().trees
        return leaf_nodes(trees)[apply_trees(trees, matrix, self.n_jobs) + trees.leaf_starts[:-1]]

    def decision_path(self, X: Any) -> tuple[Any, np.ndarray]:
        """Return the trees' `decision_path` side by side, and the first column of each."""
        matrix = predict_table(self, X, "_forest")
        members = map(self._member, range(self._grown().n_trees))
        parts = [tree.tree_.decision_path(matrix, self.n_jobs) for tree in members]
        return sparse.hstack(parts, "csr"), np.cumsum([0, *(part.shape[1] for part in parts)])

    def _trees_by_bags(self) -> list[tuple[_Bags, np.ndarray]]:
        return [(bags, np.flatnonzero(self._bag_numbers == n)) for n, bags in enumerate(self._bags)]

    def _left_out(self, n_rows: int) -> Any:
        """Yield each tree with the rows that its bag left out."""
        if any(bags.n_draws is None or bags.n_rows != n_rows for bags in self._bags):
            raise ValueError(
                "Out-of-bag estimates need bootstrap=True, and the rows on which every tree was "
                "fitted, in the same order."
            )
        for bags, numbers in self._trees_by_bags():
            sampler: Any = bags.sampler()
            for t in numbers.tolist():
                rows = np.flatnonzero(bag_counts(sampler, self._seeds[t], 1)[0] == 0)
                yield t, rows

    def _score_out_of_bag(self, matrix: Any, targets: np.ndarray) -> None:
        left_out, weights = self._left_out(len(targets)), self._bags[-1].weights
        means, votes = out_of_bag_means(self._forest, matrix, left_out, self.n_jobs)
        if not votes.all():
            warnings.warn(
                "Some inputs do not have OOB scores: they are in every tree's bag, so oob_score_ "
                "leaves them out. More trees would give them one.",
                stacklevel=2,
            )
        scored = (votes > 0) & (True if weights is None else weights > 0)
        predicted, score = self._keep_out_of_bag(means)
        score = self.oob_score if callable(self.oob_score) else score
        truth = targets.reshape(predicted.shape)
        self.oob_score_ = score(truth[scored], predicted[scored]) if scored.any() else np.nan

    def oob_permutation_importance(self, X: Any, y: Any, random_state: Any = 0) -> Bunch:
        """Measure how much each tree's out-of-bag error grows when a feature is shuffled.

        X and y are those of the fit. The error is the share of wrong labels, or the mean squared
        error. Returns `importances` (n_features, n_trees), with their `importances_mean` and
        `importances_std` over the trees.
        """
        matrix, grown = predict_table(self, X, "_forest"), self._grown()
        truth = frozen(self._coded_targets(y, matrix.shape[0]), np.float64)
        weights = self._bags[-1].weights
        left_out = (
            (t, rows if weights is None else rows[weights[rows] > 0])
            for t, rows in self._left_out(len(truth))
        )
        seed = draw_seed(random_state)
        rises = permutation_losses(grown, matrix, truth, left_out, seed, self.n_jobs).T
        return Bunch(
            importances=rises,
            importances_mean=rises.mean(axis=1),
            importances_std=rises.std(axis=1),
        )

    def __len__(self) -> int:
        return len(self.estimators_)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: Any) -> Any:
        return self.estimators_[index]

    def __iter__(self) -> Any:
        return iter(self.estimators_)

    def __getstate__(self) -> dict[str, Any]:
        if "_members" in vars(self):
            self._grown()
        return {name: value for name, value in super().__getstate__().items() if name != "_members"}

    def __sklearn_is_fitted__(self) -> bool:
        return "_forest" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


def _as_lists(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_lists(part) for part in value]
    return value.tolist() if isinstance(value, np.ndarray) else value
