"""Linear support vector machines, with liblinear's objectives."""

from collections.abc import Callable, Iterable
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from fastml._progress import progress
from fastml._sklearn import Interval, StrOptions, fit_context
from fastml._targets import class_target, regression_target
from fastml._validation import draw_seed, row_weights
from fastml.linear_model._base import (
    LinearClassifier,
    LinearModel,
    LinearRegressor,
    SparseCoefMixin,
    warn_unconverged,
)
from fastml.linear_model._inputs import class_factors, fit_table, naming_bad_values
from fastml_kernels.descent.svm.linear.joint import minimize_joint
from fastml_kernels.descent.svm.linear.margin import LinearFit, Margin, make_margin
from fastml_kernels.descent.svm.linear.training import fit_machines
from fastml_kernels.stats.rows import Rows, make_rows

_POSITIVE = [Interval(Real, 0, None, closed="neither")]


class _LinearMachine(LinearModel):
    _parameter_constraints: dict[str, list[Any]] = {
        "dual": ["boolean", StrOptions({"auto"})],
        "tol": _POSITIVE,
        "C": _POSITIVE,
        "fit_intercept": ["boolean"],
        "intercept_scaling": _POSITIVE,
        "verbose": ["verbose"],
        "random_state": ["random_state"],
        "max_iter": [Interval(Integral, 0, None, closed="left")],
        "n_jobs": [Integral, None],
    }

    def _keep(self, arguments: dict[str, Any]) -> None:
        self.__dict__.update({name: arguments[name] for name in self._parameter_constraints})

    def _rows(self, X: Any) -> Rows:
        return make_rows(X, bias=self.intercept_scaling * self.fit_intercept)

    def _limits(self) -> dict[str, Any]:
        return {"tol": self.tol, "max_iter": self.max_iter, "n_jobs": self.n_jobs}

    def _fits(
        self, X: Any, loss: Margin, problem: Callable[[int], Any], count: int, l1: bool = False
    ) -> list[LinearFit]:
        seed, fits = draw_seed(self.random_state), []
        with progress(self.verbose, count, "machine") as advance:
            options = {"l1": l1, "seed": seed, **self._limits()}
            for fit in fit_machines(self._rows(X), loss, problem, count, **options):
                fits.append(fit)
                advance(1)
        return fits

    def _store(self, fits: Iterable[LinearFit]) -> None:
        points, n_iters, converged = zip(*fits, strict=True)
        points, d = np.vstack(points), self.n_features_in_
        self.coef_, self.n_iter_ = points[:, :d].copy(), int(max(n_iters))
        self.intercept_ = points[:, d] * self.intercept_scaling
        if not all(converged):
            warn_unconverged(self, "Raise max_iter, or lower C.")


class LinearSVC(SparseCoefMixin, LinearClassifier, _LinearMachine):
    """Minimise |w|**2 / 2, or |w|, plus C sum(weight * loss), for each class against the rest.

    penalty : "l2", or "l1" with the squared hinge.
    loss : "squared_hinge" or "hinge".
    dual : has no effect; the method is chosen from the table.
    tol : the objective ends within tol**2 of its minimum, relatively, or tol / 10 for "hinge".
    multi_class : "ovr", or "crammer_singer" for one joint hinge loss with the L2 penalty.
    intercept_scaling : the intercept is penalised, as the coefficient of a column of this value.
    class_weight : a factor of C for each label, or "balanced".
    random_state : shuffles the rows of a wide table.
    n_jobs : the most threads to use; None for all.

    A fit sets `coef_` (1 or classes, features), `intercept_`, `classes_` and `n_iter_`.
    """

    _parameter_constraints = {
        **_LinearMachine._parameter_constraints,
        "penalty": [StrOptions({"l1", "l2"})],
        "loss": [StrOptions({"hinge", "squared_hinge"})],
        "multi_class": [StrOptions({"ovr", "crammer_singer"})],
        "class_weight": [None, dict, StrOptions({"balanced"})],
    }

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: bool | str = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    @fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit X (rows, features), dense or sparse, to labels (rows,)."""
        X = fit_table(self, X)
        classes, codes = class_target(y, X.shape[0])
        given = row_weights(sample_weight, len(codes))
        factors = class_factors(self.class_weight, classes, codes, given)
        plain = self.C * (np.ones(len(codes)) if given is None else given)
        weights = plain if self.class_weight is None else plain * factors[codes]
        n_present = np.count_nonzero(np.bincount(codes, weights))
        if n_present < 2:
            raise ValueError(
                f"At least 2 classes are needed, but y has {n_present} class of positive weight."
            )

        def problem(k: int) -> tuple[np.ndarray, np.ndarray]:
            if len(classes) == 2:
                return 2.0 * codes - 1, weights
            # As in liblinear, a class's weight holds only in its own machine.
            return 2.0 * (codes == k) - 1, np.where(codes == k, weights, plain)

        with naming_bad_values(X, weights):
            if self.multi_class == "crammer_singer":
                fits = [self._joint_fit(X, codes, len(classes), weights)]
            else:
                count = len(classes) if len(classes) > 2 else 1
                fits = self._fits(X, make_margin(self.loss), problem, count, self.penalty == "l1")
        self.classes_ = classes
        self._store(fits)
        return self

    def _joint_fit(self, X: Any, codes: Any, n_classes: int, weights: np.ndarray) -> LinearFit:
        seed = draw_seed(self.random_state)
        fit = minimize_joint(self._rows(X), codes, n_classes, weights, seed, self._limits())
        return fit._replace(point=fit.point[1] - fit.point[0]) if n_classes == 2 else fit


class LinearSVR(LinearRegressor, _LinearMachine):
    """Minimise |w|**2 / 2 + C sum(weight * max(0, |error| - epsilon)), or with its square.

    `loss` is "epsilon_insensitive" or "squared_epsilon_insensitive". The other parameters are as in
    `LinearSVC`. A fit sets `coef_` (features,), `intercept_` (1,) and `n_iter_`.
    """

    _parameter_constraints = {
        **_LinearMachine._parameter_constraints,
        "epsilon": [Interval(Real, 0, None, closed="left")],
        "loss": [StrOptions({"epsilon_insensitive", "squared_epsilon_insensitive"})],
    }

    def __init__(
        self,
        *,
        epsilon: float = 0.0,
        tol: float = 1e-4,
        C: float = 1.0,
        loss: str = "epsilon_insensitive",
        fit_intercept: bool = True,
        intercept_scaling: float = 1.0,
        dual: bool | str = "auto",
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    @fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit X (rows, features), dense or sparse, to targets (rows,)."""
        X = fit_table(self, X)
        y, given = regression_target(y, X.shape[0]), row_weights(sample_weight, X.shape[0])
        weights = self.C * (np.ones(len(y)) if given is None else given)
        with naming_bad_values(X, weights):
            fits = self._fits(X, make_margin(self.loss, self.epsilon), lambda _: (y, weights), 1)
        self._store(fits)
        self.coef_ = self.coef_[0]
        return self
