"""The rules of growth, and the memory in which one tree grows.

Sums are integers, so they do not depend on their order or on the number of threads. A sum is two
int64 words: `g` for the gradients and `w = count << hessian_bits | hessians`. Each tree picks the
finest units in which the sums over all rows fit, which leaves 61 bits for the gradients.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime import aligned_empty, helper
from fastml_kernels.runtime.vector import leading_zeros, maximum, minimum, reinterpret
from fastml_kernels.tree.boosting.binning import GROUP, PANEL, RUN, BinnedTable

GRADIENT_BITS = 61
MOST_PICKS = 32  # levels that one categorical split sets apart
LINE = 8  # words in a cache line
BATCH = 512  # rows that are summed at a time
LEAST_LIST = 2 * BATCH  # rows that a thread gathers from its parts before it sums them
_POOL_BYTES = 1 << 25
_LEAST_PART = 4096  # rows
_PARTS_PER_THREAD = 6

NODE = np.dtype(
    [
        ("g", np.int64),
        ("w", np.int64),
        ("value", np.float64),
        ("shift", np.int64),  # what that value adds to a carried gradient
        ("lower", np.float64),  # bounds on the values below this node
        ("upper", np.float64),
        ("gain", np.float64),  # this and the next four describe its best split
        ("left_g", np.int64),
        ("left_w", np.int64),
        ("column", np.int64),
        ("cut", np.int64),  # 2 * (last bin on the left, or number of picks) + missing go right
        ("left", np.int64),  # 0 at a leaf; the right child is left + 1
        ("parent", np.int64),
        ("depth", np.int64),
        ("slot", np.int64),  # its histogram, or -1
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
    max_features: float
    signs: np.ndarray  # float64: 1 if the model must rise with a column, -1 fall, else 0
    cliques: np.ndarray  # int8 (n_cliques * n_columns,): columns that may share a branch
    max_interactions: int  # distinct columns in a branch
    fitted: np.ndarray  # int64 (n_runs,): a bit for each row that this round's trees are fitted to
    row_hessian: float = 0.0  # every row's, if gradients are carried between rounds, or else 0
    shift_rate: float = 0.0  # that times the learning rate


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
    """Scratch memory: a row of each array, read flat, for each tree that grows at one time.

    The rows are cut into parts, which threads claim. A node's rows in a part are a span of `runs`.
    Its `spans` entry is (start, stop), and the span has room for a run for each of those rows.
    """

    runs: np.ndarray  # first row << 32 | a bit for each of 32 rows
    spare: np.ndarray  # (threads, runs in a part)
    spans: np.ndarray  # (nodes, parts, 2)
    rows: np.ndarray  # int32: the fitted rows of the node being summed, or each thread's share
    counters: np.ndarray  # (1 + threads, LINE): rows listed, and each thread's parts claimed
    histograms: np.ndarray  # (slots + threads, cells)
    owners: np.ndarray  # (slots,): the node whose histogram a slot holds, or -1
    queue: np.ndarray  # (2 * nodes,): a tournament among the leaves, by gain
    allowed: np.ndarray  # int8 (2, columns): for each of two siblings
    scores: np.ndarray  # float64 (2, columns): each column's best split
    found: np.ndarray  # (3, 2, columns): that split's cut, left_g and left_w
    picks: np.ndarray  # (2, columns, MOST_PICKS): and its bins, if it is categorical


class Plan(NamedTuple):
    """How the work on one tree is cut into tasks."""

    n_parts: int
    part_runs: int
    list_size: int  # of each thread's share of `Workspace.rows`
    unit_starts: np.ndarray  # (tasks + 1,): the units that each task searches
    shares_rows: bool  # whether threads share the rows of a tall node, and not its columns


class Round(NamedTuple):
    """The input and output of a round's K trees. A tree without a split has the value zero."""

    first: int  # the tree to start with
    budget: float  # of operations for each tree in one call
    key: int
    resumes: bool  # whether the root's histogram is carried from the round before
    adds: bool  # whether to add each tree to `raw`
    pairs: np.ndarray  # (K, stride)
    totals: np.ndarray  # (K, 3): bounds on the sums of |gradients| and of hessians come first
    nodes: np.ndarray  # (K, most nodes)
    picks: np.ndarray  # (K, most nodes * MOST_PICKS), or empty without categories
    sizes: np.ndarray  # (K,): the nodes in use; 0 at the start, and negative while unfinished
    raw: np.ndarray  # (K, stride)


