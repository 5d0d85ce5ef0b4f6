"""Reduce a table with PCA, choose the number of clusters by silhouette, and describe them."""

import numpy as np
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline

from fastml.cluster import KMeans, MiniBatchKMeans
from fastml.decomposition import PCA
from fastml.metrics import pairwise_distances_argmin, silhouette_score
from fastml.preprocessing import StandardScaler


def load(n_rows=5000):
    """Generate seven overlapping groups, seen through 60 noisy measurements in different units."""
    rng = np.random.default_rng(0)
    hidden, groups = make_blobs(n_rows, 10, centers=7, cluster_std=3, random_state=0)
    X = hidden @ rng.normal(size=(10, 60)) + rng.normal(scale=3, size=(n_rows, 60))
    return X * np.geomspace(0.1, 1000, 60), groups


def run(X, groups):
    reduce = make_pipeline(StandardScaler(), PCA(n_components=0.95))
    Z = reduce.fit_transform(X)

    models = [KMeans(k, n_init=5, random_state=0).fit(Z) for k in range(4, 11)]
    scores = [silhouette_score(Z, m.labels_, sample_size=5000, random_state=0) for m in models]
    best = models[np.argmax(scores)]
    quick = MiniBatchKMeans(best.n_clusters, n_init=10, random_state=0).fit(Z)

    typical_rows = pairwise_distances_argmin(best.cluster_centers_, Z)
    centres = reduce.inverse_transform(best.cluster_centers_)
    return {
        "variance by component": reduce[-1].explained_variance_ratio_,
        "clusters": best.n_clusters,
        "silhouette": max(scores),
        "agreement with the true groups": adjusted_rand_score(groups, best.labels_),
        "inertia of mini-batches / full": quick.inertia_ / best.inertia_,
        "groups of the typical rows": np.sort(groups[typical_rows]),
        "first measurement of the centres": np.sort(centres[:, 0]),
    }


if __name__ == "__main__":
    for name, value in run(*load()).items():
        print(f"{name}: {value}")
