"""The leading singular values and right singular vectors of a table, centred or not.

The work is done on the table's shorter side: exactly, from the products of its columns or rows,
or by the Lanczos method where that is cheaper and allowed.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse

from fastml_kernels.runtime import serial_blas
from fastml_kernels.stats.blocks import float_dtype, table_moments
from fastml_kernels.stats.gram import Gram, gram_summary
from fastml_kernels.stats.lanczos import Pairs, Search, basis_size, extend, leading_pairs, top_pairs
from fastml_kernels.stats.products import PAD
from fastml_kernels.stats.projection import Centered, far_columns, inner_products
from fastml_kernels.stats.wide_gram import blas_gram, plain_gram

_EPS = float(np.finfo(np.float64).eps)
_TRUSTED = 1e-7  # an eigenvalue above this share of the largest keeps about nine digits
_PROJECTED_ROWS = 1 << 17


class NotFiniteError(ValueError):
    """The table holds NaN or infinity, or its squares overflow."""


class Effort(NamedTuple):
    """What may stand in for the exact route."""

    steps: int | None = None  # Lanczos steps; None to go on until `tolerance` is met
    oversamples: int = 10
    tolerance: float = 0.0
    seed: int = 0


class Axes(NamedTuple):
    """All float64. Each direction's entry of greatest size is positive."""

    squares: np.ndarray  # (count,) squared singular values, descending; zero beyond the rank
    directions: np.ndarray  # (count, n_columns), orthonormal
    mean: np.ndarray  # (n_columns,)
    variance: np.ndarray  # (n_columns,)
    gram: Gram | None  # if the route made it


def _finished(pairs: Pairs, mean: np.ndarray, variance: np.ndarray, gram: Gram | None) -> Axes:
    squares, directions = pairs
    # Where sizes tie but for rounding, the first decides.
    sizes = np.abs(directions)
    places = (sizes >= sizes.max(axis=1, keepdims=True) * (1 - 1e-9)).argmax(axis=1)
    directions *= np.sign(directions[np.arange(len(directions)), places])[:, None]
    return Axes(squares, directions, mean, variance, gram)


def _require_finite(*arrays: np.ndarray) -> None:
    if not all(np.isfinite(array).all() for array in arrays):
        raise NotFiniteError("X holds NaN or infinity, or values whose squares overflow.")


def _scaled_pairs(scatter: np.ndarray) -> Pairs:
    """Return all eigenpairs through a factor, so that columns in large units drown no others."""
    norms = np.sqrt(scatter.diagonal())
    values, turn = top_pairs(scatter / norms / norms[:, None], len(norms))
    order = np.argsort(-norms)
    factor = (np.sqrt(values)[:, None] * turn * norms)[:, order]
    singular, directions = scipy.linalg.svd(np.linalg.qr(factor, "r"), check_finite=False)[1:]
    return singular**2, directions[:, np.argsort(order)]


def _scatter_pairs(scatter: np.ndarray, count: int) -> Pairs:
    """Return the leading eigenpairs, or all of them if small ones are among those."""
    live = scatter.diagonal() > 0
    part = scatter if live.all() else scatter[np.ix_(live, live)]
    squares, turn = top_pairs(part, count)
    if live.any() and squares[-1] < _TRUSTED * squares[0]:
        if part.diagonal().max() > 100 * part.diagonal().min():
            squares, turn = _scaled_pairs(part)
        elif count < len(part):
            squares, turn = top_pairs(part, len(part))
    idle = np.flatnonzero(~live)[: max(0, count - len(squares))]
    directions = np.zeros((len(squares) + len(idle), len(live)))
    directions[: len(squares), live] = turn
    directions[len(squares) + np.arange(len(idle)), idle] = 1
    return np.append(squares, np.zeros(len(idle))), directions


def gram_axes(
    gram: Gram, count: int, centered: bool = True, X: Any = None, n_jobs: int | None = None
) -> Axes:
    """Decompose a summary of rows.

    Squaring halves the digits of directions in which columns nearly cancel. Given X, a second pass
    measures those alone; without it, the ones lost in rounding get a value of zero.
    """
    with np.errstate(invalid="ignore", over="ignore"):
        scatter = gram.scatter if centered else gram.about(0.0)
    _require_finite(scatter)
    variance = gram.scatter.diagonal() / gram.weight
    with serial_blas():
        squares, directions = _scatter_pairs(scatter, max(count, 1))
        reach = (np.abs(directions) @ np.sqrt(scatter.diagonal())) ** 2  # scales the rounding
        doubtful, floor = squares < 1e-9 * reach, 8 * _EPS
        if X is not None and doubtful[:count].any():
            center, weak = gram.mean * centered, directions[doubtful]
            far, again = far_columns(center, variance), None
            for start in range(0, X.shape[0], _PROJECTED_ROWS):
                rows = Centered(X[start : start + _PROJECTED_ROWS], center, far, float, n_jobs)
                part = gram_summary(rows.forward(weak), n_jobs=n_jobs)
                again = part if again is None else again.merge(part)
            assert again is not None
            values, turn = _scatter_pairs(again.about(again.mean * centered), len(weak))
            squares[doubtful], directions[doubtful], floor = values, turn @ weak, 1e-23
            reach = (np.abs(directions) @ np.sqrt(scatter.diagonal())) ** 2
    squares[squares <= floor * reach] = 0
    order = np.argsort(-squares, kind="stable")[:count]
    return _finished((squares[order], directions[order]), gram.mean, variance, gram)


