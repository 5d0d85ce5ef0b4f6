"""Screens: cheap stand-ins for a distance, each with a proven limit.

If a point lies within `distance` of a query, its value in the tile is at most `limit`. Only the
points that pass are measured, so a loose screen costs time and never a neighbour. A screen has

    put    store a chunk of a coded row, and return it as rounded
    start  a point's value before the first feature
    step   add one element of the panel, for a query's element
    flip   the form in which `step` wants a query's element
    limit  the bound, from a coded query and a distance
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.distance.coding import (
    CodedRow,
    Coder,
    make_coder,
    middle,
    spaced_rows,
    unit_scale,
)
from fastml_kernels.distance.metrics import CosineMetric
from fastml_kernels.distance.norms import MismatchNorm, SquareNorm, SumNorm
from fastml_kernels.distance.tile import empty_panels, pack
from fastml_kernels.runtime import Team, inline, plugin
from fastml_kernels.runtime.vector import convert, maximum, minimum, reinterpret, rint, sqrt, store
from fastml_kernels.runtime.vector.packing import (
    HAS_BYTE_ARITHMETIC,
    LARGEST_DOT_BYTE,
    PREFERS_BYTE_PAIRS,
    add_byte_dot,
    add_byte_gaps,
    add_byte_pairs,
)

_FAR = 2.0**40  # coded points lie within 2 of the origin; clipping keeps queries' squares finite
_MOST_BYTE_FEATURES = 16_000  # sums of byte products must fit in int32
_LARGEST_WORD = 32767.0
_LEAST_PAIR_SCALE = 0.8  # of the bytes' own; a coarser grid passes too many points
_MARGIN = 1 + 1e-9  # for the float64 arithmetic of the distance and of the limit


@inline
def _coded_reach(coder: Coder, distance: float) -> float:
    return coder.metric.reach(distance, len(coder.centre)) * coder.scale * _MARGIN


@inline
def _grid_limit(screen: Any, query: CodedRow, distance: float) -> float:
    """Bound (|x - q|^2 - |q|^2) / 2 for rows rounded to a grid that holds every point."""
    # What clipping cut off the query lies between it and every point.
    inside = sqrt(maximum(0.0, _coded_reach(screen.coder, distance) ** 2 - query.outside))
    if not query.outside < 1e12:  # too far out for that difference to keep its digits
        inside = np.inf
    reach = inside + query.rounding + screen.rounding + 1e-3
    return (reach * reach - query.squares) / 2 + 1


@inline
def _put_bytes(codes: np.ndarray, at: int, x: Any) -> Any:
    code = rint(x)
    store(codes, at, reinterpret(convert(convert(code, np.int32), np.uint8), codes))
    return code


@inline
def _put_floats(codes: np.ndarray, at: int, x: Any) -> Any:
    code = convert(x, codes)
    store(codes, at, code)
    return convert(code, np.float64)


@plugin
class ByteDotScreen(NamedTuple):
    """For square norms: (|x - q|^2 - |q|^2) / 2 on a grid of bytes, four features at a time.

    Points are unsigned and queries signed, so the tile multiplies x by 127 - q.
    """

    coder: Coder
    panels: np.ndarray
    starts: np.ndarray
    rounding: float

    def put(self, codes: np.ndarray, row: int, j: int, x: Any) -> Any:
        return _put_bytes(codes, row + (j >> 2), x)

    def start(self, row: CodedRow) -> float:
        return np.floor(row.squares / 2) - 127 * row.sum

    def step(self, total: Any, x: Any, q: Any) -> Any:
        return add_byte_dot(total, x, q)

    def flip(self, q: Any) -> Any:
        return q ^ 0x7F7F7F7F

    def limit(self, query: CodedRow, distance: float) -> float:
        return minimum(_grid_limit(self, query, distance), 2.0**31 - 1)


@plugin
class BytePairScreen(NamedTuple):
    """Like `ByteDotScreen`, with sums of 16 bits: twice as quick on AVX2 without VNNI.

    Points are signed, from -64 to 63, and the tile multiplies x by 63 - q. No value lies below
    -|q|^2 / 2, so where that fits, a sum that wraps around only comes out too low, and passes.
    """

    coder: Coder
    panels: np.ndarray
    starts: np.ndarray
    rounding: float

    def put(self, codes: np.ndarray, row: int, j: int, x: Any) -> Any:
        code = rint(x)
        pairs = reinterpret(convert(convert(code, np.int32), np.uint8), np.uint16)
        store(codes, row + (j >> 1), convert(pairs, codes))
        return code

    def start(self, row: CodedRow) -> np.int64:
        return np.int64(np.floor(row.squares / 2) - 63 * row.sum)

    def step(self, total: Any, x: Any, q: Any) -> Any:
        return add_byte_pairs(total, x, q)

    def flip(self, q: Any) -> Any:
        return (q & 0x7F7F ^ 0x3F3F) * 0x10001

    def limit(self, query: CodedRow, distance: float) -> float:
        if query.squares > 2 * _LARGEST_WORD:
            return _LARGEST_WORD
        return minimum(_grid_limit(self, query, distance), _LARGEST_WORD)


@plugin
class ByteGapScreen(NamedTuple):
    """For the sum norm: sum |x - q| on a grid of bytes, eight features at a time."""

    coder: Coder
    panels: np.ndarray
    starts: np.ndarray
    rounding: float

    def put(self, codes: np.ndarray, row: int, j: int, x: Any) -> Any:
        return _put_bytes(codes, row + (j >> 3), x)

    def start(self, row: CodedRow) -> float:
        return 0.0

    def step(self, total: Any, x: Any, q: Any) -> Any:
        return add_byte_gaps(total, x, q)

    def flip(self, q: Any) -> Any:
        return q

    def limit(self, query: CodedRow, distance: float) -> float:
        inside = _coded_reach(self.coder, distance) - query.outside
        return minimum(2.0**62, inside + query.rounding + self.rounding + 1e-3)


@plugin
class DotScreen(NamedTuple):
    """For square norms: |x|^2 / 2 - x.q on centred floats.

    Rounding errs by less than `doubt` (|x|^2 + |q|^2) / 2, which is taken off both squares.
    """

    coder: Coder
    panels: np.ndarray
    starts: np.ndarray
    doubt: float

    def put(self, codes: np.ndarray, row: int, j: int, x: Any) -> Any:
        return _put_floats(codes, row + j, x)

    def start(self, row: CodedRow) -> float:
        return row.squares * (1 - self.doubt) / 2

    def step(self, total: Any, x: Any, q: Any) -> Any:
        return total - x * q

    def flip(self, q: Any) -> Any:
        return q

    def limit(self, query: CodedRow, distance: float) -> float:
        reach = _coded_reach(self.coder, distance) + query.rounding
        return (reach * reach - query.squares * (1 - self.doubt)) / 2 + 1e-30


@plugin
class DirectScreen(NamedTuple):
    """For any norm: its own terms, on floats that are not shifted, so gaps keep their digits."""

    coder: Coder
    panels: np.ndarray
    starts: np.ndarray
    margin: float  # relative error of a norm in the panels' precision
    rounding: float  # absolute error of a coded point
    underflow: float

    def put(self, codes: np.ndarray, row: int, j: int, x: Any) -> Any:
        return _put_floats(codes, row + j, x)

    def start(self, row: CodedRow) -> float:
        return 0.0

    def step(self, total: Any, x: Any, q: Any) -> Any:
        norm = self.coder.metric.norm
        return norm.merge(total, norm.term(x - q))

    def flip(self, q: Any) -> Any:
        return q

    def limit(self, query: CodedRow, distance: float) -> float:
        return self.value_within(query, _coded_reach(self.coder, distance))

    def value_within(self, query: CodedRow, reach: float) -> float:
        """Return the largest value of a point within `reach` of the query, in coded units."""
        reach = (reach + query.rounding + self.rounding) * self.margin
        return self.coder.metric.norm.power(reach) + self.underflow

    def limit_beside(self, query: CodedRow, value: float) -> float:
        """Return the largest value of a point that may be as near as one that has `value`."""
        if query.outside:
            return np.inf
        reach = self.coder.metric.norm.root(value + self.underflow) * self.margin
        floor = _coded_reach(self.coder, 0.0)  # distances closer than this may come out equal
        return self.value_within(query, reach + query.rounding + self.rounding + 2 * floor)


def _sample(metric: Any, X: np.ndarray) -> np.ndarray:
    """Return some rows, after the metric's row factors."""
    sample = spaced_rows(X)
    if isinstance(metric, CosineMetric):
        sample /= np.abs(sample).max(axis=1, keepdims=True) + 1e-300
        sample /= np.linalg.norm(sample, axis=1, keepdims=True) + 1e-300
    return sample


