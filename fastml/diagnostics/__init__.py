"""See why a model errs. Each result holds plain arrays, prints as a table, and has `plot(ax)`."""

from fastml._hints import add_import_hints
from fastml.diagnostics._bayes_error import BayesErrorBounds, bayes_error_bounds
from fastml.diagnostics._bias_variance import BiasVariance, bias_variance
from fastml.diagnostics._collinearity import Collinearity, collinearity
from fastml.diagnostics._curves import Curve, complexity_curve, learning_curve
from fastml.diagnostics._diversity import (
    MemberDiversity,
    VarianceSplit,
    member_diversity,
    variance_split,
)
from fastml.diagnostics._majority import MajorityAccuracy, binomial_majority, majority_accuracy

__all__ = [
    "BayesErrorBounds",
    "BiasVariance",
    "Collinearity",
    "Curve",
    "MajorityAccuracy",
    "MemberDiversity",
    "VarianceSplit",
    "bayes_error_bounds",
    "bias_variance",
    "binomial_majority",
    "collinearity",
    "complexity_curve",
    "learning_curve",
    "majority_accuracy",
    "member_diversity",
    "variance_split",
]

add_import_hints(__name__)
