"""The three-way split. Cross-validation and grid search are scikit-learn's."""

from fastml._hints import add_import_hints
from fastml.model_selection._split import train_validation_test_split

__all__ = ["train_validation_test_split"]

add_import_hints(__name__)
