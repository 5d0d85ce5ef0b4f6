"""Histogram gradient boosting."""

import inspect
from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils.class_weight import compute_class_weight

from fastml._base import ClassifierMixin, RegressorMixin
from fastml._sklearn import Interval, StrOptions
from fastml._targets import class_target, regression_target
from fastml.ensemble._boosting_base import BaseBoosting
from fastml_kernels.tree.boosting import objectives
from fastml_kernels.tree.boosting.links import EXP, IDENTITY, SOFTMAX

_SHARED_DOC = """
    learning_rate : float, default=0.1
        The factor on each tree's values.
    max_iter : int, default=100
        The most rounds. A round adds one tree, or one for each of three or more classes.
    max_leaf_nodes, max_depth : int or None, default=31, None
        Limits on a tree, which grows by splitting the leaf with the highest gain.
    min_samples_leaf : int, default=20
        The fewest rows of positive weight in a leaf.
    l1_regularization, l2_regularization : float, default=0
        A leaf of value v, before the learning rate, costs l1 |v| + l2 v**2 / 2.
    subsample : float, default=1.0
        Each row's chance to be used in a round.
    max_features : float, default=1.0
        The share of the features, drawn anew for each node, that it may split on.
    max_bins : int, default=255
        The most bins for a numeric feature, besides that of missing values.
    categorical_features : "from_dtype", array-like or None, default="from_dtype"
        A DataFrame's categorical and text columns, or column numbers, names or a mask.
    monotonic_cst : array-like of shape (n_features,) or dict, default=None
        1 where the score must not fall as a feature rises, -1 where it must not rise, else 0.
    interaction_cst : "pairwise", "no_interactions" or list of lists, default=None
        The features, by number or name, that may share a branch. Those unlisted form one list.
    warm_start : bool, default=False
        Whether `fit` adds rounds to the fitted model, up to `max_iter` in all.
    early_stopping : "auto" or bool, default="auto"
        "auto" stops early given more than 10,000 rows, or `X_val`.
    scoring : "loss", str, callable or None, default="loss"
        What early stopping watches; None is the estimator's `score`.
    validation_fraction : float, int or None, default=0.1
        The share or number of rows held out for early stopping; None watches the training rows.
    n_iter_no_change, tol : int and float, default=10, 1e-7
        Stop once this many rounds have failed to raise the score by more than `tol`.
    verbose : int, default=0
        Whether to show a progress bar.
    random_state : int, RandomState or None, default=None
        Seeds the held-out rows and the subsamples.
    n_jobs : int or None, default=None
        Threads; None uses all. The result does not depend on it.

    Attributes
    ----------
    model_ : fastml_kernels.tree.boosting.BoostedTrees
    n_iter_, n_trees_per_iteration_ : int
    feature_importances_ : ndarray of shape (n_features,)
    do_early_stopping_ : bool
    train_score_, validation_score_ : ndarray of shape (n_iter_ + 1,)
        The scores that early stopping saw, starting before the first round; otherwise empty.
    is_categorical_ : ndarray of shape (n_features,) or None
    categories_ : dict
        The levels of each categorical column.
    """
_REGRESSION_LOSSES = {
    "squared_error": objectives.squared_error,
    "absolute_error": lambda: objectives.pinball(0.5, slope=2.0),
    "poisson": objectives.poisson,
    "gamma": objectives.gamma,
}


def _own_loss(loss: Any) -> objectives.Objective:
    if not inspect.isfunction(inspect.unwrap(loss)):
        raise ValueError(f"loss must be a name or a plain function of (y, z), got {loss!r}.")
    return objectives.own_loss(loss)


