"""The bootstrap of a mean, variance or correlation, from sums of powers.

No resample is stored. Its draws are split multinomially over blocks that fit the first-level
cache; within a block, rows are drawn in vector lanes and summed at once.
"""

from typing import Any

import numpy as np

from fastml_kernels.resample.samples import finite_slices
from fastml_kernels.runtime import frozen, inline, paced, parallel, threads
from fastml_kernels.runtime import vector as v
from fastml_kernels.runtime.random import random_bits, stream_key

_BLOCK = 2048
_GROUP = 16  # resamples that visit a block while it is in cache
_WORDS, _LANES = 8, 32  # each random word gives four draws; fixed, so every CPU draws alike
_MOST_SUMS = 1 << 20


@inline
def _add_draws(x: Any, y: Any, first: int, size: int, n_draws: int, key: int, sums: Any) -> None:
    """Draw from `size` rows at `first`; add the sums of x, x^2 and, with y, of y, y^2, xy."""
    sx = sxx = sy = syy = sxy = v.splat(0.0, _LANES)
    counters, lane = v.iota(np.uint64, _WORDS), v.iota(np.uint16, _LANES)
    # Lemire's method on 16 bits: without the lowest remainders, every row is equally likely.
    unfair = np.uint16(65536 % size)
    block_x = x[first:]
    while n_draws > 0:
        bits = v.reinterpret(random_bits(key, counters), np.uint16)
        counters += _WORDS
        high = v.convert((v.convert(bits, np.uint32) * np.uint16(size)) >> 16, np.uint16)
        rows = v.convert(high, np.int32)
        taken = (bits * size >= unfair) & (lane < min(n_draws, _LANES))
        n_draws -= v.count_bits(v.mask_bits(taken))
        a = v.where(taken, v.gather(block_x, rows), 0.0)
        sx += a
        sxx += a * a
        if y is not None:
            b = v.where(taken, v.gather(y[first:], rows), 0.0)
            sy += b
            syy += b * b
            sxy += a * b
    sums[0] += v.total(sx)
    sums[1] += v.total(sxx)
    if y is not None:
        sums[2] += v.total(sy)
        sums[3] += v.total(syy)
        sums[4] += v.total(sxy)


@parallel
def _sum_resamples(
    task: int, _: int, x: Any, y: Any, shares: Any, seed: int, offset: int, sums: Any
) -> None:
    n_groups, n = (len(shares) + _GROUP - 1) // _GROUP, x.shape[1]
    part, start = task // n_groups, task % n_groups * _GROUP
    for block in range(shares.shape[1]):
        first, size = block * _BLOCK, min(_BLOCK, n - block * _BLOCK)
        for r in range(start, min(len(shares), start + _GROUP)):
            key = stream_key(seed, (offset + r) * shares.shape[1] + block)
            if y is None:
                _add_draws(x[part], None, first, size, shares[r, block], key, sums[part, r])
            else:
                _add_draws(x[part], y[part], first, size, shares[r, block], key, sums[part, r])


