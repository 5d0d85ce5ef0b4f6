"""Distances between rows, and scores of predictions."""

from fastml.metrics._scores import accuracy_score, r2_score

__all__ = ["accuracy_score", "r2_score"]
