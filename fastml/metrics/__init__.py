"""Distances between rows, and scores of predictions."""

from fastml._hints import add_import_hints
from fastml.metrics._confusion import (
    confusion_matrix,
    f1_score,
    fbeta_score,
    precision_recall_fscore_support,
    precision_score,
    recall_score,
)
from fastml.metrics._information import entropy, kl_divergence
from fastml.metrics._pairwise import (
    pairwise_distances,
    pairwise_distances_argmin,
    pairwise_distances_argmin_min,
)
from fastml.metrics._ranking import classification_margin, log_loss, roc_auc_score
from fastml.metrics._scores import (
    accuracy_score,
    error_rate,
    mean_absolute_error,
    mean_squared_error,
    r2_score,
    root_mean_squared_error,
    zero_one_loss,
)
from fastml.metrics._silhouette import silhouette_samples, silhouette_score

__all__ = [
    "accuracy_score",
    "classification_margin",
    "confusion_matrix",
    "entropy",
    "error_rate",
    "f1_score",
    "fbeta_score",
    "kl_divergence",
    "log_loss",
    "mean_absolute_error",
    "mean_squared_error",
    "pairwise_distances",
    "pairwise_distances_argmin",
    "pairwise_distances_argmin_min",
    "precision_recall_fscore_support",
    "precision_score",
    "r2_score",
    "recall_score",
    "roc_auc_score",
    "root_mean_squared_error",
    "silhouette_samples",
    "silhouette_score",
    "zero_one_loss",
]

add_import_hints(__name__)
