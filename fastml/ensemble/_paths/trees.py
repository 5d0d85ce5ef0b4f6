"""Trees: X is coded once, and each bag or round is a weight for every row."""

import functools
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastml.ensemble._committee import Bags, Committee, Question, Tally
from fastml.ensemble._members import fresh_copy, narrow_to_columns, one_hot
from fastml.ensemble._paths.plain import Advance, Path, Task
from fastml.tree._growth import (
    adopt,
    present_rows,
    read_data,
    training_set,
    tree_rules,
    with_class_weight,
)
from fastml.tree._table import predict_table
from fastml_kernels.resample.boosting import Boosting, Rounds
from fastml_kernels.resample.stumps import MAX_CLASSES, boost_stumps
from fastml_kernels.resample.trees import leaf_classes, on_columns, stump_forest
from fastml_kernels.tree import LeafValues, apply_trees, sum_leaves
from fastml_kernels.tree.forest import Forest, join_forests
from fastml_kernels.tree.grow import grow_trees
from fastml_kernels.tree.out_of_bag import out_of_bag_means
from fastml_kernels.tree.training import Rules, TrainingSet


@dataclass(eq=False)
class TreeCommittee(Committee):
    """`members` is one packed forest, whose splits name the columns of the whole X."""

    template: Any  # has read the training set, and so knows its columns and categories
    seeds: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.seeds)

    def member(self, place: int) -> Any:
        tree, grown = fresh_copy(self.template, None, self.seeds[place]), self.members.tree(place)
        columns = None if self.bags is None else self.bags.columns(place)
        if columns is None:
            return adopt(tree, grown, self.template)
        names = getattr(self.template, "feature_names_in_", None)
        narrow_to_columns(tree, columns, self.template.n_features_in_, names)
        adopt(tree, on_columns(grown, columns), self.template)
        tree.n_features_in_ = len(columns)
        for name in "feature_names_in_", "is_categorical_":
            if getattr(tree, name, None) is not None:
                setattr(tree, name, getattr(tree, name)[columns])
        for name in "categories_", "_level_numbers":
            levels = getattr(tree, name)
            setattr(tree, name, {at: levels[j] for at, j in enumerate(columns) if j in levels})
        return tree

    def read(self, X: Any) -> Any:
        return predict_table(self.template, X, "n_features_in_")

    def answer(self, place: int, X: Any, method: str, **params: Any) -> NDArray[np.float64]:
        return self._forest(method).tree(place).mean(X, self.template.n_jobs)

    def votes(self, X: Any, weights: NDArray, n_jobs: int | None) -> NDArray[np.float64]:
        trees, codes = self.members.trees, self._voters.leaves.codes
        values = one_hot(codes, self.members.n_classes[0])
        values *= np.repeat(weights, np.diff(trees.leaf_starts))[:, None]
        return sum_leaves(trees, LeafValues(values), self.read(X), None, n_jobs)

    def table(self, X: Any, n_jobs: int | None) -> NDArray[np.float64]:
        trees = self.members.trees
        leaves = apply_trees(trees, self.read(X), n_jobs) + trees.leaf_starts[:-1]
        return self.members.leaves.values.take(leaves)

    def tally(self, X: Any, question: Question, n_jobs: int | None) -> Tally:
        if question.spread:
            return super().tally(X, question, n_jobs)
        X, forest, bags = self.read(X), self._forest(question.method), self.bags
        if not (question.out_of_bag and bags):
            return Tally.of_all(forest.mean(X, n_jobs), len(self))
        left_out = ((t, np.flatnonzero(bags.counts(t) == 0)) for t in range(len(self)))
        mean, counts = out_of_bag_means(forest, X, left_out, n_jobs)
        return Tally(counts[:, None].astype(np.float64), mean)

    def _forest(self, method: str) -> Forest:
        return self._voters if method == "predict" and self.classes is not None else self.members

    @functools.cached_property
    def _voters(self) -> Any:
        return self.members._replace(leaves=leaf_classes(self.members.leaves))


