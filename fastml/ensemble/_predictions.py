"""Checks and alignment of the members' predictions, for the combining rules."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

# The least probability that a member is charged for, so that one confident miss is finite.
PROBABILITY_FLOOR = 1e-15


def as_numbers(predictions: ArrayLike) -> NDArray[np.float64]:
    """Return finite values (n_members, n_rows) or probabilities (n_members, n_rows, n_classes)."""
    array = as_stack(predictions, (2, 3)).astype(np.float64, copy=False)
    if not np.isfinite(array).all():
        raise ValueError("predictions contain NaN or infinity.")
    return array


def as_stack(predictions: ArrayLike, ndims: tuple[int, ...]) -> NDArray:
    """Stack one array for each member along the first axis."""
    if isinstance(predictions, list | tuple):
        predictions = [np.asarray(member) for member in predictions]
        shapes = {member.shape for member in predictions}
        if len(shapes) > 1:
            raise ValueError(f"The members' predictions differ in shape: {sorted(shapes)}.")
    array = np.asarray(predictions)
    if array.ndim not in ndims or array.size == 0:
        extra = " or (n_members, n_rows, n_classes)" if 3 in ndims else ""
        raise ValueError(
            f"predictions must be non-empty, of shape (n_members, n_rows){extra}; "
            f"got {array.shape}."
        )
    return array


def as_weights(
    weights: ArrayLike | None, size: int, name: str, unit: str, *, signed: bool = False
) -> NDArray[np.float64]:
    """Return `size` finite weights of positive sum; None gives ones."""
    if weights is None:
        return np.ones(size)
    array = np.asarray(weights, dtype=np.float64)
    if array.shape != (size,):
        raise ValueError(
            f"{name} must hold one number for each of the {size} {unit}; got shape {array.shape}."
        )
    if not np.isfinite(array).all():
        raise ValueError(f"{name} contains NaN or infinity.")
    if not signed and (array < 0).any():
        raise ValueError(f"{name} must not be negative.")
    if not array.any():
        raise ValueError(f"{name} must not be all zero.")
    if array.sum() <= 0:
        raise ValueError(f"{name} must have a positive sum.")
    return array


def as_column(y: ArrayLike, n_rows: int) -> NDArray:
    """Return y as one target for each predicted row."""
    array = np.asarray(y)
    if array.shape != (n_rows,):
        raise ValueError(f"y has shape {array.shape}, but the predictions cover {n_rows} rows.")
    return array


def positions(labels: ArrayLike, classes: NDArray) -> NDArray[np.intp]:
    """Return the place of each label in `classes`."""
    labels = np.asarray(labels)
    order = np.argsort(classes)
    found = order[np.minimum(np.searchsorted(classes, labels, sorter=order), len(classes) - 1)]
    unknown = classes[found] != labels
    if unknown.any():
        raise ValueError(f"The label {labels[unknown][0]!r} is not among the classes {classes}.")
    return found


class HeldOut(NamedTuple):
    """Predictions beside the truth, on the rows of positive weight."""

    predictions: NDArray[np.float64]  # (n_members, n_rows) or (n_members, n_rows, n_classes)
    truth: NDArray  # (n_rows,): the value, or the column of the true class
    weights: NDArray[np.float64]  # (n_rows,)

    @property
    def are_probabilities(self) -> bool:
        """Whether there is a column for each class."""
        return self.predictions.ndim == 3

    def errors(self) -> NDArray[np.float64]:
        """Return prediction minus truth, the true class being a one-hot row."""
        if self.are_probabilities:
            return self.predictions - (self.truth[:, None] == np.arange(self.predictions.shape[2]))
        return self.predictions - self.truth

    def likelihoods(self) -> NDArray[np.float64]:
        """Return the probability given to the true class, (n_members, n_rows)."""
        given = self.predictions[:, np.arange(len(self.truth)), self.truth]
        return np.maximum(given, PROBABILITY_FLOOR)


def held_out(
    predictions: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None, classes: ArrayLike | None
) -> HeldOut:
    """Check that predictions, targets and weights belong together."""
    values = as_numbers(predictions)
    truth = as_column(y, values.shape[1])
    weights = as_weights(sample_weight, len(truth), "sample_weight", "rows")
    if values.ndim == 3:
        if values.min() < -1e-6 or values.max() > 1 + 1e-6:
            raise ValueError("Predictions with a column for each class must be probabilities.")
        columns = np.unique(truth) if classes is None else np.asarray(classes)
        if len(columns) != values.shape[2]:
            raise ValueError(
                f"predictions have {values.shape[2]} columns for {len(columns)} classes; "
                "name the columns with `classes`."
            )
    if not weights.all():
        present = weights > 0
        values, truth, weights = values[:, present], truth[present], weights[present]
    if values.ndim == 3:
        return HeldOut(values, positions(truth, columns), weights)
    truth = truth.astype(np.float64)
    if not np.isfinite(truth).all():
        raise ValueError("y contains NaN or infinity.")
    return HeldOut(values, truth, weights)
