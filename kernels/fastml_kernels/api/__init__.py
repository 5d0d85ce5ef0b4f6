"""The kernels as checked functions of arrays, for other libraries. scikit-learn is not imported.

Input may have any numeric dtype and layout, and is never changed. `out` must be a writable
C-contiguous array of the result's shape and dtype. `n_jobs=None` means every core allowed, and
small work stays on the calling thread. The GIL is released while compiled code runs.
"""

from fastml_kernels.api.points import cluster_sums, distances, nearest, nearest_centres, top_k
from fastml_kernels.api.sums import draw_bags, loss_gradient, moments, stochastic_steps
from fastml_kernels.api.trees import Split, apply_trees, best_split, grow_trees, predict_trees
from fastml_kernels.distance import NeighborIndex
from fastml_kernels.distance.kmeans import greedy_seeds, lloyd
from fastml_kernels.resample.draws import make_sampler
from fastml_kernels.stats.moments import Moments
from fastml_kernels.tree.forest import Forest

__all__ = [
    "Forest",
    "Moments",
    "NeighborIndex",
    "Split",
    "apply_trees",
    "best_split",
    "cluster_sums",
    "distances",
    "draw_bags",
    "greedy_seeds",
    "grow_trees",
    "lloyd",
    "loss_gradient",
    "make_sampler",
    "moments",
    "nearest",
    "nearest_centres",
    "predict_trees",
    "stochastic_steps",
    "top_k",
]
