"""The perceptron: one step unit for each class, corrected on the rows that it gets wrong."""

from typing import Any

from fastml.linear_model._sgd import BaseSGDClassifier

_FIXED = "loss", "learning_rate", "epsilon", "power_t", "average"


class Perceptron(BaseSGDClassifier):
    """Add eta0 * weight * sign * row to the coefficients for each row that is misclassified.

    It is `SGDClassifier(loss="perceptron", learning_rate="constant", eta0=1, penalty=None)`, and
    has the same other parameters and attributes.
    """

    _parameter_constraints: dict = {
        name: allowed
        for name, allowed in BaseSGDClassifier._parameter_constraints.items()
        if name not in _FIXED
    }
    loss, learning_rate, epsilon, power_t, average = "perceptron", "constant", 0.0, 0.0, False

    def __init__(
        self,
        *,
        penalty: str | None = None,
        alpha: float = 1e-4,
        l1_ratio: float = 0.15,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 1e-3,
        shuffle: bool = True,
        verbose: int = 0,
        eta0: float = 1.0,
        n_jobs: int | None = None,
        random_state: Any = 0,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        class_weight: Any = None,
        warm_start: bool = False,
    ) -> None:
        self._keep_arguments(locals())
