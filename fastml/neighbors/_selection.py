"""Choosing the number of neighbours by leave-one-out, from a single search."""

import copy
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.metrics import check_scoring

from fastml._sklearn import Interval, fit_context
from fastml.neighbors._voters import VOTER_CONSTRAINTS, ClassVoter, ValueVoter, Voter, vote_weights


class _ChosenCount(Voter):
    _parameter_constraints = {
        **VOTER_CONSTRAINTS,
        "max_neighbors": [Interval(Integral, 1, None, closed="left")],
        "scoring": [str, callable, None],
    }

    def __init__(
        self,
        max_neighbors: int = 30,
        *,
        scoring: Any = None,
        weights: Any = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.max_neighbors, self.scoring, self.weights = max_neighbors, scoring, weights
        self.algorithm, self.leaf_size, self.n_jobs = algorithm, leaf_size, n_jobs
        self.metric, self.p, self.metric_params = metric, p, metric_params

    @fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any) -> Self:
        """Keep the points X and targets y, and score every number of neighbours on them."""
        self._fit_points(X, y)
        if self.n_samples_fit_ < 2:
            raise ValueError("Leave-one-out needs at least 2 samples, got 1 sample.")
        most = min(self.max_neighbors, self.n_samples_fit_ - 1)
        y = y.toarray() if hasattr(y, "toarray") else np.asarray(y)
        self.cv_scores_ = self._scores(X, y, *self.kneighbors(None, most))
        self.n_neighbors_ = int(np.nanargmax(self.cv_scores_)) + 1
        self.best_score_ = float(self.cv_scores_[self.n_neighbors_ - 1])
        return self

    def _neighbor_count(self) -> int:
        return self.n_neighbors_

    def _scores(self, X: Any, y: Any, distances: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Score a stand-in that answers any query with the left-out points' neighbours."""
        scorer, stand_in, scores = check_scoring(self, self.scoring), copy.copy(self), []
        running, k = None, 0
        if not callable(self.weights):  # a function may weigh a neighbour by the others
            running = self._running_predictions(indices, vote_weights(distances, self.weights))

        def predict(X: Any) -> np.ndarray:
            return type(self).predict(stand_in, X) if running is None else running[:, k - 1]

        stand_in.__dict__.update(
            predict=predict, kneighbors=lambda X: (distances[:, :k], indices[:, :k])
        )
        for k in range(1, indices.shape[1] + 1):  # noqa: B007  the functions above read it
            scores.append(scorer(stand_in, X, y))
        return np.array(scores)


class KNeighborsClassifierCV(ClassVoter, _ChosenCount):
    """A `KNeighborsClassifier` with the best number of neighbours up to `max_neighbors`.

    `scoring` is a scikit-learn scorer or its name, by default accuracy; it sees all leave-one-out
    predictions at once. `cv_scores_[k - 1]` is the score of k neighbours. `n_neighbors_` is the
    least k with the `best_score_`.
    """


class KNeighborsRegressorCV(ValueVoter, _ChosenCount):
    """A `KNeighborsRegressor` tuned like `KNeighborsClassifierCV`, by default for R2."""
