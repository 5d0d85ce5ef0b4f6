"""From scores to predictions, in place."""

import numpy as np

from fastml_kernels.runtime import kernel
from fastml_kernels.runtime.calls import keep_small
from fastml_kernels.runtime.vector import exp, load_first, maximum, store_first

IDENTITY, EXP, SOFTMAX = range(3)
_LOWEST_EXPONENT = -700.0  # beyond it results turn subnormal, and slow
_U = np.uint64


@kernel
def apply_link(link: int, out: np.ndarray) -> None:
    """Transform the rows of `out`. A binary model's probabilities are the softmax of (0, score)."""
    keep_small()
    n_rows, width = out.shape
    for row in range(_U(n_rows if link == SOFTMAX else 0)):
        highest = out[row, 0]
        for k in range(_U(1), _U(width)):
            highest = maximum(highest, out[row, k])
        for k in range(_U(width)):
            out[row, k] -= highest
    for at in range(0, 0 if link == IDENTITY else out.size, 8):
        scores = maximum(load_first(out, at, out.size - at, 8), _LOWEST_EXPONENT)
        store_first(out, at, out.size - at, exp(scores))
    for row in range(_U(n_rows if link == SOFTMAX else 0)):
        mass = 0.0
        for k in range(_U(width)):
            mass += out[row, k]
        for k in range(_U(width)):
            out[row, k] /= mass
