"""Norms, the plug-ins behind every distance.

The norm of a difference is root(merge of term(gap) over its features), and `power` undoes
`root`. `term` and `merge` take scalars or vectors.
"""

from typing import Any, NamedTuple

from fastml_kernels.runtime import helper, inline, plugin
from fastml_kernels.runtime.vector import exp, like, log, maximum, shuffle, sqrt, where

CHUNK = 8  # features handled at once along a row


@plugin
class SquareNorm(NamedTuple):
    """sqrt(sum gap^2)."""

    def term(self, gap: Any) -> Any:
        return gap * gap

    def merge(self, a: Any, b: Any) -> Any:
        return a + b

    def root(self, total: float) -> float:
        return sqrt(total)

    def power(self, length: float) -> float:
        return length * length


@plugin
class SumNorm(NamedTuple):
    """sum |gap|."""

    def term(self, gap: Any) -> Any:
        return abs(gap)

    def merge(self, a: Any, b: Any) -> Any:
        return a + b

    def root(self, total: float) -> float:
        return total

    def power(self, length: float) -> float:
        return length


@plugin
class MaxNorm(NamedTuple):
    """max |gap|."""

    def term(self, gap: Any) -> Any:
        return abs(gap)

    def merge(self, a: Any, b: Any) -> Any:
        return maximum(a, b)

    def root(self, total: float) -> float:
        return total

    def power(self, length: float) -> float:
        return length


@plugin
class PowerNorm(NamedTuple):
    """(sum |gap|^p)^(1/p), for p of at least 1."""

    p: float

    @helper
    def term(self, gap: Any) -> Any:
        size = abs(gap)
        if self.p > 16 or self.p != int(self.p):
            return exp(log(size) * like(size, self.p))
        # Products are exact on whole numbers, which keeps their ties.
        result = size
        for _ in range(1, int(self.p)):
            result = result * size
        return result

    def merge(self, a: Any, b: Any) -> Any:
        return a + b

    def root(self, total: float) -> float:
        return total ** (1 / self.p)

    def power(self, length: float) -> float:
        return length**self.p


@plugin
class MismatchNorm(NamedTuple):
    """The share of features that differ."""

    n_features: int

    def term(self, gap: Any) -> Any:
        return where(gap != 0, like(gap, 1), like(gap, 0))

    def merge(self, a: Any, b: Any) -> Any:
        return a + b

    def root(self, total: float) -> float:
        return total / self.n_features

    def power(self, length: float) -> float:
        return length * self.n_features


@inline
def merge_chunk(norm: Any, x: Any) -> Any:
    """Merge the CHUNK lanes of a vector, neighbours first, which is NumPy's order."""
    four = norm.merge(shuffle(x, x, 0, 2, 4), shuffle(x, x, 1, 2, 4))
    return norm.merge(norm.merge(four[0], four[1]), norm.merge(four[2], four[3]))
