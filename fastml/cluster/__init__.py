"""k-means clustering."""

from fastml.cluster._kmeans import KMeans, kmeans_plusplus
from fastml.cluster._minibatch import MiniBatchKMeans

__all__ = ["KMeans", "MiniBatchKMeans", "kmeans_plusplus"]
