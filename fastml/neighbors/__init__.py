"""Exact nearest neighbours, and the models built on them."""

from fastml._hints import add_import_hints
from fastml.neighbors._selection import KNeighborsClassifierCV, KNeighborsRegressorCV
from fastml.neighbors._supervised import KNeighborsClassifier, KNeighborsRegressor
from fastml.neighbors._unsupervised import (
    KNeighborsTransformer,
    NearestNeighbors,
    kneighbors_graph,
    radius_neighbors_graph,
)

__all__ = [
    "KNeighborsClassifier",
    "KNeighborsClassifierCV",
    "KNeighborsRegressor",
    "KNeighborsRegressorCV",
    "KNeighborsTransformer",
    "NearestNeighbors",
    "kneighbors_graph",
    "radius_neighbors_graph",
]

add_import_hints(__name__)
