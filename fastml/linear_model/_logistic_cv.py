"""Logistic regression with its penalty chosen by cross-validation."""

from collections.abc import Callable
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.metrics import get_scorer, get_scorer_names

from fastml._progress import progress
from fastml._sklearn import Interval, StrOptions, fit_context
from fastml._targets import class_target
from fastml._validation import row_weights
from fastml.linear_model._elastic_net_cv import checked_ratios
from fastml.linear_model._folds import FoldsMixin, held_out_score, knowing_classes
from fastml.linear_model._inputs import (
    class_row_weights,
    fit_table,
    naming_bad_values,
    require_two_classes,
)
from fastml.linear_model._logistic import BaseLogistic, LogisticRegression
from fastml_kernels.descent.objective import mean_loss_function
from fastml_kernels.descent.solvers import minimize, solve_folds


class LogisticRegressionCV(FoldsMixin, BaseLogistic):
    """`LogisticRegression` at the penalty that scores best on held-out rows.

    Parameters
    ----------
    Cs : int or (n_Cs,)
        The values of C, or how many to spread evenly in the logarithm from 1e-4 to 1e4.
    l1_ratios : (n_ratios,)
    cv : int, splitter, iterable of splits or None
        None means five stratified folds.
    scoring : str, callable or None
        Used for the choice and by `score`. None means accuracy.
    refit : bool
        Fit all rows at the best penalty; otherwise average the best model of each fold.
    use_legacy_attributes : bool
        Give the attributes the shapes that they had before scikit-learn 1.10.
    fit_intercept, dual, penalty, solver, tol, max_iter, class_weight, n_jobs, verbose, \
intercept_scaling, random_state
        As in `LogisticRegression`.

    Attributes
    ----------
    classes_, coef_, intercept_
        As in `LogisticRegression`.
    Cs_, l1_ratios_ : (n_Cs,) and (n_ratios,)
    C_, l1_ratio_ : float
    scores_, n_iter_ : (n_folds, n_ratios, n_Cs)
    coefs_paths_ : (n_folds, n_ratios, n_Cs, len(coef_), n_features + fit_intercept)
    """

    _parameter_constraints: dict = {
        **BaseLogistic._parameter_constraints,
        "Cs": [Interval(Integral, 1, None, closed="left"), "array-like"],
        "l1_ratios": ["array-like", None],
        "cv": ["cv_object"],
        "scoring": [StrOptions(set(get_scorer_names())), callable, None],
        "refit": ["boolean"],
        "use_legacy_attributes": ["boolean"],
    }

    def __init__(
        self,
        *,
        Cs: Any = 10,
        l1_ratios: Any = (0.0,),
        fit_intercept: bool = True,
        cv: Any = None,
        dual: bool = False,
        penalty: str = "deprecated",
        scoring: Any = "neg_log_loss",
        solver: str = "lbfgs",
        tol: float = 1e-4,
        max_iter: int = 100,
        class_weight: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        refit: bool = True,
        intercept_scaling: float = 1.0,
        random_state: Any = None,
        use_legacy_attributes: bool = False,
    ) -> None:
        self.Cs = Cs
        self.l1_ratios = l1_ratios
        self.fit_intercept = fit_intercept
        self.cv = cv
        self.dual = dual
        self.penalty = penalty
        self.scoring = scoring
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.class_weight = class_weight
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.refit = refit
        self.intercept_scaling = intercept_scaling
        self.random_state = random_state
        self.use_legacy_attributes = use_legacy_attributes

    @fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Fit X to labels, (n_rows,). `params` go to the splitter and the scorer."""
        ratios = checked_ratios(self._ratio(self.l1_ratios))
        Cs = np.logspace(-4, 4, self.Cs) if np.ndim(self.Cs) == 0 else np.array(self.Cs, np.float64)
        if Cs.ndim != 1 or not (len(Cs) and (Cs > 0).all()):
            raise ValueError(f"Cs must be a count or a list of positive values, got {self.Cs}.")
        X = fit_table(self, X)
        classes, codes = class_target(y, X.shape[0])
        require_two_classes(classes)
        given = row_weights(sample_weight, len(codes))
        weights = class_row_weights(self.class_weight, classes, codes, given)
        split_params, score_params = self._route(given, params)
        splits = self._splits(X, classes[codes] if split_params else codes, given, split_params)
        solvers, found, order = [], [], np.argsort(Cs, kind="stable")
        with (
            naming_bad_values(X, weights),
            progress(self.verbose, len(ratios) * len(Cs) * len(splits), "fit") as advance,
        ):
            for ratio in ratios:
                data = X, codes, weights
                solvers.append(
                    self._solver_at(data, len(classes), Cs.min(), ratio, n_jobs=self.n_jobs)
                )
                objective = solvers[-1].objective
                penalties = [
                    self._penalty(objective.rows, len(classes), C, ratio) for C in Cs[order]
                ]
                trains = [train for train, _ in splits]
                found.append(solve_folds(solvers[-1], trains, penalties, advance))
            # From (ratios, folds, rising Cs, ...) to (folds, ratios, Cs, ...).
            points, n_iter, statuses = (
                np.stack(part, axis=1)[:, :, np.argsort(order)] for part in zip(*found, strict=True)
            )
            scores = np.empty(n_iter.shape)
            for fold, (_, test) in enumerate(splits):
                score = self._fold_scorer(objective, (X, classes, codes), test, score_params)
                for r, c in np.ndindex(scores.shape[1:]):
                    scores[fold, r, c] = score(points[fold, r, c], Cs[c], ratios[r])
            r, c = self._best(scores)
            point, status = points[np.arange(len(splits)), r, c].mean(axis=0), statuses.max()
            if self.refit:
                penalty = self._penalty(objective.rows, len(classes), Cs[c], ratios[r])
                point, _, last = minimize(solvers[r]._replace(penalty=penalty), point)
                status = max(status, last)
        self._report(status)
        self.classes_, self.Cs_, self.l1_ratios_ = classes, Cs, ratios
        self.C_, self.l1_ratio_ = float(np.mean(Cs[c])), float(np.mean(ratios[r]))
        self.scores_, self.n_iter_ = scores, n_iter
        each = points.reshape(-1, *point.shape)
        pairs = (self._coefficients(objective.rows, p, np.float64) for p in each)
        paths = np.array([np.column_stack(pair[: 1 + self.fit_intercept]) for pair in pairs])
        self.coefs_paths_ = paths.reshape(*scores.shape, *paths.shape[1:])
        self.coef_, self.intercept_ = self._coefficients(objective.rows, point, X.dtype)
        if self.use_legacy_attributes:
            self._reshape_as_legacy()
        return self

    def _fold_scorer(self, objective: Any, data: Any, test: np.ndarray, params: dict) -> Callable:
        """Return a function of (point, C, l1_ratio) that scores a fit on the rows `test`."""
        X, classes, codes = data
        if self.scoring == "neg_log_loss":
            loss = mean_loss_function(objective, test, params.get("sample_weight"), self.n_jobs)
            return lambda point, C, ratio: -loss(point)
        model = LogisticRegression(n_jobs=self.n_jobs)
        model.classes_, model.n_features_in_ = classes, X.shape[1]
        scorer = knowing_classes(get_scorer(self.scoring or "accuracy"), classes)
        score = held_out_score(scorer, model, X, classes[codes], test, params)

        def score_point(point: np.ndarray, C: float, ratio: float) -> float:
            model.C, model.l1_ratio = C, ratio
            model.coef_, model.intercept_ = self._coefficients(objective.rows, point, np.float64)
            return score()

        return score_point

    def _best(self, scores: np.ndarray) -> tuple[Any, Any]:
        """Return the places of the best ratio and C: overall or, without `refit`, in each fold."""
        by_C = np.nan_to_num(scores, nan=-1e300).transpose(0, 2, 1).reshape(len(scores), -1)
        best = by_C.sum(axis=0).argmax() if self.refit else by_C.argmax(axis=1)
        return best % scores.shape[1], best // scores.shape[1]

    def _reshape_as_legacy(self) -> None:
        state, labels = self.__dict__, self.classes_[-len(self.coef_) :]
        ratios = 0 if self.l1_ratios is None else slice(None)
        paths = self.coefs_paths_.transpose(3, 0, 2, 1, 4)[:, :, :, ratios]
        state.update(
            coefs_paths_=dict(zip(labels, paths, strict=True)),
            scores_=dict.fromkeys(labels, self.scores_.transpose(0, 2, 1)[..., ratios]),
            n_iter_=self.n_iter_.transpose(0, 2, 1)[None, ..., ratios],
            C_=np.full(len(labels), self.C_),
            l1_ratio_=np.full(len(labels), self.l1_ratio_),
        )

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the measure `scoring` on the given rows."""
        weighted = {} if sample_weight is None else {"sample_weight": sample_weight}
        return float(get_scorer(self.scoring or "accuracy")(self, X, y, **weighted))
