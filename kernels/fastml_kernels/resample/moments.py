"""The bootstrap of a mean, variance or correlation, from sums of powers.

No resample is stored. Its draws are split multinomially over blocks that fit the first-level
cache; within a block, rows are drawn in vector lanes and summed at once. A row is a pair of
numbers, (x, x^2) or (x, y), which one plain load fetches sooner than a gather does.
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
_PLACES = 1024  # drawn before they are summed
_MOST_SUMS = 1 << 20


@inline
def _seeded(key: int) -> Any:
    words = v.iota(np.uint64, _WORDS)
    a, b = random_bits(key, words), random_bits(key, words + _WORDS)
    return a, b, random_bits(key, words + 2 * _WORDS), words


@inline
def _next_bits(state: Any) -> tuple[Any, Any]:
    """Step Doty-Humphrey's SFC64 in each lane; unlike the hash, it needs no multiplication."""
    a, b, c, counter = state
    bits = a + b + counter
    state = b ^ (b >> 11), c + (c << 3), ((c << 24) | (c >> 40)) + bits, counter + 1
    return v.reinterpret(bits, np.uint16), state


@inline
def _draw_places(size: int, n_draws: int, state: Any, places: Any) -> tuple[int, int, Any]:
    """Fill `places` with offsets of pairs below `size`; return how many, and the draws still due.

    Lemire's method on 16 bits: without the lowest remainders, every row is equally likely. A
    rejected draw gets the pair of zeros that follows the block. A whole block rejects none.
    """
    lane, unfair = v.iota(np.uint16, _LANES), np.uint16(65536 % size)
    filled = min(len(places), n_draws // _LANES * _LANES) if size == _BLOCK else 0
    for at in range(0, filled, _LANES):
        bits, state = _next_bits(state)
        v.store(places, at, bits & (2 * _BLOCK - 2))
    n_draws -= filled
    while n_draws > 0 and filled < len(places):
        bits, state = _next_bits(state)
        rows = v.convert((v.convert(bits, np.uint32) * np.uint16(size)) >> 16, np.uint16)
        taken = bits * size >= unfair
        if n_draws < _LANES:
            taken &= lane < n_draws
        n_draws -= v.count_bits(v.mask_bits(taken))
        v.store(places, filled, v.where(taken, rows, size) * 2)
        filled += _LANES
    return filled, n_draws, state


@inline
def _add_pair(pairs: Any, place: Any, paired: Any, sums: Any) -> Any:
    pair = v.load(pairs, place, 2)
    if paired is None:
        return sums[0] + pair, sums[1], sums[2]
    return sums[0] + pair, sums[1] + pair * pair, sums[2] + pair[0] * pair[1]


@inline
def _add_draws(pairs: Any, paired: Any, size: int, n_draws: int, key: int, out: Any) -> None:
    """Draw from a block; add the sums of x, x^2 or, if `paired`, of x, y, x^2, y^2, xy."""
    places, state = v.stack_array(_PLACES, np.uint16), _seeded(key)
    a = b = c = d = v.splat(0.0, 2), v.splat(0.0, 2), 0.0
    while n_draws > 0:
        filled, n_draws, state = _draw_places(size, n_draws, state, places)
        for at in range(np.uint64(0), np.uint64(filled), np.uint64(4)):
            a = _add_pair(pairs, places[at], paired, a)
            b = _add_pair(pairs, places[at + np.uint64(1)], paired, b)
            c = _add_pair(pairs, places[at + np.uint64(2)], paired, c)
            d = _add_pair(pairs, places[at + np.uint64(3)], paired, d)
    v.store(out, 0, v.load(out, 0, 2) + (a[0] + b[0]) + (c[0] + d[0]))
    if paired is not None:
        v.store(out, 2, v.load(out, 2, 2) + (a[1] + b[1]) + (c[1] + d[1]))
        out[4] += (a[2] + b[2]) + (c[2] + d[2])


@parallel
def _sum_resamples(
    task: int, _: int, pairs: Any, paired: Any, shares: Any, seed: int, offset: int, sums: Any
) -> None:
    n_groups, n_blocks = (len(shares) + _GROUP - 1) // _GROUP, shares.shape[1]
    part, start, n = task // n_groups, task % n_groups * _GROUP, pairs.shape[1] - n_blocks
    for block in range(n_blocks):
        own, size = pairs[part, block * (_BLOCK + 1) :], min(_BLOCK, n - block * _BLOCK)
        for r in range(start, min(len(shares), start + _GROUP)):
            key = stream_key(seed, (offset + r) * n_blocks + block)
            _add_draws(own, paired, size, shares[r, block], key, sums[part, r])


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
        paired = None if self._y is None else True  # a type, so that each case compiles apart
        pairs = np.stack(self._powers()[:2], axis=-1)
        pairs = frozen(np.insert(pairs, [*range(_BLOCK, n, _BLOCK), n], 0.0, axis=1))
        with threads(n_jobs, work=self._x.size * n_resamples) as team:
            first = _GROUP * max(team.size, min(most, 30_000_000 // self._x.size) // _GROUP)
            for begin, end in paced(n_resamples, first):
                for start in range(begin, end, most):
                    count = min(most, end - start)
                    shares = splitter.multinomial(n, odds, count)
                    sums = np.zeros((n_slices, count, 2 if self._y is None else 5))
                    n_tasks = n_slices * -(-count // _GROUP)
                    _sum_resamples(team, n_tasks, pairs, paired, shares, seed, start, sums)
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
        return [x, x * x] if y is None else [x, y, x * x, y * y, x * y]

    def _finish(self, sums: Any, n: int) -> np.ndarray:
        """Turn sums of powers, each (n_slices, m), into the statistic, (..., m)."""
        if self._kind == "mean":
            value = self._centre + self._scale * (sums[0] / n)
        elif self._kind == "correlation":
            spread = np.sqrt(_scatter(sums[0], sums[2], n) * _scatter(sums[1], sums[3], n))
            spread[spread == 0] = np.nan
            value = np.clip((n * sums[4] - sums[0] * sums[1]) / spread, -1, 1)
        else:
            value = _scatter(sums[0], sums[1], n) / (n * (n - self._ddof))
            value = value * self._scale**2 if self._kind == "var" else np.sqrt(value) * self._scale
        return value.reshape(*self._shape, -1)


def _scatter(total: np.ndarray, squares: np.ndarray, n: int) -> np.ndarray:
    """Return n times the sum of squared deviations; zero where only rounding is left of it."""
    scatter = n * squares - total * total
    return np.where(scatter > 1e-14 * n * squares, scatter, 0.0)
