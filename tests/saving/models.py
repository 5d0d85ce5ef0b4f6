"""Small fitted models that between them hold every class of the format, and their answers."""

import datetime
import warnings

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.base import clone, is_classifier
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.impute import SimpleImputer
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder

from fastml import ensemble, linear_model, neighbors, preprocessing, svm, tree
from fastml.naive_bayes import GaussianNB
from tests.contract.catalog import ESTIMATORS

METHODS = "predict", "predict_proba", "decision_function", "transform", "predict_quantiles"
N_ROWS = 60

# Formulas, since random streams may change between releases of NumPy.
_i = np.arange(N_ROWS)
X = ((_i[:, None] * [7, 11, 13, 17] + _i[:, None] ** 2 // [3, 5, 7, 2]) % [16, 13, 11, 9]) * 1.0
VALUES = np.abs(X[:, 0] - X[:, 1] + np.sin(_i)) / 4
LABELS = np.array(["ant", "bee", "cat"])[np.digitize(X[:, 0] - X[:, 1], [-1.5, 3.5])]
FRAME = pd.DataFrame(
    {
        "size": np.where(_i % 9 == 0, np.nan, X[:, 0]),
        "age": X[:, 1],
        "town": pd.Series([f"town {k}" if k else None for k in _i % 7]),
        "band": pd.cut(X[:, 2], 3),
        "day": [datetime.date(2020, 1, 1 + k) for k in _i % 4],
    }
)
INPUTS = {"array": X, "sparse": scipy.sparse.csr_array(X * (X > 5)), "frame": FRAME}


def _mixed_table():
    numbers = make_pipeline(
        SimpleImputer(add_indicator=True),
        FunctionTransformer(np.log1p),
        preprocessing.StandardScaler(),
    )
    return ColumnTransformer(
        [
            ("numbers", numbers, make_column_selector(dtype_include=np.number)),
            ("town", OneHotEncoder(handle_unknown="ignore", max_categories=4), FRAME.columns[[2]]),
            ("band", OrdinalEncoder(), ["band"]),
            ("age", OneHotEncoder(drop="first", min_frequency=5), ["age"]),
        ],
        remainder="drop",
    )


def _special():
    """Yield (name, model, input, weights) for states that the plain instances do not reach."""
    weights, few = 1.0 + _i % 3, {"n_estimators": 3}
    dated = {"categorical_features": ["town", "band", "day"]}
    nested = ensemble.StackingClassifier(
        [
            ("forest", ensemble.RandomForestClassifier(2)),
            ("scaled", make_pipeline(preprocessing.MinMaxScaler(), svm.SVC(probability=True))),
            ("absent", "drop"),
        ],
        cv=KFold(2),
    )
    boosted = ensemble.HistGradientBoostingRegressor(max_iter=3, min_samples_leaf=3, **dated)
    for name, model, *rest in [
        ("pipeline", make_pipeline(_mixed_table(), linear_model.LogisticRegression()), "frame"),
        ("nested", nested, "array"),
        ("categorical_forest", ensemble.RandomForestClassifier(3, **dated), "frame", weights),
        ("categorical_boosting", boosted, "frame"),
        ("median_tree", tree.DecisionTreeRegressor(criterion="absolute_error"), "array"),
        ("weighted_bags", ensemble.BaggingRegressor(max_features=3, **few), "array", weights),
        ("strata", ensemble.BaggingClassifier(GaussianNB(), sampling="stratified", **few), "array"),
        (
            "parts",
            ensemble.BaggingRegressor(linear_model.Ridge(), sampling="disjoint", **few),
            "array",
        ),
        ("bagged_votes", ensemble.BaggingClassifier(neighbors.KNeighborsClassifier(), 3), "array"),
        ("boosted_lines", ensemble.AdaBoostRegressor(linear_model.Ridge(), **few), "array"),
        ("sparse_points", neighbors.KNeighborsClassifier(metric="manhattan"), "sparse"),
        ("sparse_machine", svm.SVR(), "sparse"),
        ("linear_machine", svm.SVC(kernel="linear"), "array"),
        ("averaged_steps", linear_model.SGDRegressor(average=True, penalty="l1"), "array"),
    ]:
        yield name, model, rest[0], rest[1] if rest[1:] else None


def _cases():
    cases = {}
    for model in ESTIMATORS:
        name = type(model).__name__
        name += f"_{sum(key.partition('_')[0] == name for key in cases) + 1}" * (name in cases)
        small = {"hidden_layer_sizes": (5,)} if "MLP" in name else {}
        cases[name] = clone(model).set_params(**small), "array", None
    return cases | {name: tuple(rest) for name, *rest in _special()}


CASES = _cases()


def fitted(name):
    """Return a case's fitted model, and the name of its input."""
    model, table, weights = CASES[name]
    model = clone(model)
    seeds = [key for key in model.get_params() if key.endswith("random_state")]
    options = {} if weights is None else {"sample_weight": weights}
    with warnings.catch_warnings(action="ignore"):
        y = LABELS if is_classifier(model) else VALUES
        return model.set_params(**dict.fromkeys(seeds, 0)).fit(INPUTS[table], y, **options), table


def answers(model, table):
    """Return the result of each method that the model has, on a few rows."""
    rows, found = INPUTS[table][:12], {}
    for method in (*METHODS, "kneighbors"):
        if hasattr(model, method):
            result = getattr(model, method)(rows)
            found[method] = result.toarray() if scipy.sparse.issparse(result) else np.array(result)
    return found
