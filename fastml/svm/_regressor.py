"""Support vector regression."""

from numbers import Real
from typing import Any

import numpy as np

from fastml._base import RegressorMixin
from fastml._mapped import in_blocks
from fastml._sklearn import Interval, fit_context
from fastml._targets import regression_target
from fastml._validation import row_weights
from fastml.svm._base import BaseKernelMachine
from fastml_kernels.descent.svm.training import Problem


class SVR(RegressorMixin, BaseKernelMachine):
    """A kernel machine that minimises |w|**2 / 2 + C sum(weight max(0, |error| - epsilon)).

    The other parameters and the fitted attributes are as in `SVC`, for one decision function.
    """

    _parameter_constraints = {
        **BaseKernelMachine._parameter_constraints,
        "epsilon": [Interval(Real, 0, None, closed="left")],
    }

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        C: float = 1.0,
        epsilon: float = 0.1,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: int = False,
        max_iter: int = -1,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    @fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "SVR":
        """Train on X (rows, features), or on a precomputed kernel (rows, rows)."""
        X = self._training_table(X)
        y, weights = regression_target(y, X.shape[0]), row_weights(sample_weight, X.shape[0])
        weights = np.ones(len(y)) if weights is None else weights
        used = np.flatnonzero(weights)
        bounds, middle = self.C * weights[used], y[used].mean()
        problem = Problem(np.arange(len(used)), y[used] - middle, -bounds, bounds)
        (solution,) = self._solve(X, used, [problem], 1, self.epsilon)
        support = np.flatnonzero(solution.coef)
        self.n_iter_, self.n_support_ = solution.n_steps, np.array([len(support)], np.int32)
        function = solution.intercept + middle, solution.normal
        self._store(X, used[support], solution.coef[None, support], [function])
        return self

    @in_blocks
    def predict(self, X: Any) -> np.ndarray:
        """Return the predicted target of each row."""
        values = self._one_row(X)
        return self._decision_values(self._queries(X)).reshape(-1) if values is None else values
