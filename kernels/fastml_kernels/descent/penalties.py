"""The elastic-net penalty, l1 |w| + l2 w**2 / 2, with strengths for each coordinate.

L1 and L2 are its special cases, and an intercept is a coordinate whose strengths are zero.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime import helper, inline, plugin
from fastml_kernels.runtime.vector import maximum, minimum
from fastml_kernels.stats.products import zeros
from fastml_kernels.stats.rows import Rows


@inline
def soft_threshold(x: Any, reach: Any) -> Any:
    """Move x towards zero by `reach`, and no further than zero."""
    return x - minimum(maximum(x, -reach), reach)


@plugin
class Penalty(NamedTuple):
    """Strengths in the layout of a point."""

    l1: np.ndarray
    l2: np.ndarray

    @helper(reassociate=True)
    def add(self, point: Any, gradient: Any) -> float:
        """Return the penalty, and add the gradient of its smooth part to `gradient`."""
        l1, l2, value = self.l1, self.l2, 0.0
        for j in range(len(point)):
            gradient[j] += l2[j] * point[j]
            value += l1[j] * abs(point[j]) + 0.5 * l2[j] * point[j] * point[j]
        return value

    def steepest(self, j: int, x: float, slope: float) -> float:
        """Return the subgradient nearest zero, given the slope of the smooth terms at x."""
        if x == 0:
            return soft_threshold(slope, self.l1[j])
        return slope + (self.l1[j] if x > 0 else -self.l1[j])


def make_penalty(
    rows: Rows, l1: float, l2: float, n_outputs: int = 1, *, on_bias: bool = False
) -> Penalty:
    """Penalise the coefficients of every output, and the bias's too if `on_bias`."""
    if not (0 <= l1 < np.inf and 0 <= l2 < np.inf):
        raise ValueError(f"Penalty strengths must be finite and not negative, got {l1} and {l2}.")
    strengths = zeros(2, n_outputs, len(rows.center))
    strengths[:, :, : rows.n_columns + on_bias] = np.reshape([l1, l2], (2, 1, 1))
    return Penalty(*strengths.reshape(2, -1))
