"""Logistic regression, binary and multinomial."""

import functools
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.callback import CallbackSupportMixin

from fastml._progress import progress
from fastml._sklearn import Hidden, Interval, StrOptions, fit_context
from fastml._targets import class_target
from fastml.linear_model._base import LinearClassifier, SparseCoefMixin, dense, warn_unconverged
from fastml.linear_model._inputs import (
    class_row_weights,
    fit_table,
    naming_bad_values,
    narrow_class_target,
    require_two_classes,
)
from fastml_kernels.descent.losses import LogLoss
from fastml_kernels.descent.newton import CONVERGED, EXHAUSTED, NewtonSolver
from fastml_kernels.descent.objective import MULTINOMIAL
from fastml_kernels.descent.penalties import Penalty, make_penalty
from fastml_kernels.descent.points import centered_rows, from_point, to_point
from fastml_kernels.descent.solvers import make_solver, minimize
from fastml_kernels.descent.streaming import block_terms, minimize_in_passes, sample_rows
from fastml_kernels.stats.decisions import LOG_PROBABILITIES, PROBABILITIES
from fastml_kernels.stats.rows import Rows, make_rows

_RATIOS = {"l1": 1.0, "l2": 0.0}
_MOST_LOADED = 2**23  # values of a memory map that are treated as an array in memory


