"""The support vector classifier: one machine for each pair of classes."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state, compute_class_weight
from sklearn.utils.metaestimators import available_if

from fastml._base import ClassifierMixin
from fastml._mapped import in_blocks
from fastml._sklearn import StrOptions, fit_context
from fastml._targets import class_target
from fastml._validation import row_weights
from fastml.svm._base import BaseKernelMachine
from fastml_kernels.descent.svm.machine import decision_values
from fastml_kernels.descent.svm.pairs import count_votes, couple, fit_sigmoid
from fastml_kernels.descent.svm.training import Problem, Solution

_FOLDS = 5
_HELD_VALUES = 1 << 21  # decision values of pairs that are kept at once
_SCREENED_VALUES = 1 << 22  # kernel values that repay a first pass in float32


def _pair_problems(
    members: list[np.ndarray], bounds: np.ndarray, folds: np.ndarray | None
) -> Iterator[Problem]:
    """Yield each pair's problem, then with `folds` the same with each fold held out in turn."""
    # The rows of a class, with their (signs, low, high) as a pair's first class and as its second.
    ones, zeros = np.ones(len(bounds)), np.zeros(len(bounds))
    above, below = np.array([ones, zeros, bounds]), np.array([-ones, -bounds, zeros])
    sides = [(rows, above[:, rows], below[:, rows]) for rows in members if len(rows)]
    for (first, as_first, _), (second, _, as_second) in itertools.combinations(sides, 2):
        rows = np.concatenate([first, second])
        signs, low, high = np.concatenate([as_first, as_second], axis=1)
        yield Problem(rows, signs, low, high)
        if folds is not None:
            for held in folds[rows] == np.arange(_FOLDS)[:, None]:
                yield Problem(rows, signs, np.where(held, 0, low), np.where(held, 0, high))


