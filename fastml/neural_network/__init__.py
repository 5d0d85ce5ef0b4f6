"""Multilayer perceptrons."""

from fastml.neural_network._estimators import MLPClassifier, MLPRegressor

__all__ = ["MLPClassifier", "MLPRegressor"]
