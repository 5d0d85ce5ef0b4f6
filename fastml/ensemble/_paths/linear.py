"""Linear models: every bag reads the same X through its counts, and one product scores them all."""

import copy
import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastml.ensemble._committee import Bags, Committee, Question, Tally
from fastml.ensemble._jobs import map_on_threads
from fastml.ensemble._members import fresh_copy
from fastml.ensemble._paths.matrix import MatrixCommittee, MatrixPath
from fastml.ensemble._paths.plain import Advance, Task
from fastml.linear_model._inputs import class_row_weights, naming_bad_values
from fastml_kernels.descent.newton import CONVERGED
from fastml_kernels.descent.predict import linear_scores
from fastml_kernels.resample.linear import LACKS_A_CLASS, fit_bags
from fastml_kernels.stats.decisions import SCORES
from fastml_kernels.stats.rows import make_rows

_BLOCK_SCORES = 1 << 16
_FEW_SCORES = 1 << 12


@dataclass(eq=False)
class LinearCommittee(MatrixCommittee):
    """Members with `coef_` and `intercept_`; their probabilities are a softmax of the scores."""

    bags: Bags
    n_features: int

    def tally(self, X: Any, question: Question, n_jobs: int | None) -> Tally:
        if question.out_of_bag or self._stacked is None:
            return super().tally(X, question, n_jobs)
        X, (coef, intercept) = self.read(X), self._stacked
        is_linear = self.classes is None or question.method == "decision_function"
        if is_linear and not question.spread:
            return Tally.of_all(
                _scores(X, coef.mean(axis=1), intercept.mean(axis=1), n_jobs), len(self)
            )
        if len(coef) > 1 and X.shape[0] * len(coef) > _FEW_SCORES:
            return super().tally(X, question, n_jobs)  # the members' own softmax is compiled
        step, stacked = max(256, _BLOCK_SCORES // intercept.size), coef.reshape(intercept.size, -1)

        def ask(start: int) -> tuple[NDArray, NDArray | None]:
            scores = _scores(X[start : start + step], stacked, intercept.ravel(), n_jobs)
            each = scores.reshape(-1, *intercept.shape).swapaxes(0, 1)  # (outputs, rows, members)
            each = each if is_linear else _shares(each, question.method == "predict")
            return each.mean(axis=2).T, len(self) * each.var(axis=2).T if question.spread else None

        means, squares = zip(*map_on_threads(ask, range(0, X.shape[0], step), n_jobs), strict=True)
        tally = Tally.of_all(np.concatenate(means), len(self))
        return tally._replace(squares=np.concatenate(squares)) if question.spread else tally

    @functools.cached_property
    def _stacked(self) -> tuple[NDArray, NDArray] | None:
        """Return coefficients (outputs, members, columns) and intercepts, unless a class lacks."""
        if self.classes is not None and (
            len(self.classes) == 1 or any(len(m.classes_) < len(self.classes) for m in self.members)
        ):
            return None
        shape = len(np.atleast_2d(self.members[0].coef_)), len(self)
        coef, intercept = np.zeros((*shape, self.n_features)), np.empty(shape)
        for place, member in enumerate(self.members):
            columns, intercept[:, place] = self.bags.columns(place), member.intercept_
            if columns is None:
                coef[:, place] = member.coef_
            else:
                np.add.at(coef[:, place].T, columns, np.atleast_2d(member.coef_).T)
        return coef, intercept


def _scores(X: Any, coef: NDArray, intercept: NDArray, n_jobs: int | None) -> NDArray:
    with naming_bad_values(X):
        return linear_scores(make_rows(X, bias=1.0), coef, intercept, SCORES, n_jobs)


def _shares(scores: NDArray, votes: bool) -> NDArray:
    """Turn scores (outputs, ...) into probabilities or votes (classes, ...)."""
    if len(scores) == 1 and votes:
        return np.concatenate([scores <= 0, scores > 0])
    if votes:
        return scores.argmax(axis=0) == np.arange(len(scores))[:, None, None]
    if len(scores) == 1:
        odds = np.exp(np.clip(scores, -700, 700))
        first = 1 / (1 + odds)
        return np.concatenate([first, odds * first])
    odds = np.exp(scores - scores.max(axis=0))
    return odds / odds.sum(axis=0)


class LinearPath(MatrixPath):
    """Hands each member the whole of X, with its bag's counts as weights."""

    @classmethod
    def serves(cls, task: Task) -> bool:
        return True

    def fit_bags(self, bags: Bags, advance: Advance) -> Committee:
        members, fit = [], functools.partial(self._fit, bags)
        for member in map_on_threads(fit, range(len(bags.numbers)), self.task.n_jobs):
            members.append(member)
            advance(1)
        return LinearCommittee(members, self.task.target.classes, bags, self.task.X.shape[1])

    def _fit(self, bags: Bags, place: int) -> Any:
        X, (y, classes, codes) = self.task.X, self.task.target
        weights = bags.row_weights(place)
        n_seen = 0 if codes is None else np.count_nonzero(np.bincount(codes, weights))
        if bags.features is not None or (classes is not None and n_seen < max(2, len(classes))):
            return self.fit_bag(bags, place)
        return self.fit_bag.copy(bags.seeds[place]).fit(X, y, sample_weight=weights)


class LogisticPath(LinearPath):
    """Runs the bags' solvers side by side in compiled code, from the solution on all rows."""

    def fit_bags(self, bags: Bags, advance: Advance) -> Committee:
        member, X, target, n_jobs, _ = self.task
        classes: Any = target.classes
        codes: Any = target.codes
        if bags.features is not None or len(classes) == 1:
            return super().fit_bags(bags, advance)
        model = fresh_copy(member, n_jobs)
        model._validate_params()
        balanced = model.class_weight == "balanced"
        weights = class_row_weights(
            None if balanced else model.class_weight, classes, codes, bags.weights
        )
        typical = class_row_weights(model.class_weight, classes, codes, bags.expected_weights())
        with naming_bad_values(X):
            solver = model._make_solver(X, codes, len(classes), typical, n_jobs)
            fits = fit_bags(
                solver, bags.sampler, bags.numbers, len(classes), weights, balanced, n_jobs, advance
            )
        for status in set(fits.status.tolist()) - {CONVERGED, LACKS_A_CLASS}:
            model._report(status)
        members = []
        for place, (point, n_iter, status) in enumerate(zip(*fits, strict=True)):
            if status == LACKS_A_CLASS:
                members.append(self.fit_bag(bags, place))
                continue
            fitted = copy.copy(model)
            fitted.coef_, fitted.intercept_ = model._coefficients(
                solver.objective.rows, point, X.dtype
            )
            fitted.classes_, fitted.n_features_in_ = classes, X.shape[1]
            fitted.random_state = int(bags.seeds[place])
            fitted.n_iter_ = np.array([n_iter], np.int32)
            members.append(fitted)
        return LinearCommittee(members, classes, bags, X.shape[1])
