"""Ridge with its penalty chosen by closed-form leave-one-out, or by folds."""

from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin
from sklearn.metrics import get_scorer, get_scorer_names

from fastml._base import RegressorMixin
from fastml._sklearn import Interval, StrOptions, fit_context
from fastml.linear_model._base import LinearRegressor, warn_unconverged
from fastml.linear_model._folds import FoldsMixin, Splits, held_out_score
from fastml.linear_model._inputs import naming_bad_values
from fastml.linear_model._least_squares import Ridge, regression_design, store_solution
from fastml_kernels.descent.design import Design, split_design
from fastml_kernels.descent.ridge import is_direct, leave_one_out, ridge_path, solve_ridge
from fastml_kernels.descent.spectrum import find_spectrum
from fastml_kernels.runtime import serial_blas


class _Given(RegressorMixin, BaseEstimator):
    """Hands a scorer the predictions that it is given in place of X."""

    def predict(self, X: np.ndarray) -> np.ndarray:
        return X


def _r_squared(test: Design, coef: np.ndarray, intercepts: np.ndarray) -> np.ndarray:
    """Return R2, averaged over the targets, of models of shape (alphas, targets, ...)."""
    scores = []
    for target in range(coef.shape[1]):
        y, weights = test.Y[test.present, target], test.weights[test.present]
        spread = weights @ (y - np.average(y, weights=weights)) ** 2
        errors = test.squared_errors(coef[:, target], intercepts[:, target], target)
        scores.append(1 - errors / spread if spread else errors == 0)
    return np.mean(scores, axis=0)


class RidgeCV(FoldsMixin, MultiOutputMixin, LinearRegressor):
    """`Ridge` at the best of several penalties.

    Parameters
    ----------
    alphas : (n_alphas,)
    fit_intercept : bool
    scoring : str, callable or None
        None means minus the mean squared error for leave-one-out, and R2 for folds.
    cv : int, splitter, iterable of splits or None
        None leaves each row out in turn, with all of its weight, at the cost of about two fits.
    gcv_mode : str or None
        Has no effect: the route follows from the shape and condition of X.
    store_cv_results, alpha_per_target : bool
        For leave-one-out only: keep `cv_results_`; choose a penalty for each target.
    n_jobs : int or None
        Threads; None for all.

    Attributes
    ----------
    coef_, intercept_
        As in `Ridge`.
    alpha_, best_score_ : float or (n_targets,)
    cv_results_ : (n_rows, n_alphas) or (n_rows, n_targets, n_alphas)
        Weighted squared errors or, with `scoring`, predictions.
    """

    _parameter_constraints: dict = {
        "alphas": ["array-like", Interval(Real, 0, None, closed="neither")],
        "fit_intercept": ["boolean"],
        "scoring": [StrOptions(set(get_scorer_names())), callable, None],
        "cv": ["cv_object"],
        "gcv_mode": [StrOptions({"auto", "svd", "eigen"}), None],
        "store_cv_results": ["boolean"],
        "alpha_per_target": ["boolean"],
        "n_jobs": [Integral, None],
    }

    def __init__(
        self,
        alphas: Any = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        scoring: Any = None,
        cv: Any = None,
        gcv_mode: str | None = None,
        store_cv_results: bool = False,
        alpha_per_target: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.scoring = scoring
        self.cv = cv
        self.gcv_mode = gcv_mode
        self.store_cv_results = store_cv_results
        self.alpha_per_target = alpha_per_target
        self.n_jobs = n_jobs

    @fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Fit to y, (n_rows,) or (n_rows, n_targets). `params` go to the splitter and scorer."""
        alphas = np.array(self.alphas, np.float64).ravel()
        allowed = (alphas > 0 if self.cv is None else alphas >= 0) & (alphas < np.inf)
        if not (len(alphas) and allowed.all()):
            raise ValueError(f"alphas must be finite and positive, or zero with cv; got {alphas}.")
        if self.cv is not None and (self.store_cv_results or self.alpha_per_target):
            raise ValueError("store_cv_results and alpha_per_target need cv=None.")
        design, y_ndim = regression_design(self, X, y, sample_weight)
        y = design.Y if y_ndim == 2 else design.Y[:, 0]
        split_params, score_params = self._route(design.given_weights, params)
        with naming_bad_values(design.stored_X, design.given_weights), serial_blas():
            if self.cv is None:
                spectrum = find_spectrum(design, alphas.min())
                scores = self._score_rows(design, spectrum, y, alphas, score_params)
            else:
                splits = self._splits(design.X, y, design.given_weights, split_params)
                scores = self._score_folds(design, splits, y, alphas, score_params)
            best = np.nan_to_num(scores, nan=-np.inf).argmax(axis=-1)
            if self.cv is None:
                coef = spectrum.coefficients(design, alphas[best])
            else:
                coef = solve_ridge(design, alphas[best]).coef
        self.alpha_, self.best_score_ = alphas[best], np.fmax.reduce(scores, axis=-1)
        store_solution(self, design, coef, y_ndim)
        return self

    def _score_rows(
        self, design: Design, spectrum: Any, y: np.ndarray, alphas: np.ndarray, params: dict
    ) -> np.ndarray:
        """Return the leave-one-out scores, (alphas,) or (targets, alphas)."""
        if design.n_present < 2:
            raise ValueError("Leave-one-out needs at least 2 rows, got 1 sample.")
        keep = self.store_cv_results or self.scoring is not None
        sums, errors = leave_one_out(design, spectrum, alphas, keep)
        separately = self.alpha_per_target and len(sums) > 1
        results: Any = None
        if self.scoring is None:
            scores = -(sums if separately else sums.mean(axis=0)) / design.n_present
            results = design.weights[:, None, None] * errors**2 if keep else None
        else:
            results, scorer = design.Y[:, :, None] - errors, get_scorer(self.scoring)
            scores = np.empty(sums.shape if separately else len(alphas))
            for place in np.ndindex(scores.shape):
                truth = y[:, place[0]] if separately else y
                predictions = results[..., *place].reshape(truth.shape)
                scores[place] = scorer(_Given(), predictions, truth, **params)
        if self.store_cv_results:
            self.cv_results_ = results.reshape(*y.shape, -1).astype(design.dtype, copy=False)
        return scores

    def _score_folds(
        self, design: Design, splits: Splits, y: np.ndarray, alphas: np.ndarray, params: dict
    ) -> np.ndarray:
        is_tall = is_direct(design) and design.n_columns < design.n_present // 2
        scores, model = [], Ridge(n_jobs=self.n_jobs)
        for (train, test), (_, rows) in zip(
            split_design(design, splits, is_tall), splits, strict=True
        ):
            coef, converged = ridge_path(train, alphas)
            if not converged:
                warn_unconverged(self, "Leave out the smallest alphas.")
            if self.scoring is None:
                scores.append(_r_squared(test, coef, train.intercepts(coef)))
                continue
            score = held_out_score(get_scorer(self.scoring), model, design.X, y, rows, params)
            scores.append(np.empty(len(alphas)))
            for k, alpha in enumerate(alphas):
                model.alpha, model.n_features_in_ = alpha, design.n_columns
                store_solution(model, train, coef[k], y.ndim)
                scores[-1][k] = score()
        return np.mean(scores, axis=0)
