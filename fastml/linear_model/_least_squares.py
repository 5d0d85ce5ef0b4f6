"""Ordinary least squares and ridge, for regression and for classes."""

from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.base import MultiOutputMixin
from sklearn.utils.class_weight import compute_sample_weight

from fastml._sklearn import Interval, StrOptions, fit_context
from fastml._targets import class_target, label_array, regression_target
from fastml._validation import row_weights
from fastml.linear_model._base import (
    LinearClassifier,
    LinearModel,
    LinearRegressor,
    warn_unconverged,
)
from fastml.linear_model._inputs import class_row_weights, fit_table, naming_bad_values
from fastml_kernels.descent.design import Design
from fastml_kernels.descent.ridge import RidgeFit, solve_ridge


def regression_design(estimator: Any, X: Any, y: Any, sample_weight: Any) -> tuple[Design, int]:
    """Check the arguments of a regressor's `fit`; return the problem and the dimension of y."""
    X = fit_table(estimator, X, stored=True)
    is_numeric = isinstance(y, np.ndarray) and y.dtype.kind in "biuf"  # blocks of it are converted
    check = label_array if is_numeric else regression_target
    y = check(y, X.shape[0], multi_output=isinstance(estimator, MultiOutputMixin))
    weights = row_weights(sample_weight, len(y))
    design = Design(X, y.reshape(len(y), -1), weights, estimator.fit_intercept, estimator.n_jobs)
    return design, y.ndim


def store_solution(estimator: Any, design: Design, coef: np.ndarray, y_ndim: int) -> None:
    """Set `coef_`, flat for a single target, and `intercept_`, in the dtype of X."""
    coef = np.ascontiguousarray(coef, design.dtype)
    intercept = design.intercepts(coef).astype(coef.dtype)
    estimator.coef_ = coef[0] if len(coef) == 1 else coef
    estimator.intercept_ = (intercept if y_ndim == 2 else intercept[0]) if design.intercept else 0.0


class LinearRegression(MultiOutputMixin, LinearRegressor):
    """Least squares. Among equally good coefficients it returns those of least norm.

    Parameters
    ----------
    fit_intercept : bool
    copy_X : bool
        Has no effect: X is never changed.
    tol : float
        The relative residual at which the iterative solver of a large sparse X stops.
    n_jobs : int or None
        Threads; None for all.
    positive : bool
        Keep every coefficient at zero or above.

    Attributes
    ----------
    coef_ : (n_features,) or (n_targets, n_features)
    intercept_ : float or (n_targets,)
    rank_, singular_ : int and (min(n_rows, n_features),)
        Of the centred X, if it is dense and `positive` is off.
    """

    _ensemble_path = "fastml.ensemble._paths.linear:LinearPath"
    _parameter_constraints: dict = {
        "fit_intercept": ["boolean"],
        "copy_X": ["boolean"],
        "tol": [Interval(Real, 0, None, closed="left")],
        "n_jobs": [Integral, None],
        "positive": ["boolean"],
    }

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        tol: float = 1e-6,
        n_jobs: int | None = None,
        positive: bool = False,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.tol = tol
        self.n_jobs = n_jobs
        self.positive = positive

    @fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit X, (n_rows, n_features), to y, (n_rows,) or (n_rows, n_targets)."""
        design, y_ndim = regression_design(self, X, y, sample_weight)
        with naming_bad_values(design.stored_X, design.given_weights):
            fit = solve_ridge(design, 0.0, self.tol, positive=self.positive)
        if not fit.converged:
            warn_unconverged(self, "Raise tol, or use Ridge.")
        store_solution(self, design, fit.coef, y_ndim)
        if y_ndim == 2:
            self.coef_ = np.atleast_2d(self.coef_)
        if fit.singular is not None:
            self.rank_ = fit.rank
            self.singular_: np.ndarray = fit.singular.astype(design.dtype)
        return self


class _BaseRidge(LinearModel):
    _parameter_constraints: dict = {
        **LinearRegression._parameter_constraints,
        "alpha": [Interval(Real, 0, None, closed="left"), "array-like"],
        "max_iter": [Interval(Integral, 1, None, closed="left"), None],
        "solver": [
            StrOptions({"auto", "cholesky", "lbfgs", "lsqr", "sag", "saga", "sparse_cg", "svd"})
        ],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        solver: str = "auto",
        positive: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.max_iter = max_iter
        self.tol = tol
        self.solver = solver
        self.positive = positive
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _solve(self, design: Design, y_ndim: int) -> Self:
        alphas, n_targets = np.ravel(self.alpha), design.n_targets
        if len(alphas) not in (1, n_targets):
            raise ValueError(f"alpha has {len(alphas)} values, but there are {n_targets} targets.")
        with naming_bad_values(design.stored_X, design.given_weights):
            fit: RidgeFit = solve_ridge(design, alphas, self.tol, self.max_iter, self.positive)
        if not fit.converged:
            warn_unconverged(self)
        store_solution(self, design, fit.coef, y_ndim)
        self.n_iter_ = np.ones(n_targets, int) if fit.n_iter is None else fit.n_iter
        self.solver_ = fit.route
        return self


class Ridge(MultiOutputMixin, LinearRegressor, _BaseRidge):
    """Minimise sum(weight * (y - X w - b)**2) + alpha |w|**2.

    Parameters
    ----------
    alpha : float or (n_targets,)
    fit_intercept, positive, n_jobs
        As in `LinearRegression`.
    max_iter, tol
        Bound the iterative solvers, which serve `positive` and a large sparse X.
    solver, copy_X, random_state
        Have no effect: the route follows from the shape and condition of X.

    Attributes
    ----------
    coef_ : (n_features,) or (n_targets, n_features)
    intercept_ : float or (n_targets,)
    n_iter_ : (n_targets,), ones for a direct solution
    solver_ : "cholesky", "svd", "sparse_cg" or "coordinate_descent"
    """

    _ensemble_path = "fastml.ensemble._paths.linear:LinearPath"

    @fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit X, (n_rows, n_features), to y, (n_rows,) or (n_rows, n_targets)."""
        return self._solve(*regression_design(self, X, y, sample_weight))


