"""k-means on dense or sparse rows. Every label is the nearest centre in float64 arithmetic."""

from fastml_kernels.distance.kmeans.lloyd import Clustering, lloyd
from fastml_kernels.distance.kmeans.seeding import greedy_seeds
from fastml_kernels.distance.kmeans.space import NotFiniteError
from fastml_kernels.distance.kmeans.steps import cluster_sums, nearest_centres, nearest_labels

__all__ = [
    "Clustering",
    "NotFiniteError",
    "cluster_sums",
    "greedy_seeds",
    "lloyd",
    "nearest_centres",
    "nearest_labels",
]
