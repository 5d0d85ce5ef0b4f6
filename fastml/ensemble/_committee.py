"""The fitted copies of one estimator, and the sums of their answers.

`Committee` asks its members one by one. A fast path holds them in a form of its own, in a
subclass that answers for all of them at once.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastml._sklearn import count_rows
from fastml.ensemble._jobs import map_on_threads
from fastml.ensemble._members import is_pairwise, member_output, select
from fastml_kernels.resample.bags import bag_counts, expected_counts
from fastml_kernels.resample.draws import SCHEMES, Sampler


class Bags(NamedTuple):
    """What each member is fitted on. Rows are drawn again when needed, never stored."""

    sampler: Sampler
    numbers: NDArray[np.int64]  # (n_bags,): the sampler's bags
    seeds: NDArray[np.int64]  # (n_bags,): the members' `random_state`
    features: NDArray[np.intp] | None = None  # (n_bags, n_chosen); None for all columns
    weights: NDArray[np.float64] | None = None  # (n_rows,), if the draws do not follow them

    def counts(self, place: int) -> NDArray[np.int32]:
        """Return each row's copies in a bag."""
        return bag_counts(self.sampler, self.numbers[place])[0]

    def row_weights(self, place: int) -> NDArray[np.float64]:
        """Return each row's weight in a bag."""
        return np.multiply(self.counts(place), 1.0 if self.weights is None else self.weights)

    def expected_weights(self) -> NDArray[np.float64]:
        """Return each row's weight in the average bag."""
        return expected_counts(self.sampler) * (1.0 if self.weights is None else self.weights)

    def rows(self, place: int, *, repeated: bool) -> NDArray[np.intp]:
        """Return a bag's rows in order: once each, or as often as they were drawn."""
        counts = self.counts(place)
        return np.repeat(np.arange(len(counts)), counts) if repeated else np.flatnonzero(counts)

    def smallest(self) -> int:
        """Return the draws in the smallest bag."""
        sampler = self.sampler
        return (
            int(sampler.quotas.min()) if SCHEMES[sampler.scheme] == "disjoint" else sampler.n_draws
        )

    def columns(self, place: int) -> NDArray[np.intp] | None:
        """Return a bag's columns, or None for all."""
        return None if self.features is None else self.features[place]


class Question(NamedTuple):
    """What to ask of every member."""

    method: str  # of a classifier, "predict" means a one-hot vote
    spread: bool = False
    out_of_bag: bool = False  # X is the training set, and members skip the rows of their bag
    params: dict[str, Any] | None = None


class Tally(NamedTuple):
    """The members' answers for each row."""

    counts: NDArray[np.float64]  # (n_rows, 1): how many answered
    mean: NDArray[np.float64]  # (n_rows, width); zero where none did
    squares: NDArray[np.float64] | None = None  # summed squared deviations, if asked for

    @classmethod
    def of_all(cls, mean: NDArray[np.float64], n_members: int) -> "Tally":
        """Return the tally of members that have all answered every row."""
        return cls(np.broadcast_to(float(n_members), (len(mean), 1)), mean)

    def merge(self, other: "Tally") -> "Tally":
        """Return the tally of both groups of members."""
        counts, gap = self.counts + other.counts, other.mean - self.mean
        move = gap * (other.counts / np.maximum(counts, 1))
        if self.squares is None or other.squares is None:
            return Tally(counts, self.mean + move)
        return Tally(
            counts, self.mean + move, self.squares + other.squares + self.counts * gap * move
        )

    def variance(self) -> NDArray[np.float64]:
        """Return the members' mean squared deviation."""
        return np.asarray(self.squares) / np.maximum(self.counts, 1)


@dataclass(eq=False)
class Committee:
    """Fitted members; `bags` is None where all have seen every row and column."""

    members: Any
    classes: NDArray | None
    bags: Bags | None

    def __len__(self) -> int:
        return len(self.members)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}  # without caches

    def member(self, place: int) -> Any:
        """Return a member as an estimator of its own columns."""
        return self.members[place]

    def read(self, X: Any) -> Any:
        """Convert X once, for `answer`."""
        return X

    def answer(self, place: int, X: Any, method: str, **params: Any) -> NDArray[np.float64]:
        """Return one member's answer, (n_rows, width), for an X from `read`."""
        member = self.member(place)
        columns = None if self.bags is None else self.bags.columns(place)
        if self.bags is not None and is_pairwise(member):
            repeated = member.n_features_in_ != np.count_nonzero(self.bags.counts(place))
            columns = self.bags.rows(place, repeated=repeated)
        return member_output(member, select(X, None, columns), method, self.classes, **params)

    def each(self, X: Any, method: str, n_jobs: int | None) -> Iterator[NDArray[np.float64]]:
        """Yield every member's answer in turn."""
        X = self.read(X)
        return map_on_threads(lambda place: self.answer(place, X, method), range(len(self)), n_jobs)

    def votes(self, X: Any, weights: NDArray, n_jobs: int | None) -> NDArray[np.float64]:
        """Return the weight of the classifiers that vote for each class, (n_rows, n_classes)."""
        pairs = zip(weights, self.each(X, "predict", n_jobs), strict=True)
        return np.asarray(sum(weight * vote for weight, vote in pairs))

    def table(self, X: Any, n_jobs: int | None) -> NDArray[np.float64]:
        """Return every regressor's prediction, (n_rows, n_members)."""
        return np.hstack(list(self.each(X, "predict", n_jobs)))

    def tally(self, X: Any, question: Question, n_jobs: int | None) -> Tally:
        """Sum up the members' answers."""
        X, n_rows, params = self.read(X), count_rows(X), question.params or {}

        def ask(place: int) -> tuple[Any, NDArray[np.float64]]:
            if not (question.out_of_bag and self.bags):
                return slice(None), self.answer(place, X, question.method, **params)
            rows = np.flatnonzero(self.bags.counts(place) == 0)
            # A full bag still answers one row, which shows the width.
            asked = select(X, rows if len(rows) else np.arange(1))
            return rows, self.answer(place, asked, question.method)[: len(rows)]

        counts = np.zeros((n_rows, 1))
        for place, (rows, values) in enumerate(map_on_threads(ask, range(len(self)), n_jobs)):
            if place == 0:
                sums, squares = np.zeros((2, n_rows, values.shape[1]))
            if question.spread:
                before = counts[rows]
                gap = values - sums[rows] / np.maximum(before, 1)
                squares[rows] += gap * gap * (before / (before + 1))
            sums[rows] += values
            counts[rows] += 1
        return Tally(counts, sums / np.maximum(counts, 1), squares if question.spread else None)


class MemberList(Sequence):
    """The members of some committees, each built when it is asked for."""

    def __init__(self, committees: Sequence[Committee]) -> None:
        self._places = [(group, place) for group in committees for place in range(len(group))]

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [group.member(place) for group, place in self._places[index]]
        group, place = self._places[index]
        return group.member(place)

    def __repr__(self) -> str:
        return f"<{len(self)} fitted members>"
