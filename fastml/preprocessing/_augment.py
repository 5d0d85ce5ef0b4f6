"""Enlarge a training set with altered copies of its rows."""

import math
from collections.abc import Callable, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_consistent_length

from fastml._sklearn import Interval, safe_indexing, validate_params
from fastml._tables import checked_moments
from fastml._validation import as_matrix, draw_seed
from fastml.preprocessing._memory import require_room

Transform = Callable[[np.ndarray], Any]


@validate_params(
    {
        "noise": [Interval(Real, 0, None, closed="left"), "array-like"],
        "n_copies": [Interval(Integral, 0, None, closed="left")],
        "transforms": [callable, list, tuple],
        "shape": [tuple, list, None],
        "random_state": ["random_state"],
    },
    prefer_skip_nested_validation=True,
)
def augment(
    X: Any,
    y: Any,
    *,
    noise: Any = 0.0,
    n_copies: int = 1,
    transforms: Transform | Sequence[Transform] = (),
    shape: Sequence[int] | None = None,
    random_state: Any = None,
) -> tuple[Any, Any]:
    """Return X and y, followed by one copy for each transform and then by the noisy copies.

    Split the data first: a copy of a test row in the training set inflates the score.

    Parameters
    ----------
    X : (n_samples, n_features)
        A data frame comes back as one. NaN stays NaN.
    y : (n_samples,) or (n_samples, n_outputs)
    noise : float or (n_features,)
        The standard deviation of Gaussian noise, as a share of each column's own.
    n_copies : int
        How many noisy copies to add, if there is noise.
    transforms : function or list of functions
        Each takes all rows at once, read-only, and returns altered rows with the same labels.
    shape : tuple or None
        The shape of one row as the transforms see it, such as (28, 28) for images.
    random_state : int, RandomState or None
    """
    table = as_matrix(X, allow_nan=True)
    if y is None:
        raise ValueError("augment needs the labels y.")
    check_consistent_length(table, y)
    n_rows, n_columns = table.shape
    noise = np.asarray(noise, np.float64)
    if noise.shape not in ((), (n_columns,)) or not np.all((noise >= 0) & (noise < np.inf)):
        raise ValueError(f"noise must be a number of at least zero, or {n_columns} of them.")
    if shape is not None and math.prod(shape) != n_columns:
        raise ValueError(f"shape={shape} does not hold the {n_columns} features of a row.")
    functions = [transforms] if callable(transforms) else list(transforms)
    if not (functions or noise.any()):
        raise ValueError("Nothing to add: pass noise above zero, or transforms.")
    count = 1 + len(functions) + (int(n_copies) if noise.any() else 0)
    require_room(count * n_rows, n_columns, count * table.nbytes, "Ask for fewer copies.")

    out = np.empty((count, n_rows, n_columns), table.dtype)
    out[0] = table
    rows = table if shape is None else table.reshape(n_rows, *shape)
    for copy, function in zip(out[1:], functions, strict=False):
        altered = np.asarray(function(rows))
        if altered.shape != rows.shape:
            raise ValueError(f"A transform turned shape {rows.shape} into {altered.shape}.")
        copy.reshape(rows.shape)[:] = altered
    if noise.any():
        noisy = out[1 + len(functions) :]
        np.random.default_rng(draw_seed(random_state)).standard_normal(dtype=out.dtype, out=noisy)
        noisy *= noise * np.sqrt(checked_moments(table).variance)
        noisy += table

    enlarged = out.reshape(-1, n_columns)
    if hasattr(X, "columns"):
        enlarged = type(X)(dict(zip(X.columns, enlarged.T, strict=True)))
    labels = safe_indexing(y, np.tile(np.arange(n_rows), count))
    return enlarged, labels.reset_index(drop=True) if hasattr(labels, "reset_index") else labels