def _pair_coder(grid: Coder, X: np.ndarray, box: np.ndarray) -> Coder | None:
    """Centre a byte grid, and coarsen it until sums seldom wrap; None if that loses too much."""
    sample = (_sample(grid.metric, X) - box[0]) * grid.scale
    spans = (box[1] - box[0]) * grid.scale
    centre = np.clip(sample.mean(axis=0), spans - 63, 64)
    sample -= centre
    halves = np.einsum("ij,ij->i", sample, sample) / 2
    extent = max(_LARGEST_WORD, 1.25 * halves.max())
    if extent * _LEAST_PAIR_SCALE**2 <= _LARGEST_WORD:
        extent = max(extent, 1.1 * (halves - np.einsum("ij,kj->ik", sample[::16], sample)).max())
    share = (_LARGEST_WORD / extent) ** 0.5
    if share < _LEAST_PAIR_SCALE:
        return None
    steps = np.clip(np.rint(centre * share), np.ceil(spans * share - 1e-9) - 63, 64)
    scale = grid.scale * share
    origin = box[0] + steps / scale
    # Far from zero, rounding the origin could push points off the grid.
    ends = (box - origin) * scale
    fits = ends.min() > -64 - 1e-6 and ends.max() < 63 + 1e-6
    return make_coder(grid.metric, origin, scale, -64, 63) if fits else None


