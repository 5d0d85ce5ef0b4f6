"""Single trees."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, clone
from sklearn.utils import Bunch, Tags
from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.validation import check_is_fitted

from fastml._base import ClassifierMixin, RegressorMixin
from fastml._mapped import in_blocks
from fastml._sklearn import StrOptions, fit_context
from fastml._validation import draw_seed
from fastml.tree._growth import (
    CLASS_CRITERIA,
    REAL_CRITERIA,
    TREE_CONSTRAINTS,
    adopt,
    present_rows,
    read_data,
    training_set,
    tree_rules,
    with_class_weight,
)
from fastml.tree._outputs import class_shares, likeliest, log_shares, predicted_values
from fastml.tree._table import predict_table
from fastml.tree._view import Tree
from fastml_kernels.tree.forest import Forest
from fastml_kernels.tree.grow import grow_trees
from fastml_kernels.tree.internals import node_table, pruning_path


class BaseDecisionTree(MultiOutputMixin, BaseEstimator):
    """What classification and regression trees share.

    Methods accept scikit-learn's `check_input`, and always check: that is quick, and compiled
    code relies on it.
    """

    __metadata_request__fit = {"check_input": UNUSED}
    __metadata_request__predict = {"check_input": UNUSED}
    _parameter_constraints = {**TREE_CONSTRAINTS, "splitter": [StrOptions({"best", "random"})]}
    _forest: Forest

    @fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        """Grow the tree on X (n_rows, n_features) and y (n_rows,) or (n_rows, n_outputs)."""
        self.__dict__.pop("_forest", None)
        matrix, targets, weights = read_data(self, X, y, sample_weight)
        weights = with_class_weight(self, targets, weights)
        rules = tree_rules(self, present_rows(weights, len(targets)), self.n_features_in_)
        data, seeds = training_set(self, matrix, targets), [draw_seed(self.random_state)]
        return adopt(self, grow_trees(data, rules, seeds, weights, n_jobs=self.n_jobs), self)

    @in_blocks
    def _means(self, X: Any) -> np.ndarray:
        matrix = predict_table(self, X, "_forest")
        return self._forest.mean(matrix, self.n_jobs)

    def apply(self, X: Any, check_input: bool = True) -> np.ndarray:
        """Return the number in `tree_` of the leaf that each row reaches, shape (n_rows,)."""
        return self.tree_.apply(predict_table(self, X, "_forest"), self.n_jobs)

    def decision_path(self, X: Any, check_input: bool = True) -> Any:
        """Return CSR (n_rows, n_nodes), with ones at the nodes that each row passes."""
        return self.tree_.decision_path(predict_table(self, X, "_forest"), self.n_jobs)

    def cost_complexity_pruning_path(self, X: Any, y: Any, sample_weight: Any = None) -> Bunch:
        """Return the `ccp_alphas` at which subtrees fall, and the leaves' `impurities` then."""
        whole = clone(self).set_params(ccp_alpha=0.0).fit(X, y, sample_weight)
        prices, impurities = pruning_path(node_table(whole._forest))
        return Bunch(ccp_alphas=prices, impurities=impurities)

    def get_depth(self) -> int:
        """Return the number of splits on the longest path."""
        return self.tree_.max_depth

    def get_n_leaves(self) -> int:
        """Return the number of leaves."""
        check_is_fitted(self)
        return len(self._forest.trees.nodes) + 1

    @property
    def tree_(self) -> Tree:
        """The nodes as read-only arrays, unpacked on first use."""
        check_is_fitted(self)
        if "_view" not in vars(self):
            self._view = Tree(self._forest, self.categories_)
        return self._view

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of the impurity that the splits remove, shape (n_features,)."""
        return self.tree_.compute_feature_importances()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_view"}

    def __sklearn_is_fitted__(self) -> bool:
        return "_forest" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


class DecisionTreeClassifier(ClassifierMixin, BaseDecisionTree):
    """A classification tree whose splits are exact at the input's own precision.

    The parameters and attributes are scikit-learn's, and these:

    categorical_features : "from_dtype", None, or column numbers, names or a mask
        The columns to split by sets of levels; by default a DataFrame's category and text columns.
    n_jobs : int or None
        Threads; None for all. The tree does not depend on it.
    is_categorical_ : bool (n_features,), or None without such columns
    categories_ : dict from a column's number to its sorted levels
    """

    _ensemble_path = "fastml.ensemble._paths.trees:TreePath"
    __metadata_request__predict_proba = {"check_input": UNUSED}
    _parameter_constraints = {
        **BaseDecisionTree._parameter_constraints,
        "criterion": CLASS_CRITERIA,
        "class_weight": [dict, list, StrOptions({"balanced"}), None],
    }

    def __init__(
        self,
        *,
        criterion: str = "gini",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = None,
        random_state: Any = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        class_weight: Any = None,
        ccp_alpha: float = 0.0,
        monotonic_cst: Any = None,
        categorical_features: Any = "from_dtype",
        n_jobs: int | None = None,
    ) -> None:
        self.criterion = criterion
        self.splitter = splitter
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_features = max_features
        self.random_state = random_state
        self.max_leaf_nodes = max_leaf_nodes
        self.min_impurity_decrease = min_impurity_decrease
        self.class_weight = class_weight
        self.ccp_alpha = ccp_alpha
        self.monotonic_cst = monotonic_cst
        self.categorical_features = categorical_features
        self.n_jobs = n_jobs

    def predict(self, X: Any, check_input: bool = True) -> np.ndarray:
        """Return the heaviest class of each row's leaf, (n_rows,) or (n_rows, n_outputs)."""
        return likeliest(self, self._means(X))

    def predict_proba(self, X: Any, check_input: bool = True) -> Any:
        """Return the leaf's class shares, (n_rows, n_classes), or a list with one per output."""
        return class_shares(self, self._means(X))

    def predict_log_proba(self, X: Any) -> Any:
        """Return the logarithm of `predict_proba`."""
        return log_shares(self.predict_proba(X))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class DecisionTreeRegressor(RegressorMixin, BaseDecisionTree):
    """A regression tree; see `DecisionTreeClassifier` for what it adds to scikit-learn's."""

    _ensemble_path = "fastml.ensemble._paths.trees:TreePath"
    _parameter_constraints = {**BaseDecisionTree._parameter_constraints, "criterion": REAL_CRITERIA}

    def __init__(
        self,
        *,
        criterion: str = "squared_error",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = None,
        random_state: Any = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float = 0.0,
        monotonic_cst: Any = None,
        categorical_features: Any = "from_dtype",
        n_jobs: int | None = None,
    ) -> None:
        self.criterion = criterion
        self.splitter = splitter
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_features = max_features
        self.random_state = random_state
        self.max_leaf_nodes = max_leaf_nodes
        self.min_impurity_decrease = min_impurity_decrease
        self.ccp_alpha = ccp_alpha
        self.monotonic_cst = monotonic_cst
        self.categorical_features = categorical_features
        self.n_jobs = n_jobs

    def predict(self, X: Any, check_input: bool = True) -> np.ndarray:
        """Return the mean or median of each row's leaf, (n_rows,) or (n_rows, n_outputs)."""
        return predicted_values(self._means(X))


