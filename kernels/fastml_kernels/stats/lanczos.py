"""The leading eigenpairs of a positive semi-definite operator, by the block Lanczos method.

It makes the products that randomised power iteration does, but keeps every block and picks the
best vectors in their joint span, so the same number of passes gives a closer answer. Vectors are
rows, and all of this runs under `serial_blas`.
"""

import math
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.linalg

from fastml_kernels.stats.projection import combine, inner_products

_MOST_STEPS = 3000

Pairs = tuple[np.ndarray, np.ndarray]


class Search(NamedTuple):
    """An operator A = B B.T, and how hard to look."""

    apply: Callable[[np.ndarray], np.ndarray]  # vectors -> vectors @ A
    sketch: Callable[[int], np.ndarray]  # that many random combinations of B's columns
    block: int
    steps: int | None  # blocks to add to the first; None to go on until convergence
    tolerance: float  # on a residual, relative to its eigenvalue
    eps: float  # of the products
    rng: np.random.Generator
    n_jobs: int | None


def top_pairs(matrix: np.ndarray, count: int) -> Pairs:
    """Return the largest eigenvalues, none below zero, and their vectors; reads the lower half."""
    size = len(matrix)
    if 0 < count < size // 8:
        wanted = size - count, size - 1
        values, vectors = scipy.linalg.eigh(matrix, subset_by_index=wanted, check_finite=False)
    if not 0 < count < size // 8 or len(values) < count:  # equal eigenvalues can defeat a subset
        values, vectors = np.linalg.eigh(matrix)
    return np.maximum(values[::-1][:count], 0.0), np.ascontiguousarray(vectors.T[::-1][:count])


def extend(
    basis: np.ndarray, vectors: np.ndarray, rng: np.random.Generator, n_jobs: int | None
) -> np.ndarray:
    """Return orthonormal vectors that span what `vectors` add to an orthonormal basis.

    Random directions stand in where they add too few.
    """
    project = False
    while True:
        if project and len(basis):
            vectors = combine(-inner_products(vectors, basis, n_jobs), basis, vectors, n_jobs)
        products = inner_products(vectors, vectors, n_jobs)
        norms = np.sqrt(products.diagonal())
        scale = 1 / np.where(norms > 1e-150, norms, np.inf)
        values, turn = top_pairs(products * scale * scale[:, None], len(vectors))
        lost = values < 1e-13
        turn *= scale / np.sqrt(np.where(lost, 1, values))[:, None]
        vectors = combine(turn, vectors, None, n_jobs)
        vectors[lost] = rng.standard_normal((lost.sum(), vectors.shape[1]))
        if project and min(norms.min(), values.min()) > 0.5:
            return vectors
        project = True


def basis_size(count: int, block: int, steps: int | None) -> int:
    """Return how many vectors a search holds; the operator must have a block more than that."""
    return block * (steps + 1) if steps is not None else 2 * count + 12 * block


def _resolved(values: np.ndarray, top: float, eps: float) -> np.ndarray:
    """Tell which eigenvalues stand clear of rounding, once those up to `top` are projected out."""
    return values >= min(eps**0.7 * _product_size(values, top), values[0] / 100)


def _product_size(values: np.ndarray, top: float) -> float:
    return math.sqrt(values[0]) * math.sqrt(max(top, values[0]))


def _ritz_pairs(search: Search, locked: np.ndarray, top: float, count: int) -> Pairs:
    """Search the complement of `locked`. A full basis restarts from its best vectors."""
    block, n_jobs, fixed = search.block, search.n_jobs, len(locked)
    room = min(basis_size(count, block, search.steps), locked.shape[1] - fixed)
    held, projected = np.empty((fixed + room, locked.shape[1])), np.zeros((room, room))
    held[:fixed], basis, used, rest = locked, held[fixed:], 0, search.sketch(block)
    for step in range(1, _MOST_STEPS):
        new = basis[used : used + block]
        new[:] = extend(held[: fixed + used], rest, search.rng, n_jobs)
        used += block
        image, full = search.apply(new), used + block > room
        overlap = inner_products(image, held[: fixed + used], n_jobs)
        projected[used - block : used, :used] = overlap[:, fixed:]
        last = full and search.steps is not None
        if not last:
            rest = combine(-overlap, held[: fixed + used], image, n_jobs)
        if not (full or (used >= count and step < 4)):
            continue
        kept = count if last else max(count, min(used, (count + room) // 2 - block))
        values, mix = top_pairs(projected[:used, :used], kept)
        if last:
            break
        tail = mix[:count, used - block :]
        squares = np.einsum("ij,ij->i", tail @ inner_products(rest, rest, n_jobs), tail)
        sure = _resolved(values[:count], top, search.eps)
        # Vectors that a later search projects out must be as exact as they can be.
        wanted = search.tolerance * values[:count] * sure.all()
        rounding = 8 * step * search.eps * _product_size(values, top)
        if (squares <= np.maximum(wanted, rounding) ** 2)[sure].all():
            break
        if full:
            basis[:kept], used = combine(mix, basis[:used], None, n_jobs), kept
            projected[:kept, :kept], mix = np.diag(values), np.eye(kept)
    else:
        warnings.warn("The Lanczos iteration did not converge.", RuntimeWarning, stacklevel=2)
    return values[:count], combine(mix[:count], basis[: mix.shape[1]], None, n_jobs)


def leading_pairs(search: Search, size: int, count: int) -> Pairs:
    """Return the `count` largest eigenvalues of an operator on `size` entries, and their vectors.

    Eigenvalues that the largest would drown are found in a later search, with it projected out.
    """
    values, vectors = np.empty(0), np.empty((0, size))
    while len(values) < count:
        top = values.max(initial=0.0)
        found, directions = _ritz_pairs(search, vectors, top, count - len(values))
        # A block sees no more copies of one eigenvalue than it has vectors.
        runs = found[search.block - 1 : -1] >= found[: -search.block] * (1 - math.sqrt(search.eps))
        sure = _resolved(found, top, search.eps)
        if found[0] <= (64 * search.eps) ** 2 * top:
            found[:], sure[:] = 0, True
        elif runs.any() and found[runs.argmax()] > 0:
            sure[runs.argmax() + search.block :] = False
        values, vectors = np.append(values, found[sure]), np.vstack([vectors, directions[sure]])
    order = np.argsort(-values, kind="stable")
    return values[order], vectors[order]
