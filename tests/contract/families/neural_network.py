from fastml.neural_network import MLPClassifier, MLPRegressor

ESTIMATORS = [
    MLPClassifier(max_iter=20, learning_rate_init=0.01),
    MLPRegressor(max_iter=20, learning_rate_init=0.01),
]
