"""What the kernel machines share: the kernel, the solver's settings and decision values."""

import operator
import warnings
from collections.abc import Iterable, Iterator
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from fastml._few import are_few
from fastml._packed import PackingEstimator
from fastml._progress import progress
from fastml._sklearn import Interval, StrOptions, configured_sparse_type, count_rows
from fastml._validation import as_matrix, fit_input, predict_input
from fastml_kernels.descent.svm.ledger import CONVERGED, OUT_OF_DIGITS, OUT_OF_STEPS
from fastml_kernels.descent.svm.machine import Machine, decision_values, make_machine
from fastml_kernels.descent.svm.one_row import row_values
from fastml_kernels.descent.svm.points import entry_variance
from fastml_kernels.descent.svm.similarity import KIND_NAMES, make_similarity
from fastml_kernels.descent.svm.training import Problem, Solution, solve
from fastml_kernels.stats.bayes.scores import Model, linear_model, predict
from fastml_kernels.stats.decisions import SCORES

_POSITIVE = Interval(Real, 0, None, closed="neither")
_CURVED = "rbf", "poly", "sigmoid"
_ADVICE = {
    OUT_OF_STEPS: "Solver terminated early, at max_iter or its own limit of steps.",
    OUT_OF_DIGITS: "Solver terminated early: tol is below the rounding error of the kernel sums.",
}


