"""The lasso and the elastic net, at one penalty or along a path."""

from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.base import MultiOutputMixin
from sklearn.utils.metadata_routing import UNUSED

from fastml._progress import progress
from fastml._sklearn import (
    Interval,
    StrOptions,
    configured_sparse_type,
    fit_context,
    validate_params,
)
from fastml._targets import regression_target
from fastml._validation import as_matrix, row_weights
from fastml.linear_model._base import LinearRegressor, warn_unconverged
from fastml.linear_model._inputs import naming_bad_values
from fastml.linear_model._least_squares import regression_design, store_solution
from fastml_kernels.descent.design import Design
from fastml_kernels.descent.lasso import ElasticNetPath, elastic_net_path, largest_slope
from fastml_kernels.descent.multitask import multitask_path

SHARED_CONSTRAINTS: dict = {
    "fit_intercept": ["boolean"],
    "precompute": ["boolean", StrOptions({"auto"}), "array-like"],
    "max_iter": [Interval(Integral, 1, None, closed="left")],
    "copy_X": ["boolean"],
    "tol": [Interval(Real, 0, None, closed="left")],
    "positive": ["boolean"],
    "random_state": ["random_state"],
    "selection": [StrOptions({"cyclic", "random"})],
    "n_jobs": [Integral, None],
}
GRID_CONSTRAINTS: dict = {
    "eps": [Interval(Real, 0, None, closed="neither")],
    "alphas": [Interval(Integral, 1, None, closed="left"), "array-like"],
    "verbose": ["verbose"],
}
_L1_RATIO = Interval(Real, 0, 1, closed="both")


def solve_path(
    design: Design, alphas: Any, l1_ratio: float, solver: Any = elastic_net_path, **options: Any
) -> ElasticNetPath:
    """Solve with penalties, and report gaps, on the scale of the mean squared error."""
    strengths = np.multiply(alphas, design.mass)
    path = solver(design, strengths * l1_ratio, strengths * (1 - l1_ratio), **options)
    return path._replace(gaps=path.gaps / design.mass)


def alpha_grid(
    design: Design, alphas: Any, l1_ratio: float, eps: float, positive: bool
) -> np.ndarray:
    """Return the given alphas in falling order, or so many from the first that zeroes all."""
    if not isinstance(alphas, Integral):
        alphas = np.sort(np.array(alphas, np.float64).ravel())[::-1]
        if not (len(alphas) and ((alphas >= 0) & (alphas < np.inf)).all()):
            raise ValueError(f"alphas must be finite and not negative, got {alphas}.")
        return alphas
    if l1_ratio == 0:
        raise ValueError("No alpha zeroes all coefficients at l1_ratio=0, so list the alphas.")
    largest = largest_slope(design, int(alphas), positive) / (design.mass * l1_ratio)
    if largest == 0:
        return np.full(alphas, np.finfo(np.float64).resolution)
    return np.geomspace(largest, largest * eps, int(alphas))


class ElasticNet(MultiOutputMixin, LinearRegressor):
    """Minimise mean((y - X w - b)**2) / 2 + alpha (l1_ratio |w| + (1 - l1_ratio) |w|**2 / 2).

    Parameters
    ----------
    alpha, l1_ratio : float
    fit_intercept : bool
    max_iter : int
        The most sweeps over the working set of columns.
    tol : float
        The fit ends once the duality gap is below `tol` times the objective.
    warm_start : bool
        Start from the last fit's coefficients.
    positive : bool
        Keep every coefficient at zero or above.
    precompute, copy_X, selection, random_state
        Have no effect: the route follows from the shape of X, which is never changed.
    n_jobs : int or None
        Threads; None for all.

    Attributes
    ----------
    coef_, sparse_coef_ : (n_features,) or (n_targets, n_features)
    intercept_, dual_gap_, n_iter_ : one value, or one for each target
    """

    _ensemble_path = "fastml.ensemble._paths.linear:LinearPath"
    _parameter_constraints: dict = {
        **SHARED_CONSTRAINTS,
        "alpha": [Interval(Real, 0, None, closed="left")],
        "l1_ratio": [_L1_RATIO],
        "warm_start": ["boolean"],
    }
    __metadata_request__fit = {"check_input": UNUSED}

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        precompute: Any = False,
        max_iter: int = 1000,
        copy_X: bool = True,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        n_jobs: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.precompute = precompute
        self.max_iter = max_iter
        self.copy_X = copy_X
        self.tol = tol
        self.warm_start = warm_start
        self.positive = positive
        self.random_state = random_state
        self.selection = selection
        self.n_jobs = n_jobs

    @fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        """Fit to y, (n_rows,) or (n_rows, n_targets). The input is always checked."""
        design, y_ndim = regression_design(self, X, y, sample_weight)
        starts = np.zeros((design.n_targets, design.n_columns))
        if self.warm_start and hasattr(self, "coef_"):
            if np.atleast_2d(self.coef_).shape != starts.shape:
                raise ValueError("warm_start needs as many features and targets as the last fit.")
            starts[:] = self.coef_
        options = {"positive": self.positive, "tol": self.tol, "max_iter": self.max_iter}
        with naming_bad_values(design.stored_X, design.given_weights):
            paths = [
                solve_path(design, [self.alpha], self.l1_ratio, target=k, start=start, **options)
                for k, start in enumerate(starts)
            ]
        coef, gaps, n_iter, converged = map(np.concatenate, zip(*paths, strict=True))
        if not converged.all():
            warn_unconverged(self, f"The duality gap is {gaps.max():.3g}. Raise max_iter or alpha.")
        store_solution(self, design, coef, y_ndim)
        self.dual_gap_ = gaps if len(gaps) > 1 else gaps[0]
        self.n_iter_ = n_iter.tolist() if len(gaps) > 1 else int(n_iter[0])
        return self

    @property
    def sparse_coef_(self) -> Any:
        """`coef_` as a CSR matrix."""
        return configured_sparse_type(scipy.sparse.csr_array(np.atleast_2d(self.coef_)))


