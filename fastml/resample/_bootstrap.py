"""Bootstrap confidence intervals, with the call and result of `scipy.stats.bootstrap`."""

import numbers
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike, NDArray
from scipy.stats import DegenerateDataWarning

from fastml.resample._draws import seed_from
from fastml.resample._intervals import acceleration, bca_levels, quantiles_at
from fastml.resample._statistics import bind


class ConfidenceInterval(NamedTuple):
    """The two ends of an interval, each a number or an array."""

    low: Any
    high: Any


@dataclass
class BootstrapResult:
    """The interval, the statistic of each resample (along the last axis), and their spread."""

    confidence_interval: ConfidenceInterval
    bootstrap_distribution: NDArray
    standard_error: Any


def bootstrap(
    data: Sequence[ArrayLike],
    statistic: Callable[..., Any] | str,
    *,
    n_resamples: int = 9999,
    batch: int | None = None,
    vectorized: bool | None = None,
    paired: bool = False,
    axis: int = 0,
    confidence_level: float = 0.95,
    alternative: str = "two-sided",
    method: str = "BCa",
    bootstrap_result: Any = None,
    rng: Any = None,
    random_state: Any = None,
    n_jobs: int | None = None,
) -> BootstrapResult:
    """Estimate a statistic's confidence interval and standard error by resampling.

    Parameters
    ----------
    data : sequence of arrays
        The samples; a single one is passed as `(x,)`. Axes other than `axis` are broadcast.
    statistic : callable or {"mean", "var", "std", "median", "correlation"}
        Takes one argument for each sample. The named ones run compiled, as do their NumPy
        functions, `functools.partial` of `np.quantile`, `np.percentile` (with `q`), `np.var` or
        `np.std` (with `ddof`), and any `numba.njit` function of 1-D arrays.
    n_resamples : int
        How many resamples to draw; 0 is allowed beside `bootstrap_result`.
    batch : int, optional
        Resamples handed to a Python callable at once; by default, about 4 MB of them.
    vectorized : bool, optional
        Whether the callable takes `axis`; by default, read from its signature.
    paired : bool
        Whether the samples' observations belong together, and are drawn together.
    axis : int
        The axis of the observations.
    confidence_level : float
        The coverage aimed at, between 0 and 1.
    alternative : {"two-sided", "less", "greater"}
        "less" leaves the lower end at minus infinity, "greater" the upper end at infinity.
    method : {"BCa", "percentile", "basic"}
        Bias-corrected and accelerated quantiles of the resampled statistic, its plain quantiles,
        or those reflected about the estimate.
    bootstrap_result : BootstrapResult, optional
        An earlier result on the same data, whose resamples are kept.
    rng, random_state : None, int, Generator or RandomState
        Two names for the source of randomness.
    n_jobs : int, optional
        Threads; None for all. The result does not depend on it.
    """
    method, alternative = str(method).lower(), str(alternative).lower()
    if method not in ("bca", "percentile", "basic"):
        raise ValueError(f"method must be 'BCa', 'percentile' or 'basic'; got {method!r}.")
    if alternative not in ("two-sided", "less", "greater"):
        raise ValueError("alternative must be 'two-sided', 'less' or 'greater'.")
    if not 0 < confidence_level < 1:
        raise ValueError(f"confidence_level must lie between 0 and 1; got {confidence_level}.")
    if paired not in (True, False) or vectorized not in (True, False, None):
        raise ValueError("paired must be True or False, and vectorized may also be None.")
    if rng is not None and random_state is not None:
        raise TypeError("Pass rng or random_state, not both.")
    n_resamples = _whole("n_resamples", n_resamples, 1 if bootstrap_result is None else 0)
    batch = None if batch is None else _whole("batch", batch, 1)
    samples = _samples(data, axis, paired)
    engine = bind(statistic, samples, paired=paired, vectorized=vectorized, batch=batch)

    dtype = np.float32 if all(sample.dtype == np.float32 for sample in samples) else np.float64
    estimate = _real(engine.estimate())
    parts = [] if bootstrap_result is None else [_earlier(bootstrap_result, estimate.shape)]
    if n_resamples:
        # Earlier resamples shift the seed, or the same `rng` would only repeat them.
        seed = seed_from(random_state if rng is None else rng) + sum(p.shape[-1] for p in parts)
        parts.append(_real(engine.resampled(n_resamples, seed, n_jobs)))
    distribution = np.concatenate(parts, axis=-1)

    tail = (1 - confidence_level) / (2 if alternative == "two-sided" else 1)
    levels = np.array([tail, 1 - tail])
    if method == "bca":
        skew = acceleration([_real(values) for values in engine.jackknives(n_jobs)])
        # Rounded as the result will be, so that an earlier result ties with the estimate alike.
        levels = bca_levels(distribution.astype(dtype), estimate.astype(dtype), skew, levels)
    ends = quantiles_at(distribution, levels)
    if np.isnan(ends).any():
        message = "The statistic is NaN on some resamples, so the interval is undefined."
        warnings.warn(message, DegenerateDataWarning, stacklevel=2)
    if method == "basic":
        ends = 2 * estimate[..., None] - ends[..., ::-1]
    if alternative != "two-sided":
        ends[..., int(alternative == "greater")] = np.inf if alternative == "greater" else -np.inf
    low, high = np.moveaxis(ends.astype(dtype), -1, 0)
    error = _standard_error(distribution).astype(dtype)
    return BootstrapResult(ConfidenceInterval(low, high), distribution.astype(dtype), error[()])


