"""What PCA and TruncatedSVD share."""

from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin

from fastml._sklearn import Interval, StrOptions
from fastml._tables import check_values, inverse_input, not_finite, refuse_underflow
from fastml._validation import draw_seed
from fastml_kernels.runtime import frozen
from fastml_kernels.runtime.matrix import all_finite
from fastml_kernels.stats.axes import Axes, Effort, NotFiniteError, leading_axes
from fastml_kernels.stats.blocks import float_dtype
from fastml_kernels.stats.projection import Centered


class Projector(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Finds `components_`, and multiplies by them."""

    _parameter_constraints: dict[str, Any] = {
        "tol": [Interval(Real, 0, None, closed="left")],
        "n_oversamples": [Interval(Integral, 1, None, closed="left")],
        "power_iteration_normalizer": [StrOptions({"auto", "QR", "LU", "none"})],
        "random_state": ["random_state"],
        "n_jobs": [Integral, None],
    }
    components_: np.ndarray
    tol: float
    n_oversamples: int
    random_state: Any
    n_jobs: int | None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _effort(self, steps: int | None) -> Effort:
        return Effort(steps, self.n_oversamples, self.tol, draw_seed(self.random_state))

    def _axes(
        self, X: Any, count: int, centered: bool, effort: Effort | None, single: bool
    ) -> Axes:
        try:
            axes = leading_axes(X, count, centered, effort, self.n_jobs, single)
        except NotFiniteError:
            raise not_finite(X, self.n_jobs) from None
        refuse_underflow(axes.mean, axes.variance)
        return axes

    def _project(self, X: Any, vectors: np.ndarray, center: Any = None, far: Any = None) -> Any:
        """Return (X - center) @ vectors.T. NaN and infinity in X show in the result."""
        if center is None:
            center, far = np.zeros(X.shape[1]), np.zeros(X.shape[1], bool)
        out = Centered(X, center, far, float_dtype(X), self.n_jobs).forward(vectors)
        out = out.astype(float_dtype(X), copy=False)
        if not (out.size and all_finite(frozen(out), n_jobs=self.n_jobs)):
            check_values(X, n_jobs=self.n_jobs)
        return out

    def _scores(self, X: Any) -> Any:
        return inverse_input(self, X, "components_", "_n_features_out")
