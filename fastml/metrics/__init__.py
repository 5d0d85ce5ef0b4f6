"""Distances between rows, and scores of predictions."""

from fastml.metrics._pairwise import (
    pairwise_distances,
    pairwise_distances_argmin,
    pairwise_distances_argmin_min,
)
from fastml.metrics._scores import accuracy_score, r2_score

__all__ = [
    "accuracy_score",
    "pairwise_distances",
    "pairwise_distances_argmin",
    "pairwise_distances_argmin_min",
    "r2_score",
]
