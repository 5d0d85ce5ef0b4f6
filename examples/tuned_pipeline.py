"""Search a pipeline's steps and their parameters, then score the winner on held-out rows."""

import pickle

from sklearn.datasets import make_classification
from sklearn.model_selection import GridSearchCV, StratifiedKFold, train_test_split
from sklearn.pipeline import Pipeline

from fastml.decomposition import PCA
from fastml.feature_selection import VarianceThreshold
from fastml.linear_model import LogisticRegression
from fastml.metrics import accuracy_score
from fastml.neighbors import KNeighborsClassifier
from fastml.preprocessing import MinMaxScaler, StandardScaler
from fastml.svm import SVC


def load(n_rows=1500):
    """Generate three classes in 30 correlated columns, one of them constant."""
    X, y = make_classification(
        n_rows, 30, n_informative=10, n_redundant=15, n_classes=3, scale=None, random_state=0
    )
    X[:, 0] = 1.0
    return X, y


def run(X, y):
    X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)
    pipeline = Pipeline(
        [
            ("select", VarianceThreshold()),
            ("scale", StandardScaler()),
            ("reduce", PCA(12)),
            ("model", LogisticRegression()),
        ]
    )
    grid = [
        {"model__C": [0.01, 1], "reduce": [PCA(12), "passthrough"]},
        {
            "model": [KNeighborsClassifier(n_jobs=-1)],
            "model__n_neighbors": [5, 25],
            "scale": [StandardScaler(), MinMaxScaler()],
        },
        {"model": [SVC()], "model__C": [1, 10], "reduce__n_components": [6, 12]},
    ]
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    search = GridSearchCV(pipeline, grid, cv=folds, error_score="raise").fit(X_train, y_train)
    best = pickle.loads(pickle.dumps(search.best_estimator_))
    return {
        "accuracy by candidate": search.cv_results_["mean_test_score"],
        "best model": type(best["model"]).__name__,
        "test accuracy": accuracy_score(y_test, best.predict(X_test)),
    }


if __name__ == "__main__":
    for name, value in run(*load()).items():
        print(f"{name}: {value}")
