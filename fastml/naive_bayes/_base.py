"""What the naive Bayes models share: input, the course of a fit, and prediction."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_array, check_is_fitted

from fastml._base import ClassifierMixin
from fastml._few import are_few
from fastml._known_classes import class_list, codes_among
from fastml._mapped import in_blocks
from fastml._packed import PackingEstimator
from fastml._sklearn import fit_context
from fastml._targets import class_target
from fastml._validation import (
    as_matrix,
    check_columns,
    fit_input,
    predict_input,
    row_weights,
    unframed,
)
from fastml_kernels.stats.bayes.scores import best_of_few, predict
from fastml_kernels.stats.decisions import BEST, LOG_PROBABILITIES, PROBABILITIES, SCORES
from fastml_kernels.stats.tables import as_table

_LARGE = 1 << 20  # entries that repay a kernel for their own dtype


def checked_priors(priors: Any, n_classes: int) -> np.ndarray:
    """Return a float64 copy of the priors that a user gave."""
    priors = np.array(priors, np.float64)
    if priors.shape != (n_classes,):
        raise ValueError("Number of priors must match number of classes.")
    if not (priors.min() >= 0 and 0 < priors.sum() < np.inf):
        raise ValueError("Priors must be non-negative, finite and not all zero.")
    return priors


class BaseNaiveBayes(ClassifierMixin, PackingEstimator):
    """A subclass sums rows (`_sum_rows`), adds to its `_sums` (`_add_sums`) and can `_pack`."""

    _takes_sparse = False

    def _table(self, X: Any, reset: bool) -> Any:
        """Check the form of X. A large table keeps its dtype and order; kernels check values."""
        shape: Any = getattr(X, "shape", ())
        if len(shape) == 2 and sparse.issparse(X):
            if self._takes_sparse and X.size >= _LARGE and X.dtype.kind in "biuf":
                check_columns(self, X, reset=reset)
                return as_table(X, self.n_jobs)
        elif len(shape) == 2 and shape[0] * shape[1] >= _LARGE:
            check_columns(self, X, reset=reset)
            return check_array(unframed(X), ensure_all_finite=False, input_name="X")
        if reset:
            return fit_input(self, X, sparse=self._takes_sparse, check_finite=False)
        return predict_input(self, X, "classes_", sparse=self._takes_sparse, check_finite=False)

    def _explain(self, X: Any, fitting: bool) -> ValueError:
        """Say why a kernel refused X."""
        lowest, _ = as_matrix(np.array([[X.min(), X.max()]]))[0]  # names NaN and infinity
        if lowest < 0 and self._refuses_negatives(fitting):
            return ValueError(f"Negative values in data passed to {type(self).__name__} (input X).")
        return ValueError("X is too large for this model: its log densities overflow.")

    def _refuses_negatives(self, fitting: bool) -> bool:
        return False

    def _learn(self, X: Any, y: Any, sample_weight: Any, classes: Any, fresh: bool) -> Any:
        if fresh:
            self.__dict__.pop("classes_", None)
        X = self._table(X, fresh)
        found, codes = class_target(y, X.shape[0])
        classes = found if classes is None else classes
        rows = (
            X,
            codes_among(classes, found, codes),
            len(classes),
            row_weights(sample_weight, len(codes)),
        )
        try:
            self._add_sums(self._sum_rows(rows), fresh)
        except FloatingPointError:
            raise self._explain(X, fitting=True) from None
        self.classes_ = classes
        self._forget_packed()
        return self

    @fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        """Summarise the rows X (rows, features) of each class in y. A weight acts as repeats."""
        return self._learn(X, y, sample_weight, None, fresh=True)

    @fit_context(prefer_skip_nested_validation=True)
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Any:
        """Add rows, with the result of one `fit` on all so far. The first call lists `classes`."""
        known = getattr(self, "classes_", None)
        return self._learn(X, y, sample_weight, class_list(known, classes), fresh=known is None)

    def _merge(self, other: Any) -> None:
        """Add the rows that another fit has seen, on the same classes."""
        self._add_sums(other._sums, fresh=False)

    @in_blocks
    def _predict(self, X: Any, result: int) -> np.ndarray:
        if "classes_" not in vars(self):
            check_is_fitted(self)
        X = self._table(X, reset=False)
        try:
            return predict(self._packed(type(self)._pack), X, result, self.n_jobs)
        except FloatingPointError:
            raise self._explain(X, fitting=False) from None

    def predict(self, X: Any) -> np.ndarray:
        """Return the likeliest class of each row."""
        if are_few(self, X, "classes_"):
            best = np.empty(len(X), np.intp)
            if best_of_few(self._packed(type(self)._pack), X, best):
                return self.classes_[best]
        best = self._predict(X, BEST)
        return self.classes_.take(best)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each class, (rows, classes)."""
        return self._predict(X, PROBABILITIES)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return log probabilities, (rows, classes)."""
        return self._predict(X, LOG_PROBABILITIES)

    def predict_joint_log_proba(self, X: Any) -> np.ndarray:
        """Return log P(row, class), (rows, classes)."""
        return self._predict(X, SCORES)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classes_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self._takes_sparse
        return tags
