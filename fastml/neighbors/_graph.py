"""Searching a sparse matrix of precomputed distances, whose stored entries are the candidates."""

from typing import Any

import numpy as np

from fastml_kernels.distance import Neighborhoods


def graph_within(graph: Any, radius: Any, by_distance: bool) -> Neighborhoods:
    """Return the entries of each row of a canonical CSR array that lie within its radius."""
    m = graph.shape[0]
    rows = np.repeat(np.arange(m), np.diff(graph.indptr))
    kept = np.flatnonzero(graph.data <= np.broadcast_to(radius, m)[rows])
    if by_distance:
        kept = kept[np.lexsort((graph.data[kept], rows[kept]))]
    starts = np.searchsorted(rows[kept], np.arange(m + 1))
    return Neighborhoods(
        starts, graph.indices[kept].astype(np.int64), graph.data[kept].astype(float)
    )


def graph_nearest(graph: Any, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the k least entries of each row, and their columns."""
    starts, indices, distances = graph_within(graph, np.inf, by_distance=True)
    if (least := np.diff(starts).min()) < k:
        raise ValueError(
            f"{k} neighbors per samples are required, but some samples have only {least}. "
            "Ask for fewer, or build the graph with more."
        )
    places = starts[:-1, None] + np.arange(k)
    return distances[places], indices[places]