class SVC(ClassifierMixin, BaseKernelMachine):
    """A kernel machine that minimises |w|**2 / 2 + C sum(weight hinge loss) for each two classes.

    kernel : "rbf", "linear", "poly", "sigmoid", "precomputed", or a function of two tables.
    gamma, coef0, degree : exp(-gamma |x - z|**2), (gamma x . z + coef0)**degree and
        tanh(gamma x . z + coef0). "auto" is 1 / features, and "scale" divides that by X.var().
    tol : the largest violation of the optimality conditions that is left.
    probability : whether to fit Platt's sigmoids on five folds, which `random_state` draws.
    cache_size : the megabytes of kernel values that may be stored.
    class_weight : a factor of C for each label, or "balanced".
    max_iter : the most steps for each pair, or -1.
    decision_function_shape : "ovo" for a column for each pair, "ovr" for one for each class.
    break_ties : whether margins decide between classes with equal votes, or else their order.
    n_jobs : the most threads to use; None for all.

    A fit sets `support_`, `support_vectors_`, `n_support_`, `dual_coef_` (classes - 1, vectors),
    `intercept_` and `n_iter_` (pairs,), in scikit-learn's layout and signs.
    """

    _parameter_constraints = {
        **BaseKernelMachine._parameter_constraints,
        "probability": ["boolean"],
        "class_weight": [StrOptions({"balanced"}), dict, None],
        "decision_function_shape": [StrOptions({"ovr", "ovo"})],
        "break_ties": ["boolean"],
        "random_state": ["random_state"],
    }

    probA_: np.ndarray
    probB_: np.ndarray

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: Any = None,
        verbose: int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def _weigh_classes(self, codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if self.class_weight is None:
            return np.ones(len(self.classes_))
        if self.class_weight == "balanced":
            counts = np.bincount(codes[weights > 0], minlength=len(self.classes_))
            return counts.sum() / np.count_nonzero(counts) / np.where(counts > 0, counts, np.inf)
        factors = compute_class_weight(self.class_weight, classes=self.classes_, y=self.classes_)
        if not (factors.min() >= 0 and factors.max() < np.inf):
            raise ValueError("class_weight must be finite and not negative.")
        return factors

    def _draw_folds(self, members: list[np.ndarray]) -> np.ndarray:
        """Deal each class's rows to the folds, in a random order."""
        rng = check_random_state(self.random_state)
        order = np.concatenate([rng.permutation(rows) for rows in members])
        folds = np.empty(len(order), np.int8)
        folds[order] = np.arange(len(order)) % _FOLDS
        return folds

    @fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "SVC":
        """Train on X (rows, features), or on a precomputed kernel (rows, rows)."""
        X = self._training_table(X)
        self.classes_, codes = class_target(y, X.shape[0])
        weights = row_weights(sample_weight, len(codes))
        weights = np.ones(len(codes)) if weights is None else weights
        self.class_weight_ = self._weigh_classes(codes, weights)
        used = np.flatnonzero(weights * self.class_weight_[codes])
        codes, weights = codes[used], weights[used]
        members = [np.flatnonzero(codes == k) for k in range(len(self.classes_))]
        self._present = np.array([len(rows) > 0 for rows in members])
        n_present = int(self._present.sum())
        if n_present < 2:
            raise ValueError(
                "The number of classes has to be greater than one; "
                f"got {n_present} class of positive weight."
            )
        folds = self._draw_folds(members) if self.probability else None
        problems = _pair_problems(members, self.C * weights * self.class_weight_[codes], folds)
        count = n_present * (n_present - 1) // 2 * (1 + _FOLDS * self.probability)
        self._collect(X, used, members, self._solve(X, used, problems, count), folds, weights)
        return self

    def _collect(
        self,
        X: Any,
        used: np.ndarray,
        members: list[np.ndarray],
        solutions: Iterator[Solution],
        folds: np.ndarray | None,
        weights: np.ndarray,
    ) -> None:
        """Lay out the solutions of `_pair_problems` as attributes."""
        coefs, functions, steps, sigmoids = np.zeros((len(members) - 1, len(used))), [], [], []
        sign = -1 if len(members) == 2 else 1  # a lone function favours the second class
        for (i, first), (j, second) in itertools.combinations(enumerate(members), 2):
            if not (len(first) and len(second)):  # a class without weight loses everywhere
                normal = np.zeros(X.shape[1]) if self._kernel == "linear" else None
                functions.append((1.0 if len(first) else -1.0, normal))
                steps.append(0)
                sigmoids.append((0.0, 0.0))
                continue
            coef, intercept, _, n_steps, _, normal = next(solutions)
            coefs[j - 1, first], coefs[i, second] = coef[: len(first)], coef[len(first) :]
            functions.append((sign * intercept, None if normal is None else sign * normal))
            steps.append(n_steps)
            if folds is not None:
                rows = np.concatenate([first, second])
                held_out = np.choose(folds[rows], [next(solutions).fitted for _ in range(_FOLDS)])
                is_first = np.arange(len(rows)) < len(first)
                sigmoids.append(fit_sigmoid(held_out, is_first, weights[rows]))
        next(solutions, None)  # lets the solver report
        is_support: Any = coefs.any(axis=0)
        support = [rows[is_support[rows]] for rows in members]
        self.n_support_ = np.array([len(rows) for rows in support], np.int32)
        self.n_iter_ = np.array(steps, np.int32)
        self.probA_, self.probB_ = np.empty((2, 0)) if folds is None else np.array(sigmoids).T
        order = np.concatenate(support)
        self._store(X, used[order], sign * coefs[:, order], functions)

    def _class_counts(self) -> np.ndarray | None:
        return self.n_support_ if len(self.classes_) > 2 else None

    def _in_parts(self, X: Any, finish: Callable[[Any], np.ndarray]) -> np.ndarray:
        """Apply `finish` to a few rows at a time, so that the pairs' values are never many."""
        step = _HELD_VALUES // max(len(self.intercept_), 1) + 1
        if X.shape[0] <= step:
            return finish(X)
        return np.concatenate([finish(X[at : at + step]) for at in range(0, X.shape[0], step)])

    @in_blocks
    def decision_function(self, X: Any) -> np.ndarray:
        """Return (rows,) for two classes, else (rows, pairs) or votes with margins for "ovr"."""
        X = self._queries(X)
        if len(self.classes_) == 2:
            return self._decision_values(X).reshape(-1)
        if self.decision_function_shape == "ovo":
            return self._decision_values(X)
        return self._in_parts(X, lambda rows: count_votes(self._decision_values(rows), True))

    def _values_of_right_sign(self, X: Any) -> np.ndarray:
        """Use float32 for the rows whose every sign it settles."""
        if self._kernel != "rbf" or X.shape[0] * len(self.support_) < _SCREENED_VALUES:
            return self._decision_values(X)
        machine = self._machine(X, np.float32)
        if machine.doubt > 0.1:
            return self._decision_values(X)
        values = decision_values(machine, X, self.n_jobs)
        doubtful = np.flatnonzero(np.abs(values).min(axis=1) <= machine.doubt)
        if len(doubtful):
            values[doubtful] = self._decision_values(X[doubtful])
        return values

    def _best(self, X: Any) -> np.ndarray:
        if len(self.classes_) == 2:
            return self._values_of_right_sign(X).reshape(-1) > 0
        if self.break_ties:
            return count_votes(self._decision_values(X), True).argmax(axis=1)
        return count_votes(self._values_of_right_sign(X)).argmax(axis=1)

    @in_blocks
    def predict(self, X: Any) -> np.ndarray:
        """Return the class that wins the most pairs, for each row."""
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'.")
        values = self._one_row(X)
        if values is not None:
            if len(values) == 1:
                return self.classes_.take([int(values.item() > 0)])
            return self.classes_.take(count_votes(values[None], self.break_ties).argmax(axis=1))
        X = self._queries(X)
        return self.classes_.take(self._in_parts(X, self._best))

    def _has_probabilities(self) -> bool:
        if not self.probability:
            raise AttributeError("predict_proba is not available when probability=False.")
        return True

    def _probabilities(self, X: Any) -> np.ndarray:
        values, sigmoids = self._decision_values(X), np.array([self.probA_, self.probB_])
        if self._present.all():
            return couple(-values if len(self.classes_) == 2 else values, sigmoids, self.n_jobs)
        pairs = np.array([a and b for a, b in itertools.combinations(self._present, 2)])
        chances = np.zeros((len(values), len(self.classes_)))
        chances[:, self._present] = couple(values[:, pairs], sigmoids[:, pairs], self.n_jobs)
        return chances

    @available_if(_has_probabilities)
    @in_blocks
    def predict_proba(self, X: Any) -> np.ndarray:
        """Return calibrated probabilities, (rows, classes); the largest need not be `predict`'s."""
        X = self._queries(X)
        if not len(self.probA_):
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False."
            )
        return self._in_parts(X, self._probabilities)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the logs of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))