class RidgeClassifier(LinearClassifier, _BaseRidge):
    """`Ridge` on targets of 1 for a row's class and -1 for the others.

    It takes the parameters of `Ridge`, and `class_weight`: None, "balanced" or a dict by label.
    It has the attributes of `Ridge`, and `classes_`.
    """

    _ensemble_path = "fastml.ensemble._paths.linear:LinearPath"
    _parameter_constraints: dict = {
        **_BaseRidge._parameter_constraints,
        "class_weight": [dict, StrOptions({"balanced"}), None],
    }

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        class_weight: Any = None,
        solver: str = "auto",
        positive: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(
            alpha,
            fit_intercept=fit_intercept,
            copy_X=copy_X,
            max_iter=max_iter,
            tol=tol,
            solver=solver,
            positive=positive,
            random_state=random_state,
            n_jobs=n_jobs,
        )
        self.class_weight = class_weight

    @fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to labels, (n_rows,), or to indicators of several labels, (n_rows, n_labels)."""
        X = fit_table(self, X, stored=True)
        y = y.toarray() if scipy.sparse.issparse(y) else y
        y = label_array(y, X.shape[0], multi_output=True)
        self._label_dtype = y.dtype.str if y.ndim == 2 and y.shape[1] > 1 else None
        if self._label_dtype:
            if not np.isin(y, (0, 1)).all():
                raise ValueError("A y with several columns must hold only the labels 0 and 1.")
            self.classes_, is_member = np.arange(y.shape[1]), y == 1
            weights = row_weights(sample_weight, len(y))
            if self.class_weight is not None:
                factors = compute_sample_weight(self.class_weight, y)
                weights = factors if weights is None else factors * weights
        else:
            self.classes_, codes = class_target(y, len(y))
            n_classes = len(self.classes_)
            is_member = codes[:, None] == (np.arange(n_classes) if n_classes > 2 else 1)
            weights = class_row_weights(self.class_weight, self.classes_, codes, sample_weight)
        signs = np.where(is_member, 1.0, -1.0)
        return self._solve(Design(X, signs, weights, self.fit_intercept, self.n_jobs), 2)

    def predict(self, X: Any) -> np.ndarray:
        """Return the best label of each row, or indicators if the fit was to indicators."""
        dtype = self.__dict__.get("_label_dtype")
        return (self.decision_function(X) > 0).astype(dtype) if dtype else super().predict(X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
