"""Linear models that reach their optimum on columns in any units, from dense or sparse input."""

from fastml._hints import add_import_hints
from fastml.linear_model._elastic_net import ElasticNet, Lasso, enet_path, lasso_path
from fastml.linear_model._elastic_net_cv import ElasticNetCV, LassoCV
from fastml.linear_model._gradient_descent import (
    GradientDescentClassifier,
    GradientDescentRegressor,
)
from fastml.linear_model._least_squares import LinearRegression, Ridge, RidgeClassifier
from fastml.linear_model._logistic import LogisticRegression
from fastml.linear_model._logistic_cv import LogisticRegressionCV
from fastml.linear_model._perceptron import Perceptron
from fastml.linear_model._ridge_cv import RidgeCV
from fastml.linear_model._sgd import SGDClassifier, SGDRegressor

__all__ = [
    "ElasticNet",
    "ElasticNetCV",
    "GradientDescentClassifier",
    "GradientDescentRegressor",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "LogisticRegression",
    "LogisticRegressionCV",
    "Perceptron",
    "Ridge",
    "RidgeCV",
    "RidgeClassifier",
    "SGDClassifier",
    "SGDRegressor",
    "enet_path",
    "lasso_path",
]

add_import_hints(__name__)
