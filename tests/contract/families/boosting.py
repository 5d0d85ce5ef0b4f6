from fastml.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

ESTIMATORS = [
    HistGradientBoostingClassifier(max_iter=10),
    HistGradientBoostingRegressor(max_iter=10),
]
