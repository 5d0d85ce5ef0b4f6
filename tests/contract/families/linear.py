from fastml import linear_model

ESTIMATORS = [
    linear_model.LinearRegression(),
    linear_model.Ridge(),
    linear_model.RidgeClassifier(),
    linear_model.RidgeCV(),
    linear_model.Lasso(alpha=0.01),
    linear_model.ElasticNet(alpha=0.01),
    linear_model.LassoCV(alphas=10, cv=3),
    linear_model.ElasticNetCV(alphas=10, cv=3),
    linear_model.LogisticRegression(),
    linear_model.LogisticRegressionCV(Cs=3, cv=3),
    linear_model.SGDClassifier(),
    linear_model.SGDRegressor(),
    linear_model.GradientDescentClassifier(alpha=0.01, tol=1e-4),
    linear_model.GradientDescentRegressor(tol=1e-4),
]

_STEPS = "A row of weight 2 makes one long step, and two copies of it make two short ones."
EXPECTED_FAILURES = {
    name: {
        "check_sample_weight_equivalence_on_dense_data": _STEPS,
        "check_sample_weight_equivalence_on_sparse_data": _STEPS,
    }
    for name in ("SGDClassifier", "SGDRegressor")
}
