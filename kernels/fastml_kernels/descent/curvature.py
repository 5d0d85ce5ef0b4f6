"""Approximations of the Hessian at the point that was last evaluated.

They only steer the search: the objective and its gradient are always exact.

The Hessian of one output is a Gram matrix of the rows, weighted by their second derivatives. The
multinomial one is the sum, over pairs of classes k < l, of outer(e_k - e_l, e_k - e_l) times the
Gram matrix weighted by p_k p_l. Each Gram matrix of a long table comes from its own sample of rows,
drawn in proportion to their share in it, so the sum is positive semi-definite for any samples.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.descent.cholesky import factorize, solve
from fastml_kernels.runtime import helper, kernel, parallel, plugin
from fastml_kernels.runtime.random import random_uniform
from fastml_kernels.runtime.vector import stack_array
from fastml_kernels.stats.gram import add_products
from fastml_kernels.stats.products import clear

PANEL_HEIGHT = 64


@plugin
class GramSums(NamedTuple):
    """Memory for the Gram matrices of a Hessian, each summed in a few blocks of rows."""

    pairs: np.ndarray  # (grams, 2): the two outputs whose second derivative weighs the rows
    leverage: np.ndarray  # (rows,) or empty: extra importance of rows with rare large values
    nothing: np.ndarray  # (rows, 0)
    sums: np.ndarray  # (grams, blocks, width, width)
    panels: np.ndarray  # (workers, PANEL_HEIGHT, width)

    def measure(self, team: Any, objective: Any, chosen: Any, sample: float) -> None:
        _sum_grams(team, len(self.sums) * self.sums.shape[1], objective, self, chosen, sample)


@plugin
class DiagonalSums(NamedTuple):
    """Memory for the sums of the rows and of their squares, weighted by second derivatives."""

    sums: np.ndarray  # (outputs, blocks, 2, width)

    def measure(self, team: Any, objective: Any, chosen: Any, sample: float) -> None:
        _sum_diagonals(team, len(self.sums) * self.sums.shape[1], objective, chosen, self.sums)


@kernel
def measure(team: Any, source: Any, objective: Any, chosen: Any, sample: float) -> None:
    """Fill source.sums from the rows `chosen`, of which about `sample` enter each Gram matrix."""
    source.measure(team, objective, chosen, sample)


@parallel
def _sum_grams(
    task: int, worker: int, objective: Any, grams: GramSums, chosen: Any, budget: float
) -> None:
    n_blocks = grams.sums.shape[1]
    gram, block = task // n_blocks, task % n_blocks
    k, other, out = grams.pairs[gram, 0], grams.pairs[gram, 1], grams.sums[gram, block]
    start, stop = block * len(chosen) // n_blocks, (block + 1) * len(chosen) // n_blocks
    weights, leverage, mass = objective.weights, grams.leverage, 0.0
    if budget < len(chosen):
        for at in range(np.uint64(start), np.uint64(stop)):
            i = np.uint64(chosen[at])
            share = weights[i] * objective.curvature(k, other, at)
            mass += share * leverage[i] if len(leverage) else share
    rate = budget / (n_blocks * mass)
    # Two panels' rows are picked at a time, so that the second is fetched during the first.
    picked, roots = stack_array(128, np.int64), stack_array(128, np.float64)
    count, p = 0, np.uint64(start)
    clear(out)
    while count or p < np.uint64(stop):
        while count < len(picked) and p < np.uint64(stop):
            i = np.uint64(chosen[p])
            share = weights[i] * objective.curvature(k, other, p)
            chance = min(1.0, rate * (share * leverage[i] if len(leverage) else share))
            if share > 0 and random_uniform(task, p) < chance:
                picked[count], roots[count] = i, np.sqrt(share / chance)
                count += 1
            p += np.uint64(1)
        taken, panel = min(count, PANEL_HEIGHT), grams.panels[worker]
        later = picked[taken:count]
        add_products(objective.rows, picked[:taken], roots, later, grams.nothing, panel, out)
        count -= taken
        for r in range(count):
            picked[r], roots[r] = picked[taken + r], roots[taken + r]


@helper
def _place(matrix: Any, k: int, other: int, scale: float, sums: Any) -> None:
    """Add scale * the Gram matrix whose blocks' upper triangles are `sums` to block (k, other)."""
    width = sums.shape[1]
    for block in range(len(sums)):
        for a in range(width):
            row = matrix[k * width + a, other * width :]
            for b in range(width):
                row[b] += scale * (sums[block, a, b] if b >= a else sums[block, b, a])