class TreePath(Path):
    """Grows all members with one tree engine."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._tree = fresh_copy(task.member, task.n_jobs)
        self._tree._validate_params()
        self._matrix, self._targets, _ = read_data(self._tree, task.X, task.target.values)

    @functools.cached_property
    def _data(self) -> TrainingSet:
        return training_set(self._tree, self._matrix, self._targets)

    def fit_bags(self, bags: Bags, advance: Advance) -> Committee:
        return self._committee(self._grow(bags, advance), bags, bags.seeds)

    def fit_rounds(self, plan: Boosting, advance: Advance) -> tuple[Committee, Rounds]:
        if plan.resamples or not self._is_plain_stump(plan.weights):
            return super().fit_rounds(plan, advance)
        data = self._matrix, self._targets[:, 0], int(self._tree.n_classes_), plan.weights
        found = boost_stumps(*data, len(plan.seeds), plan.learning_rate, self.task.n_jobs, advance)
        if found is None:
            return super().fit_rounds(plan, advance)
        forest = stump_forest(found[0], self._matrix.shape[1])
        return self._committee(forest, None, plan.seeds[: forest.n_trees]), found[1]

    def fit_weighted(self, weights: NDArray, seed: int) -> tuple[Any, NDArray]:
        weighted = with_class_weight(self._tree, self._targets, weights)
        rules = self._rules(weighted, None)
        return self._judged(
            grow_trees(self._data, rules, [seed], weighted, n_jobs=self.task.n_jobs), seed
        )

    def fit_drawn(self, bag: Bags) -> tuple[Any, NDArray]:
        return self._judged(self._grow(bag, None), bag.seeds[0])

    def gather(self, members: list[Any]) -> Committee:
        forests, seeds = zip(*members, strict=True)
        return self._committee(join_forests(forests), None, np.array(seeds))

    def _committee(self, forest: Forest, bags: Bags | None, seeds: NDArray) -> Committee:
        return TreeCommittee(forest, self.task.target.classes, bags, self._tree, seeds)

    def _judged(self, grown: Forest, seed: int) -> tuple[Any, NDArray]:
        leaves = grown.leaves
        values = leaves.values if isinstance(leaves, LeafValues) else leaf_classes(leaves).codes
        return (grown, seed), values.take(
            apply_trees(grown.trees, self._matrix, self.task.n_jobs)[:, 0]
        )

    def _rules(self, weights: NDArray | None, bags: Bags | None) -> Rules:
        n_rows, width = self._matrix.shape
        width = width if bags is None or bags.features is None else bags.features.shape[1]
        return tree_rules(self._tree, present_rows(weights, n_rows), width)

    def _grow(self, bags: Bags, advance: Advance | None) -> Forest:
        tree, n_jobs = self._tree, self.task.n_jobs
        sizes = tree.min_samples_split, tree.min_samples_leaf
        if all(isinstance(size, numbers.Integral) for size in sizes):
            weights: Any = functools.partial(self._balanced, bags)
            if getattr(tree, "class_weight", None) != "balanced":
                weights = with_class_weight(tree, self._targets, bags.weights)
            sampler, which = (None, None) if callable(weights) else (bags.sampler, bags.numbers)
            rules, seeds, features = self._rules(None, bags), bags.seeds, bags.features
            return grow_trees(
                self._data, rules, seeds, weights, sampler, which, features, n_jobs, advance
            )
        parts = []
        # A share of the rows is another count in each bag.
        for place, seed in enumerate(bags.seeds):
            weights = self._balanced(bags, place)
            features = None if bags.features is None else bags.features[[place]]
            rules = self._rules(weights, bags)
            parts.append(
                grow_trees(
                    self._data, rules, [seed], weights, None, None, features, n_jobs, advance
                )
            )
        return join_forests(parts)

    def _balanced(self, bags: Bags, place: int) -> Any:
        return with_class_weight(self._tree, self._targets, bags.row_weights(place))

    def _is_plain_stump(self, weights: NDArray) -> bool:
        """Tell whether the member is the best Gini split of finite numbers, without other rules."""
        tree, X, codes = self._tree, self._matrix, self.task.target.codes
        if codes is None or type(X) is not np.ndarray or tree.is_categorical_ is not None:
            return False
        rules, stump = self._rules(weights, None), Rules(X.shape[1], max_depth=1)
        return bool(
            (tree.criterion, tree.splitter, tree.class_weight) == ("gini", "best", None)
            and rules.monotonic_cst is None
            and rules == stump
            and 1 < np.count_nonzero(np.bincount(codes, weights)) <= tree.n_classes_ <= MAX_CLASSES
            and not np.isnan(X.min())
        )
