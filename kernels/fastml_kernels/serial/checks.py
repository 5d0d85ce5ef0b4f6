"""Argument checks in compiled code."""

from typing import Any

import numpy as np

from fastml_kernels.runtime import inline


@inline
def check_weights(weights: Any, n_rows: int) -> None:
    if weights is not None and weights.shape != (n_rows,):
        raise ValueError("weights must be None or have one entry for each row")


@inline
def weight_of(weights: Any, i: int) -> float:
    return 1.0 if weights is None else np.float64(weights[i])


@inline
def check_indices(indices: Any, limit: int) -> None:
    for at in range(len(indices)):
        if not 0 <= indices[at] < limit:
            raise ValueError("a row number or a label is out of range")
