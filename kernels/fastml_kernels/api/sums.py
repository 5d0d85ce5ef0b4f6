"""Descent on a linear model, random bags of rows, and the moments of columns."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastml_kernels.api.checks import SMALL, dense_table, integers, separate, table, vector
from fastml_kernels.descent import losses
from fastml_kernels.descent.objective import evaluate, make_objective, pass_work
from fastml_kernels.distance.checks import as_output, as_weights
from fastml_kernels.resample.bags import bag_counts
from fastml_kernels.resample.draws import Sampler, draw_counts
from fastml_kernels.runtime import threads
from fastml_kernels.serial.sums import add_gradient, descend_rows
from fastml_kernels.stats.moments import Moments, column_moments
from fastml_kernels.stats.products import zeros
from fastml_kernels.stats.rows import make_rows
from fastml_kernels.stats.tables import present_rows, row_weights

_LOSSES = {
    "squared_error": losses.SquaredError(),
    "log_loss": losses.LogLoss(),
    "hinge": losses.Hinge(),
    "squared_hinge": losses.SquaredHinge(),
    "poisson": losses.Poisson(),
}
_OF_CLASSES = losses.LogLoss, losses.Hinge, losses.SquaredHinge


def _loss(loss: Any, y: np.ndarray) -> Any:
    plug = _LOSSES.get(loss) if isinstance(loss, str) else loss
    if not (isinstance(plug, tuple) and hasattr(plug, "terms")):
        raise ValueError(f"loss must be a plug-in or one of {list(_LOSSES)}, got {loss!r}.")
    if isinstance(plug, _OF_CLASSES) and not 0 <= y.min() <= y.max() <= 1:
        raise ValueError("This loss takes the classes 0 and 1 as y.")
    if isinstance(plug, losses.Poisson) and y.min() < 0:
        raise ValueError("The Poisson loss takes a y that is not negative.")
    return plug


def loss_gradient(
    X: Any,
    y: ArrayLike,
    coef: ArrayLike,
    loss: Any = "squared_error",
    weights: ArrayLike | None = None,
    *,
    out: np.ndarray | None = None,
    n_jobs: int | None = None,
) -> tuple[float, NDArray[np.float64]]:
    """Return the weighted sum of losses of X (n, d), dense or sparse, and its gradient (d + 1,).

    `coef` (d + 1,) ends with the intercept. `loss` is "squared_error" (halved), "log_loss",
    "hinge", "squared_hinge", "poisson", or a plug-in such as `serial.Huber(1.0)`.
    """
    X = table(X, "X", n_jobs)
    n, d = X.shape
    y, coef = vector(y, "y", n), vector(coef, "coef", d + 1)
    loss, weights = _loss(loss, y), None if weights is None else as_weights(weights, n)
    out = separate(as_output(out, (d + 1,), np.float64), X, y, coef, weights)
    if type(X) is np.ndarray and X.size < SMALL:
        out[:] = 0
        return add_gradient(loss, X, y, weights, coef, out), out
    rows, weights = make_rows(X, bias=1.0), row_weights(weights, n)
    objective, (point, gradient) = (
        make_objective(rows, loss, y, weights),
        zeros(2, len(rows.center)),
    )
    point[: d + 1] = coef
    with threads(n_jobs, pass_work(rows)) as team:
        value = evaluate(team, objective, present_rows(weights), point, 1.0, gradient)
    out[:] = gradient[: d + 1]
    return value, out


def stochastic_steps(
    X: ArrayLike,
    y: ArrayLike,
    coef: ArrayLike,
    rows: ArrayLike,
    rate: float,
    loss: Any = "squared_error",
    weights: ArrayLike | None = None,
    *,
    l2: float = 0.0,
    out: np.ndarray | None = None,
) -> tuple[float, NDArray[np.float64]]:
    """Step on each of `rows` of a dense X in turn; return the losses met and the new `coef`.

    A step is coef -= rate * (weight * loss' * row + l2 * coef). `out` may be `coef` itself.
    """
    matrix = dense_table(X, "X")
    n, d = matrix.shape
    y, start, rows = vector(y, "y", n), vector(coef, "coef", d + 1), integers(rows, "rows")
    if not (0 < rate < math.inf and 0 <= l2 < math.inf):
        raise ValueError(f"rate must be positive and l2 not negative, got {rate} and {l2}.")
    loss, weights = _loss(loss, y), None if weights is None else as_weights(weights, n)
    out = separate(as_output(out, (d + 1,), np.float64), matrix, y, rows, weights)
    out[:] = start
    return descend_rows(loss, matrix, y, weights, rows, float(rate), float(l2), out), out


def draw_bags(
    sampler: Sampler, bags: ArrayLike, *, out: np.ndarray | None = None, n_jobs: int | None = None
) -> NDArray[np.int32]:
    """Return each row's copies, (len(bags), n_rows), in the numbered bags of `make_sampler`."""
    if not isinstance(sampler, Sampler):
        raise ValueError("sampler must come from make_sampler.")
    numbers = integers(bags, "bags")
    counts = as_output(out, (len(numbers), sampler.n_rows), np.int32)
    if len(numbers) == 1:
        draw_counts(sampler, numbers[0], counts[0])
    else:
        counts[:] = bag_counts(sampler, numbers, n_jobs)
    return counts


def moments(
    X: Any,
    weights: ArrayLike | None = None,
    *,
    out: np.ndarray | None = None,
    n_jobs: int | None = None,
) -> Moments:
    """Summarise the columns of X (n, d), dense or sparse, skipping NaN.

    The six fields of the result are the rows of `out`, (6, d). `Moments.merge` joins two blocks.
    """
    X = table(X, "X", n_jobs, allow_nan=True)
    out = separate(as_output(out, (len(Moments._fields), X.shape[1]), np.float64), X)
    out[:] = column_moments(X, weights, n_jobs)
    return Moments(*out)