def byte_screen(team: Team, metric: Any, X: np.ndarray, box: np.ndarray) -> Any:
    """Return a packed screen on the grid that spans `box`, or None where there is none."""
    kind = type(metric.norm)
    with np.errstate(over="ignore"):
        span = float((box[1] - box[0]).max())
    usable = HAS_BYTE_ARITHMETIC and X.shape[1] <= _MOST_BYTE_FEATURES and 1e-290 < span < 1e290
    if not (usable and kind in (SquareNorm, SumNorm)):
        return None
    top = LARGEST_DOT_BYTE if kind is SquareNorm else 255
    # Whole numbers lose nothing on a grid with a whole number of steps between them.
    whole = span <= top and (box == np.rint(box)).all()
    coder = make_coder(metric, box[0], top // span if whole else top / span, 0, top)
    screen: Any
    if kind is SquareNorm and PREFERS_BYTE_PAIRS and (pairs := _pair_coder(coder, X, box)):
        screen = BytePairScreen(pairs, *empty_panels(X.shape, np.int16, 2), 0.0)
    elif kind is SquareNorm:
        screen = ByteDotScreen(coder, *empty_panels(X.shape, np.int32, 4), 0.0)
    else:
        screen = ByteGapScreen(coder, *empty_panels(X.shape, np.int64, 8), 0.0)
    return screen._replace(rounding=pack(team, screen, X))


def central_coder(metric: Any, X: np.ndarray, box: np.ndarray) -> Coder | None:
    """Return a coder that puts the origin amid the rows, or None if differences overflow."""
    if np.abs(box).max() > 1e307:
        return None
    centre = middle(_sample(metric, X))
    return make_coder(metric, centre, unit_scale(np.abs(box - centre).max()), -_FAR, _FAR)


def dot_screen(team: Team, metric: Any, X: np.ndarray, box: np.ndarray) -> DotScreen | None:
    """Return a packed float32 screen, or None where there is none."""
    coder = central_coder(metric, X, box) if isinstance(metric.norm, SquareNorm) else None
    doubt = (X.shape[1] + 5) * float(np.finfo(np.float32).eps)
    if coder is None or doubt > 0.1:
        return None
    screen = DotScreen(coder, *empty_panels(X.shape, np.float32), doubt)
    pack(team, screen, X)
    return screen


def unpacked_direct_screen(
    metric: Any, shape: tuple[int, int], box: np.ndarray, dtype: Any
) -> DirectScreen:
    """Return a `DirectScreen` in a dtype that holds the points exactly, yet to be packed."""
    info, centre = np.finfo(dtype), np.zeros(shape[1])
    if isinstance(metric.norm, MismatchNorm):  # knows no scale
        coder, rounding = make_coder(metric, centre, 1, -info.max, info.max), 0.0
    else:
        coder = make_coder(metric, centre, unit_scale(np.abs(box).max()), -_FAR, _FAR)
        rounding = 4 * info.eps if isinstance(metric, CosineMetric) else shape[1] * info.tiny
    margin = 1 + (shape[1] + 2000) * float(info.eps)
    underflow = 4 * shape[1] * float(info.tiny)
    return DirectScreen(coder, *empty_panels(shape, dtype), margin, float(rounding), underflow)


def direct_dtype(metric: Any, X: np.ndarray) -> type:
    """Return float32 where it holds both X and the powers of its gaps, else float64."""
    narrow = X.dtype != np.float64 and not hasattr(metric.norm, "p")
    return np.float32 if narrow else np.float64


def direct_screen(team: Team, metric: Any, X: np.ndarray, box: np.ndarray) -> DirectScreen:
    """Return the packed screen that serves every metric and stays tight on any data."""
    screen = unpacked_direct_screen(metric, X.shape, box, direct_dtype(metric, X))
    pack(team, screen, X)
    return screen
