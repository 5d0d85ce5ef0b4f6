"""Transformers that keep some of the columns."""

from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from fastml._sklearn import Interval, fit_context
from fastml._tables import (
    as_stored,
    check_values,
    checked_gram,
    checked_moments,
    not_finite,
    refuse_underflow,
    stored_input,
)
from fastml._targets import encode_labels, label_array
from fastml._validation import unframed
from fastml.feature_selection._matrices import rounding_of
from fastml_kernels.stats.collinearity import (
    correlations,
    inflation_factors,
    prune_correlated,
    prune_inflated,
)
from fastml_kernels.stats.narrow import take_columns
from fastml_kernels.stats.projection import Centered, far_columns


def _has_one_numeric_dtype(X: Any) -> bool:
    if hasattr(X, "columns") and len(set(getattr(X, "dtypes", ()))) == 1:
        X = unframed(X[:1])
    return isinstance(X, np.ndarray) and X.dtype.kind in "biuf"


class _Selector(SelectorMixin, BaseEstimator):
    n_jobs: int | None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self, "support_")
        return self.support_

    def _keep(self, X: Any, columns: np.ndarray, requirement: str) -> Self:
        if not len(columns):
            single = " X has only one sample." if X.shape[0] == 1 else ""
            raise ValueError(f"No feature in X {requirement}.{single}")
        self.support_ = np.zeros(X.shape[1], bool)
        self.support_[columns] = True
        return self

    def inverse_transform(self, X: Any) -> Any:
        """Return X with columns of zeros in place of the dropped ones."""
        if scipy.sparse.issparse(X):
            as_stored(X, sparse=True)  # SciPy trusts the indices
        return super().inverse_transform(X)

    def transform(self, X: Any) -> Any:
        """Return the kept columns of X, in its dtype."""
        sparse = scipy.sparse.issparse(X)
        if not (sparse or _has_one_numeric_dtype(X)):
            return super().transform(X)
        table = stored_input(self, X, "support_", sparse)
        check_values(table, get_tags(self).input_tags.allow_nan, self.n_jobs)
        if self.support_.shape != table.shape[1:]:
            raise ValueError(f"support_ must have one entry for each of {X.shape[1]} features.")
        if sparse:
            return X.tocsr()[:, np.flatnonzero(self.support_)]
        return take_columns(table, self.support_, self.n_jobs)


class VarianceThreshold(_Selector):
    """Keep the columns whose variance is above `threshold`; by default, all that are not constant.

    NaN is skipped. `n_jobs` is the number of threads, or None for all.

    Attributes
    ----------
    variances_ : (n_features,)
    support_ : (n_features,) bool
    """

    _parameter_constraints = {
        "threshold": [Interval(Real, 0, None, closed="left")],
        "n_jobs": [Integral, None],
    }

    def __init__(self, threshold: float = 0.0, *, n_jobs: int | None = None) -> None:
        self.threshold = threshold
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any = None) -> Self:
        """Measure the columns of X, (n_samples, n_features)."""
        X = stored_input(self, X, sparse=True)
        seen = checked_moments(X, None, self.n_jobs)
        self.variances_ = np.where(seen.weight > 0, seen.variance, np.nan)
        kept = self.variances_ > self.threshold if self.threshold else seen.minimum < seen.maximum
        requirement = f"meets the variance threshold {self.threshold:g}"
        return self._keep(X, np.flatnonzero(kept), requirement)


class CorrelationThreshold(_Selector):
    """Drop each column whose absolute correlation with an earlier kept one is above `threshold`.

    Constant columns go too. `n_jobs` is the number of threads, or None for all.

    Attributes
    ----------
    correlations_ : (n_features, n_features)
    support_ : (n_features,) bool
    """

    _parameter_constraints = {
        "threshold": [Interval(Real, 0, 1, closed="both")],
        "n_jobs": [Integral, None],
    }

    def __init__(self, threshold: float = 0.95, *, n_jobs: int | None = None) -> None:
        self.threshold = threshold
        self.n_jobs = n_jobs

    @fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any = None) -> Self:
        """Correlate the columns of X, (n_samples, n_features)."""
        X = stored_input(self, X, sparse=True)
        self.correlations_ = correlations(checked_gram(X, n_jobs=self.n_jobs))
        return self._keep(X, prune_correlated(self.correlations_, self.threshold), "varies")


class VIFThreshold(_Selector):
    """Drop the column of greatest variance inflation factor until none is above `threshold`.

    Of equals, the last goes. `n_jobs` is the number of threads, or None for all.

    Attributes
    ----------
    inflation_factors_ : (n_features,)
        Before any column is dropped.
    support_ : (n_features,) bool
    """

    _parameter_constraints = {
        "threshold": [Interval(Real, 1, None, closed="both")],
        "n_jobs": [Integral, None],
    }

    def __init__(self, threshold: float = 10.0, *, n_jobs: int | None = None) -> None:
        self.threshold = threshold
        self.n_jobs = n_jobs

    @fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any = None) -> Self:
        """Regress the columns of X, (n_samples, n_features), on each other."""
        X = stored_input(self, X, sparse=True)
        gram, eps = checked_gram(X, n_jobs=self.n_jobs), rounding_of(X)
        self.inflation_factors_ = inflation_factors(gram, eps)
        return self._keep(X, prune_inflated(gram, self.threshold, eps), "varies")


class SelectByCorrelation(_Selector):
    """Keep the columns most correlated, in either direction, with a numeric or two-class target.

    Parameters
    ----------
    k : int or None
        Keep at most this many.
    threshold : float
        Keep only those whose absolute correlation is at least this.
    n_jobs : int or None
        Threads; None for all.

    Attributes
    ----------
    correlations_ : (n_features,)
        Zero where the column or the target is constant.
    support_ : (n_features,) bool
    """

    _parameter_constraints = {
        "k": [Interval(Integral, 1, None, closed="left"), None],
        "threshold": [Interval(Real, 0, 1, closed="both")],
        "n_jobs": [Integral, None],
    }

    def __init__(
        self, k: int | None = 10, *, threshold: float = 0.0, n_jobs: int | None = None
    ) -> None:
        self.k = k
        self.threshold = threshold
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    @fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any) -> Self:
        """Correlate the columns of X, (n_samples, n_features), with y, (n_samples,)."""
        X = stored_input(self, X, sparse=True)
        y = label_array(y, X.shape[0])
        if y.dtype.kind not in "biuf":
            classes, y = encode_labels(y)
            if len(classes) > 2:
                raise ValueError(
                    f"A correlation needs numbers or two classes; y has {len(classes)}."
                )
        gaps = np.subtract(y, y[0], dtype=np.float64)
        gaps -= gaps.mean()
        seen = checked_moments(X, None, self.n_jobs, allow_nan=False)
        if not np.isfinite(seen.squares).all():
            raise not_finite(X, self.n_jobs)
        refuse_underflow(seen.mean, seen.squares)
        table = Centered(X, seen.mean, far_columns(seen.mean, seen.variance), float, self.n_jobs)
        norms = np.sqrt(seen.squares) * np.sqrt(np.square(gaps).sum())
        products = table.backward(gaps[None])[:, 0]
        self.correlations_ = np.clip(products / np.where(norms > 0, norms, np.inf), -1, 1)
        sizes = np.abs(self.correlations_)
        best = np.argsort(-sizes, kind="stable")[: self.k]
        requirement = f"has a correlation of {self.threshold:g} with y"
        return self._keep(X, best[sizes[best] >= self.threshold], requirement)
