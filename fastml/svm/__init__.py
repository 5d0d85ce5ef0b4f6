"""Support vector machines."""

from fastml._hints import add_import_hints
from fastml.svm._classifier import SVC
from fastml.svm._linear import LinearSVC, LinearSVR
from fastml.svm._regressor import SVR

__all__ = ["SVC", "SVR", "LinearSVC", "LinearSVR"]

add_import_hints(__name__)