class HistGradientBoostingRegressor(RegressorMixin, BaseBoosting):
    __doc__ = (
        """Gradient-boosted trees on binned features, for a numeric target.

    Parameters
    ----------
    loss : str or callable, default="squared_error"
        "squared_error", "absolute_error", "quantile", "poisson", "gamma", or a function of one
        target and one prediction that returns the loss and its first two derivatives.
    quantile : float, default=None
        The quantile that loss="quantile" predicts."""
        + _SHARED_DOC
    )

    _parameter_constraints = {
        **BaseBoosting._parameter_constraints,
        "loss": [StrOptions({*_REGRESSION_LOSSES, "quantile"}), callable],
        "quantile": [Interval(Real, 0, 1, closed="neither"), None],
    }
    _link = IDENTITY

    def __init__(
        self,
        loss: Any = "squared_error",
        *,
        quantile: float | None = None,
        learning_rate: float = 0.1,
        max_iter: int = 100,
        max_leaf_nodes: int | None = 31,
        max_depth: int | None = None,
        min_samples_leaf: int = 20,
        l1_regularization: float = 0.0,
        l2_regularization: float = 0.0,
        subsample: float = 1.0,
        max_features: float = 1.0,
        max_bins: int = 255,
        categorical_features: Any = "from_dtype",
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        warm_start: bool = False,
        early_stopping: bool | str = "auto",
        scoring: Any = "loss",
        validation_fraction: float | None = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-7,
        verbose: int = 0,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def _read_target(
        self, y: Any, n_rows: int, weights: np.ndarray | None, learn: bool, trains: bool
    ) -> tuple[np.ndarray, np.ndarray | None]:
        link = EXP if self.loss in ("poisson", "gamma") else IDENTITY
        if not learn and link != self._link:
            raise ValueError("warm_start cannot change between a loss with a log link and without.")
        self._link = link
        return regression_target(y, n_rows), weights

    def _objective(self) -> objectives.Objective:
        if callable(self.loss):
            return _own_loss(self.loss)
        if self.loss != "quantile":
            return _REGRESSION_LOSSES[self.loss]()
        if self.quantile is None:
            raise ValueError("loss='quantile' needs a quantile between 0 and 1.")
        return objectives.pinball(self.quantile)

    def predict(self, X: Any) -> np.ndarray:
        """Return the predictions, shape (n_samples,)."""
        return self._predict(X, self._link).ravel()

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        """Yield the predictions after each round."""
        for stage in self._stages(X, self._link):
            yield stage.ravel()


class HistGradientBoostingClassifier(ClassifierMixin, BaseBoosting):
    __doc__ = (
        """Gradient-boosted trees on binned features, for the classes in `classes_`.

    Parameters
    ----------
    loss : "log_loss" or callable, default="log_loss"
        For two classes, a function of one label (0 or 1) and one log-odds may return the loss and
        its first two derivatives.
    class_weight : dict, "balanced" or None, default=None
        Factors on the weights of each class's rows."""
        + _SHARED_DOC
    )

    _parameter_constraints = {
        **BaseBoosting._parameter_constraints,
        "loss": [StrOptions({"log_loss"}), callable],
        "class_weight": [dict, StrOptions({"balanced"}), None],
    }
    _n_classes = 0

    def __init__(
        self,
        loss: Any = "log_loss",
        *,
        learning_rate: float = 0.1,
        max_iter: int = 100,
        max_leaf_nodes: int | None = 31,
        max_depth: int | None = None,
        min_samples_leaf: int = 20,
        l1_regularization: float = 0.0,
        l2_regularization: float = 0.0,
        subsample: float = 1.0,
        max_features: float = 1.0,
        max_bins: int = 255,
        categorical_features: Any = "from_dtype",
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        warm_start: bool = False,
        early_stopping: bool | str = "auto",
        scoring: Any = "loss",
        validation_fraction: float | None = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-7,
        verbose: int = 0,
        random_state: Any = None,
        class_weight: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def _read_target(
        self, y: Any, n_rows: int, weights: np.ndarray | None, learn: bool, trains: bool
    ) -> tuple[np.ndarray, np.ndarray | None]:
        classes, codes = class_target(y, n_rows)
        if learn:
            self.classes_, self._n_classes = classes, len(classes)
        else:
            known = {label: code for code, label in enumerate(self.classes_.tolist())}
            if unseen := [label for label in classes.tolist() if label not in known]:
                raise ValueError(f"y contains previously unseen labels: {unseen}.")
            codes = np.array([known[label] for label in classes.tolist()], np.int32)[codes]
        if self.class_weight is None or not trains:
            return codes, weights
        if self.class_weight == "balanced":
            masses = np.bincount(codes, weights)
            factors = masses.sum() / np.count_nonzero(masses) / np.where(masses, masses, np.inf)
        else:
            factors = compute_class_weight(
                self.class_weight, classes=self.classes_, y=self.classes_
            )
        return codes, factors[codes] * (1.0 if weights is None else weights)

    def _objective(self) -> objectives.Objective:
        if not callable(self.loss):
            return objectives.log_loss(self._n_classes)
        if self._n_classes != 2:
            raise ValueError(f"A function as loss needs two classes, but y has {self._n_classes}.")
        return _own_loss(self.loss)

    def _labels(self, scores: np.ndarray) -> np.ndarray:
        return self.classes_.take(scores.argmax(1) if scores.shape[1] > 1 else scores[:, 0] > 0)

    def predict(self, X: Any) -> np.ndarray:
        """Return the likeliest classes, shape (n_samples,)."""
        return self._labels(self._predict(X))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probabilities, shape (n_samples, n_classes)."""
        return self._predict(X, SOFTMAX, self._n_classes)

    def decision_function(self, X: Any) -> np.ndarray:
        """Return log-odds (n_samples,) for two classes, or else scores (n_samples, n_classes)."""
        scores = self._predict(X)
        return scores if scores.shape[1] > 1 else scores.ravel()

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        """Yield the likeliest classes after each round."""
        return map(self._labels, self._stages(X))

    def staged_predict_proba(self, X: Any) -> Iterator[np.ndarray]:
        """Yield the probabilities after each round."""
        return self._stages(X, SOFTMAX, self._n_classes)

    def staged_decision_function(self, X: Any) -> Iterator[np.ndarray]:
        """Yield `decision_function` after each round."""
        for scores in self._stages(X):
            yield scores if scores.shape[1] > 1 else scores.ravel()
