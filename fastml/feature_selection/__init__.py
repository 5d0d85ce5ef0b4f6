"""Measure how columns vary together, and drop those that add little."""

from fastml._hints import add_import_hints
from fastml.feature_selection._matrices import (
    correlation_matrix,
    covariance_matrix,
    variance_inflation_factors,
)
from fastml.feature_selection._selectors import (
    CorrelationThreshold,
    SelectByCorrelation,
    VarianceThreshold,
    VIFThreshold,
)

__all__ = [
    "CorrelationThreshold",
    "SelectByCorrelation",
    "VIFThreshold",
    "VarianceThreshold",
    "correlation_matrix",
    "covariance_matrix",
    "variance_inflation_factors",
]

add_import_hints(__name__)
