"""Ways to choose the next step from a gradient and an approximate Hessian.

`direct` writes the step and returns the decrease that the objective's linear part predicts for
it, which is about twice the distance from the minimum, in any units.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime import helper, plugin
from fastml_kernels.stats.products import add_multiple, assign, inner

_MOST_CYCLES = 50
_STORED, _SCALE = range(2)


@helper
def _remove_shift(x: Any, n_classes: int) -> None:
    """Subtract each coordinate's mean over the classes, to which a softmax is blind."""
    width = len(x) // n_classes
    for j in range(width if n_classes > 1 else 0):
        mean = 0.0
        for k in range(n_classes):
            mean += x[k * width + j] / n_classes
        for k in range(n_classes):
            x[k * width + j] -= mean


@plugin
class QuasiNewton(NamedTuple):
    """L-BFGS that starts from `curvature`; just after a whole Hessian, it is Newton's method.

    Under an L1 penalty the step stays within the coordinates that are free to move.
    """

    curvature: Any
    forgets: bool  # whether a new Hessian knows more than the stored pairs
    rescales: bool
    shifted_classes: int  # one unless the classes' mean is held at zero
    pairs: np.ndarray  # (memory, 2, size): changes of the point and of the gradient
    numbers: np.ndarray  # (2, memory)
    work: np.ndarray  # (3, size)
    counters: np.ndarray

    def forget(self) -> None:
        """Drop the stored pairs."""
        self.counters[_STORED], self.counters[_SCALE] = 0.0, 1.0

    def refresh(self, team: Any, l2: Any, scale: float) -> None:
        """Take up the curvature that was last measured."""
        self.curvature.refresh(team, l2, scale)
        if self.forgets:
            self.forget()

    @helper
    def remember(self, point: Any, moved: Any, gradient: Any, new_gradient: Any) -> None:
        """Store an accepted step, unless it met no curvature."""
        s, y = self.work[0], self.work[1]
        for j in range(len(s)):
            s[j], y[j] = moved[j] - point[j], new_gradient[j] - gradient[j]
        product = inner(s, y)
        if product > 1e-290:
            slot = int(self.counters[_STORED]) % len(self.pairs)
            assign(self.pairs[slot], self.work)
            self.numbers[0, slot] = 1.0 / product
            self.counters[_STORED] += 1

    @helper
    def precondition(self, team: Any, x: Any) -> None:
        _remove_shift(x, self.shifted_classes)
        self.curvature.solve(team, x, self.work[2])
        _remove_shift(x, self.shifted_classes)

    @helper
    def direct(self, team: Any, penalty: Any, point: Any, gradient: Any, step: Any) -> float:
        slopes, spare, free = self.work[0], self.work[1], self.work[2]
        pairs, inverses, shares = self.pairs, self.numbers[0], self.numbers[1]
        newest = int(self.counters[_STORED])
        oldest, scale = max(0, newest - len(pairs)), 1.0
        for j in range(len(point)):
            slopes[j] = penalty.steepest(j, point[j], gradient[j])
            free[j] = (point[j] != 0) | (slopes[j] != 0) | (penalty.l1[j] == 0)
            step[j] = -slopes[j]
        for age in range(newest - 1, oldest - 1, -1):
            slot = age % len(pairs)
            shares[slot] = inverses[slot] * inner(pairs[slot, 0], step)
            add_multiple(step, -shares[slot], pairs[slot, 1])
        self.precondition(team, step)
        if newest and self.rescales:
            slot = (newest - 1) % len(pairs)
            assign(spare, pairs[slot, 1])
            self.precondition(team, spare)
            scale = 1.0 / (inverses[slot] * inner(spare, pairs[slot, 1]))
            add_multiple(step, scale - 1.0 if scale < np.inf else 0.0, step)
        for age in range(oldest, newest):
            slot = age % len(pairs)
            change = shares[slot] - inverses[slot] * inner(pairs[slot, 1], step)
            add_multiple(step, change, pairs[slot, 0])
        for j in range(len(point)):
            if penalty.l1[j] > 0 and point[j] == 0 and step[j] * slopes[j] >= 0:
                step[j] = 0.0
        return -inner(slopes, step)

    @helper
    def advance(self, penalty: Any, point: Any, step: Any, length: float, out: Any) -> None:
        """Write point + length * step, stopping at zero where that is a kink."""
        for j in range(len(point)):
            x = point[j] + length * step[j]
            out[j] = 0.0 if penalty.l1[j] > 0 and x * point[j] < 0 else x


@plugin
class ProximalNewton(NamedTuple):
    """The step to the minimum of the quadratic model plus the L1 term, by coordinate descent."""

    curvature: Any
    model: Any  # of the Hessian's one matrix

    def forget(self) -> None:
        pass

    def refresh(self, team: Any, l2: Any, scale: float) -> None:
        self.curvature.assemble(l2, scale)
        assign(self.model.matrix, self.curvature.matrices)

    def remember(self, point: Any, moved: Any, gradient: Any, new_gradient: Any) -> None:
        pass

    @helper
    def direct(self, team: Any, penalty: Any, point: Any, gradient: Any, step: Any) -> float:
        assign(step, point)
        assign(self.model.gradient, gradient)
        gained = predicted = 0.0
        for _ in range(_MOST_CYCLES):
            gain, _ = self.model.cycle(step, penalty.l1, False, _MOST_CYCLES)
            gained += gain
            if gain <= 1e-3 * gained:
                break
        for j in range(len(point)):
            predicted -= penalty.l1[j] * (abs(step[j]) - abs(point[j]))
            step[j] -= point[j]
        return predicted - inner(gradient, step)

    def advance(self, penalty: Any, point: Any, step: Any, length: float, out: Any) -> None:
        assign(out, point)
        add_multiple(out, length, step)
