"""Turn a batch of drafts into a `Forest`."""

import numpy as np

from fastml_kernels.runtime import frozen
from fastml_kernels.tree.finish import Packing, Summaries, pack_drafts, sample_leaves, summarise
from fastml_kernels.tree.forest import Forest, Statistics, forest_from_nodes, join_forests, narrow
from fastml_kernels.tree.internals import clip_values, sum_below
from fastml_kernels.tree.nodes import Trees
from fastml_kernels.tree.nursery import Nursery
from fastml_kernels.tree.plain import LEAF, unpack_tree
from fastml_kernels.tree.predict import LeafShares, LeafValues
from fastml_kernels.tree.training import Rules


def _starts(sizes: np.ndarray) -> np.ndarray:
    starts = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=starts[1:])
    return frozen(starts)


def _close_gaps(array: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Keep `sizes[t]` entries from each `starts[t]`."""
    if sizes.sum() < len(array):
        places = zip(starts.tolist(), sizes.tolist(), strict=False)
        array = np.concatenate([array[start : start + size] for start, size in places])
    return frozen(array)


def _pack(nursery: Nursery, rules: Rules, totals: np.ndarray) -> tuple[Trees, np.ndarray]:
    """Return the trees, and the ranges of rows of all their leaves, shape (n_leaves, 2)."""
    data, team, n_trees = nursery.data, nursery.team, len(totals)
    starts, pool_starts = _starts(totals[:, 1]), _starts(totals[:, 2])
    out = Packing(
        starts,
        pool_starts,
        totals,
        nodes=np.empty((starts[-1], 2), np.int64),
        pool=np.empty(pool_starts[-1], np.uint32),
        order=np.empty(starts[-1], np.int32),
        spans=np.empty((2, starts[-1] + n_trees), np.int32),
        members=np.zeros((team.size, data.levels.max() // 32 + 32), np.uint32),
    )
    price = float(rules.ccp_alpha and np.divide(rules.ccp_alpha, data.impurity_unit))
    pack_drafts(team, n_trees, data.cells, nursery.traits, nursery.batch, price, out)
    splits, words = totals[:, 1], totals[:, 2]
    nodes, pool = _close_gaps(out.nodes, starts, splits), _close_gaps(out.pool, pool_starts, words)
    spans = _close_gaps(out.spans.T, starts + np.arange(n_trees + 1), splits + 1)
    return Trees(nodes, _starts(splits), pool, _starts(words), data.n_features), spans


def _summarise(nursery: Nursery, spans: np.ndarray, sizes: np.ndarray, coded: bool) -> Summaries:
    data, n = nursery.data, len(spans)
    out = Summaries(
        _starts(sizes),
        spans,
        weight=np.empty(n),
        impurity=np.empty(n),
        codes=np.empty(n if coded else 0, np.int32),
        values=np.zeros((n, sum(data.n_classes) or data.n_outputs)),
        filled=np.empty(len(sizes), np.int64),
    )
    summarise(nursery.team, len(sizes), data.targets, nursery.batch, nursery.scratch, out)
    if not data.n_classes:
        out.values[:] *= data.y_unit
    return out


def _impurity(nursery: Nursery, summaries: Summaries) -> np.ndarray:
    with np.errstate(over="ignore"):
        return summaries.impurity * min(nursery.data.impurity_unit, np.finfo(float).max)


def _from_leaves(nursery: Nursery, trees: Trees, found: Summaries, unit: float) -> Forest:
    data, starts = nursery.data, found.starts.tolist()
    counts, weights = narrow(found.spans[:, 1] - found.spans[:, 0]), narrow(found.weight * unit)
    leaves: LeafValues | LeafShares
    if data.n_classes:
        mixed, impurity = _close_gaps(found.values, found.starts, found.filled), None
        leaves = LeafShares(frozen(found.codes), mixed, _starts(found.filled))
    else:
        leaves, impurity = LeafValues(frozen(found.values)), narrow(_impurity(nursery, found))
    statistics = [
        Statistics(counts[own], weights[own], None if impurity is None else impurity[own])
        for own in map(slice, starts, starts[1:])
    ]
    return Forest(trees, leaves, statistics, data.criterion, data.n_classes)


def _from_all_nodes(
    nursery: Nursery, rules: Rules, trees: Trees, spans: np.ndarray, unit: float
) -> Forest:
    """For medians and clipped values, of which a split's do not follow from its leaves'."""
    data, all_spans, parts = nursery.data, [], []
    plain = [unpack_tree(trees, t) for t in range(trees.n_trees)]
    for tree, own in zip(plain, np.split(spans, trees.leaf_starts[1:-1]), strict=True):
        is_leaf = tree.left == LEAF
        start = own[np.cumsum(is_leaf) - is_leaf, 0]
        all_spans.append(np.column_stack([start, start + sum_below(tree, own[:, 1] - own[:, 0])]))
    sizes = np.array([len(own) for own in all_spans])
    found = _summarise(nursery, frozen(np.concatenate(all_spans), np.int32), sizes, coded=False)
    impurity = _impurity(nursery, found)
    for tree, start, stop in zip(plain, found.starts, found.starts[1:], strict=False):
        value, counts = found.values[start:stop], np.diff(found.spans[start:stop])[:, 0]
        if rules.monotonic_cst is not None:
            clip_values(tree, rules.monotonic_cst, value)
        statistics = (
            value,
            impurity[start:stop],
            narrow(counts),
            narrow(found.weight[start:stop] * unit),
        )
        parts.append(
            forest_from_nodes(tree, data.n_features, data.criterion, data.n_classes, *statistics)
        )
    return join_forests(parts)


def _with_samples(
    nursery: Nursery, forest: Forest, found: Summaries, seeds: np.ndarray, rules: Rules, unit: float
) -> Forest:
    """Keep a sample of the targets in each leaf whose targets differ."""
    needed = (found.impurity > 0) | nursery.limits.monotonic
    if not needed.any():
        return forest
    per_tree = np.add.reduceat(needed, found.starts[:-1], dtype=np.int64)
    most = np.maximum(rules.leaf_targets, rules.tree_targets // np.maximum(per_tree, 1))
    most = np.repeat(most, np.diff(found.starts))
    # A leaf whose weight counts its rows' copies needs no more than one target for each.
    weight, counts = found.weight * unit, found.spans[:, 1] - found.spans[:, 0]
    whole = (weight == np.rint(weight)) & (weight >= counts)
    sizes = (np.where(whole, np.minimum(weight, most), most) * needed).astype(np.int64)
    offsets = _starts(sizes)
    picked = np.empty(offsets[-1], np.int32)
    sample_leaves(nursery.team, len(seeds), nursery.batch, found, seeds, offsets, picked)
    sample, sizes = narrow(nursery.data.y[picked]), narrow(sizes)
    statistics = [
        tree._replace(sample=sample[offsets[start] : offsets[stop]], sample_sizes=sizes[start:stop])
        for tree, start, stop in zip(
            forest.statistics, found.starts, found.starts[1:], strict=False
        )
    ]
    return forest._replace(statistics=statistics)


def harvest(
    nursery: Nursery, rules: Rules, totals: np.ndarray, seeds: np.ndarray, unit: float
) -> Forest:
    """Prune, pack and summarise the drafts that `Nursery.grow` reported; weights are in `unit`."""
    data = nursery.data
    trees, spans = _pack(nursery, rules, totals)
    found = _summarise(nursery, spans, totals[:, 1] + 1, coded=bool(data.n_classes))
    if rules.monotonic_cst is not None or data.criterion == "absolute_error":
        forest = _from_all_nodes(nursery, rules, trees, spans, unit)
    else:
        forest = _from_leaves(nursery, trees, found, unit)
    if rules.leaf_targets and not data.n_classes:
        forest = _with_samples(nursery, forest, found, seeds, rules, unit)
    return forest
