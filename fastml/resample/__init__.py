"""The bootstrap: intervals for statistics, scores for estimators, and the draws themselves."""

from fastml._hints import add_import_hints
from fastml.resample._bootstrap import BootstrapResult, ConfidenceInterval, bootstrap
from fastml.resample._draws import resample_counts, resample_indices
from fastml.resample._estimator import EstimatorBootstrapResult, bootstrap_estimator
from fastml.resample._statistics import correlation

__all__ = [
    "BootstrapResult",
    "ConfidenceInterval",
    "EstimatorBootstrapResult",
    "bootstrap",
    "bootstrap_estimator",
    "correlation",
    "resample_counts",
    "resample_indices",
]

add_import_hints(__name__)
