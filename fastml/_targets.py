"""Turn users' targets into class codes or float64 values."""

from typing import Any

import numpy as np
from sklearn.utils import assert_all_finite, check_array, column_or_1d

from fastml._validation import unframed
from fastml_kernels.runtime import frozen

_DENSE_RANGE = 1 << 16


def _target_array(y: Any, n_rows: int, multi_output: bool, dtype: Any) -> np.ndarray:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    y, kinds = unframed(y), "fiub" if dtype else "fiubOU"
    if not (type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in kinds):
        y = check_array(y, dtype=dtype, ensure_2d=False, ensure_all_finite=False, input_name="y")
        y = y if multi_output else column_or_1d(y, warn=True)
    if len(y) != n_rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: [{n_rows}, {len(y)}]"
        )
    if y.dtype.kind == "f" and not np.isfinite(y).all():
        assert_all_finite(y, input_name="y")
    return y


def regression_target(y: Any, n_rows: int, *, multi_output: bool = False) -> np.ndarray:
    """Return finite read-only float64 targets, (n_rows,) or, if allowed, (n_rows, n_outputs)."""
    return frozen(_target_array(y, n_rows, multi_output, np.float64), np.float64)


def label_array(y: Any, n_rows: int, *, multi_output: bool = False) -> np.ndarray:
    """Return labels in their own dtype, (n_rows,) or, if allowed, (n_rows, n_outputs)."""
    dtype = getattr(y, "dtype", None)
    if hasattr(dtype, "numpy_dtype") and not y.isna().any():  # pandas' nullable integers
        y = y.to_numpy(dtype.numpy_dtype)  # type: ignore[union-attr]
    return _target_array(y, n_rows, multi_output, None)


def encode_labels(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes of one column of labels, and each row's class as int32."""
    if labels.dtype.kind == "O":
        return _encode_objects(labels)
    if labels.dtype.kind == "f" and (labels != np.floor(labels)).any():
        raise ValueError(
            "Unknown label type: continuous. A classifier needs discrete classes; "
            "use a regressor for these targets."
        )
    if labels.dtype.kind in "fiub" and max(-float(labels.min()), labels.max()) < _DENSE_RANGE:
        lowest = int(labels.min())
        places = np.subtract(labels, lowest, dtype=np.intp, casting="unsafe")
        present = np.bincount(places) > 0
        classes = (np.flatnonzero(present) + lowest).astype(labels.dtype)
        return classes, (np.cumsum(present, dtype=np.int32) - np.int32(1))[places]
    classes = np.unique(labels)
    return classes, np.searchsorted(classes, labels).astype(np.int32)


def class_target(y: Any, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Check one column of labels, and return `encode_labels` of it."""
    return encode_labels(label_array(y, n_rows))


def _encode_objects(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    values = labels.tolist()
    distinct = set(values)
    others = [label for label in distinct if not isinstance(label, str)]
    if others:
        raise ValueError(
            f"Unknown label type: y has dtype object and holds {others[0]!r}, which is not a "
            "string. Remove missing labels (NaN, None), and give numbers a numeric dtype."
        )
    code = {label: place for place, label in enumerate(sorted(distinct))}
    return np.array(list(code), object), np.fromiter(map(code.get, values), np.int32, len(values))
