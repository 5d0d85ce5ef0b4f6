"""Coordinate descent on a convex quadratic plus l1 |x|, optionally with x >= 0.

A model of the quadratic keeps a vector that is affine in x, from which it reads any one slope:
the gradient itself, given the matrix, or the residuals, given the columns. Sweeps alone crawl
where columns are correlated, so each model has its own way to jump ahead after a few of them.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.descent.cholesky import factorize, solve
from fastml_kernels.descent.penalties import soft_threshold
from fastml_kernels.runtime import helper, plugin
from fastml_kernels.runtime.vector.flat import as_square
from fastml_kernels.stats.products import PAD, add_multiple, assign, clear, inner, padded, zeros

_ANDERSON = 6  # iterates that one extrapolation combines


@helper
def sweep(model: Any, x: Any, l1: Any, positive: bool, only_support: bool) -> float:
    """Minimise along each coordinate in turn; return a lower bound of the decrease."""
    decrease = 0.0
    for j in range(model.size):
        if only_support and x[j] == 0:
            continue
        curvature, target = model.curvature(j), 0.0
        if curvature > 0:
            target = soft_threshold(x[j] * curvature - model.slope(j, x[j]), l1[j]) / curvature
        change = (max(target, 0.0) if positive else target) - x[j]
        if change != 0:
            model.move(j, change)
            x[j] += change
            decrease += 0.5 * curvature * change * change
    return decrease


@plugin
class MatrixModel(NamedTuple):
    """A quadratic given by its padded Hessian, and its gradient at the current x."""

    size: int
    matrix: np.ndarray
    gradient: np.ndarray
    support: np.ndarray
    vectors: np.ndarray  # (3, padded size)
    factor: np.ndarray  # room for a matrix

    def curvature(self, j: int) -> float:
        return self.matrix[j, j]

    def slope(self, j: int, x: float) -> float:
        return self.gradient[j]

    def move(self, j: int, change: float) -> None:
        add_multiple(self.gradient, change, self.matrix[j])

    @helper
    def cycle(self, x: Any, l1: Any, positive: bool, most_sweeps: int) -> tuple[float, int]:
        """Sweep, then solve exactly on the support; return the decrease and the sweeps made."""
        first = decrease = sweep(self, x, l1, positive, False)
        count = self.find_support(x)
        n_sweeps = min(most_sweeps, 3 + count // 50)  # about as costly as one factorisation
        for done in range(1, n_sweeps):
            last = sweep(self, x, l1, positive, False)
            decrease += last
            if last <= 1e-8 * first:
                n_sweeps = done + 1
                break
        for _ in range(2 + 4000 // (count + 1)):
            gain, blocked = self.solve_on_support(x, l1, positive)
            decrease += gain
            if not blocked:
                break
        return decrease, n_sweeps

    @helper
    def find_support(self, x: Any) -> int:
        count = 0
        for j in range(self.size):
            self.support[count] = j
            count += x[j] != 0
        return count

    @helper
    def solve_on_support(self, x: Any, l1: Any, positive: bool) -> tuple[float, bool]:
        """Take a Newton step that changes no sign; return its gain and if a zero stopped it."""
        count, support = self.find_support(x), self.support
        side = -(-count // PAD) * PAD
        factor = as_square(self.factor, side)
        step, inverses, tried = self.vectors[0], self.vectors[1], self.vectors[2]
        clear(factor)
        clear(step)
        for a in range(count):
            j = support[a]
            step[a] = -self.gradient[j] - (l1[j] if x[j] > 0 else -l1[j])
            for b in range(a, count):
                factor[a, np.uint64(b)] = self.matrix[j, np.uint64(support[np.uint64(b)])]
        factorize(factor, inverses)
        solve(factor, inverses, step)
        nearest, length = 1.0, 1.0
        for a in range(count):
            j = support[a]
            if (positive or l1[j] > 0) and x[j] * (x[j] + step[a]) < 0:
                nearest = min(nearest, -x[j] / step[a])
        # Longer steps, clipped at zero, drop many coordinates at once; the nearest zero is safe.
        changes = inverses
        while True:
            clear(tried)
            for a in range(count):
                j = support[a]
                changes[a] = length * step[a]
                if (positive or l1[j] > 0) and (x[j] + changes[a]) / x[j] < 1e-14:
                    changes[a] = -x[j]
                add_multiple(tried, changes[a], self.matrix[j])
            gain = 0.0
            for a in range(count):
                j = support[a]
                turned = changes[a] if x[j] > 0 else -changes[a]
                gain -= changes[a] * (self.gradient[j] + 0.5 * tried[j]) + l1[j] * turned
            if gain > 0:
                add_multiple(self.gradient, 1.0, tried)
                for a in range(count):
                    x[support[a]] += changes[a]
                return gain, nearest < 1
            if length <= nearest:
                return 0.0, False
            length = max(nearest, 0.25 * length if length > 0.01 else 0.0)


def make_matrix_model(size: int, matrix: np.ndarray) -> MatrixModel:
    """Return a model of a padded matrix, with a gradient of zero."""
    side = len(matrix)
    support = np.zeros(side + 1, np.int64)
    return MatrixModel(size, matrix, zeros(side), support, zeros(3, side), zeros(side * side))


@plugin
class ColumnModel(NamedTuple):
    """|sum of x[j] (columns[j] - means[j] * roots) - y|**2 / 2 + l2 |x|**2 / 2.

    The centring stays implicit, so sparse columns stay sparse: `errors` leaves it out, and its last
    entry carries the part that was left out. `roots` and y are orthogonal to the centred columns.
    """

    size: int
    columns: Any  # rows of the transposed table
    means: np.ndarray  # times |roots|
    squares: np.ndarray  # of the centred columns, plus l2
    l2: float
    errors: np.ndarray
    past_x: np.ndarray  # (_ANDERSON + 1, padded size)
    past_errors: np.ndarray
    system: np.ndarray  # (PAD + 2, PAD)

    def curvature(self, j: int) -> float:
        return self.squares[j]

    def slope(self, j: int, x: float) -> float:
        return self.columns.dot(j, self.errors) - self.means[j] * self.errors[-1] + self.l2 * x

    def move(self, j: int, change: float) -> None:
        self.columns.add_to(j, change, self.errors)
        self.errors[-1] += change * self.means[j]

    @helper
    def value(self, x: Any, errors: Any, l1: Any) -> float:
        value = 0.5 * (inner(errors, errors) + self.l2 * inner(x, x)) - errors[-1] ** 2
        for j in range(self.size):
            value += l1[j] * abs(x[j])
        return value

    @helper
    def cycle(self, x: Any, l1: Any, positive: bool, most_sweeps: int) -> tuple[float, int]:
        """Sweep all coordinates, then the support, and try Anderson's extrapolation."""
        past_x, past_errors, decrease = self.past_x, self.past_errors, 0.0
        for k in range(min(_ANDERSON, most_sweeps)):
            decrease += sweep(self, x, l1, positive, k > 0)
            assign(past_x[k], x)
            assign(past_errors[k], self.errors)
        if most_sweeps < _ANDERSON:
            return decrease, most_sweeps
        # Find the affine mix of the iterates whose mix of steps is shortest.
        products, inverses, mix = self.system[:PAD], self.system[PAD], self.system[PAD + 1]
        clear(self.system)
        for a in range(1, _ANDERSON):
            mix[a] = 1.0
            for b in range(a, _ANDERSON):
                for j in range(self.size):
                    both = (past_x[a, j] - past_x[a - 1, j]) * (past_x[b, j] - past_x[b - 1, j])
                    products[a, b] += both * self.squares[j]
        factorize(products, inverses)
        solve(products, inverses, mix)
        mass, mixed_x, mixed_errors = 0.0, past_x[_ANDERSON], past_errors[_ANDERSON]
        for a in range(_ANDERSON):
            mass += mix[a]
        clear(mixed_x)
        clear(mixed_errors)
        for a in range(_ANDERSON):
            add_multiple(mixed_x, mix[a] / mass, past_x[a])
            add_multiple(mixed_errors, mix[a] / mass, past_errors[a])
        for j in range(self.size):
            if mixed_x[j] * x[j] <= 0 and mixed_x[j] != 0:
                self.columns.add_to(j, -mixed_x[j], mixed_errors)
                mixed_errors[-1] -= mixed_x[j] * self.means[j]
                mixed_x[j] = 0.0
        if self.value(mixed_x, mixed_errors, l1) < self.value(x, self.errors, l1):
            assign(x, mixed_x)
            assign(self.errors, mixed_errors)
        return decrease, _ANDERSON


def make_column_model(columns: Any, means: Any, squares: Any, l2: float) -> ColumnModel:
    """Return a model with `errors` of zero."""
    size, length = columns.n_rows, len(columns.center) + PAD
    history = zeros(_ANDERSON + 1, padded(size)), zeros(_ANDERSON + 1, length)
    vectors = np.array(means), squares + l2
    return ColumnModel(size, columns, *vectors, l2, zeros(length), *history, zeros(PAD + 2, PAD))