def _whole(name: str, value: Any, least: int) -> int:
    if not (isinstance(value, numbers.Real) and float(value).is_integer()) or value < least:
        raise ValueError(f"{name} must be an integer of at least {least}; got {value!r}.")
    return int(float(value))


def _real(values: NDArray) -> NDArray:
    if values.dtype.kind not in "fiub":
        raise ValueError(f"The statistic must return real numbers; got dtype {values.dtype}.")
    return values.astype(np.float64, copy=False)


def _standard_error(distribution: NDArray) -> NDArray:
    shifted = distribution - distribution[..., :1]
    size = np.abs(shifted).max(axis=-1, keepdims=True)
    return np.std(shifted / np.where(size == 0, 1, size), axis=-1, ddof=1) * size[..., 0]


def _earlier(result: Any, shape: tuple[int, ...]) -> NDArray:
    distribution = np.asarray(getattr(result, "bootstrap_distribution", ()), np.float64)
    if distribution.size == 0 or distribution.ndim == 0 or distribution.shape[:-1] != shape:
        raise ValueError("bootstrap_result must hold a bootstrap_distribution of this statistic.")
    return distribution


def _as_array(sample: ArrayLike) -> NDArray:
    array = np.asarray(sample)
    if array.dtype == object and all(isinstance(x, numbers.Real) for x in array.flat):
        array = array.astype(np.float64)  # a frame of mixed or nullable columns
    if np.ma.is_masked(sample):
        raise ValueError("A sample has masked values; remove them first.")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _samples(data: Any, axis: int, paired: bool) -> list[NDArray]:
    """Return the samples with their observations last and their other axes broadcast."""
    is_sequence = hasattr(data, "__len__") and not hasattr(data, "columns") and len(data) > 0
    if not is_sequence or any(np.ndim(sample) == 0 for sample in data):
        raise ValueError("data must be a sequence of samples; pass a single sample x as (x,).")
    arrays = [_as_array(sample) for sample in data]
    ndim = max(array.ndim for array in arrays)
    axis = normalize_axis_index(_whole("axis", axis, -ndim), ndim)
    arrays = [np.moveaxis(a.reshape((1,) * (ndim - a.ndim) + a.shape), axis, -1) for a in arrays]
    sizes = [array.shape[-1] for array in arrays]
    if min(sizes) < 2 or min(array.size for array in arrays) == 0:
        raise ValueError("Each sample must hold two or more observations along axis.")
    if paired and len(set(sizes)) > 1:
        raise ValueError(f"Paired samples must have the same length along axis; got {sizes}.")
    shape = np.broadcast_shapes(*(array.shape[:-1] for array in arrays))
    return [np.broadcast_to(array, (*shape, array.shape[-1])) for array in arrays]
