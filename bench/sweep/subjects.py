"""What the sweep times. Ensembles and iterations are cut short, alike for every library."""

import functools
import importlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import get_tags

from bench.sweep.cases import Case, make

LIBRARIES = "fastml", "sklearn", "sklearnex", "lightgbm", "xgboost"
_METHODS = "predict", "predict_proba", "transform"
_QUERIES = 5_000


class Subject(NamedTuple):
    names: str  # module.Name, with {} for both Classifier and Regressor
    parameters: dict[str, Any] = {}
    most_rows: int = 10**6  # what the peers finish in seconds
    most_values: int = 10**9
    positive: bool = False


def _members(find: Callable[[str], Any], kind: str) -> dict[str, Any]:
    linear = "linear_model.Ridge" if kind == "Regressor" else "naive_bayes.GaussianNB"
    tree = find(f"tree.DecisionTree{kind}")(max_depth=6)
    return {"estimators": [("tree", tree), ("linear", find(linear)())]}


_TABLE = [
    Subject("neighbors.KNeighbors{}"),
    Subject("neighbors.NearestNeighbors"),
    Subject("cluster.KMeans", {"init": "random", "n_init": 1, "max_iter": 20}),
    Subject("cluster.MiniBatchKMeans", {"max_iter": 2, "max_no_improvement": None}),
    Subject("tree.DecisionTree{}", most_rows=200_000, most_values=500_000),
    Subject("ensemble.RandomForest{}", {"n_estimators": 6, "max_features": "sqrt"}, 200_000),
    Subject("ensemble.ExtraTrees{}", {"n_estimators": 6, "max_features": "sqrt"}, 200_000),
    Subject("ensemble.HistGradientBoosting{}", {"max_iter": 10, "early_stopping": False}),
    Subject("ensemble.Bagging{}", {"n_estimators": 4}, 50_000, 200_000),
    Subject("ensemble.AdaBoost{}", {"n_estimators": 8}, 100_000, 300_000),
    Subject("ensemble.Voting{}", most_rows=200_000, most_values=500_000),
    Subject("ensemble.Stacking{}", most_rows=50_000, most_values=200_000),
    *(
        Subject(f"linear_model.{name}")
        for name in ("LinearRegression", "Ridge", "RidgeClassifier", "Lasso", "LogisticRegression")
    ),
    Subject("linear_model.ElasticNet", {"alpha": 0.01}),
    Subject("linear_model.RidgeCV", most_values=10**6),
    Subject("linear_model.LassoCV", {"alphas": 20, "cv": 3}, most_values=10**6),
    Subject("linear_model.LogisticRegressionCV", {"Cs": 3, "cv": 2}, most_values=100_000),
    Subject("linear_model.SGD{}", {"max_iter": 5, "tol": None}),
    Subject("linear_model.Perceptron", {"max_iter": 5, "tol": None}),
    Subject("svm.SVC", most_rows=3_000, most_values=500_000),
    Subject("svm.SVR", most_rows=3_000, most_values=500_000),
    Subject("svm.LinearSVC", most_values=10**6),
    Subject("svm.LinearSVR", most_values=100_000),
    Subject("neural_network.MLP{}", {"max_iter": 3}, 100_000),
    Subject("naive_bayes.GaussianNB"),
    Subject("naive_bayes.MultinomialNB", positive=True),
    Subject("naive_bayes.BernoulliNB"),
    Subject("naive_bayes.CategoricalNB", positive=True),
    Subject("preprocessing.StandardScaler"),
    Subject("preprocessing.MinMaxScaler"),
    Subject("preprocessing.PowerTransformer", most_values=200_000),
    Subject("preprocessing.PolynomialFeatures"),
    Subject("decomposition.PCA", {"n_components": 2}),
    Subject("decomposition.TruncatedSVD"),
    Subject("feature_selection.VarianceThreshold"),
    Subject("metrics.pairwise_distances", most_rows=3_000),
    Subject("metrics.silhouette_score", most_rows=4_000),
    *(
        Subject(f"metrics.{name}")
        for name in ("accuracy_score", "f1_score", "confusion_matrix", "roc_auc_score", "r2_score")
    ),
]
SUBJECTS = {row.names.format(kind): row for row in _TABLE for kind in ("Classifier", "Regressor")}


