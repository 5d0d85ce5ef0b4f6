"""Ensembles of models."""

from fastml._hints import add_import_hints
from fastml.ensemble._adaboost import AdaBoostClassifier, AdaBoostRegressor
from fastml.ensemble._averaging import BayesianAveragingClassifier, BayesianAveragingRegressor
from fastml.ensemble._bagging import BaggingClassifier, BaggingRegressor
from fastml.ensemble._blending import (
    ConvexBlendClassifier,
    ConvexBlendRegressor,
    GatedBlendClassifier,
    GatedBlendRegressor,
)
from fastml.ensemble._boosting import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from fastml.ensemble._forest import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from fastml.ensemble._stacking import StackingClassifier, StackingRegressor
from fastml.ensemble._voting import VotingClassifier, VotingRegressor

__all__ = [
    "AdaBoostClassifier",
    "AdaBoostRegressor",
    "BaggingClassifier",
    "BaggingRegressor",
    "BayesianAveragingClassifier",
    "BayesianAveragingRegressor",
    "ConvexBlendClassifier",
    "ConvexBlendRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "GatedBlendClassifier",
    "GatedBlendRegressor",
    "HistGradientBoostingClassifier",
    "HistGradientBoostingRegressor",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "StackingClassifier",
    "StackingRegressor",
    "VotingClassifier",
    "VotingRegressor",
]

add_import_hints(__name__)
