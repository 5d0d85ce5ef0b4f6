"""Local basis functions of each feature."""

from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from fastml._sklearn import Interval, StrOptions, check_feature_names_in, fit_context
from fastml._tables import checked_moments, stored_input
from fastml._validation import predict_input
from fastml.preprocessing._memory import require_room
from fastml_kernels.stats.expansions import basis_functions


class BasisExpansion(TransformerMixin, BaseEstimator):
    """Replace each feature by bumps or steps, so that a linear model can fit a curve in it.

    With t = (x - centre) / width, a Gaussian is exp(-t^2 / 2) and a sigmoid 1 / (1 + exp(-t)).

    Parameters
    ----------
    basis : "gaussian" or "sigmoid"
    n_centers : int
        Functions for each feature, unless `centers` is an array.
    centers : "uniform", "quantile", or array of (n_centers,) or (n_features, n_centers)
        Evenly spaced from the least value to the greatest, at even quantiles, or as given.
    width : float, array of (n_features,), or None
        In the features' units. None gives each function the mean distance to its neighbours.
    n_jobs : int or None
        Threads; None for all.

    Attributes
    ----------
    centers_, widths_ : (n_features, n_centers)
    n_output_features_ : int
    """

    _parameter_constraints = {
        "basis": [StrOptions({"gaussian", "sigmoid"})],
        "n_centers": [Interval(Integral, 1, None, closed="left")],
        "centers": [StrOptions({"uniform", "quantile"}), "array-like"],
        "width": [Interval(Real, 0, None, closed="neither"), "array-like", None],
        "n_jobs": [Integral, None],
    }

    def __init__(
        self,
        basis: str = "gaussian",
        *,
        n_centers: int = 10,
        centers: Any = "uniform",
        width: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.basis = basis
        self.n_centers = n_centers
        self.centers = centers
        self.width = width
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any = None) -> Self:
        """Place the functions along each column of X, (n_samples, n_features)."""
        X = stored_input(self, X)
        seen = checked_moments(X, None, self.n_jobs, allow_nan=False)
        span = seen.maximum - seen.minimum
        centers = self._place(X, seen.minimum, span)
        if self.width is None:
            widths = np.array(list(map(_spacing, centers, span)))
        else:
            widths = np.asarray(self.width, np.float64)
            if widths.shape not in ((), span.shape) or not np.all((widths > 0) & (widths < np.inf)):
                raise ValueError(f"width must be a positive number, or {len(span)} of them.")
            widths = widths.reshape(-1, 1) * np.ones(centers.shape)
        self.centers_, self.widths_, self.n_output_features_ = centers, widths, centers.size
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Return the functions of each feature in turn, (n_samples, n_output_features_)."""
        X = predict_input(self, X, "centers_")
        shape, remedy = (len(X), self.centers_.size), "Use fewer centres, or fewer rows at a time."
        require_room(*shape, shape[0] * shape[1] * X.itemsize, remedy)
        return basis_functions(
            X, self.centers_, self.widths_, self.basis == "gaussian", self.n_jobs
        )

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return a name for each output column, such as "x0_gaussian_3"."""
        check_is_fitted(self)
        inputs, count = check_feature_names_in(self, input_features), self.centers_.shape[1]
        return np.array([f"{x}_{self.basis}_{k}" for x in inputs for k in range(count)], object)

    def _place(self, X: np.ndarray, low: np.ndarray, span: np.ndarray) -> np.ndarray:
        if isinstance(self.centers, str):
            count = len(low) * int(self.n_centers)
            require_room(1, count, 32 * count, "Use fewer centres.")
            shares = np.linspace(0, 1, self.n_centers) if self.n_centers > 1 else np.array([0.5])
            if self.centers == "uniform":
                return low[:, None] + span[:, None] * shares
            return np.array([np.quantile(column.astype(np.float64), shares) for column in X.T])
        centers = np.array(self.centers, np.float64)
        if not (centers.ndim and centers.size and centers.shape[:-1] in ((), low.shape)):
            raise ValueError(
                f"centers must have shape (n_centers,) or ({len(low)}, n_centers), "
                f"got {centers.shape}."
            )
        if not np.isfinite(centers).all():
            raise ValueError("centers must be finite.")
        return centers * np.ones((len(low), 1))


def _spacing(centers: np.ndarray, span: float) -> np.ndarray:
    """Return each centre's mean distance to its distinct neighbours; a lone one covers the span."""
    distinct, places = np.unique(centers, return_inverse=True)
    if len(distinct) == 1:
        return np.full(len(centers), span / 2 or 1.0)
    return np.gradient(distinct)[places]