class BaseKernelMachine(PackingEstimator):
    """A subclass turns its targets into dual problems, and their solutions into attributes."""

    _parameter_constraints: dict[str, list[Any]] = {
        "kernel": [StrOptions(set(KIND_NAMES)), callable],
        "degree": [Interval(Integral, 0, None, closed="left")],
        "gamma": [StrOptions({"scale", "auto"}), Interval(Real, 0, None, closed="left")],
        "coef0": [Interval(Real, None, None, closed="neither")],
        "tol": [_POSITIVE],
        "C": [Interval(Real, 0, None, closed="right")],
        "shrinking": ["boolean"],
        "cache_size": [_POSITIVE],
        "verbose": ["verbose"],
        "max_iter": [Interval(Integral, -1, None, closed="left")],
        "n_jobs": [Integral, None],
    }
    _normals: Any
    _packed_from = operator.attrgetter("support_vectors_", "dual_coef_", "intercept_")

    def _keep(self, arguments: dict[str, Any]) -> None:
        self.__dict__.update({name: arguments[name] for name in self._parameter_constraints})

    def _training_table(self, X: Any) -> Any:
        """Return the checked rows or, for a callable or precomputed kernel, their matrix."""
        self.__dict__.pop("dual_coef_", None)
        self._kernel = "precomputed" if callable(self.kernel) else self.kernel
        if callable(self.kernel):
            self._training_rows = X
            self.shape_fit_ = getattr(X, "shape", (count_rows(X),))
            return self._called_kernel(X)
        if self.kernel == "precomputed" and sparse.issparse(X):
            raise TypeError("Sparse precomputed kernels are not supported.")
        X = fit_input(self, X, sparse=True)
        if self.kernel == "precomputed" and X.shape[0] != X.shape[1]:
            raise ValueError(f"Precomputed matrix must be a square matrix, got shape {X.shape}.")
        self.shape_fit_ = X.shape
        return X

    def _called_kernel(self, X: Any) -> np.ndarray:
        matrix = self.kernel(X, self._training_rows)
        matrix = as_matrix(matrix.toarray() if sparse.issparse(matrix) else matrix, name="kernel")
        if matrix.shape != (count_rows(X), self.shape_fit_[0]):
            raise ValueError(
                f"The kernel must return one row for each row of X and {self.shape_fit_[0]} "
                f"columns, got shape {matrix.shape}."
            )
        return matrix

    def _solve(
        self, X: Any, used: np.ndarray, problems: Iterable[Problem], count: int, epsilon: float = 0
    ) -> Iterator[Solution]:
        """Solve `count` problems, whose row numbers are places in `used`, the weighted rows."""
        if self._kernel == "precomputed":
            problems = (problem._replace(rows=used[problem.rows]) for problem in problems)
        elif len(used) < X.shape[0]:
            X = X[used]
        self._gamma = self._find_gamma(X)
        self._function = self._kernel, self._gamma, float(self.coef0), int(self.degree)
        solutions = solve(
            X,
            make_similarity(*self._function),
            problems,
            epsilon=epsilon,
            tol=self.tol,
            max_steps=self.max_iter,
            cache_size=self.cache_size,
            shrinking=self.shrinking,
            n_jobs=self.n_jobs,
        )
        outcomes = set()
        with progress(self.verbose, count, "problem") as advance:
            for solution in solutions:
                outcomes.add(solution.outcome)
                advance(1)
                yield solution
        self.fit_status_ = int(outcomes != {CONVERGED})
        for outcome in outcomes - {CONVERGED}:
            warnings.warn(f"{_ADVICE[outcome]} Scale the input.", ConvergenceWarning, stacklevel=4)

    def _find_gamma(self, X: Any) -> float:
        if self._kernel in ("linear", "precomputed"):
            return 0.0
        if not isinstance(self.gamma, str):
            return float(self.gamma)
        variance = entry_variance(X) if self.gamma == "scale" else 1.0
        if not variance < np.inf:
            raise ValueError("The variance of X is not finite: X is too large. Scale the input.")
        return 1 / (X.shape[1] * variance) if variance > 1e-300 else 1.0

    def _store(self, X: Any, support: np.ndarray, coefs: np.ndarray, solutions: list[Any]) -> None:
        """Set the fitted attributes; `solutions` has an (intercept, normal) for each function."""
        intercepts, normals = zip(*solutions, strict=True)
        self.support_, self.intercept_ = support.astype(np.int32), np.array(intercepts)
        self._normals = np.array(normals) if self._kernel == "linear" else None
        vectors = np.empty((0, 0)) if self._kernel == "precomputed" else X[support]
        self.support_vectors_ = self._like_input(X, vectors.astype(np.float64, copy=False))
        self._forget_packed()
        self.dual_coef_ = self._like_input(X, coefs)

    @staticmethod
    def _like_input(X: Any, matrix: Any) -> Any:
        return configured_sparse_type(sparse.csr_array(matrix)) if sparse.issparse(X) else matrix

    @property
    def coef_(self) -> Any:
        """The slopes of each decision function, (functions, features), for a linear kernel."""
        if getattr(self, "_normals", None) is None:
            raise AttributeError("coef_ is only available after a fit with a linear kernel.")
        normals = self._normals.view()
        normals.flags.writeable = False
        return self._like_input(self.support_vectors_, normals)

    def _pack(self, is_sparse: bool, dtype: Any) -> Machine:
        vectors, coefs = self.support_vectors_, self.dual_coef_
        if self._kernel == "precomputed":
            vectors = self.support_, self.shape_fit_[0]
        elif is_sparse:
            vectors = sparse.csr_array(vectors)
        coefs = coefs.toarray() if sparse.issparse(coefs) else coefs
        function = make_similarity(*self._function)
        return make_machine(function, vectors, coefs, self.intercept_, self._class_counts(), dtype)

    def _pack_linear(self) -> Model:
        return linear_model(self.intercept_, self._normals)

    def _class_counts(self) -> np.ndarray | None:
        return None

    def _one_row(self, X: Any) -> np.ndarray | None:
        """Return (functions,) if X is one plain row that needs no further check."""
        if are_few(self, X, "dual_coef_") and len(X) == 1 and self._kernel in _CURVED:
            return row_values(self._packed(BaseKernelMachine._pack, False, np.float64), X)
        return None

    def _queries(self, X: Any) -> Any:
        """Check X, and make it sparse if the support vectors are."""
        if callable(self.kernel):
            check_is_fitted(self)
            return self._called_kernel(X)
        X = predict_input(self, X, "dual_coef_", sparse=self.kernel != "precomputed")
        if type(self.support_vectors_) is np.ndarray or self._kernel == "linear":
            return X
        return sparse.csr_array(X)

    def _decision_values(self, X: Any) -> np.ndarray:
        """Return (rows, functions) for rows from `_queries`."""
        try:
            if self._kernel == "linear":
                return predict(self._packed(BaseKernelMachine._pack_linear), X, SCORES, self.n_jobs)
            return decision_values(self._machine(X, np.float64), X, self.n_jobs)
        except FloatingPointError:
            raise ValueError("X is too large for this machine: its values overflow.") from None

    def _machine(self, X: Any, dtype: Any) -> Machine:
        return self._packed(BaseKernelMachine._pack, type(X) is not np.ndarray, dtype)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "dual_coef_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = self.kernel != "precomputed"
        return tags
