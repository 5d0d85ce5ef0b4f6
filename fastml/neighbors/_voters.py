"""Predicting from neighbours, however their number was chosen."""

from typing import Any

import numpy as np
import scipy.sparse
from sklearn.utils import column_or_1d

from fastml._base import ClassifierMixin, RegressorMixin
from fastml._mapped import in_blocks
from fastml._sklearn import StrOptions
from fastml._targets import encode_labels, label_array, regression_target
from fastml.neighbors._base import SEARCH_CONSTRAINTS, NeighborsBase
from fastml_kernels.distance import vote_shares, vote_winners
from fastml_kernels.runtime import frozen

VOTER_CONSTRAINTS: dict[str, list[Any]] = {
    **SEARCH_CONSTRAINTS,
    "weights": [StrOptions({"uniform", "distance"}), callable, None],
}


def vote_weights(distances: np.ndarray, weights: Any) -> np.ndarray | None:
    """Return the weights, (m, k), of neighbours in order of distance, or None for equal ones.

    By "distance" they are in proportion to 1 / distance, and exact matches share the whole vote.
    """
    if weights is None or weights == "uniform":
        return None
    if weights == "distance":
        nearest = distances[:, :1]
        return np.divide(nearest, distances, np.ones(distances.shape), where=distances > nearest)
    values = np.asarray(weights(distances), np.float64)
    if values.shape != distances.shape or not values.min() >= 0:
        raise ValueError("The weights function must return one non-negative number per distance.")
    largest = values.max(axis=1, keepdims=True)
    if not largest.all():
        raise ValueError(
            "All neighbors of some sample is getting zero weights. "
            "Choose a weights function that is positive for the nearest neighbour."
        )
    return np.divide(values, largest, np.ones(values.shape), where=values < largest)


class Voter(NeighborsBase):
    """Points with targets."""

    weights: Any

    def _ballots(self, X: Any) -> tuple[np.ndarray, np.ndarray | None]:
        distances, indices = self.kneighbors(X)
        return indices, vote_weights(distances, self.weights)


class ClassVoter(ClassifierMixin, Voter):
    """`_codes` holds one row of class numbers for each output."""

    classes_: Any

    def _fit_targets(self, y: Any) -> None:
        y = y.toarray() if scipy.sparse.issparse(y) else y
        labels = label_array(y, self.n_samples_fit_, multi_output=True)
        if labels.ndim == 2 and labels.shape[1] == 1:
            labels = column_or_1d(labels, warn=True)
        classes, codes = zip(*map(encode_labels, np.atleast_2d(labels.T)), strict=True)
        self.outputs_2d_, self._codes = labels.ndim == 2, frozen(codes)
        self.classes_ = list(classes) if self.outputs_2d_ else classes[0]

    def _labels(self, indices: np.ndarray, weights: Any, running: bool = False) -> np.ndarray:
        labels = [
            classes[
                vote_winners(
                    indices, codes, len(classes), weights, running=running, n_jobs=self.n_jobs
                )
            ]
            for classes, codes in self._outputs()
        ]
        return np.stack(labels, axis=-1) if self.outputs_2d_ else labels[0]

    def _outputs(self) -> Any:
        if self.outputs_2d_:
            return zip(self.classes_, self._codes, strict=True)
        return [(self.classes_, self._codes[0])]

    def _running_predictions(self, indices: np.ndarray, weights: Any) -> np.ndarray:
        return self._labels(indices, weights, running=True)

    @in_blocks
    def predict(self, X: Any) -> np.ndarray:
        """Return the class with most votes, the first in a tie; for X=None, by leave-one-out."""
        indices, weights = self._ballots(X)
        if len(indices) == 1 and weights is None and not self.outputs_2d_:  # spares a kernel call
            return self.classes_.take([np.bincount(self._codes.take(indices[0])).argmax()])
        return self._labels(indices, weights)

    @in_blocks
    def predict_proba(self, X: Any) -> Any:
        """Return the classes' shares of the vote, (n_queries, n_classes), or a list by output."""
        indices, weights = self._ballots(X)
        shares = [
            vote_shares(indices, codes, len(classes), weights, n_jobs=self.n_jobs)
            for classes, codes in self._outputs()
        ]
        return shares if self.outputs_2d_ else shares[0]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class ValueVoter(RegressorMixin, Voter):
    """`_targets` is (n_points,) or (n_points, n_outputs)."""

    def _fit_targets(self, y: Any) -> None:
        self._targets = regression_target(y, self.n_samples_fit_, multi_output=True)

    def _running_predictions(self, indices: np.ndarray, weights: Any) -> np.ndarray:
        values = self._targets[indices]
        weights = np.ones((1, indices.shape[1])) if weights is None else weights
        weights = weights[..., None] if values.ndim == 3 else weights
        return np.cumsum(values * weights, axis=1) / np.cumsum(weights, axis=1)

    @in_blocks
    def predict(self, X: Any) -> np.ndarray:
        """Return the neighbours' weighted mean target; for X=None, by leave-one-out."""
        indices, weights = self._ballots(X)
        values = self._targets.take(indices, axis=0)
        if weights is None:
            return np.add.reduce(values, axis=1) / indices.shape[1]
        return np.einsum("ik,ik...->i...", weights / weights.sum(axis=1, keepdims=True), values)
