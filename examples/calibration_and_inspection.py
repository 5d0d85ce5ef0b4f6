"""Calibrate two classifiers' probabilities, then ask which features matter, and how."""

import numpy as np
from sklearn.calibration import CalibratedClassifierCV, calibration_curve
from sklearn.frozen import FrozenEstimator
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.model_selection import train_test_split

from fastml.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from fastml.metrics import log_loss
from fastml.naive_bayes import GaussianNB


def load(n_rows=8000):
    """Generate labels that depend on four of twelve features; the last three echo the first."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 12))
    X[:, 9:] += X[:, :1]
    odds = 2 * X[:, 0] + 1.5 * np.sin(2 * X[:, 1]) + X[:, 2] * X[:, 3]
    return X, (odds > rng.logistic(size=n_rows)).astype(int)


def run(X, y):
    X_train, X_rest, y_train, y_rest = train_test_split(X, y, test_size=0.4, random_state=0)
    X_tune, X_test, y_tune, y_test = train_test_split(X_rest, y_rest, test_size=0.5, random_state=0)

    bayes = CalibratedClassifierCV(GaussianNB(), method="sigmoid").fit(X_train, y_train)
    forest = RandomForestClassifier(min_samples_leaf=10, n_jobs=-1, random_state=0)
    forest.fit(X_train, y_train)
    calibrated = CalibratedClassifierCV(FrozenEstimator(forest)).fit(X_tune, y_tune)
    probabilities = calibrated.predict_proba(X_test)[:, 1]
    observed, predicted = calibration_curve(y_test, probabilities, n_bins=5, strategy="quantile")

    boosted = HistGradientBoostingClassifier(max_depth=4, early_stopping=False)
    boosted.fit(X_train, y_train)
    shuffled = permutation_importance(boosted, X_test, y_test, scoring="roc_auc", random_state=0)
    dependence = partial_dependence(boosted, X_test, [1], method="brute", grid_resolution=20)
    return {
        "log loss of calibrated naive Bayes": log_loss(y_test, bayes.predict_proba(X_test)),
        "log loss of the forest": log_loss(y_test, forest.predict_proba(X_test)),
        "log loss of the calibrated forest": log_loss(y_test, probabilities),
        "calibration error": np.abs(observed - predicted).mean(),
        "loss of AUC by shuffled feature": shuffled.importances_mean,
        "probability along feature 1": dependence["average"][0],
    }


if __name__ == "__main__":
    for name, value in run(*load()).items():
        print(f"{name}: {value}")
