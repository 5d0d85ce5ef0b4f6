"""Contenders that differ only in the library from which one estimator is imported."""

import importlib
import warnings

PACKAGES = {"fastml": "fastml", "scikit-learn": "sklearn", "scikit-learn-intelex": "sklearnex"}


def contenders(path, method, libraries=("fastml", "scikit-learn"), **parameters):
    """Time `method` of the estimator at `path`, such as "svm.SVC", on data (X, y, Q, ...).

    `fit` returns the model. Any other method is called on Q, after a fit that is not timed.
    """
    module, name = path.split(".")

    def contender(package):
        def prepare(data):
            warnings.simplefilter("ignore")
            model = getattr(importlib.import_module(f"{package}.{module}"), name)(**parameters)
            if method == "fit":
                return lambda: model.fit(data[0], data[1])
            call = getattr(model.fit(data[0], data[1]), method)
            return lambda: call(data[2])

        return prepare

    return {library: contender(PACKAGES[library]) for library in libraries}