def _standardised(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return (sample - centre) / scale, the centre and the scale of each slice.

    The centre is a middle observation, near which resamples stay even if there are outliers, and
    the scale is a power of two. Whole numbers thus stay exact, and squares cannot overflow.
    """
    values = finite_slices(sample)
    middle = values.shape[1] // 2
    centre = np.partition(values, middle)[:, [middle]]
    deviations = values - centre
    scale = np.ldexp(0.5, np.frexp(np.abs(deviations).max(axis=1, keepdims=True))[1])
    return frozen(deviations / scale), centre, scale


class MomentBootstrap:
    """The "mean", "var" or "std" of x (..., n), or its "correlation" with y of the same shape."""

    def __init__(
        self, kind: str, x: np.ndarray, y: np.ndarray | None = None, ddof: float = 0
    ) -> None:
        if kind not in ("mean", "var", "std", "correlation"):
            raise ValueError(f"{kind!r} is not a mean, var, std or correlation.")
        if (kind == "correlation") != (y is not None) or (y is not None and y.shape != x.shape):
            raise ValueError("A correlation needs two samples of one shape; the others need one.")
        if ddof >= x.shape[-1]:
            raise ValueError(f"ddof={ddof} leaves no degree of freedom in {x.shape[-1]} values.")
        self._kind, self._ddof, self._shape = kind, ddof, x.shape[:-1]
        self._x, self._centre, self._scale = _standardised(x)
        self._y = None if y is None else _standardised(y)[0]

    def estimate(self) -> np.ndarray:
        """Return the statistic of the whole sample, (...)."""
        sums = [power.sum(axis=1, keepdims=True) for power in self._powers()]
        return self._finish(sums, self._x.shape[1])[..., 0]

    def resampled(self, n_resamples: int, seed: int, n_jobs: int | None = None) -> np.ndarray:
        """Return the statistic of each resample, (..., n_resamples); slices share their draws."""
        n_slices, n = self._x.shape
        odds = np.diff(np.append(np.arange(0, n, _BLOCK), n)) / n
        splitter, out = np.random.default_rng(seed), np.empty((*self._shape, n_resamples))
        most = _GROUP * max(4, _MOST_SUMS // (_GROUP * max(n_slices, len(odds))))
        with threads(n_jobs, work=self._x.size * n_resamples) as team:
            first = _GROUP * max(team.size, min(most, 30_000_000 // self._x.size) // _GROUP)
            for begin, end in paced(n_resamples, first):
                for start in range(begin, end, most):
                    count = min(most, end - start)
                    shares = splitter.multinomial(n, odds, count)
                    sums = np.zeros((n_slices, count, 2 if self._y is None else 5))
                    n_tasks = n_slices * -(-count // _GROUP)
                    _sum_resamples(team, n_tasks, self._x, self._y, shares, seed, start, sums)
                    out[..., start : start + count] = self._finish(np.moveaxis(sums, 2, 0), n)
        return out

    def jackknives(self, n_jobs: int | None = None) -> list[np.ndarray]:
        """Return the statistic without each observation, [(..., n)], up to a constant."""
        n = self._x.shape[1]
        if self._kind == "mean":
            return [(self._x * (self._scale / (1 - n))).reshape(*self._shape, n)]
        sums = []
        for power in self._powers():
            # Adding what lies on either side, since subtracting an outlier would leave noise.
            others = np.zeros_like(power)
            np.cumsum(power[:, :-1], axis=1, out=others[:, 1:])
            others[:, :-1] += np.cumsum(power[:, :0:-1], axis=1)[:, ::-1]
            sums.append(others)
        return [self._finish(sums, n - 1)]

    def _powers(self) -> list[np.ndarray]:
        x, y = self._x, self._y
        return [x, x * x] if y is None else [x, x * x, y, y * y, x * y]

    def _finish(self, sums: Any, n: int) -> np.ndarray:
        """Turn sums of powers, each (n_slices, m), into the statistic, (..., m)."""
        if self._kind == "mean":
            value = self._centre + self._scale * (sums[0] / n)
        elif self._kind == "correlation":
            spread = np.sqrt(_scatter(sums[0], sums[1], n) * _scatter(sums[2], sums[3], n))
            spread[spread == 0] = np.nan
            value = np.clip((n * sums[4] - sums[0] * sums[2]) / spread, -1, 1)
        else:
            value = _scatter(sums[0], sums[1], n) / (n * (n - self._ddof))
            value = value * self._scale**2 if self._kind == "var" else np.sqrt(value) * self._scale
        return value.reshape(*self._shape, -1)


def _scatter(total: np.ndarray, squares: np.ndarray, n: int) -> np.ndarray:
    """Return n times the sum of squared deviations; zero where only rounding is left of it."""
    scatter = n * squares - total * total
    return np.where(scatter > 1e-14 * n * squares, scatter, 0.0)
