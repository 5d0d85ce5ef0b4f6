"""The four losses of linear machines as one plug-in, so that a solver compiles once for all.

Each is the largest value of  beta (y - z) - epsilon |beta| - softness beta**2 / 2  over a box of
multipliers beta. A classifier's targets are -1 and 1, and its beta has the sign of y.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.descent.penalties import soft_threshold
from fastml_kernels.descent.predict import linear_scores
from fastml_kernels.runtime import plugin
from fastml_kernels.runtime.vector import like, maximum, minimum, where
from fastml_kernels.stats.rows import Rows


@plugin
class Margin(NamedTuple):
    """Made by `make_margin`."""

    epsilon: float
    softness: float
    reach: float  # the largest beta of y's sign
    other_reach: float

    def terms(self, y: Any, z: Any) -> Any:
        excess = soft_threshold(y - z, self.epsilon)
        free = excess * (1 / self.softness)
        high = where(y > 0, like(z, self.reach), self.other_reach)
        low = where(y > 0, like(z, -self.other_reach), -self.reach)
        beta = minimum(maximum(free, low), high)
        curved = (beta == free) & (abs(y - z) >= self.epsilon)
        value = beta * (excess - beta * (self.softness / 2))
        return value, -beta, where(curved, like(z, 1 / self.softness), 0.0)


class LinearFit(NamedTuple):
    """The coefficients of a row's entries, and how the search for them ended."""

    point: np.ndarray
    n_iter: int
    converged: bool


def make_margin(name: str, epsilon: float = 0.0) -> Margin:
    """Describe "hinge" or "epsilon_insensitive", either perhaps with "squared_" before it."""
    plain = name.removeprefix("squared_")
    if plain not in ("hinge", "epsilon_insensitive") or not 0 <= epsilon < np.inf:
        raise ValueError(f"Invalid loss {name!r} with epsilon={epsilon}.")
    softness, reach = (0.0, 1.0) if plain == name else (0.5, np.inf)
    if plain == "hinge":
        return Margin(0.0, softness, reach, 0.0)
    return Margin(float(epsilon), softness, reach, reach)


def multiplier_box(loss: Margin, targets: np.ndarray) -> tuple[Any, Any]:
    """Return the lowest and highest beta of each row."""
    reaches = np.array([loss.other_reach, loss.reach])
    positive = (targets > 0).view(np.uint8)
    return -reaches[::-1].take(positive), reaches.take(positive)


def beyond_tube(loss: Margin, residuals: np.ndarray) -> np.ndarray:
    """Return how far each residual y - z lies outside the tube of width `epsilon`."""
    return residuals - residuals.clip(-loss.epsilon, loss.epsilon) if loss.epsilon else residuals


def row_losses(loss: Margin, residuals: np.ndarray, box: tuple[Any, Any]) -> np.ndarray:
    """Return the loss of each residual y - z."""
    excess = beyond_tube(loss, residuals)
    if loss.softness:
        return excess.clip(*box) ** 2 / (2 * loss.softness)
    return np.maximum(excess * box[0], excess * box[1])


def row_scores(rows: Rows, point: np.ndarray, n_jobs: int | None) -> np.ndarray:
    """Return row . point for each row."""
    d = rows.n_columns
    return linear_scores(rows, point[None, :d], point[d], n_jobs=n_jobs)[:, 0]
