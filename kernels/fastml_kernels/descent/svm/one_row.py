"""The decision values of one dense row, which is too few to repay tiles and threads."""

from typing import Any

import numpy as np

from fastml_kernels.descent.svm.machine import Machine
from fastml_kernels.descent.svm.similarity import FAR, apply_function
from fastml_kernels.descent.svm.tables import CHUNK
from fastml_kernels.distance.tile import TILE_REGISTERS
from fastml_kernels.runtime import kernel
from fastml_kernels.runtime.vector import lanes, load, splat, stack_array, store, total


@kernel
def _decide_row(function: Any, columns: Any, groups: Any, X: Any, out: Any) -> bool:
    """Add the kernel sums of X[0] to `out`; return False if it is too far out, or not finite."""
    (center, starts, panels, coefs), own = columns, 0.0
    row, values, size = stack_array(CHUNK, np.float64), stack_array(CHUNK, np.float64), X.shape[1]
    if size != panels.shape[1] or size > CHUNK:
        return False
    for j in range(size):
        row[j] = (X[0, j] - center[j]) * function.scale
        own -= 0.5 * row[j] * row[j]
    width, is_sound = lanes(panels, TILE_REGISTERS), own > -FAR
    for at in range(0, groups[-1, 1], CHUNK):
        count = min(CHUNK, groups[-1, 1] - at)
        for c in range(0, count, width):
            sums = load(starts, at + c, width)
            for j in range(size):
                sums += load(panels, (at + c) * size + j * width, width) * row[np.uint64(j)]
            store(values, c, sums)
        apply_function(function, values, 0, count, own)
        for g in range(len(groups)):
            for k in range(len(coefs)):
                mass = splat(0.0, lanes(values))
                for c in range(max(groups[g, 0] - at, 0), min(groups[g, 1] - at, count), len(mass)):
                    mass += load(values, c) * load(coefs, k * len(starts) + at + c)
                out[groups[g, 2 + k]] += total(mass)
                is_sound &= abs(out[groups[g, 2 + k]]) < np.inf
    return is_sound


def row_values(machine: Machine, X: np.ndarray) -> np.ndarray | None:
    """Return (functions,) for the first row of X, or None where that takes `decision_values`."""
    function, _, center, _, coefs, starts, panels = machine.columns
    out = machine.intercepts.copy()
    done = _decide_row(function, (center, starts, panels, coefs), machine.groups, X, out)
    return out if done else None
