"""AdaBoost: each member concentrates on the rows that those before it got wrong."""

import numbers
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import softmax
from sklearn.base import clone, is_classifier

from fastml._base import ClassifierMixin, RegressorMixin
from fastml._mapped import in_blocks
from fastml._progress import progress
from fastml._sklearn import Interval, StrOptions, count_rows, fit_context
from fastml._validation import draw_seed, row_weights
from fastml.ensemble._copies import CopiesEnsemble, member_seeds
from fastml.ensemble._members import is_pairwise, make_target, select, takes_weights
from fastml.ensemble._paths import Task, choose_path
from fastml.metrics._scores import accuracy_score, r2_score
from fastml.tree import DecisionTreeClassifier, DecisionTreeRegressor
from fastml_kernels.resample.boosting import Boosting
from fastml_kernels.resample.votes import weighted_median

_TABLE_CELLS = 1 << 22  # rows x members whose predictions are held at once


class _AdaBoost(CopiesEnsemble):
    _parameter_constraints: dict = {
        **CopiesEnsemble._parameter_constraints,
        "learning_rate": [Interval(numbers.Real, 0, None, closed="neither")],
        "boost_by": [StrOptions({"auto", "reweighting", "resampling"})],
    }
    learning_rate: float
    boost_by: str

    @fit_context(prefer_skip_nested_validation=False)
    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit up to `n_estimators` members; one that is perfect or of no use ends the rounds."""
        self.__dict__.pop("_committees", None)
        member = self._checked_member()
        X, n_rows = self._fit_input(X)
        target = make_target(y, n_rows, is_classifier(self))
        weights = row_weights(sample_weight, n_rows)
        plan = Boosting(
            member_seeds(draw_seed(self.random_state), self.n_estimators),
            np.ones(n_rows) if weights is None else weights,
            self.learning_rate,
            getattr(self, "loss", None),
            self._resamples(member),
        )
        with progress(self.verbose, self.n_estimators, "round") as advance:
            path = choose_path(Task(member, X, target, self.n_jobs))
            committee, rounds = path.fit_rounds(plan, advance)
        self.estimator_ = clone(member)
        self.estimator_weights_, self.estimator_errors_ = rounds
        if target.classes is not None:
            self.classes_, self.n_classes_ = target.classes, len(target.classes)
        self._committees = [committee]
        return self

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        """The members' importances, averaged with their weights."""
        members, none = self.estimators_, np.zeros(self.n_features_in_)
        each = [none if _is_constant(m) else m.feature_importances_ for m in members]
        return np.average(each, axis=0, weights=self._says())

    def staged_score(self, X: Any, y: ArrayLike, sample_weight: Any = None) -> Iterator[float]:
        """Yield `score` after each round."""
        score: Any = accuracy_score if is_classifier(self) else r2_score
        for predicted in self.staged_predict(X):
            yield float(score(y, predicted, sample_weight=sample_weight))

    def _says(self) -> NDArray[np.float64]:
        return self.estimator_weights_[: len(self._committees[0])]

    def _resamples(self, member: Any) -> bool:
        resamples = self.boost_by == "resampling"
        if self.boost_by == "auto":
            resamples = not (takes_weights(member) and (is_classifier(self) or is_pairwise(member)))
        if resamples and is_pairwise(member):
            raise ValueError("A member with a precomputed X can only be boosted by reweighting.")
        if not (resamples or takes_weights(member)):
            raise ValueError(
                f"{type(member).__name__} takes no sample_weight; use boost_by='resampling'."
            )
        return resamples


def _is_constant(member: Any) -> bool:
    return is_classifier(member) and len(member.classes_) == 1