@plugin
class Hessian(NamedTuple):
    """The whole Hessian as one matrix, or one matrix for each class without the cross terms."""

    source: GramSums
    matrices: np.ndarray  # (1, size, size) or (classes, width, width)
    inverses: np.ndarray  # (size,)

    @helper
    def assemble(self, l2: Any, scale: float) -> None:
        """Fill in the matrices, with `scale` times the measured sums."""
        sums, matrices = self.source.sums, self.matrices
        clear(matrices)
        for gram in range(len(sums)):
            k, other = self.source.pairs[gram, 0], self.source.pairs[gram, 1]
            if k == other:
                _place(matrices[k], 0, 0, scale, sums[gram])
            else:
                for a in k, other:
                    for b in k, other:
                        _place(matrices[0], a, b, scale if a == b else -scale, sums[gram])
        side = matrices.shape[1]
        for j in range(len(l2)):
            matrices[j // side, j % side, j % side] += l2[j]

    def refresh(self, team: Any, l2: Any, scale: float) -> None:
        """Get ready to `solve`."""
        self.assemble(l2, scale)
        _factorize_all(team, len(self.matrices), self.matrices, self.inverses)

    def solve(self, team: Any, x: Any, free: Any) -> None:
        """Replace x by the inverse times x. All coordinates are taken to be free."""
        _solve_all(team, len(self.matrices), self.matrices, self.inverses, x)


@parallel
def _factorize_all(task: int, _: int, matrices: Any, inverses: Any) -> None:
    factorize(matrices[task], inverses[task * matrices.shape[1] :])


@parallel
def _solve_all(task: int, _: int, factors: Any, inverses: Any, x: Any) -> None:
    first = task * factors.shape[1]
    solve(factors[task], inverses[first:], x[first:])


@parallel
def _sum_diagonals(task: int, _: int, objective: Any, chosen: Any, sums: Any) -> None:
    n_blocks = sums.shape[1]
    k, block = task // n_blocks, task % n_blocks
    clear(sums[k, block])
    for p in range(block * len(chosen) // n_blocks, (block + 1) * len(chosen) // n_blocks):
        share = objective.weights[chosen[p]] * objective.curvature(k, k, p)
        objective.rows.add_to(chosen[p], share, sums[k, block, 0])
        objective.rows.add_squares(chosen[p], share, sums[k, block, 1])


@plugin
class Diagonal(NamedTuple):
    """For each output, the Hessian's diagonal once the columns are made orthogonal to the bias."""

    source: DiagonalSums
    bias_column: int
    bias: float
    means: np.ndarray  # (outputs, width): the bias's row of the Hessian over its diagonal entry
    inverses: np.ndarray  # (outputs, width)

    @helper
    def refresh(self, team: Any, l2: Any, scale: float) -> None:
        sums, width, last = self.source.sums, self.means.shape[1], self.bias_column
        for k in range(len(sums)):
            inverse_of_bias = 0.0
            for j in range(last, -1, -1):
                cross = square = 0.0
                for block in range(sums.shape[1]):
                    cross += scale * self.bias * sums[k, block, 0, j]
                    square += scale * sums[k, block, 1, j]
                mean = cross * inverse_of_bias
                diagonal = max(square - mean * cross, 1e-13 * square) + l2[k * width + j]
                self.means[k, j] = mean
                self.inverses[k, j] = 1.0 / diagonal if diagonal > 1e-290 else 0.0
                inverse_of_bias = self.inverses[k, last]

    @helper(reassociate=True)
    def solve(self, team: Any, x: Any, free: Any) -> None:
        """Replace x by the inverse times x, within the coordinates where `free` is one."""
        width, last = self.means.shape[1], self.bias_column
        for k in range(len(self.means)):
            part, mask = x[k * width :], free[k * width :]
            means, inverses = self.means[k], self.inverses[k]
            of_bias, drift = part[last] * mask[last], 0.0
            for j in range(last):
                part[j] = (part[j] - means[j] * of_bias) * inverses[j] * mask[j]
                drift += means[j] * part[j]
            part[last] = (of_bias * inverses[last] - drift) * mask[last]
