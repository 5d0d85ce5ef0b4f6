"""The path that serves any estimator: clone it, and fit the clone on a copy of its rows."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastml.ensemble._committee import Bags, Committee
from fastml.ensemble._jobs import is_fastml, map_on_processes, map_on_threads
from fastml.ensemble._members import (
    Copier,
    Target,
    fit_member,
    is_pairwise,
    member_codes,
    member_output,
    narrow_to_columns,
    takes_weights,
)
from fastml_kernels.resample.boosting import Boosting, Rounds, boost
from fastml_kernels.resample.draws import make_sampler

Advance = Callable[[int], object]


class Task(NamedTuple):
    """An unfitted member and its training set, as the user gave it."""

    member: Any
    X: Any
    target: Target
    n_jobs: int | None
    params: dict[str, Any] | None = None  # for the member's `fit`


class BagFitter:
    """Fits one member on its bag: on counts if it takes weights, or else on repeated rows."""

    def __init__(self, task: Task) -> None:
        self._task, self.copy = task, Copier(task.member, task.n_jobs)
        self._takes_weights = takes_weights(task.member)
        self._is_pairwise = is_pairwise(task.member)

    def __call__(self, bags: Bags, place: int) -> Any:
        task, member = self._task, self.copy(bags.seeds[place])
        params, columns = task.params or {}, bags.columns(place)
        if self._takes_weights:
            weights = bags.row_weights(place)
            rows, params = np.flatnonzero(weights), {**params, "sample_weight": weights}
        else:
            rows = bags.rows(place, repeated=True)
        if columns is not None:
            narrow_to_columns(member, columns, task.X.shape[1], getattr(task.X, "columns", None))
        columns = rows if self._is_pairwise else columns
        return fit_member(member, task.X, task.target, rows, columns, params)


class Path:
    """Fits the members of bagging and of boosting."""

    def __init__(self, task: Task) -> None:
        self.task = task

    @functools.cached_property
    def fit_bag(self) -> BagFitter:
        """The plain way to fit the member of one bag."""
        return BagFitter(self.task)

    @classmethod
    def serves(cls, task: Task) -> bool:
        """Tell whether this path can fit the member, with its parameters, on this kind of data."""
        return True

    def fit_bags(self, bags: Bags, advance: Advance) -> Committee:
        """Fit a member on each bag, calling `advance(n)` for every n of them."""
        task, members = self.task, []
        spread = map_on_threads if is_fastml(task.member) else map_on_processes
        fit = functools.partial(self.fit_bag, bags)
        for member in spread(fit, range(len(bags.numbers)), task.n_jobs):
            members.append(member)
            advance(1)
        return Committee(members, task.target.classes, bags)

    def fit_rounds(self, plan: Boosting, advance: Advance) -> tuple[Committee, Rounds]:
        """Boost the member."""
        target = self.task.target

        def fit_round(weights: NDArray, seed: int) -> tuple[Any, NDArray]:
            advance(1)
            if not plan.resamples:
                return self.fit_weighted(weights, seed)
            sampler = make_sampler(len(weights), seed, weights=weights)
            return self.fit_drawn(Bags(sampler, np.zeros(1, np.int64), np.array([seed])))

        truth = target.values if target.codes is None else target.codes
        members, rounds = boost(plan, truth, fit_round)
        return self.gather(members), rounds

    def fit_weighted(self, weights: NDArray, seed: int) -> tuple[Any, NDArray]:
        """Return a member for `gather`, and its class numbers or values for the training rows."""
        member, X, target = self.fit_bag.copy(seed), self.task.X, self.task.target
        rows = None if weights.all() or is_pairwise(member) else np.flatnonzero(weights)
        return self._judge(fit_member(member, X, target, rows, params={"sample_weight": weights}))

    def fit_drawn(self, bag: Bags) -> tuple[Any, NDArray]:
        """Like `fit_weighted`, on a single bag."""
        return self._judge(self.fit_bag(bag, 0))

    def gather(self, members: list[Any]) -> Committee:
        """Join the members of the rounds."""
        return Committee(members, self.task.target.classes, None)

    def _judge(self, member: Any) -> tuple[Any, NDArray]:
        X, classes = self.task.X, self.task.target.classes
        if classes is None:
            return member, member_output(member, X, "predict", None)[:, 0]
        return member, member_codes(member, X, classes)
