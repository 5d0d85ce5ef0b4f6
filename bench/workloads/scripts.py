"""The scripts of examples/, whole, with only their imports changed."""

import functools

import numpy as np

from bench.datasets import rows
from bench.table import OURS, Workload
from tests.reference.scripts import script

TITLE = "Whole scripts, scikit-learn's own steps included"


def whole(title, name, n_rows, result):
    def data(size):
        return script(name, "sklearn")[0](rows(n_rows, size, 600))

    def contender(package):
        return lambda data: functools.partial(script(name, package)[1], *data)

    return Workload(
        f"{title}, {n_rows:,} rows",
        2,
        data,
        {OURS: contender("fastml"), "scikit-learn": contender("sklearn")},
        (result, lambda data, results: np.mean(results[result])),
    )


WORKLOADS = [
    whole("Text classification", "text_classification", 30_000, "F1 of logistic"),
    whole("Mixed table", "mixed_table", 100_000, "forest AUC"),
    whole("Tuned pipeline", "tuned_pipeline", 12_000, "test accuracy"),
    whole("Clustering with PCA", "clustering", 200_000, "agreement with the true groups"),
    whole(
        "Calibration and inspection",
        "calibration_and_inspection",
        60_000,
        "log loss of the calibrated forest",
    ),
]
