from fastml.ensemble import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from fastml.tree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreeClassifier,
    ExtraTreeRegressor,
)

ESTIMATORS = [
    DecisionTreeClassifier(),
    DecisionTreeRegressor(),
    ExtraTreeClassifier(),
    ExtraTreeRegressor(),
    RandomForestClassifier(5),
    RandomForestRegressor(5),
    ExtraTreesClassifier(5),
    ExtraTreesRegressor(5),
]

_DRAWS = "A weight acts as repeats on average, but the random draws of a bootstrap differ."
EXPECTED_FAILURES = {
    name: {
        "check_sample_weight_equivalence_on_dense_data": _DRAWS,
        "check_sample_weight_equivalence_on_sparse_data": _DRAWS,
    }
    for name in ("RandomForestClassifier", "RandomForestRegressor")
}
