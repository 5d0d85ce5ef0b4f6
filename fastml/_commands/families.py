"""The estimators that stand for each family in `demo` and `warmup`."""

import importlib
from collections.abc import Iterator
from typing import Any

FAMILIES = {
    "neighbors": ["KNeighborsClassifier", "KNeighborsRegressor"],
    "cluster": ["KMeans", "MiniBatchKMeans"],
    "tree": ["DecisionTreeClassifier", "DecisionTreeRegressor"],
    "ensemble": [
        "RandomForestClassifier",
        "RandomForestRegressor",
        "ExtraTreesClassifier",
        "HistGradientBoostingClassifier",
        "HistGradientBoostingRegressor",
        "BaggingClassifier",
        "AdaBoostClassifier",
    ],
    "linear_model": ["LogisticRegression", "SGDClassifier", "LinearRegression", "Ridge", "Lasso"],
    "svm": ["SVC", "SVR", "LinearSVC"],
    "neural_network": ["MLPClassifier", "MLPRegressor"],
    "naive_bayes": ["GaussianNB", "MultinomialNB"],
    "preprocessing": ["StandardScaler", "MinMaxScaler", "PowerTransformer"],
    "decomposition": ["PCA", "TruncatedSVD"],
}


def estimators(family: str) -> Iterator[Any]:
    """Yield a family's estimators, seeded and otherwise with their defaults."""
    module = importlib.import_module(f"fastml.{family}")
    for name in FAMILIES[family]:
        model = getattr(module, name)()
        yield model.set_params(random_state=0) if "random_state" in model.get_params() else model
