"""Between a solver's point, which meets centred rows, and coefficients in the user's units."""

from typing import Any

import numpy as np

from fastml_kernels.stats.products import zeros
from fastml_kernels.stats.rows import Rows, make_rows
from fastml_kernels.stats.tables import as_table, present_rows, typical_row


def centered_rows(X: Any, weights: Any = None, intercept: bool = True) -> Rows:
    """Return rows with a bias of one and a typical row subtracted or, without intercept, plain."""
    if not intercept:
        return make_rows(X)
    X = as_table(X)
    n_rows = X.shape[0]
    present = np.arange(0, n_rows, 1 + n_rows // 1000) if weights is None else present_rows(weights)
    return make_rows(X, typical_row(X, present), bias=1.0)


def from_point(rows: Rows, point: np.ndarray, dtype: Any = np.float64) -> tuple[Any, Any]:
    """Return coefficients, (outputs, columns), and intercepts, (outputs,), of a dtype."""
    d, point = rows.n_columns, point.reshape(-1, len(rows.center))
    coef = point[:, :d].astype(dtype)
    # The intercept makes up for the rounding of the coefficients.
    shift = np.einsum("kj,j->k", coef, rows.center[:d]) + point[:, d] * rows.center[d]
    return coef, (0.0 - shift).astype(dtype)


def to_point(rows: Rows, coef: Any, intercept: Any, n_outputs: int) -> np.ndarray:
    """Undo `from_point`. Rows without a bias drop the intercepts."""
    coef, d = np.atleast_2d(coef), rows.n_columns
    if coef.shape != (n_outputs, d) or np.size(intercept) not in (1, n_outputs):
        raise ValueError(
            f"The starting coefficients must have the shape {(n_outputs, d)}, with an intercept "
            f"for each row; got {coef.shape} and {np.shape(intercept)}."
        )
    point = zeros(n_outputs, len(rows.center))
    point[:, :d] = coef
    if rows.center[d]:
        point[:, d] = (
            np.einsum("kj,j->k", point[:, :d], rows.center[:d]) + intercept
        ) / -rows.center[d]
    if not np.isfinite(point).all():
        raise ValueError("The starting coefficients hold NaN or infinity.")
    return point
