"""The node format and the predictor, on random trees."""

import pickle

import numpy as np
import pytest

from fastml_kernels.tree import (
    LeafValues,
    PlainTree,
    apply_trees,
    join_trees,
    pack_tree,
    slice_trees,
    sum_leaves,
    unpack_tree,
)
from tests.reference.tree import walk

LEVELS = {2: 40, 3: 100, 4: 5000}


def random_tree(rng, n_splits):
    size = 2 * n_splits + 1
    left, right, feature = np.full((3, size), -1)
    open_nodes, levels = [0], {}
    for child in range(1, size, 2):
        node = open_nodes.pop(rng.integers(len(open_nodes)))
        left[node], right[node], feature[node] = child, child + 1, rng.integers(5)
        open_nodes += [child, child + 1]
        if feature[node] in LEVELS:
            share = rng.choice([0.01, 0.5])
            levels[node] = np.flatnonzero(rng.random(LEVELS[feature[node]]) < share)
    return PlainTree(left, right, feature, rng.normal(size=size), rng.random(size) < 0.5, levels)


def random_rows(rng, n):
    levels = [rng.integers(-1, 1.3 * count, n) for count in LEVELS.values()]
    X = np.column_stack([rng.normal(size=(n, 2)), *levels])
    X[rng.random(X.shape) < 0.05] = np.nan
    return X


@pytest.mark.portable
@pytest.mark.parametrize("n_rows", [1, 7, 9, 300, 4500])
@pytest.mark.parametrize(("dtype", "order"), [(np.float64, "C"), (np.float32, "F")])
def test_packed_trees_reach_the_leaves_of_a_plain_walk(n_rows, dtype, order):
    rng = np.random.default_rng(n_rows)
    plain = [random_tree(rng, n_splits) for n_splits in (0, 1, 2, 40, 0, 200)]
    packed, leaves = zip(*(pack_tree(tree, 5) for tree in plain), strict=True)
    trees = pickle.loads(pickle.dumps(join_trees(packed)))
    X = np.asarray(random_rows(rng, n_rows), dtype, order)
    reached = apply_trees(trees, X)
    for t, tree in enumerate(plain):
        np.testing.assert_array_equal(leaves[t][reached[:, t]], walk(tree, X))
        again = unpack_tree(trees, t)
        np.testing.assert_array_equal(np.flatnonzero(again.left < 0)[reached[:, t]], walk(again, X))
    np.testing.assert_array_equal(apply_trees(slice_trees(trees, 3, 6), X), reached[:, 3:])

    values = rng.normal(size=(trees.leaf_starts[-1], 2))
    each = values[trees.leaf_starts[:-1] + reached]
    np.testing.assert_allclose(sum_leaves(trees, LeafValues(values), X), each.sum(axis=1))
    in_groups = sum_leaves(trees, LeafValues(values[:, :1], 3), X)
    np.testing.assert_allclose(in_groups, each[:, :3, 0] + each[:, 3:, 0])


def test_malformed_trees_and_inputs_are_refused():
    tree = random_tree(np.random.default_rng(0), 3)
    with pytest.raises(ValueError, match="one parent"):
        pack_tree(tree._replace(right=tree.left), 5)
    with pytest.raises(ValueError, match="feature must lie"):
        pack_tree(tree._replace(feature=tree.feature + 5), 5)
    trees, _ = pack_tree(tree, 5)
    with pytest.raises(ValueError, match="4 features"):
        apply_trees(trees, np.zeros((2, 4)))
    with pytest.raises(ValueError, match="one row for each leaf"):
        sum_leaves(trees, LeafValues(np.zeros((3, 1))), np.zeros((2, 5)))
