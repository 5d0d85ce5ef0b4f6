from fastml import neighbors

ESTIMATORS = [
    neighbors.NearestNeighbors(),
    neighbors.KNeighborsTransformer(),
    neighbors.KNeighborsClassifier(),
    neighbors.KNeighborsRegressor(weights="distance"),
    neighbors.KNeighborsClassifierCV(5),
    neighbors.KNeighborsRegressorCV(5),
]
