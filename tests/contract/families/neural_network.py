from fastml.linear_model import Perceptron
from fastml.neural_network import MLPClassifier, MLPRegressor

ESTIMATORS = [
    MLPClassifier(max_iter=20, learning_rate_init=0.01),
    MLPRegressor(max_iter=20, learning_rate_init=0.01),
    Perceptron(),
]

_STEPS = "A row of weight 2 makes one long step, and two copies of it make two short ones."
EXPECTED_FAILURES = {
    "Perceptron": {
        f"check_sample_weight_equivalence_on_{form}_data": _STEPS for form in ("dense", "sparse")
    }
}
