"""Prediction from `coef_` and `intercept_`, shared by every linear model."""

import warnings
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from fastml._base import ClassifierMixin, RegressorMixin
from fastml._sklearn import configured_sparse_type
from fastml.linear_model._inputs import naming_bad_values, predict_table
from fastml_kernels.descent.predict import classify_few, score_few, table_scores
from fastml_kernels.stats.decisions import BEST, SCORES

_FEW = 2**15  # products that are summed on the calling thread, without general validation


def dense(coef: Any) -> np.ndarray:
    """Return coefficients as an array, even after `sparsify`."""
    return coef.toarray() if scipy.sparse.issparse(coef) else np.asarray(coef)


def warn_unconverged(estimator: Any, detail: str = "Raise max_iter or the penalty.") -> None:
    """Say that a fit ended short of its tolerance."""
    name = estimator if isinstance(estimator, str) else type(estimator).__name__
    warnings.warn(f"{name} did not converge. {detail}", ConvergenceWarning, stacklevel=4)


class LinearModel(BaseEstimator):
    """A model whose scores are X @ coef_.T + intercept_."""

    coef_: Any
    intercept_: Any
    n_jobs: int | None

    def _takes_directly(self, X: Any) -> bool:
        """Tell whether X can go straight to a kernel, which checks its width and values."""
        state = self.__dict__
        coef = state.get("coef_")
        return (
            type(X) is type(coef) is np.ndarray
            and X.dtype == coef.dtype
            and X.ndim == 2
            and 0 < len(X) * coef.size <= _FEW
            and X.flags.c_contiguous
            and "feature_names_in_" not in state
        )

    def _decide(self, X: Any, result: int) -> np.ndarray:
        """Return a result of `fastml_kernels.stats.decisions`; scores are (n_rows, n_outputs)."""
        X = predict_table(self, X, stored=True)
        coef = np.atleast_2d(dense(self.coef_))
        with naming_bad_values(X):
            return table_scores(X, coef, self.intercept_, result, self.n_jobs)

    def _scores(self, X: Any, keep_axis: bool) -> np.ndarray:
        """Return the scores; those of one output are flat, unless `keep_axis` and coef_ is 2-D."""
        if self._takes_directly(X):
            coef = self.coef_
            is_flat = coef.ndim == 1 or (len(coef) == 1 and not keep_axis)
            out = np.empty(len(X) if is_flat else (len(X), len(coef)), X.dtype)
            if score_few(X, coef, np.asarray(self.intercept_), out):
                return out
        out = self._decide(X, SCORES)
        keep_axis = keep_axis and np.ndim(self.coef_) == 2 and not scipy.sparse.issparse(self.coef_)
        return out if out.shape[1] > 1 or keep_axis else out[:, 0]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class LinearRegressor(RegressorMixin, LinearModel):
    """A linear model of real targets."""

    def predict(self, X: Any) -> np.ndarray:
        """Return the predictions, (n_rows,) or (n_rows, n_targets)."""
        return self._scores(X, True)


class LinearClassifier(ClassifierMixin, LinearModel):
    """A linear model with one score for two classes, and otherwise one for each class."""

    classes_: np.ndarray

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the scores: (n_rows,), positive for `classes_[1]`, or (n_rows, n_classes)."""
        return self._scores(X, False)

    def predict(self, X: Any) -> np.ndarray:
        """Return the label with the highest score for each row."""
        if self._takes_directly(X):
            best = np.empty(len(X), np.intp)
            if classify_few(X, self.coef_, np.asarray(self.intercept_), best):
                return self.classes_[best]
        best = self._decide(X, BEST)
        return self.classes_[best]


class SparseCoefMixin:
    """Lets a model whose coefficients are mostly zero store them sparsely."""

    coef_: Any

    def densify(self) -> Self:
        """Store `coef_` as an array."""
        check_is_fitted(self)
        self.coef_ = dense(self.coef_)
        return self

    def sparsify(self) -> Self:
        """Store `coef_` as a CSR matrix, which makes a pickle smaller."""
        check_is_fitted(self)
        self.coef_ = configured_sparse_type(
            scipy.sparse.csr_array(np.atleast_2d(dense(self.coef_)))
        )
        return self
