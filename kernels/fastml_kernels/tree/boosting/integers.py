"""Conversions between int64 and float64 lanes, for which AVX2 has no instruction.

A whole number below 2**52 is the low bits of its sum with 2**52. Larger ones go in two halves.
"""

from typing import Any

import numpy as np

from fastml_kernels.runtime import helper
from fastml_kernels.runtime.vector import convert, reinterpret
from fastml_kernels.tree.nodes import LOW_HALF

_LOW_BITS, _HIGH_BITS = (int(np.float64(x).view(np.int64)) for x in (2.0**52, 2.0**84 + 2.0**63))
_LOW_SHIFT, _HIGH_SHIFT = 1.5 * 2.0**52, 1.5 * 2.0**84
_LOW_SHIFT_BITS = int(np.float64(_LOW_SHIFT).view(np.int64))


@helper
def small_as_float(n: Any) -> Any:
    """Convert numbers from 0 to 2**52 - 1."""
    return reinterpret(n | _LOW_BITS, np.float64) - 2.0**52


@helper
def as_float(n: Any) -> Any:
    """Convert a vector of any int64."""
    high = reinterpret(convert(n, np.uint64) >> 32 ^ _HIGH_BITS, np.float64)
    return high - (2.0**84 + 2.0**63 + 2.0**52) + reinterpret(n & LOW_HALF | _LOW_BITS, np.float64)


@helper
def as_integer(x: Any) -> Any:
    """Convert a vector of whole numbers that int64 holds."""
    high = x + _HIGH_SHIFT
    low = x - (high - _HIGH_SHIFT) + _LOW_SHIFT
    return (reinterpret(high, np.int64) << 32) + (reinterpret(low, np.int64) - _LOW_SHIFT_BITS)
