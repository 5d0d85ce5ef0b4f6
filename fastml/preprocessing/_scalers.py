"""Scalers: one summary of the columns, and one affine map."""

from numbers import Integral
from typing import Any, Self

import numpy as np
import scipy.sparse

from fastml._sklearn import fit_context
from fastml._tables import check_values, checked_moments, like_sparse, stored_input
from fastml._validation import row_weights
from fastml.preprocessing._columnwise import ColumnMapper
from fastml_kernels.stats.blocks import table_moments
from fastml_kernels.stats.columnwise import Affine, map_columns, scale_stored
from fastml_kernels.stats.moments import Moments

_ROUNDING = 4 * np.finfo(np.float64).eps
_SQUARABLE = 460  # numbers from 2**-460 to 2**460 can be squared and summed


def _is_constant(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Tell which columns vary by no more than float64 rounding, whatever their size."""
    return high - low <= _ROUNDING * np.abs(high)


def _divisor(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return np.where(_is_constant(low, high), 1.0, high - low)


def _slope_and_intercept(origin: Any, divisor: Any, span: Any, low: Any) -> tuple[Any, Any]:
    slope = span / divisor
    return slope, low - origin * slope


def _known(seen: Moments, values: np.ndarray) -> np.ndarray:
    return np.where(seen.weight > 0, values, np.nan)


def _rescaled(seen: Moments, factor: np.ndarray) -> Moments:
    weight, missing, mean, squares, low, high = seen
    return Moments(
        weight, missing, mean * factor, squares * factor * factor, low * factor, high * factor
    )


class _Scaler(ColumnMapper):
    _parameter_constraints: dict[str, Any] = {"copy": ["boolean"], "n_jobs": [Integral, None]}
    _seen: Moments
    n_samples_seen_: Any

    def _update(self, X: Any, sample_weight: Any, resume: bool) -> Self:
        X = stored_input(self, X, "_seen" if resume else None)
        found = checked_moments(X, row_weights(sample_weight, len(X)), self.n_jobs)
        return self._add(found, len(X), resume)

    def _merge(self, other: Self) -> None:
        """Add the rows that another fit has seen."""
        self._add(other._seen, other.n_samples_seen_, resume=True)

    def _add(self, found: Moments, n_rows: int, resume: bool) -> Self:
        with np.errstate(over="ignore", invalid="ignore"):  # the squares are of no use here
            self._seen = seen = self._seen.merge(found) if resume else found
        self.n_samples_seen_ = n_rows + (self.n_samples_seen_ if resume else 0)
        self.data_min_, self.data_max_ = _known(seen, seen.minimum), _known(seen, seen.maximum)
        self.data_range_ = self.data_max_ - self.data_min_
        self._set_map()
        return self

    def _affine(self, X: Any, parameters: Any, *limits: float, copy: bool | None = None) -> Any:
        def run(in_place: bool) -> Any:
            return map_columns(Affine(*limits), X, parameters, in_place, self.n_jobs)

        return self._mapped(X, run, copy)


class StandardScaler(_Scaler):
    """Give each column a mean of zero and a variance of one. NaN is skipped and kept.

    Parameters
    ----------
    copy : bool
        If false, a writable dense float array is overwritten with the result.
    with_mean, with_std : bool
        Whether to subtract the mean, and whether to divide by the standard deviation. Sparse
        input needs `with_mean=False`.
    n_jobs : int or None
        Threads; None for all.

    Attributes
    ----------
    mean_, var_, scale_ : (n_features,) float64, or None where not needed
        `scale_` is the standard deviation, or one for a constant column.
    n_samples_seen_ : number or (n_features,)
        The count or weight of the rows; by column if NaN makes them differ.
    """

    _parameter_constraints = {
        **_Scaler._parameter_constraints,
        "with_mean": ["boolean"],
        "with_std": ["boolean"],
    }
    _unit: np.ndarray  # `_seen` is in these units

    def __init__(
        self,
        *,
        copy: bool = True,
        with_mean: bool = True,
        with_std: bool = True,
        n_jobs: int | None = None,
    ) -> None:
        self.copy = copy
        self.with_mean = with_mean
        self.with_std = with_std
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = not self.with_mean
        return tags

    @fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Measure the columns of X, (n_samples, n_features)."""
        return self._update(X, sample_weight, resume=False)

    @fit_context(prefer_skip_nested_validation=True)
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add the rows of X to those seen so far."""
        return self._update(X, sample_weight, resume=hasattr(self, "_seen"))

    def transform(self, X: Any, copy: bool | None = None) -> Any:
        """Return (X - mean_) / scale_."""
        return self._apply(X, copy, inverse=False)

    def inverse_transform(self, X: Any, copy: bool | None = None) -> Any:
        """Return X * scale_ + mean_."""
        return self._apply(X, copy, inverse=True)

    def _refuse_centring(self, X: Any) -> None:
        if self.with_mean and scipy.sparse.issparse(X):
            raise ValueError("Centring would make a sparse matrix dense: pass with_mean=False.")

    @np.errstate(over="ignore", invalid="ignore")
    def _update(self, X: Any, sample_weight: Any, resume: bool) -> Self:
        self._refuse_centring(X)
        X = stored_input(self, X, "_seen" if resume else None, sparse=True)
        weights = row_weights(sample_weight, X.shape[0])
        found = checked_moments(X, weights, self.n_jobs)
        both = found.merge(_rescaled(self._seen, self._unit)) if resume else found
        exponent = np.frexp(np.maximum(both.maximum, -both.minimum))[1]
        unit = np.ldexp(1.0, np.where(abs(exponent) > _SQUARABLE, exponent.clip(-1000, 1000), 0))
        if (unit != 1).any():
            scaled = scale_stored(X, 1 / unit) if scipy.sparse.issparse(X) else X / unit
            found = table_moments(scaled, weights, self.n_jobs)
        return self._keep(found, unit, resume)

    def _merge(self, other: Self) -> None:
        unit = np.maximum(self._unit, other._unit)
        self._keep(_rescaled(other._seen, other._unit / unit), unit, resume=True)

    @np.errstate(over="ignore", invalid="ignore")
    def _keep(self, found: Moments, unit: np.ndarray, resume: bool) -> Self:
        seen = _rescaled(self._seen, self._unit / unit).merge(found) if resume else found
        self._seen, self._unit = seen, unit
        self.n_samples_seen_ = seen.weight if np.ptp(seen.missing) else seen.weight[0]
        self.mean_ = _known(seen, seen.mean * unit) if self.with_mean or self.with_std else None
        self.var_ = self.scale_ = None
        if self.with_std:
            variance = _known(seen, seen.variance)
            constant = _is_constant(seen.minimum, seen.maximum) | (variance == 0)
            self.var_ = variance * unit * unit
            self.scale_ = np.where(constant, 1.0, np.sqrt(variance) * unit)
        return self

    def _apply(self, X: Any, copy: bool | None, inverse: bool) -> Any:
        self._refuse_centring(X)
        table = self._input(X, inverse, sparse=True)
        mean: Any = self.mean_ if self.with_mean else 0.0
        scale: Any = self.scale_ if self.with_std else 1.0
        if scipy.sparse.issparse(table):
            check_values(table, True, self.n_jobs)
            return like_sparse(scale_stored(table, scale if inverse else 1 / scale, self.n_jobs), X)
        parameters = (0.0, 1.0, scale, mean) if inverse else (mean, scale, 1.0, 0.0)
        return self._affine(table, parameters, copy=copy)


class MinMaxScaler(_Scaler):
    """Map each column's least and greatest value to the ends of a range. NaN is skipped and kept.

    Parameters
    ----------
    feature_range : (low, high)
        A constant column maps to `low`.
    copy : bool
        If false, a writable float array is overwritten with the result.
    clip : bool
        Whether `transform` holds new values within the range.
    n_jobs : int or None
        Threads; None for all.

    Attributes
    ----------
    data_min_, data_max_, data_range_ : (n_features,) float64
    scale_, min_ : (n_features,) float64
        The map is X * scale_ + min_, computed in a form that a large offset does not spoil.
    n_samples_seen_ : int
    """

    _parameter_constraints = {
        **_Scaler._parameter_constraints,
        "feature_range": [tuple],
        "clip": ["boolean"],
    }

    def __init__(
        self,
        feature_range: tuple[float, float] = (0, 1),
        *,
        copy: bool = True,
        clip: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.feature_range = feature_range
        self.copy = copy
        self.clip = clip
        self.n_jobs = n_jobs

    @fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any = None) -> Self:
        """Measure the columns of X, (n_samples, n_features)."""
        return self._update(X, None, resume=False)

    @fit_context(prefer_skip_nested_validation=True)
    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add the rows of X to those seen so far."""
        return self._update(X, None, resume=hasattr(self, "_seen"))

    def transform(self, X: Any) -> Any:
        """Return X mapped to `feature_range`."""
        X = self._input(X, inverse=False)
        limits = map(float, self.feature_range if self.clip else ())
        return self._affine(X, self._current_map(), *limits)

    def inverse_transform(self, X: Any) -> Any:
        """Return X in the original units."""
        return self._affine(self._input(X, inverse=True), self._current_map()[::-1])

    def _update(self, X: Any, sample_weight: Any, resume: bool) -> Self:
        if len(self.feature_range) != 2 or not self.feature_range[0] < self.feature_range[1]:
            raise ValueError(
                f"feature_range must be (low, high) with low < high, got {self.feature_range}."
            )
        return super()._update(X, sample_weight, resume)

    def _set_map(self) -> None:
        (low, high), divisor = self.feature_range, _divisor(self.data_min_, self.data_max_)
        self._map = [self.data_min_, divisor, float(high - low), float(low)]
        self.scale_, self.min_ = _slope_and_intercept(*self._map)

    def _current_map(self) -> list[Any]:
        """Return the fitted map, unless the user has since set `scale_` or `min_`."""
        if hasattr(self, "_map"):
            pairs = zip(_slope_and_intercept(*self._map), (self.scale_, self.min_), strict=True)
            if all(ours.tobytes() == np.asarray(given).tobytes() for ours, given in pairs):
                return self._map
        return [0.0, 1.0, self.scale_, self.min_]


class MeanNormalizer(_Scaler):
    """Subtract each column's mean, then divide by its range. NaN is skipped and kept.

    Parameters
    ----------
    copy : bool
        If false, a writable float array is overwritten with the result.
    n_jobs : int or None
        Threads; None for all.

    Attributes
    ----------
    mean_, data_min_, data_max_, data_range_ : (n_features,) float64
    scale_ : (n_features,) float64
        The range, or one for a constant column.
    n_samples_seen_ : int
    """

    def __init__(self, *, copy: bool = True, n_jobs: int | None = None) -> None:
        self.copy = copy
        self.n_jobs = n_jobs

    @fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Measure the columns of X, (n_samples, n_features); rows of weight zero are absent."""
        return self._update(X, sample_weight, resume=False)

    @fit_context(prefer_skip_nested_validation=True)
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add the rows of X to those seen so far."""
        return self._update(X, sample_weight, resume=hasattr(self, "_seen"))

    def transform(self, X: Any) -> Any:
        """Return (X - mean_) / scale_."""
        return self._affine(self._input(X, inverse=False), (self.mean_, self.scale_, 1.0, 0.0))

    def inverse_transform(self, X: Any) -> Any:
        """Return X * scale_ + mean_."""
        return self._affine(self._input(X, inverse=True), (0.0, 1.0, self.scale_, self.mean_))

    def _set_map(self) -> None:
        self.mean_ = _known(self._seen, self._seen.mean)
        self.scale_ = _divisor(self.data_min_, self.data_max_)