class ExtraTreeClassifier(DecisionTreeClassifier):
    """A `DecisionTreeClassifier` that by default draws one threshold for each feature it tries."""

    _ensemble_path = "fastml.ensemble._paths.trees:TreePath"

    def __init__(
        self,
        *,
        criterion: str = "gini",
        splitter: str = "random",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = "sqrt",
        random_state: Any = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        class_weight: Any = None,
        ccp_alpha: float = 0.0,
        monotonic_cst: Any = None,
        categorical_features: Any = "from_dtype",
        n_jobs: int | None = None,
    ) -> None:
        self.criterion = criterion
        self.splitter = splitter
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_features = max_features
        self.random_state = random_state
        self.max_leaf_nodes = max_leaf_nodes
        self.min_impurity_decrease = min_impurity_decrease
        self.class_weight = class_weight
        self.ccp_alpha = ccp_alpha
        self.monotonic_cst = monotonic_cst
        self.categorical_features = categorical_features
        self.n_jobs = n_jobs


class ExtraTreeRegressor(DecisionTreeRegressor):
    """A `DecisionTreeRegressor` that by default draws one threshold for each feature it tries."""

    _ensemble_path = "fastml.ensemble._paths.trees:TreePath"

    def __init__(
        self,
        *,
        criterion: str = "squared_error",
        splitter: str = "random",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = 1.0,
        random_state: Any = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float = 0.0,
        monotonic_cst: Any = None,
        categorical_features: Any = "from_dtype",
        n_jobs: int | None = None,
    ) -> None:
        self.criterion = criterion
        self.splitter = splitter
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_features = max_features
        self.random_state = random_state
        self.max_leaf_nodes = max_leaf_nodes
        self.min_impurity_decrease = min_impurity_decrease
        self.ccp_alpha = ccp_alpha
        self.monotonic_cst = monotonic_cst
        self.categorical_features = categorical_features
        self.n_jobs = n_jobs
