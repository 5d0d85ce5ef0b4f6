"""Decision trees with exact splits."""

from fastml._hints import add_import_hints
from fastml.tree._classes import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreeClassifier,
    ExtraTreeRegressor,
)
from fastml.tree._export import export_text, plot_tree

__all__ = [
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "ExtraTreeClassifier",
    "ExtraTreeRegressor",
    "export_text",
    "plot_tree",
]

add_import_hints(__name__)
