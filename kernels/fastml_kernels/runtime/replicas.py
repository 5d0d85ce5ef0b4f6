"""One copy of a nested state for each worker of a parallel body."""

import operator
from typing import Any

import numpy as np
from numba.core import cgutils, types
from numba.extending import intrinsic

from fastml_kernels.runtime.arrays import aligned_empty


def replicate(state: Any, count: int) -> Any:
    """Stack `count` copies of each writable array in nested named tuples; share all else."""
    if isinstance(state, tuple):
        return state._make(replicate(field, count) for field in state)  # type: ignore[attr-defined]
    if isinstance(state, np.ndarray) and state.flags.writeable:
        copies = aligned_empty((count, *state.shape), state.dtype)
        copies[:] = state
        return copies
    return state


def _single(kind: types.Type) -> types.Type:
    if isinstance(kind, types.BaseNamedTuple):
        return types.BaseTuple.from_types([_single(field) for field in kind], kind.instance_class)
    is_stacked = isinstance(kind, types.Array) and kind.mutable
    return kind.copy(ndim=kind.ndim - 1) if is_stacked else kind


@intrinsic
def replica(_: Any, states: Any, index: Any) -> Any:
    """In compiled code, return copy `index` of what `replicate` made, in its original type."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        def select(kind: types.Type, value: Any) -> Any:
            single = _single(kind)
            if single == kind:
                return value
            if isinstance(kind, types.Array):
                getitem = context.get_function(operator.getitem, single(kind, types.intp))
                return getitem(builder, (value, args[1]))
            fields = map(select, kind, cgutils.unpack_tuple(builder, value))
            return context.make_tuple(builder, single, list(fields))

        return select(states, args[0])

    return _single(states)(states, types.intp), generate
