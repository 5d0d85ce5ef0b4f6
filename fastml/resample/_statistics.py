"""Recognise the statistics that have a kernel of their own."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats

from fastml_kernels.resample.functions import CompiledBootstrap, FunctionBootstrap, runs_compiled
from fastml_kernels.resample.moments import MomentBootstrap
from fastml_kernels.resample.quantiles import QuantileBootstrap
from fastml_kernels.resample.samples import Bootstrap


def correlation(x: ArrayLike, y: ArrayLike, axis: int = -1) -> NDArray:
    """Return Pearson's correlation of x and y along an axis; `bootstrap` runs it compiled."""
    a, b = (np.moveaxis(np.asarray(sample), axis, -1) for sample in np.broadcast_arrays(x, y))
    return MomentBootstrap("correlation", a, b).estimate()[()]


class _CorrelationMatrix:
    """The correlation of two 1-D samples, laid out as `np.corrcoef` does."""

    def __init__(self, x: NDArray, y: NDArray) -> None:
        self._single = MomentBootstrap("correlation", x, y)

    @staticmethod
    def _square(value: NDArray) -> NDArray:
        return np.array([[np.ones_like(value), value], [value, np.ones_like(value)]])

    def estimate(self) -> NDArray:
        return self._square(self._single.estimate())

    def resampled(self, n_resamples: int, seed: int, n_jobs: int | None = None) -> NDArray:
        return self._square(self._single.resampled(n_resamples, seed, n_jobs))

    def jackknives(self, n_jobs: int | None = None) -> list[NDArray]:
        return [self._square(values) for values in self._single.jackknives(n_jobs)]


_NAMES = {
    "mean": np.mean,
    "var": np.var,
    "std": np.std,
    "median": np.median,
    "correlation": correlation,
}
# Each function's keywords must match the parameters of its builder, or it runs as any callable.
_ONE_SAMPLE: list[tuple[Any, Callable[..., Bootstrap]]] = [
    (np.mean, lambda x: MomentBootstrap("mean", x)),
    (np.average, lambda x: MomentBootstrap("mean", x)),
    (np.var, lambda x, ddof=0: MomentBootstrap("var", x, ddof=ddof)),
    (np.std, lambda x, ddof=0: MomentBootstrap("std", x, ddof=ddof)),
    (np.median, lambda x: QuantileBootstrap(x, 0.5)),
    (np.quantile, lambda x, q: QuantileBootstrap(x, q)),
    (np.percentile, lambda x, q: QuantileBootstrap(x, np.divide(q, 100))),
]


def bind(
    statistic: Callable[..., Any] | str,
    samples: Sequence[NDArray],
    *,
    paired: bool,
    vectorized: bool | None,
    batch: int | None,
) -> Bootstrap:
    """Choose the quickest way to bootstrap a statistic of samples (..., n_j)."""
    function = _NAMES.get(statistic) if isinstance(statistic, str) else statistic
    if not callable(function):
        raise ValueError(f"statistic must be callable or one of {list(_NAMES)}; got {statistic!r}.")
    real = all(sample.dtype.kind in "fiub" for sample in samples)
    built_in = _built_in(function, samples, paired) if real else None
    if built_in is not None:
        return built_in
    if real and not vectorized and runs_compiled(function):
        axis = inspect.signature(function).parameters.get("axis")
        if axis is None or axis.default is not axis.empty:
            return CompiledBootstrap(function, samples, paired=paired)
    if vectorized is None:
        vectorized = _takes_axis(function)
    return FunctionBootstrap(function, samples, paired=paired, vectorized=vectorized, batch=batch)


def _takes_axis(function: Callable[..., Any]) -> bool:
    try:
        return "axis" in inspect.signature(function).parameters
    except ValueError:  # built-ins such as max have no signature
        return False


def _built_in(function: Any, samples: Sequence[NDArray], paired: bool) -> Bootstrap | None:
    keywords = {}
    if isinstance(function, functools.partial) and not function.args:
        function, keywords = function.func, dict(function.keywords)
    if keywords.get("method") == "linear":
        del keywords["method"]
    for known, build in _ONE_SAMPLE:
        if function is known:
            if len(samples) != 1:
                raise ValueError(
                    f"np.{known.__name__} takes one sample, but data holds {len(samples)}. "
                    "Pass a single sample x as (x,)."
                )
            try:
                inspect.signature(build).bind(*samples, **keywords)
            except TypeError:
                return None
            return build(*samples, **keywords)
    if function in (correlation, stats.pearsonr) and not keywords:
        if len(samples) != 2 or not paired:
            raise ValueError("A correlation needs two samples and paired=True.")
        return MomentBootstrap("correlation", samples[0], samples[1])
    if function is np.corrcoef and paired and not keywords and [s.ndim for s in samples] == [1, 1]:
        return _CorrelationMatrix(samples[0], samples[1])
    return None
