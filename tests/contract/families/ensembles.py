from fastml import ensemble
from fastml.linear_model import LogisticRegression, Ridge
from fastml.neighbors import KNeighborsRegressor
from fastml.tree import DecisionTreeClassifier, DecisionTreeRegressor

CLASSIFIERS = [
    ("linear", LogisticRegression()),
    ("tree", DecisionTreeClassifier(max_depth=3, random_state=0)),
]
REGRESSORS = [("linear", Ridge()), ("tree", DecisionTreeRegressor(max_depth=3, random_state=0))]

ESTIMATORS = [
    ensemble.AdaBoostClassifier(n_estimators=10),
    ensemble.AdaBoostRegressor(n_estimators=4),
    ensemble.BaggingClassifier(n_estimators=4),
    ensemble.BaggingClassifier(LogisticRegression(), n_estimators=4),
    ensemble.BaggingRegressor(n_estimators=4),
    ensemble.BaggingRegressor(KNeighborsRegressor(3), n_estimators=4),
    ensemble.BayesianAveragingClassifier(CLASSIFIERS, cv=2),
    ensemble.BayesianAveragingRegressor(REGRESSORS, cv=2),
    ensemble.StackingClassifier(CLASSIFIERS, cv=2),
    ensemble.StackingRegressor(REGRESSORS, cv=2),
    ensemble.StackingClassifier(CLASSIFIERS, ensemble.ConvexBlendClassifier(), cv=2),
    ensemble.StackingRegressor(REGRESSORS, ensemble.ConvexBlendRegressor(), cv=2),
    ensemble.StackingClassifier(
        CLASSIFIERS, ensemble.GatedBlendClassifier(), cv=2, passthrough=True
    ),
    ensemble.StackingRegressor(REGRESSORS, ensemble.GatedBlendRegressor(), cv=2, passthrough=True),
    ensemble.VotingClassifier(CLASSIFIERS, voting="soft"),
    ensemble.VotingRegressor(REGRESSORS),
]

_DRAWN = dict.fromkeys(
    [
        "check_sample_weight_equivalence_on_dense_data",
        "check_sample_weight_equivalence_on_sparse_data",
    ],
    "Rows are drawn at random, so weights equal repeats only on average.",
)
EXPECTED_FAILURES = dict.fromkeys(
    ["AdaBoostRegressor", "BaggingClassifier", "BaggingRegressor"], _DRAWN
)
EXPECTED_FAILURES["BaggingClassifier"] = _DRAWN | {
    "check_decision_proba_consistency": "The members' mean score and their mean probability "
    "need not rank rows alike."
}
