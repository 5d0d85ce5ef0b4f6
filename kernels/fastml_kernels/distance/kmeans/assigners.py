"""Choosing how rows find their centres, and preparing the passes that use bounds."""

import numpy as np

from fastml_kernels.distance.coding import unit_scale
from fastml_kernels.distance.kmeans.bounds import MOST_GROUPS, UP, Centres, Pass, assign_blocks
from fastml_kernels.distance.kmeans.exact import ExactAssigner, own_squares
from fastml_kernels.distance.kmeans.ranking import CodedCentres, RowPanel
from fastml_kernels.distance.kmeans.space import NotFiniteError, Space
from fastml_kernels.distance.tile import TILE_REGISTERS, TILE_ROWS
from fastml_kernels.runtime import Team, aligned_empty, paced
from fastml_kernels.runtime.target import REGISTER_BYTES

_WIDTH = TILE_REGISTERS * REGISTER_BYTES // 4
_LEAST_GROUP, _MOST_BOUNDS = 24, 1 << 25
_SMALL_JOB, _WORK_PER_CALL = 100_000, 4e8
_MOST_TILE_FEATURES = 100_000  # past this, float32 sums prove little
_NO_CENTRE = -1e37


def _grouped(centres: np.ndarray, labels: np.ndarray, size: int) -> np.ndarray:
    """Order labels so that each run of `size` holds near centres, and is itself in order."""
    if len(labels) <= size:
        return np.sort(labels)
    some = centres[labels] - centres[labels].mean(axis=0)
    some /= np.abs(some).max() + 1e-300
    along = np.einsum("ij,j->i", some, some[np.einsum("ij,ij->i", some, some).argmax()])
    for _ in range(2):  # steps towards the principal axis
        along = np.einsum("ij,j->i", some, np.einsum("ij,i->j", some, along))
    halves = np.split(labels[np.argsort(along)], [-(-len(labels) // size) // 2 * size])
    return np.concatenate([_grouped(centres, half, size) for half in halves])


class BoundedAssigner:
    """Like `ExactAssigner`, for dense rows. Only if `repeated` do the bounds take memory."""

    def __init__(self, team: Team, space: Space, centres: np.ndarray, repeated: bool) -> None:
        (k, d), n = centres.shape, space.n
        most = min(MOST_GROUPS, k // _LEAST_GROUP, _MOST_BOUNDS // n if repeated else k // 256)
        self._size = -(-k // (max(1, most) * TILE_ROWS)) * TILE_ROWS
        n_groups, labels = -(-k // self._size), np.arange(k, dtype=np.int32)
        self._order = _grouped(centres, labels, self._size) if repeated else labels
        self._slots = np.argsort(self._order).astype(np.int32)
        self._space, self._repeated, self._scale = space, repeated, 0.0
        self._origin = np.zeros(d + 16, np.result_type(space.X.dtype, np.float32))
        self._origin[:d] = space.origin[:d]
        # An odd number of cache lines keeps the rows of `bounds` in different cache sets.
        self._block = block = (min(2048, max(256, n // (4 * team.size))) // 16 | 1) * 16
        self._lost = np.zeros(-(-n // block), np.int64)
        self._rests = np.zeros_like(self._lost)
        self._labels = np.zeros(len(self._lost) * block, np.int32)
        self.labels = self._labels[:n]
        rooms = len(self._lost) if repeated else team.size
        self._bounds = aligned_empty((rooms, n_groups + 1, block), np.float32)
        panel = RowPanel(
            aligned_empty((team.size, d + 1, _WIDTH), np.float32),
            aligned_empty((team.size, _WIDTH), np.float32),
        )
        values = aligned_empty((team.size, 2 * n_groups + 1, block), np.float32)
        panel.panels[:], panel.starts[:], values[:] = 1, 0, 0
        self._scratch = panel, values, np.empty((team.size, n_groups + 1, block + 16), np.int32)

    def assign(self, team: Team, centres: np.ndarray, moves: np.ndarray | None = None) -> None:
        """Relabel the rows. `moves` are the centres' squared shifts since the last call."""
        space, k = self._space, len(centres)
        ordered = centres[self._order]
        centred = ordered - self._origin[: space.d]
        extent = float(np.abs(centred).max())
        if moves is None or not self._repeated or extent * self._scale > 2.0**30:
            moves, self._scale = None, unit_scale(extent)
            if self._origin.dtype == np.float32:
                self._scale = min(max(self._scale, 2.0**-120), 2.0**120)
        state = self._labels, self._bounds, self._repeated, moves is None, self._rests
        job = Pass(space.points, self._centres(ordered, centred, moves), *state, *self._scratch)
        n_blocks = len(self._lost)
        for start, stop in paced(
            n_blocks, team.size + int(n_blocks * _WORK_PER_CALL / space.work(k))
        ):
            assign_blocks(team, stop - start, job, start, self._lost)
        if self._lost.any():
            raise NotFiniteError

    def _centres(
        self, ordered: np.ndarray, centred: np.ndarray, moves: np.ndarray | None
    ) -> Centres:
        (k, d), size = ordered.shape, self._size
        doubt = (2 * d + 16) * float(np.finfo(np.float32).eps)
        codes = np.zeros((-(-k // size) * size, d + 1), np.float32)
        centred *= self._scale
        squares = np.einsum("ij,ij->i", centred, centred)
        codes[:k, :d], codes[:k, d], codes[k:, d] = centred, squares * (doubt - 1) / 2, _NO_CENTRE
        labels, slack = np.zeros(len(codes), np.int32), np.zeros(len(codes), np.float32)
        labels[:k], slack[:k] = self._order, squares * doubt * UP
        drifts = np.zeros(k, np.float32)
        if moves is not None:
            drifts[:] = np.sqrt(moves) * (self._scale * UP) + 1e-30
        mask = (1 << (size - 1).bit_length()) - 1
        return Centres(
            CodedCentres(self._origin, self._scale, doubt, codes, k, size, mask),
            self._space.table(ordered),
            labels,
            slack,
            self._slots,
            self._slots // size,
            drifts,
            np.maximum.reduceat(drifts[self._order], np.arange(0, k, size)),
        )

    def squares(self, team: Team, centres: np.ndarray) -> np.ndarray:
        """Return each row's squared distance to its centre, as of the last `assign`."""
        return own_squares(team, self._space, centres, self.labels)

    def relabel(self, rows: np.ndarray, labels: np.ndarray) -> None:
        """Hand some rows to other centres."""
        self.labels[rows] = labels
        self._bounds[rows // self._block, :, rows % self._block] = 0


Assigner = ExactAssigner | BoundedAssigner


def make_assigner(team: Team, space: Space, centres: np.ndarray, repeated: bool) -> Assigner:
    """Return the quicker assigner for one pass or, if `repeated`, for many."""
    small = space.n < _WIDTH or space.work(len(centres)) < _SMALL_JOB * (1 if repeated else 2)
    if small or not space.is_dense or space.d > _MOST_TILE_FEATURES:
        return ExactAssigner(space)
    return BoundedAssigner(team, space, centres, repeated)