class BaseLogistic(SparseCoefMixin, LinearClassifier):
    """The problem that the parameters describe, and the probabilities of a fitted model."""

    _parameter_constraints: dict = {
        "penalty": [StrOptions({"l1", "l2", "elasticnet"}), Hidden(StrOptions({"deprecated"}))],
        "dual": ["boolean"],
        "tol": [Interval(Real, 0, None, closed="left")],
        "fit_intercept": ["boolean"],
        "intercept_scaling": [Interval(Real, 0, None, closed="neither")],
        "class_weight": [dict, StrOptions({"balanced"}), None],
        "random_state": ["random_state"],
        "solver": [
            StrOptions({"lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", "saga"})
        ],
        "max_iter": [Interval(Integral, 0, None, closed="left")],
        "verbose": ["verbose"],
        "n_jobs": [Integral, None],
    }
    fit_intercept: bool
    intercept_scaling: float
    max_iter: int
    penalty: str | None
    solver: str
    tol: float

    @property
    def _penalises_intercept(self) -> bool:
        return self.fit_intercept and self.solver == "liblinear"

    def _ratio(self, l1_ratio: Any) -> Any:
        """Return the share of L1 that `penalty`, if it is given, leaves of `l1_ratio`."""
        if self.penalty == "elasticnet" and l1_ratio is None:
            raise ValueError("l1_ratio must be specified when penalty is 'elasticnet'.")
        return _RATIOS.get(str(self.penalty), 0.0 if l1_ratio is None else l1_ratio)

    def _penalty(self, rows: Rows, n_classes: int, C: Any, l1_ratio: float) -> Penalty:
        strengths = l1_ratio / C, (1 - l1_ratio) / C
        n_outputs = n_classes if n_classes > 2 else 1
        return make_penalty(rows, *strengths, n_outputs, on_bias=self._penalises_intercept)

    def _solver_at(
        self, data: tuple[Any, Any, Any], n_classes: int, C: float, ratio: float, **options: Any
    ) -> NewtonSolver:
        X, codes, weights = data
        if n_classes > 2 and self.solver == "liblinear":
            raise ValueError("The 'liblinear' solver does not support multiclass classification.")
        if self._penalises_intercept:
            rows = make_rows(X, bias=self.intercept_scaling)
        else:
            rows = centered_rows(X, weights, self.fit_intercept)
        loss = MULTINOMIAL if n_classes > 2 else LogLoss()
        penalty = self._penalty(rows, n_classes, C, ratio)
        options.update(tol=self.tol, max_iter=self.max_iter)
        return make_solver(rows, loss, codes, penalty, weights, **options)

    def _coefficients(self, rows: Rows, point: Any, dtype: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return `coef_` and `intercept_` for a solver's point."""
        coef, intercept = from_point(rows, point, dtype)
        return coef, intercept - intercept.mean() if len(coef) > 1 else intercept

    def _report(self, status: int) -> None:
        if status == EXHAUSTED:
            warn_unconverged(self, "Raise max_iter, or lower C.")
        elif status != CONVERGED:
            warn_unconverged(self, "No step lowers the objective: raise tol, or lower C.")

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each class, (n_rows, n_classes)."""
        return self._decide(X, PROBABILITIES)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the logarithms of `predict_proba`, which stay finite where it rounds to zero."""
        return self._decide(X, LOG_PROBABILITIES)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self.solver != "liblinear"
        return tags


class LogisticRegression(CallbackSupportMixin, BaseLogistic):
    """Minimise C sum(weight * log loss) + l1_ratio |w| + (1 - l1_ratio) |w|**2 / 2.

    Parameters
    ----------
    penalty : "l2", "l1", "elasticnet" or None
        The older way to choose the penalty; if given, it overrules `l1_ratio`.
    C : float
        Infinity means no penalty.
    l1_ratio : float
    tol : float
        The fit ends when the objective is within about tol**2 of its minimum, relatively.
    fit_intercept : bool
    solver : str
        "liblinear" penalises the intercept, as the coefficient of a column that holds
        `intercept_scaling`. Every other value gives the same fit, with any penalty.
    class_weight : None, "balanced" or a dict by label
    max_iter : int
        The most times that the curvature is measured; several steps may follow each.
    verbose : int
        Show a progress bar.
    warm_start : bool
        Start from the last fit's coefficients.
    n_jobs : int or None
        Threads; None for all.
    dual, random_state
        Have no effect: the solver is deterministic.

    Attributes
    ----------
    classes_ : (n_classes,)
    coef_ : (1, n_features) for two classes, else (n_classes, n_features)
    intercept_ : (1,) or (n_classes,)
    n_iter_ : (1,)
    """

    _ensemble_path = "fastml.ensemble._paths.linear:LogisticPath"
    _parameter_constraints: dict = {
        **BaseLogistic._parameter_constraints,
        "penalty": [*BaseLogistic._parameter_constraints["penalty"], None],
        "C": [Interval(Real, 0, None, closed="right")],
        "l1_ratio": [Interval(Real, 0, 1, closed="both"), None],
        "warm_start": ["boolean"],
    }

    def __init__(
        self,
        penalty: str | None = "deprecated",
        *,
        C: float = 1.0,
        l1_ratio: float | None = 0.0,
        dual: bool = False,
        tol: float = 1e-4,
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        random_state: Any = None,
        solver: str = "lbfgs",
        max_iter: int = 100,
        verbose: int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.penalty = penalty
        self.C = C
        self.l1_ratio = l1_ratio
        self.dual = dual
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.random_state = random_state
        self.solver = solver
        self.max_iter = max_iter
        self.verbose = verbose
        self.warm_start = warm_start
        self.n_jobs = n_jobs

    def _make_solver(
        self, X: Any, codes: Any, n_classes: int, weights: Any, n_jobs: int | None, **options: Any
    ) -> NewtonSolver:
        """Return the solver for a checked X, class numbers, and weights with the classes' in."""
        C, ratio = np.inf if self.penalty is None else self.C, self._ratio(self.l1_ratio)
        return self._solver_at((X, codes, weights), n_classes, C, ratio, n_jobs=n_jobs, **options)

    @fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit X, (n_rows, n_features), to labels, (n_rows,)."""
        in_blocks = isinstance(X, np.memmap) and X.size > _MOST_LOADED
        table = fit_table(self, X, stored=in_blocks)
        classes, codes = (narrow_class_target if in_blocks else class_target)(y, table.shape[0])
        require_two_classes(classes)
        weights = class_row_weights(self.class_weight, classes, codes, sample_weight)
        metadata = None if sample_weight is None else {"sample_weight": sample_weight}
        call = {"X": X, "y": y, "metadata": metadata}
        with naming_bad_values(table, weights):
            if not in_blocks:
                solver = self._make_solver(table, codes, len(classes), weights, self.n_jobs)
                search = functools.partial(minimize, solver, scout=True)
                return self._search(solver, search, classes, call)
            total = functools.partial(
                block_terms, X=table, targets=codes, weights=weights, n_jobs=self.n_jobs
            )
            rows, shares = sample_rows(len(table), table.shape[1], weights)
            sample = table[rows], codes[rows], shares
            return self._fit_in_passes(total, sample, len(codes), classes, **call)

    def _fit_in_passes(
        self, total: Callable, sample: tuple, n_rows: int, classes: np.ndarray, **call: Any
    ) -> Self:
        """Fit the rows over which `total` merges `block_terms`.

        `sample` is (X, class numbers, weights) of some of them, with the weight of all.
        """
        X, codes, weights = sample
        solver = self._make_solver(X, codes, len(classes), weights, self.n_jobs, n_rows=n_rows)
        search = functools.partial(minimize_in_passes, solver, total, n_rows)
        return self._search(solver, search, classes, call)

    def _search(self, solver: NewtonSolver, search: Callable, classes: Any, call: dict) -> Self:
        """Run `search(start, watch)` and store its result. `call` is what callbacks are shown."""
        context = self._init_callback_context(max_subtasks=max(self.max_iter, 1))
        rows, start, call = solver.objective.rows, None, {"estimator": self, **call}
        context.call_on_fit_task_begin(**call)
        if self.warm_start and hasattr(self, "coef_"):
            start = to_point(rows, dense(self.coef_), self.intercept_, len(solver.objective.memo))

        def attributes(point: np.ndarray) -> dict[str, np.ndarray]:
            coef, intercept = self._coefficients(rows, point, rows.values.dtype)
            return {"classes_": classes, "coef_": coef, "intercept_": intercept}

        with progress(self.verbose, self.max_iter, "iteration") as advance:
            point, n_iter, status = search(start, self._watcher(context, call, attributes, advance))
        self._report(status)
        self.__dict__.update(attributes(point), n_iter_=np.array([n_iter], np.int32))
        context.call_on_fit_task_end(**call, reconstruction_attributes={})
        return self

    def _watcher(self, context: Any, call: dict, attributes: Any, advance: Any) -> Callable | None:
        """Return what tells the progress bar and the callbacks of an iteration, if any."""

        def watch(_: int, point: np.ndarray) -> bool:
            advance(1)
            task, state = context.subcontext(task_name="iteration"), attributes(point)
            task.call_on_fit_task_begin(**call, reconstruction_attributes=state)
            return bool(task.call_on_fit_task_end(**call, reconstruction_attributes=state))

        return watch if self.verbose or hasattr(self, "_skl_callbacks") else None
