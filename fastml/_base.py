"""scikit-learn's mixins, scoring with fastml's metrics."""

from typing import Any

from sklearn import base

from fastml.metrics._scores import accuracy_score, r2_score


class ClassifierMixin(base.ClassifierMixin):
    """Marks a classifier and gives it `score`."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the share of rows whose label is predicted correctly."""
        return accuracy_score(y, self.predict(X), sample_weight=sample_weight)


class RegressorMixin(base.RegressorMixin):
    """Marks a regressor and gives it `score`."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R2, averaged over the outputs."""
        return float(r2_score(y, self.predict(X), sample_weight=sample_weight))
