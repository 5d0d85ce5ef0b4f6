"""Power transforms towards a normal distribution."""

import warnings
from numbers import Integral
from typing import Any, Self

import numpy as np

from fastml._sklearn import StrOptions, fit_context
from fastml._tables import checked_moments, stored_input
from fastml.preprocessing._columnwise import ColumnMapper
from fastml_kernels.stats.power import apply_power, fit_power


class PowerTransformer(ColumnMapper):
    """Raise each column to the power that makes it most nearly normal. NaN is skipped and kept.

    Parameters
    ----------
    method : "yeo-johnson" or "box-cox"
        Box-Cox is (x**lambda - 1) / lambda, for positive data. Yeo-Johnson applies it to 1 + x,
        and mirrors it for negative x.
    standardize : bool
        Whether the result has mean zero and variance one.
    copy : bool
        If false, a writable float array is overwritten with the result.
    n_jobs : int or None
        Threads; None for all.

    Attributes
    ----------
    lambdas_ : (n_features,) float64
        The exponents of greatest likelihood; one for a constant column.
    """

    _parameter_constraints = {
        "method": [StrOptions({"yeo-johnson", "box-cox"})],
        "standardize": ["boolean"],
        "copy": ["boolean"],
        "n_jobs": [Integral, None],
    }
    _fitted = "lambdas_"

    def __init__(
        self,
        method: str = "yeo-johnson",
        *,
        standardize: bool = True,
        copy: bool = True,
        n_jobs: int | None = None,
    ) -> None:
        self.method = method
        self.standardize = standardize
        self.copy = copy
        self.n_jobs = n_jobs

    @fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the exponent of each column of X, (n_samples, n_features)."""
        X = stored_input(self, X)
        moments, box_cox = checked_moments(X, None, self.n_jobs), self.method == "box-cox"
        if box_cox:
            self._require_positive(moments.minimum)
        self.lambdas_, self._map = fit_power(X, moments, box_cox, self.standardize, self.n_jobs)
        return self

    def transform(self, X: Any) -> Any:
        """Return the transformed columns."""
        X = self._input(X, inverse=False)
        if not self._map.offset and np.fmin.reduce(X, axis=None) <= 0:
            self._require_positive(np.fmin.reduce(X, axis=0))
        return self._apply(X, inverse=False)

    def inverse_transform(self, X: Any) -> Any:
        """Return the original values, or NaN where the transform reaches no such result."""
        X = self._input(X, inverse=True)
        n_missing, out = np.count_nonzero(np.isnan(X)), self._apply(X, inverse=True)
        n_lost = np.count_nonzero(np.isnan(out)) - n_missing
        if n_lost:
            message = f"{n_lost} values lie outside the range of the transform, and became NaN."
            warnings.warn(message, stacklevel=2)
        return out

    def _apply(self, X: np.ndarray, inverse: bool) -> Any:
        def run(in_place: bool) -> Any:
            lambdas = np.asarray(self.lambdas_, np.float64)
            return apply_power(
                X, lambdas, self._map, inverse=inverse, in_place=in_place, n_jobs=self.n_jobs
            )

        return self._mapped(X, run)

    def _require_positive(self, minimum: np.ndarray) -> None:
        if (minimum <= 0).any():
            column = int(np.argmax(minimum <= 0))
            name = self.feature_names_in_[column] if hasattr(self, "feature_names_in_") else column
            raise ValueError(
                "The Box-Cox transformation can only be applied to strictly positive data, but "
                f"column {name!r} holds {minimum[column]:g}. Use method='yeo-johnson'."
            )
