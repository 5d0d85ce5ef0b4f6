"""Generated rows for the neighbours and k-means workloads."""

import numpy as np
import scipy.sparse


def normal(n, d, dtype=np.float32):
    """No structure at all: the worst case for trees and bounds."""
    return np.random.default_rng(0).standard_normal((n, d), dtype)


def blobs(n, d, dtype=np.float32):
    """Fifty overlapping Gaussian clusters."""
    rng = np.random.default_rng(1)
    centres = (2 * rng.standard_normal((50, d))).astype(dtype)
    return centres[rng.integers(0, 50, n)] + normal(n, d, dtype)


def tf_idf(n, d, per_row=115):
    """Unit rows of about 100 words each, drawn by Zipf's law from twenty overlapping topics."""
    rng = np.random.default_rng(0)
    ranks = (d ** rng.random((n, per_row))).astype(np.int32)
    topics = rng.integers(0, 20, (n, 1), np.int32) * (rng.random(ranks.shape) < 0.5)
    words = rng.permutation(d).astype(np.int32)[(ranks + topics * (d // 20)) % d]
    starts = np.arange(n + 1, dtype=np.int32) * per_row
    X = scipy.sparse.csr_array((np.ones(words.size), words.ravel(), starts), (n, d))
    X.sum_duplicates()
    X.data *= 1 + np.log(n / np.bincount(X.indices)[X.indices])
    X.data /= np.repeat(np.sqrt(np.add.reduceat(X.data**2, X.indptr[:-1])), np.diff(X.indptr))
    return X
