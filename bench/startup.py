"""`python -m bench.startup` prints what a first answer costs, with and without a full cache."""

import os
import subprocess
import sys
import tempfile
import time

ESTIMATORS = {
    "neighbors.KNeighborsClassifier": 5,
    "cluster.KMeans": 5,
    "ensemble.RandomForestClassifier": 10,
    "ensemble.HistGradientBoostingClassifier": 10,
    "linear_model.LogisticRegression": 5,
    "svm.SVC": 10,
    "neural_network.MLPClassifier": 10,
    "naive_bayes.GaussianNB": 10,
}
PROGRAM = """
import time
import numpy as np
from fastml.{0} import {1}

X = np.random.default_rng(0).random((4000, 20))
model = {1}()
model.set_params(**{{"max_iter": 5}} if "MLP" in "{1}" else {{}})
began = time.perf_counter()
model.fit(X, X[:, 0] > 0.5)
print(time.perf_counter() - began)
model.predict(X)
"""


def _run(path: str, cache: str) -> tuple[float, float]:
    """Return the seconds of the fit, and of the whole process."""
    command = [sys.executable, "-W", "ignore", "-c", PROGRAM.format(*path.split("."))]
    began = time.perf_counter()
    output = subprocess.check_output(command, env={**os.environ, "NUMBA_CACHE_DIR": cache})
    return float(output), time.perf_counter() - began


if __name__ == "__main__":
    print("| Estimator | Goal for a first fit | First fit | First process | A later process |")
    print("|---|---|---|---|---|")
    for path, goal in ESTIMATORS.items():
        with tempfile.TemporaryDirectory() as cache:
            (fit, first), (_, later) = _run(path, cache), _run(path, cache)
        name = path.split(".")[1]
        print(f"| {name} | {goal} s | {fit:.1f} s | {first:.1f} s | {later:.1f} s |", flush=True)
