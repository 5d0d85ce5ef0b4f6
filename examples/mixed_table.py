"""Predict which customers leave, from a DataFrame of numbers, text and missing values."""

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.impute import SimpleImputer
from sklearn.model_selection import cross_val_score, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from fastml.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from fastml.linear_model import LogisticRegression
from fastml.metrics import roc_auc_score
from fastml.preprocessing import PowerTransformer, StandardScaler


def load(n_rows=4000):
    """Generate customers, of whom about a third leave."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "age": rng.integers(18, 80, n_rows),
            "months": rng.integers(1, 120, n_rows),
            "income": rng.lognormal(10.5, 0.6, n_rows),
            "bill": rng.gamma(4, 15, n_rows),
            "plan": rng.choice(["basic", "plus", "family"], n_rows),
            "region": rng.choice([f"region {number}" for number in range(12)], n_rows),
        }
    )
    risk = 0.03 * (X["bill"] - X["months"]) - np.log(X["income"] / 10_000) + (X["age"] < 30)
    risk += 1.5 * (X["plan"] == "basic") + rng.logistic(size=n_rows)
    X["income"] = X["income"].mask(rng.random(n_rows) < 0.1)
    X["region"] = X["region"].mask(rng.random(n_rows) < 0.05)
    return X, pd.Series(np.where(risk > 0, "left", "stayed"))


def run(X, y):
    X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)
    text = make_column_selector(dtype_exclude="number")
    prepare = ColumnTransformer(
        [
            ("plain", StandardScaler(), ["age", "months"]),
            ("skewed", make_pipeline(PowerTransformer(), SimpleImputer()), ["income", "bill"]),
            ("text", OneHotEncoder(handle_unknown="ignore", sparse_output=False), text),
        ]
    ).set_output(transform="pandas")

    linear = make_pipeline(prepare, LogisticRegression(class_weight="balanced"))
    results = {"logistic AUC by fold": cross_val_score(linear, X_train, y_train, scoring="roc_auc")}

    forest = RandomForestClassifier(min_samples_leaf=5, oob_score=True, n_jobs=-1, random_state=0)
    model = make_pipeline(prepare, forest).fit(X_train, y_train)
    results["forest AUC"] = roc_auc_score(y_test, model.predict_proba(X_test)[:, 1])
    results["forest out-of-bag accuracy"] = forest.oob_score_
    importances = pd.Series(forest.feature_importances_, forest.feature_names_in_)
    results["most important columns"] = sorted(importances.nlargest(3).index)

    # Boosting takes categories and missing values as they are.
    kinds = dict.fromkeys(text(X), "category")
    boosted = HistGradientBoostingClassifier(max_depth=3, early_stopping=False)
    boosted.fit(X_train.astype(kinds), y_train)
    results["boosting accuracy"] = boosted.score(X_test.astype(kinds), y_test)
    return results


if __name__ == "__main__":
    for name, value in run(*load()).items():
        print(f"{name}: {value}")
