"""Vectors for compiled code, on LLVM's generic vector types: one source for every CPU.

A vector has a dtype and a constant number of lanes, which may span several registers. It takes
the arithmetic, bitwise and comparison operators; a scalar operand is cast to the lanes' dtype.
Comparisons give masks, `v[i]` reads a lane and `len(v)` is a constant. Offsets count elements
from the start of a C-contiguous array of any dimension. Lane-wise functions take scalars too, so
a formula is written once for both.
"""

from fastml_kernels.runtime.vector import operators  # noqa: F401  registers them
from fastml_kernels.runtime.vector.bitwise import (
    count_bits,
    leading_zeros,
    lowest_bit,
    mask_bits,
    mask_from_bits,
    multiply_high,
)
from fastml_kernels.runtime.vector.elementary import exp, log, log1p
from fastml_kernels.runtime.vector.lanewise import (
    convert,
    floor,
    like,
    maximum,
    minimum,
    reinterpret,
    rint,
    sqrt,
    where,
)
from fastml_kernels.runtime.vector.memory import (
    gather,
    lanes,
    load,
    load_first,
    prefetch,
    stack_array,
    store,
    store_compressed,
    store_first,
)
from fastml_kernels.runtime.vector.shape import (
    iota,
    largest,
    permute,
    shuffle,
    smallest,
    splat,
    total,
    transpose,
)

__all__ = [
    "convert",
    "count_bits",
    "exp",
    "floor",
    "gather",
    "iota",
    "lanes",
    "largest",
    "leading_zeros",
    "like",
    "load",
    "load_first",
    "log",
    "log1p",
    "lowest_bit",
    "mask_bits",
    "mask_from_bits",
    "maximum",
    "minimum",
    "multiply_high",
    "permute",
    "prefetch",
    "reinterpret",
    "rint",
    "shuffle",
    "smallest",
    "splat",
    "sqrt",
    "stack_array",
    "store",
    "store_compressed",
    "store_first",
    "total",
    "transpose",
    "where",
]
