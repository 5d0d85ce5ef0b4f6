"""Classification and regression by a given number of neighbours."""

from typing import Any, Self

from fastml._sklearn import fit_context
from fastml.neighbors._base import NEIGHBOR_COUNT
from fastml.neighbors._voters import VOTER_CONSTRAINTS, ClassVoter, ValueVoter, Voter


class _GivenCount(Voter):
    _parameter_constraints = {**VOTER_CONSTRAINTS, "n_neighbors": NEIGHBOR_COUNT}

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Any = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors, self.weights = n_neighbors, weights
        self.algorithm, self.leaf_size, self.n_jobs = algorithm, leaf_size, n_jobs
        self.metric, self.p, self.metric_params = metric, p, metric_params

    @fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any) -> Self:
        """Keep the points X and their targets y, (n_points,) or (n_points, n_outputs)."""
        self._fit_points(X, y)
        return self


class KNeighborsClassifier(ClassVoter, _GivenCount):
    """Predicts the class that most of the `n_neighbors` nearest points have.

    `weights` is "uniform", "distance" (1 / distance) or a function from an array of distances to
    one of weights. The other parameters are those of `NearestNeighbors`.
    """

    _ensemble_path = "fastml.ensemble._paths.neighbors:NeighborPath"


class KNeighborsRegressor(ValueVoter, _GivenCount):
    """Predicts the mean target of the `n_neighbors` nearest points.

    The parameters are those of `KNeighborsClassifier`.
    """

    _ensemble_path = "fastml.ensemble._paths.neighbors:NeighborPath"
