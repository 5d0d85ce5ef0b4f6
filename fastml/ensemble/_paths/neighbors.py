"""Nearest neighbours: X is held once, and one search answers every bag."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammainccinv

from fastml._validation import as_matrix
from fastml.ensemble._committee import Bags, Committee, Question, Tally
from fastml.ensemble._members import fresh_copy, is_pairwise
from fastml.ensemble._paths.plain import Advance, BagFitter, Path, Task
from fastml_kernels.resample.neighbors import (
    LANES,
    Answers,
    Copies,
    count_copies,
    make_answers,
    tally_neighbors,
)

_TABLE_BYTES = 1 << 27  # of the bags' counts; more bags are drawn in turns, for each prediction
_LIST_CELLS = 1 << 21  # queries x neighbours in one search
_SHORT_LISTS = 0.05  # the expected share of the queries that need a second search
# Their scales are estimated from the rows, and so differ between bags.
_FITTED_METRICS = "seuclidean", "mahalanobis"


@dataclass(eq=False)
class NeighborCommittee(Committee):
    """`members` is the training task. Fitting a member only copies its rows, so none is saved."""

    bags: Bags
    whole: Any  # the estimator on all rows

    def __len__(self) -> int:
        return len(self.bags.numbers)

    def member(self, place: int) -> Any:
        return self._fit_member(place)

    @functools.cached_property
    def _fit_member(self) -> Callable[[int], Any]:
        """Members are kept once they are built, if all of them together are small."""
        X, bags = self.members.X, self.bags
        share = 1 if bags.features is None else bags.features.shape[1] / X.shape[1]
        size = 8 * len(self) * bags.sampler.n_draws * (3 + share * X.size / X.shape[0])
        fit = functools.partial(BagFitter(self.members), bags)
        return functools.cache(fit) if size < _TABLE_BYTES / 2 else fit

    def read(self, X: Any) -> Any:
        return _as_points(X)

    def tally(self, X: Any, question: Question, n_jobs: int | None) -> Tally:
        if not self._shares_a_search:
            return super().tally(X, question, n_jobs)
        X, answers = self.read(X), self._votes if question.method == "predict" else self._shares
        parts = (self._walk(X, copies, answers, question, n_jobs) for copies in self._turns(n_jobs))
        return functools.reduce(Tally.merge, parts)

    @functools.cached_property
    def _breadth(self) -> int:
        """Return how many of all rows nearly always hold k copies from each bag."""
        sampler = self.bags.sampler
        copies = gammainccinv(self.whole.n_neighbors, _SHORT_LISTS / len(self))
        return math.ceil(copies * sampler.n_rows / sampler.n_draws) + 1

    @property
    def _shares_a_search(self) -> bool:
        whole = self.whole
        # Bags that hardly overlap have no work to share.
        overlap = self._breadth <= max(64, whole.n_neighbors * len(self) / 2)
        is_common = not callable(whole.weights) and whole.metric not in _FITTED_METRICS
        return overlap and is_common and self.bags.features is None

    @functools.cached_property
    def _shares(self) -> Answers:
        y, classes, codes = self.members.target
        return make_answers(y) if classes is None else make_answers(codes, len(classes))

    @property
    def _votes(self) -> Answers:
        return self._shares._replace(votes=self.classes is not None)

    def _turns(self, n_jobs: int | None) -> Iterator[Copies]:
        sampler, numbers, k = self.bags.sampler, self.bags.numbers, self.whole.n_neighbors
        size = LANES * max(1, _TABLE_BYTES // (LANES * sampler.n_rows))
        if size < len(numbers):
            starts = range(0, len(numbers), size)
            return (count_copies(sampler, numbers[at : at + size], k, n_jobs) for at in starts)
        if "_copies" not in vars(self):
            self._copies = count_copies(sampler, numbers, k, n_jobs)
        return iter([self._copies])

    def _walk(
        self, X: Any, copies: Copies, answers: Answers, question: Question, n_jobs: int | None
    ) -> Tally:
        n_rows, width = self.bags.sampler.n_rows, answers.width
        out, waiting = np.empty((X.shape[0], 1 + 2 * width)), np.arange(X.shape[0])
        breadth = min(n_rows, self._breadth)
        while len(waiting):
            step = max(1, _LIST_CELLS // breadth)
            for own in (waiting[at : at + step] for at in range(0, len(waiting), step)):
                distances, rows = self.whole.kneighbors(
                    X if len(own) == len(out) else X[own], breadth
                )
                odds = _odds(distances) if self.whole.weights == "distance" else np.ones(rows.shape)
                left_out = own if question.out_of_bag else None
                out[own] = tally_neighbors(copies, answers, rows, odds, left_out, n_jobs)
            waiting, breadth = waiting[out[waiting, 0] < 0], min(n_rows, 3 * breadth)
        squares = out[:, 1 + width :] if question.spread else None
        return Tally(out[:, :1], out[:, 1 : 1 + width].copy(), squares)


def _odds(distances: NDArray) -> NDArray:
    """Return weights in proportion to 1 / distance, infinite at zero."""
    farthest = distances[:, -1:]
    return np.divide(farthest, distances, np.full(distances.shape, np.inf), where=distances > 0)


def _as_points(X: Any) -> Any:
    return as_matrix(X, sparse=True, check_finite=False)


class NeighborPath(Path):
    """Bags an estimator of the k nearest rows."""

    @classmethod
    def serves(cls, task: Task) -> bool:
        return not is_pairwise(task.member) and task.member.n_neighbors is not None

    def fit_bags(self, bags: Bags, advance: Advance) -> Committee:
        member, X, target, n_jobs, _ = self.task
        whole = fresh_copy(member, n_jobs).fit(_as_points(X), target.values)
        task = Task(fresh_copy(member, n_jobs), whole._points, target, n_jobs)
        if whole.n_neighbors > bags.smallest():
            raise ValueError(
                f"n_neighbors={whole.n_neighbors} is more than the {bags.smallest()} rows of a bag "
                f"(n_samples={bags.sampler.n_rows})."
            )
        advance(len(bags.numbers))
        return NeighborCommittee(task, task.target.classes, bags, whole)
