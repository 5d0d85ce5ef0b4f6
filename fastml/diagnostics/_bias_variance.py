"""The bias-variance decomposition, estimated by the bootstrap."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from fastml._sklearn import Interval, StrOptions, count_rows, validate_params
from fastml._targets import regression_target
from fastml._validation import draw_seed
from fastml.diagnostics._display import labelled_axes, listing
from fastml.diagnostics._members import true_columns
from fastml.ensemble._committee import Bags, Question, Tally
from fastml.ensemble._copies import as_table, member_seeds
from fastml.ensemble._members import make_target
from fastml.ensemble._paths import Task, choose_path
from fastml_kernels.resample.draws import make_sampler


@dataclass(frozen=True, repr=False, eq=False)
class BiasVariance:
    """The parts of a loss: error = bias + net_variance, in the mean and for each row.

    Attributes
    ----------
    loss : "squared error", "Brier score" or "error rate"
    row_bias : (n_rows,)
        The loss of the mean prediction, or of the most frequent label. It includes the noise in y.
    row_variance : (n_rows,)
        The mean loss of a prediction against that central one.
    row_net_variance : (n_rows,)
        What the variance adds to the loss. For labels it is negative where the central one is
        wrong, since straying from it can only help. For squares it equals `row_variance`.
    n_resamples : int

    A training row that too few resamples left out has NaN, and the means skip it.
    """

    loss: str
    row_bias: np.ndarray
    row_variance: np.ndarray
    row_net_variance: np.ndarray
    n_resamples: int

    @property
    def bias(self) -> float:
        """The mean of `row_bias`."""
        return float(np.nanmean(self.row_bias))

    @property
    def variance(self) -> float:
        """The mean of `row_variance`."""
        return float(np.nanmean(self.row_variance))

    @property
    def net_variance(self) -> float:
        """The mean of `row_net_variance`."""
        return float(np.nanmean(self.row_net_variance))

    @property
    def error(self) -> float:
        """The mean loss of the resamples' models."""
        return self.bias + self.net_variance

    def _parts(self) -> dict[str, float]:
        if self.loss != "error rate":
            return {"squared bias and noise": self.bias, "variance": self.variance}
        helps = float(np.nanmean(np.minimum(self.row_net_variance, 0)))
        return {
            "bias and noise": self.bias,
            "variance that harms": self.net_variance - helps,
            "variance that helps": helps,
        }

    def __repr__(self) -> str:
        title = f"BiasVariance of the {self.loss}, over {self.n_resamples} resamples"
        return listing(title, {**self._parts(), "total": self.error})

    def plot(self, ax: Any = None) -> Any:
        """Draw the parts as steps that add up to the loss; return the axes."""
        ax = labelled_axes(ax, "Bias and variance", "part of the loss", self.loss)
        parts, level = self._parts(), 0.0
        for place, (name, size) in enumerate(parts.items()):
            ax.bar(place, size, bottom=level, label=f"{name}: {size:.3g}")
            level += size
        ax.bar(len(parts), level, color="grey", label=f"total: {level:.3g}")
        names = [name.replace(" and", "\nand").replace(" that", "\nthat") for name in parts]
        ax.set_xticks(range(len(parts) + 1), [*names, "total"])
        ax.set_ylim(0, 1.6 * np.cumsum(list(parts.values())).max() or 1)
        ax.legend(loc="upper left")
        return ax


@validate_params(
    {
        "loss": [StrOptions({"auto", "squared", "zero_one"})],
        "n_resamples": [Interval(Integral, 2, None, closed="left")],
        "random_state": ["random_state"],
    },
    prefer_skip_nested_validation=False,
)
def bias_variance(
    estimator: Any,
    X: Any,
    y: Any,
    X_test: Any = None,
    y_test: Any = None,
    *,
    loss: str = "auto",
    n_resamples: int = 100,
    random_state: Any = 0,
    n_jobs: int | None = None,
) -> BiasVariance:
    """Fit on bootstrap resamples, and split the loss into a steady and a varying part.

    Parameters
    ----------
    estimator : unfitted classifier, regressor or pipeline
    X, y : the training set
    X_test, y_test : optional
        The rows to predict. Without them, each training row is predicted by the resamples that
        left it out.
    loss : "auto", "squared" or "zero_one"
        By default squared for a regressor, and 0-1 for a classifier. The squared loss of a
        classifier is that of its probabilities, summed over the classes.
    n_resamples : int
    random_state : int, RandomState or None
        Seeds the resamples and the fits.
    n_jobs : int or None
        Cores; None for all. The result does not depend on it.
    """
    classifies, out_of_bag = is_classifier(estimator), X_test is None
    if (y_test is None) != out_of_bag:
        raise ValueError("Pass both X_test and y_test, or neither.")
    if loss == "zero_one" and not classifies:
        raise ValueError("loss='zero_one' needs a classifier.")
    by_label = classifies and loss != "squared"
    method = "predict_proba" if classifies and not by_label else "predict"
    if not hasattr(estimator, method):
        raise ValueError(f"This loss needs {method}, which {type(estimator).__name__} lacks.")
    X = as_table(X)
    target = make_target(y, count_rows(X), classifies, multi_output=True)
    X_test, y_test = (X, target.values) if out_of_bag else (as_table(X_test), y_test)
    n_rows = count_rows(X_test)
    if target.classes is None:
        truth = regression_target(y_test, n_rows, multi_output=True).reshape(n_rows, -1)
        if truth.shape[1] != target.values[0].size:
            raise ValueError("y and y_test have different numbers of outputs.")
    else:
        truth = true_columns(y_test, n_rows, target.classes)

    seed = draw_seed(random_state)
    sampler = make_sampler(len(target.values), seed)
    bags = Bags(sampler, np.arange(n_resamples), member_seeds(seed, n_resamples))
    committee = choose_path(Task(estimator, X, target, n_jobs)).fit_bags(bags, lambda _: None)
    tally = committee.tally(X_test, Question(method, not by_label, out_of_bag), n_jobs)
    answered = tally.counts[:, 0] > 1
    if not answered.any():
        raise ValueError("No row was left out of two resamples; raise n_resamples.")
    parts = _label_parts(tally, truth) if by_label else _squared_parts(tally, truth, classifies)
    name = "error rate" if by_label else "Brier score" if classifies else "squared error"
    bias, variance, net = np.where(answered, parts, np.nan)
    return BiasVariance(name, bias, variance, net, n_resamples)


def _label_parts(tally: Tally, truth: np.ndarray) -> np.ndarray:
    """Return Domingos's decomposition, from each class's share of the votes."""
    shares, rows = tally.mean, np.arange(len(truth))
    central = shares.argmax(axis=1)
    bias, right = 1 - truth[rows, central], (shares * truth[:, : shares.shape[1]]).sum(axis=1)
    return np.array([bias, 1 - shares[rows, central], 1 - right - bias])


def _squared_parts(tally: Tally, truth: np.ndarray, classifies: bool) -> np.ndarray:
    """The mean of a few predictions still varies; that part moves from bias to variance."""
    width = tally.mean.shape[1]
    spread = tally.variance().sum(axis=1)
    leak = spread / np.maximum(tally.counts[:, 0] - 1, 1)
    distance = np.square(tally.mean - truth[:, :width]).sum(axis=1) + truth[:, width:].sum(axis=1)
    return np.array([distance - leak, spread + leak, spread + leak]) / (1 if classifies else width)
