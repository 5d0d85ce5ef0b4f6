"""Read true and predicted labels, of any type, as class numbers."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from fastml._sklearn import count_rows
from fastml._targets import encode_labels, label_array
from fastml_kernels.stats.labels import encode_by_hash


class Coded(NamedTuple):
    """Sorted classes, and each row's place among them."""

    classes: np.ndarray
    codes: np.ndarray


def sample_count(y_true: Any) -> int:
    """Return the number of rows of the truth, of which there must be one."""
    n_rows = 0 if y_true is None or np.isscalar(y_true) else count_rows(y_true)
    if n_rows == 0:
        raise ValueError("y_true must hold at least one sample.")
    return n_rows


def read_labels(y: Any, n_rows: int) -> Any:
    """Return one column of labels as a vector or already `Coded`, and several as a table."""
    if hasattr(y, "factorize") and y.dtype.kind == "O" and len(y) == n_rows:  # pandas' text
        codes, distinct = y.factorize()
        if codes.min() < 0:
            raise ValueError("The labels contain a missing value (NaN, None).")
        classes, places = encode_labels(label_array(np.asarray(distinct), len(distinct)))
        return Coded(classes, places[codes])
    labels = label_array(y.toarray() if scipy.sparse.issparse(y) else y, n_rows, multi_output=True)
    return labels[:, 0] if labels.shape[1:] == (1,) else labels


def is_table(labels: Any) -> bool:
    """Tell whether what `read_labels` returned has several columns."""
    return not isinstance(labels, Coded) and labels.ndim == 2


def read_pair(y_true: Any, y_pred: Any) -> tuple[Any, Any]:
    """Return `read_labels` of both, which must have one shape."""
    n_rows = sample_count(y_true)
    truth, guess = read_labels(y_true, n_rows), read_labels(y_pred, n_rows)
    widths = [labels.shape[1] if is_table(labels) else 1 for labels in (truth, guess)]
    if widths[0] != widths[1]:
        raise ValueError(
            f"y_true and y_pred have different numbers of outputs: {widths[0]} and {widths[1]}. "
            "Pass predicted labels, not probabilities."
        )
    return truth, guess


def coded(labels: Any) -> Coded:
    """Encode one column from `read_labels`, refusing fractions."""
    if is_table(labels):
        raise ValueError(f"Expected one column of labels, got shape {labels.shape}.")
    return labels if isinstance(labels, Coded) else Coded(*encode_by_hash(labels, encode_labels))


def indicators(labels: np.ndarray) -> np.ndarray:
    """Return a table of zeros and ones as booleans."""
    if labels.dtype.kind not in "biuf" or (labels != (labels == 1)).any():
        raise ValueError("Labels in several columns must all be 0 or 1.")
    return labels == 1


def require_same_kind(*arrays: np.ndarray) -> None:
    """Refuse to compare text with numbers, which would never match."""
    if len({array.dtype.kind in "OUST" for array in arrays}) > 1:
        raise ValueError("Mix of label input types (string and number).")


def union(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the sorted classes of either."""
    require_same_kind(a, b)
    return np.union1d(a, b)


def listed(labels: Any) -> np.ndarray:
    """Check the argument `labels`."""
    if len(labels) == 0:
        raise ValueError("labels should contain at least one label.")
    return label_array(labels, len(labels))


def places_among(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return the place in `classes` of each label, or -1."""
    place = {label: k for k, label in enumerate(classes.tolist())}
    return np.array([place.get(label, -1) for label in labels.tolist()], np.int32)


def score_columns(truth: Coded, n_columns: int, labels: Any) -> np.ndarray:
    """Return each row's true column in a table of scores, whose columns are `labels`.

    Without them, the columns are the sorted classes of the truth.
    """
    classes = truth.classes if labels is None else listed(labels)
    if len(classes) != n_columns:
        source = "y_true" if labels is None else "labels"
        raise ValueError(
            f"The scores are for {n_columns} classes, but {source} has {len(classes)}: "
            f"{classes}. Pass the class of each column as labels."
        )
    if len(set(classes.tolist())) < n_columns:
        raise ValueError(f"labels must be distinct, got {classes}.")
    places = places_among(truth.classes, classes)
    if places.min() < 0:
        raise ValueError(f"y_true holds {truth.classes[places < 0]}, which labels does not list.")
    return truth.codes if (places == np.arange(len(places))).all() else places[truth.codes]
