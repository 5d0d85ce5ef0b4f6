"""The singular value decomposition without centring."""

from numbers import Integral
from typing import Any, Self

import numpy as np

from fastml._sklearn import Interval, StrOptions, fit_context
from fastml._tables import stored_input
from fastml.decomposition._projector import Projector
from fastml_kernels.stats.blocks import float_dtype, table_moments


class TruncatedSVD(Projector):
    """Project rows onto the leading right singular vectors. On word counts this is latent
    semantic indexing.

    Parameters
    ----------
    n_components : int
    algorithm : "randomized" or "arpack"
        Iterate for `n_iter` steps, or to `tol`. An exact route is taken where it is cheaper.
    n_iter : int
    n_oversamples : int
        Extra vectors that the randomized solver carries.
    power_iteration_normalizer
        Accepted for compatibility: vectors are kept orthonormal.
    random_state : int, RandomState or None
    tol : float
        The relative residual at which iteration stops; zero for nearly full precision.
    n_jobs : int or None
        Threads; None for all.

    Attributes
    ----------
    components_ : (n_components, n_features)
    singular_values_ : (n_components,)
    explained_variance_, explained_variance_ratio_ : (n_components,)
        The variance of each output column on the training rows, and its share of X's.
    """

    _parameter_constraints = {
        **Projector._parameter_constraints,
        "n_components": [Interval(Integral, 1, None, closed="left")],
        "algorithm": [StrOptions({"arpack", "randomized"})],
        "n_iter": [Interval(Integral, 0, None, closed="left")],
    }

    def __init__(
        self,
        n_components: int = 2,
        *,
        algorithm: str = "randomized",
        n_iter: int = 5,
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
        tol: float = 0.0,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.algorithm = algorithm
        self.n_iter = n_iter
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.tol = tol
        self.n_jobs = n_jobs

    @fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the components of X, (n_samples, n_features), dense or sparse."""
        self._fit(stored_input(self, X, sparse=True))
        return self

    @fit_context(prefer_skip_nested_validation=True)
    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        """Fit, and return the coordinates of X."""
        X = stored_input(self, X, sparse=True)
        scores = self._fit(X)
        return self._project(X, self.components_) if scores is None else scores

    def transform(self, X: Any) -> np.ndarray:
        """Return X @ components_.T, (n_samples, n_components)."""
        return self._project(stored_input(self, X, "components_", sparse=True), self.components_)

    def inverse_transform(self, X: Any) -> np.ndarray:
        """Return the dense rows X @ components_, (n_samples, n_features)."""
        return self._project(self._scores(X), self.components_.T)

    def _fit(self, X: Any) -> np.ndarray | None:
        """Return the coordinates of X, if the fit needed them."""
        if self.n_components > X.shape[1]:
            raise ValueError(
                f"n_components({self.n_components}) must be <= n_features({X.shape[1]})."
            )
        effort = self._effort(None if self.algorithm == "arpack" else self.n_iter)
        count, scores = min(self.n_components, X.shape[0]), None
        axes = self._axes(X, count, False, effort, single=True)
        self.components_ = axes.directions.astype(float_dtype(X))
        self.singular_values_ = np.sqrt(axes.squares)
        if axes.gram is None:
            scores = self._project(X, self.components_)
            self.explained_variance_ = table_moments(scores, n_jobs=self.n_jobs).variance
        else:
            images = self._project(axes.directions, axes.gram.scatter / axes.gram.weight)
            self.explained_variance_ = (images * axes.directions).sum(axis=1).clip(0)
        self.explained_variance_ratio_ = self.explained_variance_ / (axes.variance.sum() or 1.0)
        return scores
