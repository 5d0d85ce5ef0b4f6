"""k-means clustering."""

from fastml._hints import add_import_hints
from fastml.cluster._kmeans import KMeans, kmeans_plusplus
from fastml.cluster._minibatch import MiniBatchKMeans

__all__ = ["KMeans", "MiniBatchKMeans", "kmeans_plusplus"]

add_import_hints(__name__)