def _find(library: str, path: str) -> Any:
    module, name = path.split(".")
    return getattr(importlib.import_module(f"{library}.{module}"), name)


def _estimator(library: str, name: str, threads: int) -> Any:
    kind = "Regressor" if name.endswith("Regressor") else "Classifier"
    parameters = SUBJECTS[name].parameters
    if library in ("lightgbm", "xgboost"):
        shared = {"n_estimators": parameters["max_iter"], "learning_rate": 0.1, "n_jobs": threads}
        own = {"verbose": -1}
        if library == "xgboost":
            own = {"max_leaves": 31, "max_depth": 0, "grow_policy": "lossguide"}
        prefix = {"lightgbm": "LGBM", "xgboost": "XGB"}[library]
        return getattr(importlib.import_module(library), prefix + kind)(**shared, **own)
    if "Voting" in name or "Stacking" in name:
        return _find(library, name)(**_members(functools.partial(_find, library), kind))
    model = _find(library, name)(**parameters)
    common = {"random_state": 0, "n_jobs": threads}
    return model.set_params(**{key: common[key] for key in common if key in model.get_params()})


def has_peer_in(library: str, name: str) -> bool:
    """Tell whether an installed library has its own form of a subject."""
    try:
        if library in ("lightgbm", "xgboost"):
            return "HistGradient" in name and bool(importlib.import_module(library))
        return bool(_find(library, name))
    except (ImportError, AttributeError):
        return False


def fitted_case(name: str, case: Case) -> Case:
    """Cut a case down to what the subject and its peers take."""
    subject = SUBJECTS[name]
    if case.form == "CSR" and name.split(".")[1][0].isupper():
        takes_sparse = get_tags(_estimator("sklearn", name, 1)).input_tags.sparse
        case = case if takes_sparse else case._replace(form="float64", features=30)
    if "Polynomial" in name:
        case = case._replace(features=min(case.features, 30))
    stored = 10 if case.form == "CSR" else case.features
    return case._replace(rows=min(case.rows, subject.most_rows, subject.most_values // stored))


def calls(library: str, name: str, case: Case) -> Iterator[tuple[str, Callable[[], Any]]]:
    """Yield each interface and its call, which must run before the next is asked for."""
    X, labels, signal = make(case, SUBJECTS[name].positive)
    if name.startswith("metrics"):
        guesses = np.roll(labels, 1)
        arguments = {
            "pairwise_distances": (X,),
            "silhouette_score": (X, labels),
            "roc_auc_score": (np.roll(signal, 1) > 0, signal),
            "r2_score": (signal, np.roll(signal, 1)),
        }.get(name.split(".")[1], (labels, guesses))
        options = {"average": "macro"} if "f1" in name else {}
        yield "call", functools.partial(_find(library, name), *arguments, **options)
        return
    model = _estimator(library, name, case.threads)
    y = labels if is_classifier(model) else signal
    if "Neighbors" in name:  # libraries build their index in either call, so the two count as one
        method = "predict" if hasattr(model, "predict") else "kneighbors"
        yield f"fit and {method}", lambda: getattr(model.fit(X, y), method)(X[:_QUERIES])
        return
    yield "fit", lambda: model.fit(X, y)
    for method in _METHODS:
        if hasattr(model, method):
            yield method, functools.partial(getattr(model, method), X)
    if hasattr(model, "partial_fit") and hasattr(_find("sklearn", name), "partial_fit"):
        yield "partial_fit", lambda: model.partial_fit(X, y)
