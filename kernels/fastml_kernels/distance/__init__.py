"""Distances, exact neighbour search and neighbours' votes. `kmeans` holds the clustering."""

from fastml_kernels.distance.index import NeighborIndex
from fastml_kernels.distance.metrics import METRICS
from fastml_kernels.distance.pairwise import distance_matrix
from fastml_kernels.distance.radius import Neighborhoods
from fastml_kernels.distance.votes import vote_shares, vote_winners

__all__ = [
    "METRICS",
    "NeighborIndex",
    "Neighborhoods",
    "distance_matrix",
    "vote_shares",
    "vote_winners",
]