def _single_axes(X: Any, count: int, centered: bool, n_jobs: int | None) -> Axes | None:
    """Return a few axes from float32 products, if their rounding is seen to be that of float32."""
    is_large = isinstance(X, np.ndarray) and X.size > 1 << 18 and X.shape[1] >= 48
    if not (is_large and X.dtype == np.float32 and 0 < count <= X.shape[1] // 3):
        return None
    gram, shifted = blas_gram(X, np.float32, n_jobs)
    if not (np.isfinite(shifted).all() and shifted.max() > 1e-20 * len(X)):
        return None
    axes = gram_axes(gram, count, centered)
    reach = np.square(axes.directions * np.sqrt(shifted)).sum(axis=1)
    rest = gram.scatter.trace() - axes.squares.sum() * centered  # becomes the noise variance
    stand_clear = (axes.squares > np.maximum(reach / 1000, 1e-25 * len(X))).all()
    return axes if stand_clear and rest > shifted.sum() / 1000 else None


def _from_left(table: Centered, left: np.ndarray, n_sure: int, rng: np.random.Generator) -> Pairs:
    """Turn left singular vectors into right ones. The first `n_sure` need only be scaled."""
    images = np.ascontiguousarray(table.backward(left).T, np.float64)
    squares, sure, weak = np.einsum("ij,ij->i", images, images), images[:n_sure], images[n_sure:]
    sure /= np.sqrt(squares[:n_sure, None])
    if len(weak):
        frame = extend(sure, weak, rng, table.n_jobs)
        singular, turn = scipy.linalg.svd(inner_products(weak, frame, table.n_jobs))[1:]
        squares[n_sure:], weak[:] = singular**2, turn @ frame
    squares[squares <= (64 * np.finfo(table.dtype).eps) ** 2 * squares[0]] = 0
    return np.minimum.accumulate(squares), images


def _row_pairs(table: Centered, count: int) -> Pairs:
    products = table.row_products()
    values, left = top_pairs(products, count)
    if values[-1] < 1e-11 * values[0] and count < len(products):  # too small to be in order
        values, left = top_pairs(products, len(products))
    n_sure = int((values > 10 * _TRUSTED * values[0]).sum())
    squares, directions = _from_left(table, left, n_sure, np.random.default_rng(0))
    return squares[:count], directions[:count].copy() if count < len(left) else directions


def _block(count: int, effort: Effort) -> int:
    return PAD if effort.steps is None else count + effort.oversamples


def _lanczos_pairs(table: Centered, count: int, effort: Effort, scale: float) -> Pairs:
    """`scale` is near the largest singular value, and keeps float32 products in range."""
    wide, rng = table.shape[0] < table.shape[1], np.random.default_rng(effort.seed)
    there, back = (table.backward, table.forward) if wide else (table.forward, table.backward)

    def pull(vectors: np.ndarray) -> np.ndarray:
        return np.divide(back(vectors).T, scale, dtype=np.float64, order="C")

    eps = float(np.finfo(table.dtype).eps)
    search = Search(
        lambda vectors: pull(there(vectors / scale).T),
        lambda size: pull(rng.random((size, max(table.shape)), np.float32) - np.float32(0.5)),
        _block(count, effort),
        effort.steps,
        max(effort.tolerance, eps**0.7),
        eps,
        rng,
        table.n_jobs,
    )
    values, vectors = leading_pairs(search, min(table.shape), count)
    return _from_left(table, vectors, 0, rng) if wide else (values * scale * scale, vectors)


def _lanczos_pays(X: Any, count: int, effort: Effort) -> bool:
    """Compare the routes' costs, in operations of a float64 matrix product."""
    (short, long), block = sorted(X.shape), _block(count, effort)
    held = basis_size(count, block, effort.steps)
    if held + block + count > short:
        return False
    n_vectors = held if effort.steps is not None else 3 * held
    if scipy.sparse.issparse(X):
        exact, each = 100 * X.nnz**2 / long, 12 * X.nnz
    else:
        exact, each = long * short**2, 4 * X.size * (1 + 16 / block) * float_dtype(X)().itemsize / 8
    return n_vectors * (each + 6 * short * held) < exact + 10 * short**3


def leading_axes(
    X: Any,
    count: int,
    centered: bool = True,
    effort: Effort | None = None,
    n_jobs: int | None = None,
    single: bool = False,
) -> Axes:
    """Decompose a dense table of any layout, or a sparse one; exactly, unless given an `effort`.

    With `single`, the columns of a float32 table may be multiplied in float32.
    """
    if X.ndim != 2 or not 0 <= count <= X.shape[1]:
        raise ValueError(f"Cannot take {count} axes of a table of shape {X.shape}.")
    iterate = effort is not None and count > 0 and _lanczos_pays(X, count, effort)
    if not iterate and (X.shape[0] >= X.shape[1] or count > X.shape[0]):
        found = _single_axes(X, count, centered, n_jobs) if single else None
        return found or gram_axes(plain_gram(X, n_jobs), count, centered, X, n_jobs)
    seen = table_moments(X, n_jobs=n_jobs)
    with np.errstate(invalid="ignore", over="ignore"):
        center, variance = seen.mean * centered, seen.variance
        whole = (seen.squares + X.shape[0] * (seen.mean - center) ** 2).sum()
    _require_finite(whole, np.where(seen.missing > 0, np.nan, seen.minimum))
    dtype = float_dtype(X) if iterate else np.float64
    table = Centered(X, center, far_columns(center, variance), dtype, n_jobs)
    with serial_blas():
        if effort is not None and iterate:
            squares, directions = _lanczos_pairs(table, count, effort, math.sqrt(whole) or 1.0)
        else:
            squares, directions = _row_pairs(table, max(count, 1))
    return _finished((squares[:count], directions[:count]), seen.mean, variance, None)
