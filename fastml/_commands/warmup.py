"""Fill the disk cache by running each family on small dense tables, a process for each core."""

import itertools
import multiprocessing
import warnings
from concurrent.futures import ProcessPoolExecutor, as_completed

import numpy as np
from sklearn.base import is_classifier

from fastml._commands.families import estimators
from fastml_kernels.runtime import thread_count

# Small, narrow and wide tables take different routes.
_SHAPES = (40, 4), (4000, 3), (4000, 24)
_METHODS = "predict", "predict_proba", "decision_function", "transform"


def _exercise(family: str) -> str:
    warnings.simplefilter("ignore")  # nothing here has to converge
    for shape, dtype in itertools.product(_SHAPES, (np.float64, np.float32)):
        X = np.random.default_rng(0).random(shape).astype(dtype)
        for model in estimators(family):
            labels = [(X[:, 0] * n_classes).astype(int) for n_classes in (2, 3)]
            for y in labels if is_classifier(model) else [X[:, 0] + X[:, 1]]:
                model.fit(X, y)
                for method, rows in itertools.product(_METHODS, (X[:1], X)):
                    if hasattr(model, method):
                        getattr(model, method)(rows)
    return family


def main(families: list[str]) -> None:
    with ProcessPoolExecutor(thread_count(), multiprocessing.get_context("spawn")) as pool:
        for done in as_completed(pool.submit(_exercise, family) for family in families):
            print(f"fastml.{done.result()} is compiled", flush=True)