class Growth(NamedTuple):
    """A tree in the making. The first five are references to the tuples of these names."""

    table: Any
    rules: Any
    plan: Any
    work: Any
    units: Any
    pairs: np.ndarray  # each row's float32 gradient and hessian as one word, or a carried gradient
    nodes: np.ndarray
    picks: np.ndarray  # (nodes, MOST_PICKS), or empty without categories
    key: int


def make_plan(table: BinnedTable, n_threads: int) -> Plan:
    """Plan for `n_threads` to grow each tree."""
    n_groups, n_runs = table.n_groups, -(-table.n_rows // RUN)
    parts = min(_PARTS_PER_THREAD, table.n_rows // (_LEAST_PART * n_threads)) * n_threads
    part_runs = -(-n_runs // (max(parts, min(n_threads, table.n_rows // _LEAST_PART), 1)))
    starts = np.arange(0, n_groups, PANEL if n_threads > 1 else n_groups)
    if n_groups < 2 * PANEL * n_threads:  # too few panels to even out, so cut by cost
        costs = np.diff(table.cell_starts[: n_groups + 1]) + min(table.n_train // 4, 4096)
        shares = (np.cumsum(costs) - costs / 2) * n_threads // costs.sum()
        starts = np.flatnonzero(np.diff(shares, prepend=-1))
    starts = np.append(starts, np.arange(n_groups, len(table.cell_starts)))
    shares_rows = n_groups < 4 * PANEL * n_threads and parts >= n_threads
    list_size = (part_runs + 1) * RUN + LEAST_LIST
    return Plan(-(-n_runs // part_runs), part_runs, list_size, starts, shares_rows)


def make_workspaces(
    table: BinnedTable, plan: Plan, n_nodes: int, n_trees: int, n_threads: int
) -> Workspace:
    """Allocate for `n_trees` at a time, each grown by `n_threads`."""
    cells, columns = int(table.cell_starts[-1]), len(table.features)
    # At most half of the leaves are split again, and only those need their histograms.
    slots = min(n_nodes // 4 + 2, 256, max(12, _POOL_BYTES // (8 * cells * n_trees)))

    def array(*shape: int, dtype: type = np.int64) -> np.ndarray:
        return aligned_empty((n_trees, math.prod(shape)), dtype)

    return Workspace(
        array(plan.n_parts, plan.part_runs, RUN),
        array(n_threads, plan.part_runs + LINE),
        array(n_nodes, plan.n_parts, 2),
        np.zeros(
            (n_trees, max(table.n_train, n_threads * plan.list_size) + BATCH), np.int32
        ),  # batches read ahead
        array(1 + n_threads, LINE),
        array(slots + (n_threads - 1) * plan.shares_rows + 1, cells),
        array(slots),
        array(2, n_nodes),
        array(2 * columns + GROUP * LINE, dtype=np.int8),
        array(2, columns, dtype=np.float64),
        array(3, 2, columns),
        array(2, columns, MOST_PICKS),
    )


@helper
def workspace_of(works: Workspace, share: int) -> Workspace:
    """Return one tree's share."""
    at = np.uint64(share)
    return Workspace(
        works.runs[at],
        works.spare[at],
        works.spans[at],
        works.rows[at],
        works.counters[at],
        works.histograms[at],
        works.owners[at],
        works.queue[at],
        works.allowed[at],
        works.scores[at],
        works.found[at],
        works.picks[at],
    )


@helper
def _scale(total: float, bits: int) -> float:
    """Return the highest power of two that keeps a positive total below 2**bits."""
    return reinterpret(2045 + bits - (reinterpret(total, np.int64) >> 52) << 52, np.float64)


@helper
def tree_units(rules: GrowthRules, n_rows: int, g_total: float, h_total: float) -> TreeUnits:
    """Scale by powers of two, so that equal gradients and hessians stay equal and exact."""
    bits = minimum(leading_zeros(n_rows) - 1, 52)
    g_scale, h_scale = _scale(g_total, GRADIENT_BITS), _scale(h_total, bits - 1)
    least, min_hessian = rules.min_samples_leaf << bits, maximum(rules.min_hessian * h_scale, 1.0)
    return TreeUnits(
        g_scale, h_scale, bits, least, min_hessian, rules.l1 * g_scale, rules.l2 * h_scale
    )
