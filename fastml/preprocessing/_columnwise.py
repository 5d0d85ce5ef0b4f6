"""What the transformers that map each column to itself share."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin

from fastml._tables import check_values, inverse_input, stored_input


class ColumnMapper(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Passes NaN through and keeps float32."""

    copy: bool
    n_jobs: int | None
    _fitted = "scale_"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _input(self, X: Any, inverse: bool, sparse: bool = False) -> Any:
        if inverse:
            return inverse_input(self, X, self._fitted, "n_features_in_", sparse)
        return stored_input(self, X, self._fitted, sparse)

    def _mapped(self, X: np.ndarray, run: Callable[[bool], Any], copy: bool | None = None) -> Any:
        """Return the table from `run(in_place)`, which also tells whether X held no infinity."""
        in_place = not (self.copy if copy is None else copy)
        if in_place:  # bad input must be left as it was
            check_values(X, True, self.n_jobs)
        out, finite = run(in_place)
        if not finite:
            check_values(X, True, self.n_jobs)
        return out
