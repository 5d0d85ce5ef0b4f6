"""The rules of growth, and the memory in which one tree grows.

Sums are integers, so they do not depend on their order or on the number of threads. A sum is two
int64 words: `g` for the gradients and `w = count << hessian_bits | hessians`. Each tree picks the
finest units in which the sums over all rows fit, which leaves 61 bits for the gradients.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime import aligned_empty, helper
from fastml_kernels.tree.boosting.binning import BinnedTable

STRIPE = 2048  # rows are dealt to the parts in stripes, so that a sorted table is shared evenly
CHUNK = 1024  # rows that pass over one group's histogram at a time
MOST_PICKS = 32  # levels that one categorical split sets apart
_POOL_BYTES = 1 << 25
_ROWS_PER_PART = 8192

NODE = np.dtype(
    [
        ("g", np.int64),
        ("w", np.int64),
        ("value", np.float64),
        ("lower", np.float64),  # bounds on the values below this node
        ("upper", np.float64),
        ("gain", np.float64),  # this and the next four describe its best split
        ("left_g", np.int64),
        ("left_w", np.int64),
        ("column", np.int32),
        ("cut", np.int32),  # 2 * (last bin on the left, or number of picks) + missing go right
        ("left", np.int32),  # 0 at a leaf; the right child is left + 1
        ("parent", np.int32),
        ("depth", np.int32),
        ("slot", np.int32),  # its histogram, or -1
    ],
    align=True,
)


class GrowthRules(NamedTuple):
    """Limits and penalties. Rows of the arrays follow the table's columns."""

    max_depth: int
    min_samples_leaf: int
    support: int  # rows that a level needs in a node to be set apart
    min_hessian: float
    l1: float
    l2: float
    max_step: float
    learning_rate: float
    subsample: float
    max_features: float
    signs: np.ndarray  # float64: 1 if the model must rise with a column, -1 fall, else 0
    cliques: np.ndarray  # bool (n_cliques, n_columns): columns that may share a branch
    max_interactions: int  # distinct columns in a branch


class TreeUnits(NamedTuple):
    """One tree's integer units, and its penalties in those units."""

    g_scale: float
    h_scale: float
    hessian_bits: int
    least_w: int  # a leaf's w is at least this
    min_hessian: float
    l1: float
    l2: float


class Workspace(NamedTuple):
    """Scratch memory. In `make_workspaces` every array has one more axis, for the worker.

    A part is a thread's share of the rows. Part p keeps a node's rows, in ascending order, at
    `rows[p, start:stop]`, where `spans[node, p]` has (start, stop) for the rows that the tree is
    fitted to, and then for the others, which only follow the splits.
    """

    rows: np.ndarray  # int32 (parts, capacity)
    spare: np.ndarray
    spans: np.ndarray  # int32 (nodes, parts, 16): a cache line each
    histograms: np.ndarray  # int64 (slots + parts - 1, cells)
    owners: np.ndarray  # (slots,): the node whose histogram a slot holds, or -1
    queue: np.ndarray  # (2 * nodes,): a tournament among the leaves, by gain
    allowed: np.ndarray  # int8 (2, columns): for each of two siblings
    scores: np.ndarray  # (2, columns): each column's best split
    found: np.ndarray  # int64 (2, 3, columns): that split's cut, left_g and left_w
    picks: np.ndarray  # int32 (2, columns, MOST_PICKS): and its bins, if it is categorical


def make_workspaces(table: BinnedTable, n_nodes: int, n_workers: int, n_threads: int) -> Workspace:
    """Allocate for `n_workers` trees at a time, each grown by `n_threads`."""
    parts = max(1, min(n_threads, table.n_rows // _ROWS_PER_PART))
    capacity = -(-table.n_rows // (STRIPE * parts)) * STRIPE + 32
    cells, columns = int(table.cell_starts[-1]), len(table.features)
    # At most half of the leaves are split again, and only those need their histograms.
    slots = min(n_nodes // 4 + 2, 256, max(12, _POOL_BYTES // (8 * cells * n_workers)))

    def array(dtype: type, *shape: int) -> np.ndarray:
        return aligned_empty((n_workers, *shape), dtype)

    return Workspace(
        array(np.int32, parts, capacity),
        array(np.int32, parts, capacity),
        array(np.int32, n_nodes, parts, 16),
        array(np.int64, slots + parts - 1, cells),
        array(np.int64, slots),
        array(np.int64, 2 * n_nodes),
        array(np.int8, 2, columns),
        array(np.float64, 2, columns),
        array(np.int64, 2, 3, columns),
        array(np.int32, 2, columns, MOST_PICKS),
    )


@helper
def workspace_of(works: Workspace, worker: int) -> Workspace:
    """Return one worker's share."""
    return Workspace(
        works.rows[worker],
        works.spare[worker],
        works.spans[worker],
        works.histograms[worker],
        works.owners[worker],
        works.queue[worker],
        works.allowed[worker],
        works.scores[worker],
        works.found[worker],
        works.picks[worker],
    )
