"""Random bags of rows, as row numbers or as a count for each row.

A bag depends only on its sampler and its number, so any thread can draw any bag, and a bag can be
drawn again instead of being stored.
"""

import numbers
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastml_kernels.runtime import helper, inline, kernel
from fastml_kernels.runtime.random import random_below, random_uniform, stream_key

SCHEMES = "bootstrap", "stratified", "subsample", "disjoint", "blocks"
_BOOTSTRAP, _STRATIFIED, _SUBSAMPLE, _DISJOINT, _BLOCKS = range(5)
_MOST_ROWS = 2**31 - 1


class Sampler(NamedTuple):
    """How to draw bags; made by `make_sampler`. Its groups are the strata or disjoint parts."""

    scheme: int
    seed: int
    n_rows: int
    n_draws: int  # in the largest bag
    block_length: int
    rows: np.ndarray  # the rows that can be drawn, by group; empty for all rows in order
    starts: np.ndarray  # (n_groups + 1,) bounds of the groups in `rows`
    quotas: np.ndarray  # (n_groups,) draws from each group
    cumulative: np.ndarray  # running weight, scaled to its group's size; empty for even odds
    guide: np.ndarray  # for each whole number, the first place whose `cumulative` is above it

    @property
    def uses_weights(self) -> bool:
        """Whether rows are drawn in proportion to their weights."""
        return self.scheme in (_BOOTSTRAP, _STRATIFIED)


def bag_size(max_samples: float | None, n_present: int) -> int:
    """Return the draws in a bag, from None for all rows, a count, or a share of the rows."""
    if max_samples is None:
        return n_present
    if isinstance(max_samples, numbers.Integral):
        return int(max_samples)
    return max(1, int(max_samples * n_present))


def make_sampler(
    n_rows: int,
    seed: int,
    scheme: str = "bootstrap",
    n_draws: int | None = None,
    weights: ArrayLike | None = None,
    strata: ArrayLike | None = None,
    block_length: int | None = None,
    n_parts: int | None = None,
) -> Sampler:
    """Prepare bags of `n_draws` rows, by default as many as have a positive weight.

    - "bootstrap": with replacement, in proportion to weight.
    - "stratified": the same within each of the `strata`, which keep their share of the weight.
    - "subsample": without replacement.
    - "disjoint": bag b is part b % `n_parts` of one shuffle of the rows.
    - "blocks": runs of `block_length` rows (default n^(1/3)) that start anywhere.

    Rows of weight zero are absent: the bags are those of the other rows alone.
    """
    if scheme not in SCHEMES:
        raise ValueError(f"scheme must be one of {SCHEMES}; got {scheme!r}.")
    owners = {"strata": "stratified", "block_length": "blocks", "n_parts": "disjoint"}
    for (name, owner), value in zip(owners.items(), (strata, block_length, n_parts), strict=True):
        if value is not None and scheme != owner:
            raise ValueError(f"{name} applies to the {owner!r} scheme, not to {scheme!r}.")
    n_rows = _count("n_rows", n_rows, _MOST_ROWS)
    rows, odds = _present_rows(weights, n_rows)
    n_present = len(rows) or n_rows
    if scheme == "disjoint" and n_draws is not None:
        raise ValueError("Disjoint parts share out all rows, so their size cannot be chosen.")
    limit = n_present if scheme == "subsample" else _MOST_ROWS
    n_draws = n_present if n_draws is None else _count("The size of a bag", n_draws, limit)
    starts, quotas = np.array([0, n_present]), np.array([n_draws])
    seed = (int(seed) + 2**63) % 2**64 - 2**63

    if scheme in ("stratified", "disjoint") and not len(rows):
        rows = np.arange(n_rows, dtype=np.int32)
    if scheme == "stratified":
        groups = _stratum_codes(strata, n_rows, rows)
        quotas = _apportion(n_draws, np.bincount(groups, odds))
        starts = np.append(0, np.cumsum(np.bincount(groups)))
        order = np.argsort(groups, kind="stable")
        rows, odds = rows[order], None if odds is None else odds[order]
    elif scheme == "disjoint":
        n_parts = _count("The number of disjoint parts", n_parts, n_present)
        starts = np.arange(n_parts + 1) * n_present // n_parts
        quotas = np.diff(starts)
        n_draws = int(quotas.max())
        np.random.default_rng(seed % 2**64).shuffle(rows)
        for part in np.split(rows, starts[1:-1]):
            part.sort()
    if block_length is None:
        block_length = round(n_present ** (1 / 3))
    block_length = _count("block_length", block_length, n_present)

    cumulative, guide = np.empty(0), np.empty(0, np.int32)
    if odds is not None and scheme in ("bootstrap", "stratified"):
        cumulative, guide = np.empty(n_present), np.empty(n_present, np.int32)
        _build_guide(odds, starts, cumulative, guide)
    tables = rows, starts, quotas, cumulative, guide
    return Sampler(SCHEMES.index(scheme), seed, n_rows, n_draws, block_length, *tables)


def _count(name: str, value: object, most: int) -> int:
    if not isinstance(value, numbers.Integral) or not 1 <= int(value) <= most:
        raise ValueError(f"{name} must be an integer from 1 to {most}; got {value!r}.")
    return int(value)


