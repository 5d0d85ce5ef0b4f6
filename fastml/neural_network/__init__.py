"""Multilayer perceptrons."""

from fastml._hints import add_import_hints
from fastml.neural_network._estimators import MLPClassifier, MLPRegressor

__all__ = ["MLPClassifier", "MLPRegressor"]

add_import_hints(__name__)
