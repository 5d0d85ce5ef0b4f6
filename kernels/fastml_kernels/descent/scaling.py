"""Factors for each column's steps, with which first-order methods act as on standardised columns.

They change the path to the minimum, never the objective.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from fastml_kernels.descent.objective import NotFiniteError
from fastml_kernels.stats.moments import column_moments

_SAMPLED_ROWS = 2048
_LEAST_ROWS = 16  # that tell a column's offset from its spread
_TOLERATED = 4.0


class ColumnScales(NamedTuple):
    """Each field has one entry for each column."""

    center: np.ndarray  # to subtract; mostly zero for a sparse table
    spread: np.ndarray  # the root mean square distance from the centre
    reach: np.ndarray  # the largest such distance

    def cautious(self, may_grow: bool) -> np.ndarray:
        """Return scales that leave rare values small, as steps on a few rows need."""
        scales = np.maximum(self.spread, 1.0)
        return np.where(self.reach > 0, np.minimum(scales, self.reach), 1.0) if may_grow else scales


def column_scales(X: Any, weights: Any, intercept: bool, n_jobs: int | None = None) -> ColumnScales:
    """Measure the columns of a checked table. Only a model with an intercept can centre them."""
    moments = column_moments(X, weights, n_jobs)
    if moments.missing.any() or not np.isfinite(moments.squares + moments.mean).all():
        raise NotFiniteError
    center = moments.mean * intercept
    if scipy.sparse.issparse(X):  # such a column is four fifths full, so it may be filled in
        center *= moments.mean**2 > 4 * moments.variance
    spread = np.hypot(np.sqrt(moments.variance), moments.mean - center)
    return ColumnScales(
        center, spread, np.maximum(moments.maximum - center, center - moments.minimum)
    )


def scales_if_needed(
    X: Any, present: np.ndarray, intercept: bool, may_grow: bool, n_jobs: int | None = None
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return centres and `cautious` scales, or None if a sample of rows is roughly standardised."""
    is_sparse, is_long = scipy.sparse.issparse(X), len(present) >= _LEAST_ROWS
    intercept, may_grow = intercept and is_long, may_grow and is_long and not is_sparse
    sample = X[present[:: 1 + len(present) // _SAMPLED_ROWS]]
    if is_sparse and np.abs(sample.data).max(initial=0) <= _TOLERATED:
        return None
    found = column_scales(sample, None, intercept, n_jobs)
    scales = found.cautious(may_grow)
    if np.max([scales, 1 / scales, np.abs(found.center) / scales]) <= _TOLERATED:
        return None
    found = column_scales(X, np.bincount(present, minlength=X.shape[0]), intercept, n_jobs)
    return found.center, found.cautious(may_grow)