def _present_rows(weights: ArrayLike | None, n_rows: int) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the rows of positive weight (empty for all) and their odds (None for even)."""
    rows = np.empty(0, np.int32)
    if weights is None:
        return rows, None
    odds = np.asarray(weights, np.float64)
    if odds.shape != (n_rows,):
        raise ValueError(f"weights have shape {odds.shape}, but there are {n_rows} rows.")
    least, most = odds.min(), odds.max()
    if not (least >= 0 and most < np.inf):
        raise ValueError("weights must be finite and not negative.")
    if most == 0:
        raise ValueError("weights must not be all zero.")
    if least == 0:
        rows = np.flatnonzero(odds).astype(np.int32)
        odds = odds[rows]
        least = odds.min()
    return rows, None if least == most else odds / most


def _stratum_codes(strata: ArrayLike | None, n_rows: int, rows: np.ndarray) -> np.ndarray:
    labels = np.asarray(strata)
    if labels.shape != (n_rows,):
        raise ValueError(f"Stratified draws need strata: one label for each of the {n_rows} rows.")
    return np.unique(labels[rows], return_inverse=True)[1]


def _apportion(n_draws: int, shares: np.ndarray) -> np.ndarray:
    """Share out the draws by largest remainder, leaving no stratum without one."""
    if n_draws < len(shares):
        raise ValueError(f"A bag of {n_draws} rows cannot hold all {len(shares)} strata.")
    ideal = n_draws * shares / shares.sum()
    quotas = np.maximum(1, ideal.astype(np.int64))
    while excess := int(quotas.sum()) - n_draws:
        able = np.flatnonzero((quotas > 1) | (excess < 0))
        order = np.argsort(np.sign(excess) * (ideal - quotas)[able], kind="stable")
        quotas[able[order[: abs(excess)]]] -= np.sign(excess)
    return quotas


@kernel
def _build_guide(
    odds: np.ndarray, starts: np.ndarray, cumulative: np.ndarray, guide: np.ndarray
) -> None:
    for group in range(len(starts) - 1):
        first, size = starts[group], starts[group + 1] - starts[group]
        running = 0.0
        for i in range(first, first + size):
            running += odds[i]
            cumulative[i], guide[i] = running, 0
        # Count the places that end at or below each whole number: a search without branches.
        scale = size / running if running > 0 else 0.0
        for i in range(first, first + size - 1):
            cumulative[i] *= scale
            above = np.int64(np.ceil(cumulative[i]))
            if above < size:
                guide[first + above] += 1
        cumulative[first + size - 1] = np.inf
        guide[first] += first
        for i in range(first + 1, first + size):
            guide[i] += guide[i - 1]


@inline
def _emit(rows: np.ndarray, place: int, out: np.ndarray, n_drawn: int, as_counts: bool) -> None:
    row = np.int64(rows[np.uint64(place)]) if len(rows) else place
    if as_counts:
        out[np.uint64(row)] += 1
    else:
        out[np.uint64(n_drawn)] = row


@helper
def _draw(sampler: Sampler, bag: int, out: np.ndarray, as_counts: bool) -> int:
    key, rows, starts = stream_key(sampler.seed, bag), sampler.rows, sampler.starts
    n_present, drawn = starts[len(starts) - 1], 0
    if sampler.scheme == _DISJOINT:
        part = bag % len(sampler.quotas)
        for place in range(starts[part], starts[part + 1]):
            _emit(rows, place, out, drawn, as_counts)
            drawn += 1
    elif sampler.scheme == _SUBSAMPLE:
        # Selection sampling: a row is taken with odds (still wanted) / (still to come).
        for place in range(n_present):
            if random_below(key, place, n_present - place) < sampler.n_draws - drawn:
                _emit(rows, place, out, drawn, as_counts)
                drawn += 1
    elif sampler.scheme == _BLOCKS:
        while drawn < sampler.n_draws:
            first = random_below(key, drawn, n_present - sampler.block_length + 1)
            for place in range(first, first + min(sampler.block_length, sampler.n_draws - drawn)):
                _emit(rows, place, out, drawn, as_counts)
                drawn += 1
    else:
        cumulative = sampler.cumulative
        for group in range(len(sampler.quotas)):
            first, size = starts[group], starts[group + 1] - starts[group]
            for _ in range(sampler.quotas[group]):
                if len(cumulative):
                    point = random_uniform(key, drawn) * size
                    place = np.int64(sampler.guide[np.uint64(first + np.int64(point))])  # type: ignore[assignment]
                    place += cumulative[np.uint64(place)] <= point  # spares most branches
                    while cumulative[np.uint64(place)] <= point:
                        place += 1
                else:
                    place = first + random_below(key, drawn, size)
                _emit(rows, place, out, drawn, as_counts)
                drawn += 1
    return drawn


@kernel
def draw_counts(sampler: Sampler, bag: int, counts: np.ndarray) -> None:
    """Overwrite `counts[:n_rows]`, of any numeric dtype, with each row's copies in a bag."""
    if len(counts) < sampler.n_rows:
        raise ValueError("counts must have room for every row")
    for row in range(sampler.n_rows):
        counts[np.uint64(row)] = 0
    _draw(sampler, bag, counts, True)


@kernel
def draw_indices(sampler: Sampler, bag: int, out: np.ndarray) -> int:
    """Write the rows of a bag to the start of `out`, and return how many they are."""
    if len(out) < sampler.n_draws:
        raise ValueError("out must have room for sampler.n_draws rows")
    return _draw(sampler, bag, out, False)
