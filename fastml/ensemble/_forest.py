"""Random forests and extremely randomised trees."""

from typing import Any

import numpy as np
from sklearn.utils import Tags

from fastml._base import ClassifierMixin, RegressorMixin
from fastml._sklearn import StrOptions
from fastml._targets import encode_labels, label_array, regression_target
from fastml.ensemble._forest_base import BaseForest
from fastml.metrics._scores import accuracy_score, r2_score
from fastml.tree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreeClassifier,
    ExtraTreeRegressor,
)
from fastml.tree._growth import CLASS_CRITERIA, REAL_CRITERIA, class_lists
from fastml.tree._outputs import class_shares, likeliest, log_shares, predicted_values
from fastml.tree._table import predict_table
from fastml_kernels.tree.quantiles import leaf_quantiles


class ForestClassifier(ClassifierMixin, BaseForest):
    """A forest that averages its trees' class shares."""

    _parameter_constraints = {
        **BaseForest._parameter_constraints,
        "criterion": CLASS_CRITERIA,
        "class_weight": [dict, list, StrOptions({"balanced", "balanced_subsample"}), None],
    }

    def predict(self, X: Any) -> np.ndarray:
        """Return the class with the greatest average share, (n_rows,) or (n_rows, n_outputs)."""
        return likeliest(self, self._means(X))

    def predict_proba(self, X: Any) -> Any:
        """Return the average class shares, (n_rows, n_classes), or a list with one per output."""
        return class_shares(self, self._means(X))

    def predict_log_proba(self, X: Any) -> Any:
        """Return the logarithm of `predict_proba`."""
        return log_shares(self.predict_proba(X))

    def _keep_out_of_bag(self, means: np.ndarray) -> tuple[np.ndarray, Any]:
        if self.n_outputs_ == 1:
            self.oob_decision_function_ = means
            return means.argmax(axis=1), accuracy_score
        shares = np.zeros((len(means), max(self.n_classes_), self.n_outputs_))
        for output, own in enumerate(class_shares(self, means)):
            shares[:, : own.shape[1], output] = own
        self.oob_decision_function_ = shares
        return shares.argmax(axis=1), lambda truth, got: float((truth == got).all(axis=1).mean())

    def _coded_targets(self, y: Any, n_rows: int) -> np.ndarray:
        labels = label_array(y, n_rows, multi_output=True).reshape(n_rows, -1)
        classes, codes = zip(*map(encode_labels, labels.T), strict=True)
        if [own.tolist() for own in classes] != [own.tolist() for own in class_lists(self)]:
            raise ValueError("y must hold the labels on which the forest was fitted.")
        return np.column_stack(codes)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class ForestRegressor(RegressorMixin, BaseForest):
    """A forest that averages its trees' predictions."""

    _parameter_constraints = {**BaseForest._parameter_constraints, "criterion": REAL_CRITERIA}

    def predict(self, X: Any) -> np.ndarray:
        """Return the trees' average prediction, (n_rows,) or (n_rows, n_outputs)."""
        return predicted_values(self._means(X))

    def predict_quantiles(self, X: Any, quantiles: Any = (0.05, 0.5, 0.95)) -> np.ndarray:
        """Return quantiles of the training targets that share each row's leaves.

        The shape is (n_rows, n_quantiles), or (n_rows, n_outputs, n_quantiles); a single number
        for `quantiles` drops the last axis.
        """
        matrix = predict_table(self, X, "_forest")
        found = leaf_quantiles(self._grown(), matrix, np.ravel(quantiles), self.n_jobs)
        found = found if np.ndim(quantiles) else found[..., 0]
        return found[:, 0] if self.n_outputs_ == 1 else found

    def _keep_out_of_bag(self, means: np.ndarray) -> tuple[np.ndarray, Any]:
        self.oob_prediction_ = predicted_values(means)
        return self.oob_prediction_, r2_score

    def _coded_targets(self, y: Any, n_rows: int) -> np.ndarray:
        return regression_target(y, n_rows, multi_output=True).reshape(n_rows, -1)


class RandomForestClassifier(ForestClassifier):
    """Classification trees with exact splits, each grown on a bootstrap sample.

    The parameters and attributes are scikit-learn's, with `categorical_features`,
    `is_categorical_` and `categories_` as in `fastml.tree.DecisionTreeClassifier`.
    `n_jobs=None` uses every core, and `verbose` shows a progress bar.
    """

    _tree_class, splitter = DecisionTreeClassifier, "best"

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = "sqrt",
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: Any = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        class_weight: Any = None,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: Any = None,
        categorical_features: Any = "from_dtype",
    ) -> None:
        self.n_estimators = n_estimators
        self.criterion = criterion
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_features = max_features
        self.max_leaf_nodes = max_leaf_nodes
        self.min_impurity_decrease = min_impurity_decrease
        self.bootstrap = bootstrap
        self.oob_score = oob_score
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.warm_start = warm_start
        self.class_weight = class_weight
        self.ccp_alpha = ccp_alpha
        self.max_samples = max_samples
        self.monotonic_cst = monotonic_cst
        self.categorical_features = categorical_features


class RandomForestRegressor(ForestRegressor):
    """Regression trees on bootstrap samples; see `RandomForestClassifier`."""

    _tree_class, splitter = DecisionTreeRegressor, "best"

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = 1.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: Any = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: Any = None,
        categorical_features: Any = "from_dtype",
    ) -> None:
        self.n_estimators = n_estimators
        self.criterion = criterion
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_features = max_features
        self.max_leaf_nodes = max_leaf_nodes
        self.min_impurity_decrease = min_impurity_decrease
        self.bootstrap = bootstrap
        self.oob_score = oob_score
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.warm_start = warm_start
        self.ccp_alpha = ccp_alpha
        self.max_samples = max_samples
        self.monotonic_cst = monotonic_cst
        self.categorical_features = categorical_features


class ExtraTreesClassifier(ForestClassifier):
    """Classification trees that draw their thresholds; see `RandomForestClassifier`."""

    _tree_class, splitter = ExtraTreeClassifier, "random"

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = "sqrt",
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = False,
        oob_score: Any = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        class_weight: Any = None,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: Any = None,
        categorical_features: Any = "from_dtype",
    ) -> None:
        self.n_estimators = n_estimators
        self.criterion = criterion
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_features = max_features
        self.max_leaf_nodes = max_leaf_nodes
        self.min_impurity_decrease = min_impurity_decrease
        self.bootstrap = bootstrap
        self.oob_score = oob_score
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.warm_start = warm_start
        self.class_weight = class_weight
        self.ccp_alpha = ccp_alpha
        self.max_samples = max_samples
        self.monotonic_cst = monotonic_cst
        self.categorical_features = categorical_features


class ExtraTreesRegressor(ForestRegressor):
    """Regression trees that draw their thresholds; see `RandomForestClassifier`."""

    _tree_class, splitter = ExtraTreeRegressor, "random"

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = 1.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = False,
        oob_score: Any = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: Any = None,
        categorical_features: Any = "from_dtype",
    ) -> None:
        self.n_estimators = n_estimators
        self.criterion = criterion
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_features = max_features
        self.max_leaf_nodes = max_leaf_nodes
        self.min_impurity_decrease = min_impurity_decrease
        self.bootstrap = bootstrap
        self.oob_score = oob_score
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.warm_start = warm_start
        self.ccp_alpha = ccp_alpha
        self.max_samples = max_samples
        self.monotonic_cst = monotonic_cst
        self.categorical_features = categorical_features
