"""The lasso and the elastic net with their penalty chosen by cross-validation."""

import itertools
import threading
from numbers import Real
from typing import Any, Self

import numpy as np

from fastml._progress import progress
from fastml._sklearn import Interval, fit_context
from fastml.linear_model._base import LinearRegressor, warn_unconverged
from fastml.linear_model._elastic_net import (
    GRID_CONSTRAINTS,
    SHARED_CONSTRAINTS,
    alpha_grid,
    enet_path,
    lasso_path,
    solve_path,
)
from fastml.linear_model._folds import FoldsMixin
from fastml.linear_model._inputs import naming_bad_values
from fastml.linear_model._least_squares import regression_design, store_solution
from fastml_kernels.descent.design import map_in_order, split_design
from fastml_kernels.descent.lasso import prefers_gram


def checked_ratios(l1_ratios: Any) -> np.ndarray:
    """Return one or several L1 ratios as a vector."""
    ratios = np.array(l1_ratios, np.float64).ravel()
    if not (len(ratios) and ((ratios >= 0) & (ratios <= 1)).all()):
        raise ValueError(f"Each l1_ratio must be between 0 and 1, got {l1_ratios}.")
    return ratios


class _PathCV(FoldsMixin, LinearRegressor):
    _parameter_constraints: dict = {**SHARED_CONSTRAINTS, **GRID_CONSTRAINTS, "cv": ["cv_object"]}
    l1_ratio: Any = 1.0

    def __init__(
        self,
        *,
        eps: float = 1e-3,
        alphas: Any = 100,
        fit_intercept: bool = True,
        precompute: Any = "auto",
        max_iter: int = 1000,
        tol: float = 1e-4,
        copy_X: bool = True,
        cv: Any = None,
        verbose: int = False,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
    ) -> None:
        self.eps = eps
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.precompute = precompute
        self.max_iter = max_iter
        self.tol = tol
        self.copy_X = copy_X
        self.cv = cv
        self.verbose = verbose
        self.n_jobs = n_jobs
        self.positive = positive
        self.random_state = random_state
        self.selection = selection

    @fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Fit a path on each fold, then all rows at the best point. `params` go to the splitter."""
        ratios = checked_ratios(self.l1_ratio)
        design, _ = regression_design(self, X, y, sample_weight)
        weights, is_count = design.given_weights, np.ndim(self.alphas) == 0
        splits = self._splits(design.X, design.Y[:, 0], weights, self._route(weights, params)[0])
        n_alphas = self.alphas if is_count else len(self.alphas)
        options = {"positive": self.positive, "tol": self.tol, "max_iter": self.max_iter}

        abandoned = threading.Event()

        def stop_if_abandoned(_: int) -> None:
            if abandoned.is_set():
                raise InterruptedError

        def validate(job: Any) -> Any:
            (ratio, grid), (train, test) = job
            path = solve_path(train, grid, ratio, advance=stop_if_abandoned, **options)
            errors = test.squared_errors(path.coef, train.intercepts(path.coef[:, None])[:, 0], 0)
            return (
                errors / test.mass,
                path.converged.all(),
                path.coef if job[1] is folds[0] else None,
            )

        with naming_bad_values(design.X, weights):
            folds = split_design(design, splits, prefers_gram(design, n_alphas))
            grids = [alpha_grid(design, self.alphas, r, self.eps, self.positive) for r in ratios]
            jobs, found = list(itertools.product(zip(ratios, grids, strict=True), folds)), []
            work = n_alphas * design.n_columns * min(design.n_columns, len(design.Y)) * len(jobs)
            with progress(self.verbose, len(jobs), "path") as advance:
                for result in map_in_order(validate, jobs, self.n_jobs, work, abandoned):
                    found.append(result)
                    advance(1)
            errors, converged, starts = zip(*found, strict=True)
            mse = np.reshape(errors, (len(ratios), len(folds), -1)).transpose(0, 2, 1)
            r, a = np.unravel_index(mse.mean(axis=2).argmin(), mse.shape[:2])
            start = starts[r * len(folds)][a]
            path = solve_path(design, [grids[r][a]], ratios[r], start=start, **options)
        if not (all(converged) and path.converged[0]):
            warn_unconverged(self, "Raise max_iter, or leave out the smallest alphas.")
        self.alpha_, self.mse_path_ = grids[r][a], np.squeeze(mse)
        self.alphas_ = np.array(grids) if is_count and len(ratios) > 1 else grids[0]
        if "l1_ratio" in vars(self):
            self.l1_ratio_ = ratios[r]
        self.dual_gap_, self.n_iter_ = path.gaps[0], int(path.n_iter[0])
        store_solution(self, design, path.coef, 1)
        return self


class LassoCV(_PathCV):
    """An `ElasticNetCV` with `l1_ratio=1`; it has the other parameters and attributes."""

    path = staticmethod(lasso_path)


class ElasticNetCV(_PathCV):
    """`ElasticNet` at the penalty with the least mean squared error on held-out rows.

    Parameters
    ----------
    l1_ratio : float or (n_ratios,)
    eps, alphas
        As in `enet_path`.
    cv : int, splitter, iterable of splits or None
        None means five folds.
    verbose : int
        Show a progress bar.
    fit_intercept, max_iter, tol, positive, n_jobs, precompute, copy_X, selection, random_state
        As in `ElasticNet`.

    Attributes
    ----------
    alpha_, l1_ratio_ : float
    alphas_ : (n_alphas,) or, for several ratios and counted alphas, (n_ratios, n_alphas)
    mse_path_ : (n_ratios, n_alphas, n_folds), without the axes of length one
    coef_, intercept_, dual_gap_, n_iter_
        Of the final fit.
    """

    _parameter_constraints: dict = {
        **_PathCV._parameter_constraints,
        "l1_ratio": [Interval(Real, 0, 1, closed="both"), "array-like"],
    }
    path = staticmethod(enet_path)

    def __init__(
        self,
        *,
        l1_ratio: Any = 0.5,
        eps: float = 1e-3,
        alphas: Any = 100,
        fit_intercept: bool = True,
        precompute: Any = "auto",
        max_iter: int = 1000,
        tol: float = 1e-4,
        cv: Any = None,
        copy_X: bool = True,
        verbose: int = 0,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
    ) -> None:
        super().__init__(
            eps=eps,
            alphas=alphas,
            fit_intercept=fit_intercept,
            precompute=precompute,
            max_iter=max_iter,
            tol=tol,
            copy_X=copy_X,
            cv=cv,
            verbose=verbose,
            n_jobs=n_jobs,
            positive=positive,
            random_state=random_state,
            selection=selection,
        )
        self.l1_ratio = l1_ratio
