"""Principal component analysis."""

from numbers import Integral
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.utils.validation import check_is_fitted

from fastml._sklearn import Interval, RealNotInt, StrOptions, fit_context
from fastml._tables import checked_gram, stored_input
from fastml.decomposition._evidence import likeliest_dimension
from fastml.decomposition._projector import Projector
from fastml_kernels.stats.axes import Axes, Effort, gram_axes
from fastml_kernels.stats.blocks import float_dtype
from fastml_kernels.stats.columnwise import Affine, map_columns
from fastml_kernels.stats.gram import Gram
from fastml_kernels.stats.projection import far_columns

_AUTO_STEPS = 4
_SCORED_VALUES = 1 << 21


class PCA(Projector):
    """Project centred rows onto the directions of greatest variance. X may be sparse.

    Parameters
    ----------
    n_components : int, float, "mle" or None
        A count; the fewest that hold more than this share of the variance; Minka's estimate of
        the dimension; or all.
    whiten : bool
        Whether each output column gets a variance of one. One with no variance stays zero.
    svd_solver : "auto", "full", "covariance_eigh", "arpack" or "randomized"
        "full" and "covariance_eigh" are exact. "arpack" iterates to `tol`, and "randomized" for
        `iterated_power` steps, unless the exact route is cheaper. "auto" is exact on small or tall
        data, "arpack" on other sparse data, and "randomized" on the rest.
    tol : float
        The relative residual at which iteration stops; zero for nearly full precision.
    iterated_power : int or "auto"
    n_oversamples : int
        Extra vectors that the randomized solver carries.
    copy, power_iteration_normalizer
        Accepted for compatibility: X is never overwritten, and vectors are kept orthonormal.
    random_state : int, RandomState or None
    n_jobs : int or None
        Threads; None for all.

    Attributes
    ----------
    components_ : (n_components_, n_features)
    explained_variance_, explained_variance_ratio_, singular_values_ : (n_components_,)
    mean_ : (n_features,) float64
    noise_variance_ : float
        The mean variance of the components that were left out.
    n_components_, n_samples_ : int
    """

    _parameter_constraints = {
        **Projector._parameter_constraints,
        "n_components": [
            Interval(Integral, 0, None, closed="left"),
            Interval(RealNotInt, 0, 1, closed="neither"),
            StrOptions({"mle"}),
            None,
        ],
        "copy": ["boolean"],
        "whiten": ["boolean"],
        "svd_solver": [StrOptions({"auto", "full", "covariance_eigh", "arpack", "randomized"})],
        "iterated_power": [StrOptions({"auto"}), Interval(Integral, 0, None, closed="left")],
    }
    _gram: Gram | None

    def __init__(
        self,
        n_components: Any = None,
        *,
        copy: bool = True,
        whiten: bool = False,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: Any = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.copy = copy
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.tol = tol
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.n_jobs = n_jobs

    @fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the components of X, (n_samples, n_features)."""
        X = stored_input(self, X, sparse=True)
        count = self._count(X.shape[0], X.shape[1], limit=min(X.shape))
        axes = self._axes(X, count, True, self._allowed(X), single=self.svd_solver != "full")
        return self._keep(axes, X.shape[0], float_dtype(X))

    @fit_context(prefer_skip_nested_validation=True)
    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add rows to those seen so far. It is exact, and keeps n_features**2 sums."""
        resume = hasattr(self, "_gram")
        X = stored_input(self, X, "_gram" if resume else None, sparse=True)
        gram = checked_gram(X, n_jobs=self.n_jobs)
        if resume:
            if self._gram is None:
                raise ValueError(
                    "partial_fit cannot continue this fit, which did not sum the products of the "
                    "columns. Call partial_fit for the first batch as well."
                )
            gram = self._gram.merge(gram)
        n_rows = round(gram.weight)
        count = self._count(n_rows, X.shape[1], limit=X.shape[1])
        return self._keep(gram_axes(gram, count), n_rows, float_dtype(X))

    def transform(self, X: Any) -> np.ndarray:
        """Return the coordinates along the components, (n_samples, n_components_)."""
        X = stored_input(self, X, "components_", sparse=True)
        vectors = self.components_ / self._spreads(np.inf) if self.whiten else self.components_
        return self._project(X, vectors, self.mean_, self._far)

    def inverse_transform(self, X: Any) -> np.ndarray:
        """Return the rows, (n_samples, n_features), that have these coordinates."""
        X = self._scores(X)
        vectors = self.components_ * self._spreads(0.0) if self.whiten else self.components_
        parameters = 0.0, 1.0, 1.0, self.mean_
        return map_columns(Affine(), self._project(X, vectors.T), parameters, True, self.n_jobs)[0]

    def get_covariance(self) -> np.ndarray:
        """Return the covariance, (n_features, n_features), of the components plus even noise."""
        return self._model_matrix(1)

    def get_precision(self) -> np.ndarray:
        """Return the inverse of `get_covariance`; the pseudo-inverse, if that is singular."""
        return self._model_matrix(-1)

    def score_samples(self, X: Any) -> np.ndarray:
        """Return each row's log density under the normal distribution of `get_covariance`."""
        X = stored_input(self, X, "components_", sparse=True)
        axes, variances, noise = self._model()
        n_rest, step = X.shape[1] - len(axes), max(1, _SCORED_VALUES // X.shape[1])
        if not (variances.all() and (noise or not n_rest)):
            raise ValueError("The fitted covariance is singular, so it has no density.")
        out = np.full(X.shape[0], np.log(2 * np.pi * np.append(variances, [noise] * n_rest)).sum())
        for start in range(0, len(out), step):
            rows = X[start : start + step]
            gaps = (rows.toarray() if scipy.sparse.issparse(rows) else rows) - self.mean_
            along = self._project(gaps, axes)
            out[start : start + step] += (along * along / variances).sum(axis=1)
            if n_rest:
                gaps -= self._project(along, axes.T)
                out[start : start + step] += np.einsum("ij,ij->i", gaps, gaps) / noise
        return -out / 2

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean of `score_samples`."""
        return float(self.score_samples(X).mean())

    def _count(self, n_rows: int, n_columns: int, limit: int) -> int:
        """Return how many axes to compute."""
        if self.n_components == "mle" and n_rows < n_columns:
            raise ValueError("n_components='mle' needs n_samples >= n_features.")
        if not isinstance(self.n_components, Integral):
            return min(n_rows, n_columns)
        if int(self.n_components) > limit:
            raise ValueError(
                f"n_components={self.n_components} must be between 0 and {limit}, for "
                f"n_samples={n_rows} and n_features={n_columns}."
            )
        return int(self.n_components)

    def _allowed(self, X: Any) -> Effort | None:
        solver = self.svd_solver
        if solver == "auto" and scipy.sparse.issparse(X):
            solver = "arpack"
        elif solver == "auto" and max(X.shape) > 500 and X.shape[1] > min(1000, X.shape[0] / 10):
            solver = "randomized"
        if solver == "randomized":
            return self._effort(
                _AUTO_STEPS if self.iterated_power == "auto" else self.iterated_power
            )
        return self._effort(None) if solver == "arpack" else None

    def _keep(self, axes: Axes, n_rows: int, dtype: type) -> Self:
        freedom, count = max(n_rows - 1, 1), len(axes.squares)
        variances, whole = axes.squares / freedom, axes.variance.sum() * n_rows / freedom
        ratios, n_left = variances / (whole or 1.0), min(n_rows, len(axes.mean))
        if self.n_components == "mle":
            count = likeliest_dimension(variances, n_rows)
        elif not isinstance(self.n_components, Integral | None):
            count = min(
                count, int(np.searchsorted(ratios.cumsum(), self.n_components, "right")) + 1
            )
        left = variances[count:].sum() if len(variances) >= n_left else whole - variances.sum()
        self.noise_variance_ = max(float(left), 0.0) / (n_left - count) if count < n_left else 0.0
        self.components_ = axes.directions[:count].astype(dtype)
        self.explained_variance_: np.ndarray = variances[:count]
        self.explained_variance_ratio_ = ratios[:count]
        self.singular_values_ = np.sqrt(axes.squares[:count])
        self.mean_, self.n_components_, self.n_samples_ = axes.mean, count, n_rows
        self._far, self._gram = far_columns(axes.mean, axes.variance), axes.gram
        return self

    def _spreads(self, of_none: float) -> np.ndarray:
        variances = self.explained_variance_[:, None]
        return np.where(variances > 0, np.sqrt(variances), of_none)

    def _model(self) -> tuple[np.ndarray, np.ndarray, float]:
        check_is_fitted(self)
        noise = self.noise_variance_
        return self.components_.astype(float), np.maximum(self.explained_variance_, noise), noise

    def _model_matrix(self, power: int) -> np.ndarray:
        axes, variances, noise = self._model()
        along = np.power(variances, power, out=np.zeros(len(axes)), where=variances > 0)
        across = noise**power if noise else 0.0
        return (axes.T * (along - across)) @ axes + across * np.eye(axes.shape[1])
