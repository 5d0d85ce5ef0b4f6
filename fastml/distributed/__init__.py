"""Fit and apply fastml's estimators on Dask arrays and DataFrames, on one machine or many."""

from distributed import Client

from fastml.distributed._fit import fit
from fastml.distributed._lazy import decision_function, predict, predict_proba, transform
from fastml.distributed._neighbors import ShardedNeighbors

__all__ = [
    "Client",
    "ShardedNeighbors",
    "decision_function",
    "fit",
    "predict",
    "predict_proba",
    "transform",
]