class Lasso(ElasticNet):
    """Minimise mean((y - X w - b)**2) / 2 + alpha |w|: an `ElasticNet` with `l1_ratio=1`."""

    _ensemble_path = "fastml.ensemble._paths.linear:LinearPath"
    _parameter_constraints: dict = {
        name: rule for name, rule in ElasticNet._parameter_constraints.items() if name != "l1_ratio"
    }

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        precompute: Any = False,
        copy_X: bool = True,
        max_iter: int = 1000,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(
            alpha,
            l1_ratio=1.0,
            fit_intercept=fit_intercept,
            precompute=precompute,
            max_iter=max_iter,
            copy_X=copy_X,
            tol=tol,
            warm_start=warm_start,
            positive=positive,
            random_state=random_state,
            selection=selection,
            n_jobs=n_jobs,
        )


@validate_params(
    {**SHARED_CONSTRAINTS, **GRID_CONSTRAINTS, "l1_ratio": [_L1_RATIO]},
    prefer_skip_nested_validation=True,
)
def enet_path(
    X: Any,
    y: Any,
    *,
    l1_ratio: float = 0.5,
    eps: float = 1e-3,
    alphas: Any = 100,
    precompute: Any = "auto",
    Xy: Any = None,
    copy_X: bool = True,
    coef_init: Any = None,
    verbose: int = False,
    return_n_iter: bool = False,
    positive: bool = False,
    check_input: bool = True,
    sample_weight: Any = None,
    tol: float = 1e-4,
    max_iter: int = 1000,
    random_state: Any = None,
    selection: str = "cyclic",
    n_jobs: int | None = None,
) -> tuple:
    """Fit an `ElasticNet` without an intercept at each of a falling sequence of penalties.

    `alphas` lists them, or counts them from the least that zeroes every coefficient down to `eps`
    times that. With y of shape (n_rows, n_targets) the L1 term sums the lengths of the features'
    coefficient vectors, so all targets use the same features. `coef_init` is the first start.
    `precompute`, `Xy`, `copy_X`, `check_input`, `selection` and `random_state` have no effect.

    Returns alphas (n_alphas,), coefficients (n_features, n_alphas) or (n_targets, n_features,
    n_alphas), duality gaps (n_alphas,) and, if `return_n_iter`, a list of the sweeps made.
    """
    X = as_matrix(X, sparse=True, check_finite=False)
    y = regression_target(y, X.shape[0], multi_output=True)
    if y.ndim == 2 and positive:
        raise ValueError("positive=True needs a y of one dimension.")
    design = Design(X, y.reshape(len(y), -1), row_weights(sample_weight, len(y)), False, n_jobs)
    options: dict = {"solver": multitask_path} if y.ndim == 2 else {"positive": positive}
    with naming_bad_values(X, design.given_weights):
        grid = alpha_grid(design, alphas, l1_ratio, eps, positive)
        with progress(verbose, len(grid), "alpha") as advance:
            options.update(start=coef_init, tol=tol, max_iter=max_iter, advance=advance)
            path = solve_path(design, grid, l1_ratio, **options)
    if not path.converged.all():
        warn_unconverged("The path", "Raise max_iter, or leave out the smallest alphas.")
    result = grid, np.moveaxis(path.coef, 0, -1).astype(X.dtype, copy=False), path.gaps
    return (*result, path.n_iter.tolist()) if return_n_iter else result


def lasso_path(X: Any, y: Any, **options: Any) -> tuple:
    """Return `enet_path` with `l1_ratio=1`; it takes the other keywords of that function."""
    return enet_path(X, y, l1_ratio=1.0, **options)


ElasticNet.path = staticmethod(enet_path)
Lasso.path = staticmethod(lasso_path)
