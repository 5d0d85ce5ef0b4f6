"""The matrix of distances between two sets of rows, dense or sparse."""

from typing import Any

import numpy as np
import scipy.sparse

from fastml_kernels.distance.checks import as_output, as_rows
from fastml_kernels.distance.matrix import dense_distances
from fastml_kernels.distance.metrics import make_metric
from fastml_kernels.distance.sparse import SparseSpace
from fastml_kernels.runtime import threads


def distance_matrix(
    Q: Any,
    X: Any = None,
    metric: str = "euclidean",
    p: float = 2,
    *,
    out: np.ndarray | None = None,
    n_jobs: int | None = None,
) -> np.ndarray:
    """Return the distances, (m, n), from the finite rows of Q (m, d) to those of X (n, d).

    X defaults to Q. `out` may be float64, the default, or float32.
    """
    Q = as_rows(Q, "Q")
    X = Q if X is None else as_rows(X, "X", Q.shape[1])
    out = as_output(out, (Q.shape[0], X.shape[0]), np.float64, np.float32)
    plug = make_metric(metric, Q.shape[1], p)
    with threads(n_jobs, out.size * (2 + Q.size / Q.shape[0] / 16) + X.size) as team:
        if scipy.sparse.issparse(Q) or scipy.sparse.issparse(X):
            space = SparseSpace(plug, scipy.sparse.csr_array(X))
            space.distances(team, space.points if Q is X else space.rows(Q), space.points, out)
        else:
            dense_distances(team, plug, Q, X, out)
    if Q is X:
        np.fill_diagonal(out, 0)
    return out
