"""Checks on a dense or sparse table and its row weights, and how a pass cuts it into blocks."""

from typing import Any

import numpy as np
import scipy.sparse

from fastml_kernels.runtime import frozen, parallel, threads

_MOST_BLOCKS = 64
_SAMPLED_ROWS = 15
_OUT_OF_RANGE, _UNSORTED, _REPEATED = 1, 2, 4


class CheckedCSR(scipy.sparse.csr_array):
    """A CSR array whose indices are known to be in range and distinct within each row."""


def unsigned(indices: np.ndarray) -> np.ndarray:
    """View indices as unsigned, which spares compiled code the test for negative ones."""
    return frozen(frozen(indices).view(f"u{indices.dtype.itemsize}"))


@parallel
def _inspect_indices(
    task: int, worker: int, starts: Any, columns: Any, n_columns: int, seen: Any, faults: Any
) -> None:
    """Flag each block's faults. Repeats are looked for only if `seen` has room."""
    n_rows, one = len(starts) - 1, np.uint64(1)
    for i in range(task * n_rows // len(faults), (task + 1) * n_rows // len(faults)):
        start, stop = starts[i], starts[i + 1]
        if start == stop:
            continue
        descents = 0
        for k in range(start + one, stop):
            descents += columns[k] <= columns[k - one]
        highest = columns[stop - one]
        if descents:
            faults[task] |= _UNSORTED
            for k in range(start, stop):
                highest = max(highest, columns[k])
        if highest >= np.uint64(n_columns):
            faults[task] |= _OUT_OF_RANGE
        elif descents and seen.size:
            for k in range(start, stop):
                if seen[worker, columns[k]] == i + 1:
                    faults[task] |= _REPEATED
                seen[worker, columns[k]] = i + 1


def _checked_sparse(X: Any, n_jobs: int | None) -> CheckedCSR:
    if X.format == "csc":
        return CheckedCSR(_checked_sparse(_compressed(X, X.shape[::-1]), n_jobs).T.tocsr())
    if X.format != "csr":
        if X.format == "bsr":
            X = X.copy()
            X.check_format()
        X = X.tocoo()  # building it anew checks the coordinates
        return CheckedCSR(scipy.sparse.coo_array((X.data, X.coords), shape=X.shape).tocsr())
    X = _compressed(X, X.shape)
    faults = np.zeros(count_blocks(X.nnz, 0), np.int64)
    arrays = frozen(X.indptr, np.uint64), unsigned(X.indices), X.shape[1]
    with threads(n_jobs, X.nnz) as team:
        _inspect_indices(team, len(faults), *arrays, np.zeros((0, 0), np.int64), faults)
        if (faults & _OUT_OF_RANGE).any():
            raise ValueError("The sparse matrix is malformed: an index is out of range.")
        if faults.any():
            seen = np.zeros((team.size, X.shape[1]), np.int64)
            _inspect_indices(team, len(faults), *arrays, seen, faults)
    if (faults & _REPEATED).any():
        X = X.copy()
        X.sum_duplicates()
    return X


def _compressed(X: Any, shape: tuple[int, int]) -> CheckedCSR:
    """Wrap the three arrays of a compressed matrix, without a copy, once they fit together."""
    starts, stored = X.indptr, min(len(X.indices), len(X.data))
    if (
        starts.shape != (shape[0] + 1,)
        or starts[0] != 0
        or starts[-1] > stored
        or (starts[1:] < starts[:-1]).any()
    ):
        raise ValueError("The sparse matrix is malformed: indptr does not fit its entries.")
    return CheckedCSR((X.data[: starts[-1]], X.indices[: starts[-1]], starts), shape=shape)


def as_table(X: Any, n_jobs: int | None = None) -> Any:
    """Return X as a read-only C-contiguous array or a `CheckedCSR`, of float32 or float64."""
    sparse = scipy.sparse.issparse(X)
    X = X if sparse else np.asarray(X)
    if X.ndim != 2 or X.dtype.kind not in "biuf":
        raise ValueError(f"X must be a 2-D table of real numbers, got {X.dtype} {X.shape}.")
    dtype = np.float32 if X.dtype == np.float32 else np.float64
    if not sparse:
        return frozen(X, dtype)
    X = X if isinstance(X, CheckedCSR) else _checked_sparse(X, n_jobs)
    return (
        X if X.dtype == dtype else CheckedCSR((X.data.astype(dtype), X.indices, X.indptr), X.shape)
    )


def row_weights(weights: Any, n_rows: int) -> np.ndarray:
    """Return one read-only float64 weight for each row; None gives ones."""
    if weights is None:
        return frozen(np.ones(n_rows))
    weights = frozen(weights, np.float64)
    if weights.shape != (n_rows,):
        raise ValueError(f"Expected {n_rows} row weights, got shape {weights.shape}.")
    if n_rows and not (weights.min() >= 0 and weights.max() < np.inf):
        raise ValueError("Row weights must be finite and not negative.")
    return weights


def present_rows(weights: np.ndarray) -> np.ndarray:
    """Return the numbers of the rows of positive weight, of which there must be one."""
    present = np.flatnonzero(weights > 0)
    if not len(present):
        raise ValueError("There is no row of positive weight.")
    return present


def count_blocks(work: float, summary_size: int) -> int:
    """Return how many blocks a pass should use, given its operations and one block's output size.

    The count ignores the threads, so sums are the same on any number of them.
    """
    affordable = min(_MOST_BLOCKS, work / max(16 * summary_size, 100_000))
    return 1 << max(int(affordable).bit_length() - 1, 0)


def typical_row(X: Any, present: np.ndarray) -> np.ndarray:
    """Return a point among the rows `present` of a checked table, to subtract before squaring.

    It is the median of a few rows, so a constant column becomes exactly zero. For a sparse table
    it is zero except in columns that look full and far from the origin.
    """
    count = min(len(present), _SAMPLED_ROWS)
    sample = X[present[np.arange(count) * len(present) // count]]
    center = np.zeros(X.shape[1])
    if scipy.sparse.issparse(X):
        full = np.flatnonzero(np.bincount(sample.indices, minlength=X.shape[1]) == count)
        ordered = np.sort(sample[:, full].toarray(), axis=0).astype(np.float64)
        middle = ordered[count // 2]
        with np.errstate(invalid="ignore"):
            center[full] = np.where(np.abs(middle) > ordered[-1] - ordered[0], middle, 0)
    else:
        center[:] = np.sort(sample, axis=0)[count // 2]
    return np.where(np.isfinite(center), center, 0.0)