class AdaBoostClassifier(ClassifierMixin, _AdaBoost):
    """A weighted vote of classifiers, boosted by SAMME.

    A member of weighted error e has the say learning_rate * log((1 - e) / e * (n_classes - 1)),
    and the weight of each row that it got wrong grows by the factor exp(say).

    Parameters
    ----------
    estimator : classifier, optional
        A tree of depth one by default.
    n_estimators : int
        The most rounds.
    learning_rate : float
        Scales each member's say.
    boost_by : {"auto", "reweighting", "resampling"}
        Hand each member the weights, or rows drawn in proportion to them. "auto" resamples only
        for members that take no weights.
    n_jobs : int, optional
        Cores; None for all. The result does not depend on it.
    random_state : None, int or RandomState
        Seeds the members and the resamples.
    verbose : int
        Show a progress bar.

    Attributes
    ----------
    estimators_ : sequence of the members
    estimator_weights_, estimator_errors_ : arrays of shape (n_estimators,); 0 and 1 past the end
    feature_importances_ : array of shape (n_features,), if the members have them
    classes_, n_classes_ : the sorted labels, and their number
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_estimators: int = 50,
        learning_rate: float = 1.0,
        boost_by: str = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.boost_by = boost_by
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @in_blocks
    def predict(self, X: Any) -> NDArray:
        """Return the label with most of the vote; a tie goes to the first."""
        best = self._shares(X).argmax(axis=1)
        return self.classes_[best]

    @in_blocks
    def decision_function(self, X: Any) -> NDArray[np.float64]:
        """Return (K s - 1) / (K - 1) for each of K classes' share s of the vote.

        For two classes, the second's score minus the first's, of shape (n_rows,).
        """
        return _scores(self._shares(X))

    @in_blocks
    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Return the softmax of the classes' scores over K - 1, (n_rows, n_classes)."""
        return _probabilities(self._shares(X))

    def predict_log_proba(self, X: Any) -> NDArray[np.float64]:
        """Return the logarithm of `predict_proba`."""
        return np.log(self.predict_proba(X))

    def staged_predict(self, X: Any) -> Iterator[NDArray]:
        """Yield `predict` after each round."""
        return (self.classes_[shares.argmax(axis=1)] for shares in self._staged_shares(X))

    def staged_decision_function(self, X: Any) -> Iterator[NDArray[np.float64]]:
        """Yield `decision_function` after each round."""
        return map(_scores, self._staged_shares(X))

    def staged_predict_proba(self, X: Any) -> Iterator[NDArray[np.float64]]:
        """Yield `predict_proba` after each round."""
        return map(_probabilities, self._staged_shares(X))

    def _default_member(self) -> Any:
        return DecisionTreeClassifier(max_depth=1)

    def _shares(self, X: Any) -> NDArray[np.float64]:
        X, says = self._predict_input(X), self._says()
        return self._committees[0].votes(X, says, self.n_jobs) / says.sum()

    def _staged_shares(self, X: Any) -> Iterator[NDArray[np.float64]]:
        X, says = self._predict_input(X), self._says()
        votes, totals = self._committees[0].each(X, "predict", 1), np.zeros(1)
        for say, so_far, vote in zip(says, np.cumsum(says), votes, strict=True):
            totals = totals + say * vote
            yield totals / so_far


def _scores(shares: NDArray[np.float64]) -> NDArray[np.float64]:
    n_classes = shares.shape[1]
    if n_classes == 2:
        return 2 * (shares[:, 1] - shares[:, 0])
    return (n_classes * shares - 1) / max(1, n_classes - 1)


def _probabilities(shares: NDArray[np.float64]) -> NDArray[np.float64]:
    n_classes = shares.shape[1]
    return softmax(shares * (n_classes / max(1, n_classes - 1) ** 2), axis=1)


class AdaBoostRegressor(RegressorMixin, _AdaBoost):
    """The weighted median of regressors, boosted by AdaBoost.R2.

    A row's loss is "linear", "square" or "exponential" (1 - exp(-x)) in its absolute error x as
    a fraction of the largest. A member of mean loss e has the say
    learning_rate * log((1 - e) / e), and each row's weight grows by the factor exp(say * loss).

    The member is a tree of depth three by default, and `boost_by="auto"` resamples. The other
    parameters and the attributes are those of `AdaBoostClassifier`.
    """

    _parameter_constraints: dict = {
        **_AdaBoost._parameter_constraints,
        "loss": [StrOptions({"linear", "square", "exponential"})],
    }

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_estimators: int = 50,
        learning_rate: float = 1.0,
        loss: str = "linear",
        boost_by: str = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.loss = loss
        self.boost_by = boost_by
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @in_blocks
    def predict(self, X: Any) -> NDArray[np.float64]:
        """Return the weighted median of the members' predictions."""
        X, says = self._predict_input(X), self._says()
        n_rows = count_rows(X)
        blocks = np.array_split(
            np.arange(n_rows), min(n_rows, 1 + n_rows * len(says) // _TABLE_CELLS)
        )
        parts = (select(X, rows if len(blocks) > 1 else None) for rows in blocks)
        tables = (self._committees[0].table(part, self.n_jobs) for part in parts)
        return np.concatenate([weighted_median(table, says, self.n_jobs) for table in tables])

    def staged_predict(self, X: Any) -> Iterator[NDArray[np.float64]]:
        """Yield `predict` after each round."""
        X, says = self._predict_input(X), self._says()
        table = self._committees[0].table(X, self.n_jobs)
        for count in range(1, len(says) + 1):
            yield weighted_median(table[:, :count], says[:count], self.n_jobs)

    def _default_member(self) -> Any:
        return DecisionTreeRegressor(max_depth=3)
