"""Kernels that run on the calling thread, from Python or from another project's `@njit` code.

They allocate nothing, release the GIL, and may run inside `prange`. Each checks its shapes and
indices, and raises ValueError; none looks for NaN. Tables are C-contiguous, float32 or float64.
Results leave through the last arguments. `weights` may be None.
"""

from fastml_kernels.descent.losses import (
    Hinge,
    Huber,
    LogLoss,
    Poisson,
    SquaredError,
    SquaredHinge,
)
from fastml_kernels.resample.draws import draw_counts, draw_indices, make_sampler
from fastml_kernels.serial.metrics import make_metric
from fastml_kernels.serial.points import (
    add_to_clusters,
    assign_centres,
    nearest_points,
    pair_distances,
    smallest_values,
)
from fastml_kernels.serial.sums import add_gradient, add_moments, descend_rows
from fastml_kernels.serial.trees import add_leaf_values, best_cut, find_leaves
from fastml_kernels.tree.criteria import Logarithmic, Quadratic

__all__ = [
    "Hinge",
    "Huber",
    "LogLoss",
    "Logarithmic",
    "Poisson",
    "Quadratic",
    "SquaredError",
    "SquaredHinge",
    "add_gradient",
    "add_leaf_values",
    "add_moments",
    "add_to_clusters",
    "assign_centres",
    "best_cut",
    "descend_rows",
    "draw_counts",
    "draw_indices",
    "find_leaves",
    "make_metric",
    "make_sampler",
    "nearest_points",
    "pair_distances",
    "smallest_values",
]
