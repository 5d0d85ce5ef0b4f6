"""Every split is as good as the best that brute force finds."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastml.tree import DecisionTreeClassifier, DecisionTreeRegressor
from fastml_kernels.tree import unpack_tree
from tests.reference.tree import all_splits, goes_left, impurity

CRITERIA = "gini", "entropy", "squared_error", "poisson", "absolute_error"
SIZES = st.sampled_from([2, 3, 7, 8, 9, 16, 17, 33, 41, 65, 130, 400])


def tree_for(criterion, **parameters):
    kind = DecisionTreeClassifier if criterion in CRITERIA[:2] else DecisionTreeRegressor
    return kind(criterion=criterion, random_state=0, **parameters)


def columns(rng, n, d):
    kinds = [
        lambda: rng.normal(size=n),
        lambda: rng.integers(0, rng.choice([1, 2, 5, 40]), n),
        lambda: rng.lognormal(0, 3, n).round(1) * (rng.random(n) < 0.3),
        lambda: np.where(rng.random(n) < rng.random(), np.nan, rng.normal(size=n).round(1)),
    ]
    return np.column_stack([kinds[kind]() for kind in rng.integers(4, size=d)]).astype(float)


def targets(rng, criterion, X, n_outputs=1, n_classes=None):
    noise = rng.choice([0.1, 3]) * rng.normal(size=(len(X), n_outputs))
    signal = np.tanh(np.nan_to_num(X[:, :1], nan=1)) + noise
    if criterion in CRITERIA[:2]:
        return np.floor(2 * signal).astype(int) % (n_classes or rng.choice([2, 3, 6, 20]))
    y = np.exp(signal / 2).round(rng.choice([0, 8]))
    y[0] += 1
    return y


def weights(rng, n):
    choices = np.ones(n), rng.integers(0, 4, n), rng.lognormal(0, 2, n)
    return np.append(1.0, choices[rng.integers(3)][1:])


def check_every_split(model, X, y, w, categorical=(), least_rows=1, least_share=0.0):
    criterion, view = model.criterion, model.tree_
    tree, rows_at = unpack_tree(model._forest.trees), {0: np.flatnonzero(w)}

    def cost(rows, left):
        sides = rows[left], rows[~left]
        light = min(w[side].sum() for side in sides) < least_share * w.sum() * (1 - 1e-12)
        if light or min(map(len, sides)) < least_rows:
            return np.inf
        return sum(impurity(criterion, y[side], w[side]) for side in sides)

    for node in range(view.node_count):
        rows = rows_at.pop(node)
        own = impurity(criterion, y[rows], w[rows])
        slack = 1e-9 * own + 1e-12 * w[rows].sum()
        assert view.n_node_samples[node] == len(rows)
        assert view.impurity[node] * w[rows].sum() == pytest.approx(own, abs=slack)
        splits = (all_splits(x, j in categorical) for j, x in enumerate(X[rows].T))
        costs = (cost(rows, left) for column in splits for left in column)
        if tree.left[node] < 0:
            cut_off = model.max_depth is not None and view.max_depth == model.max_depth
            assert cut_off or own <= slack or min(costs, default=np.inf) == np.inf
            continue
        x = X[rows, tree.feature[node]]
        if node in tree.levels:
            numbers = np.searchsorted(model.categories_[tree.feature[node]].astype(float), x)
            x = np.where(np.isnan(x), np.nan, numbers)
        left = goes_left(tree, node, x)
        assert cost(rows, left) <= min(costs) + slack
        if np.isfinite(tree.threshold[node]):
            middle = (np.nanmax(x[left]) + np.nanmin(x[~left])) / 2
            assert tree.threshold[node] == pytest.approx(middle, rel=1e-15)
        rows_at[tree.left[node]], rows_at[tree.right[node]] = rows[left], rows[~left]


@pytest.mark.parametrize(
    ("criterion", "n_outputs"),
    [
        pytest.param("gini", 1, marks=pytest.mark.portable),
        pytest.param("squared_error", 1, marks=pytest.mark.portable),
        *((criterion, 1) for criterion in ("entropy", "poisson", "absolute_error")),
        *((criterion, 2) for criterion in ("gini", "squared_error", "absolute_error")),
    ],
)
@given(seed=st.integers(0, 2**32), n=SIZES)
def test_numeric_splits(criterion, n_outputs, seed, n):
    rng = np.random.default_rng(seed)
    X = columns(rng, n, rng.choice([1, 3, 9, 18]) if n < 40 else 3)
    y, w = targets(rng, criterion, X, n_outputs), weights(rng, n)
    least_rows, least_share = [(1, 0.0), (1, 0.0), (3, 0.0), (1, 0.13)][rng.integers(4)]
    rules = {"min_samples_leaf": least_rows, "min_weight_fraction_leaf": least_share}
    model = tree_for(criterion, max_depth=2 if n > 40 else None, **rules).fit(X, y, w)
    check_every_split(model, X, y, w, (), least_rows, least_share)


@pytest.mark.parametrize("criterion", CRITERIA[:4])
@given(seed=st.integers(0, 2**32), n=SIZES)
def test_categorical_splits(criterion, seed, n):
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.choice([np.nan, 0, 3, 4, 70, 71], (n, 2)), rng.integers(0, 4, n)])
    y, w = targets(rng, criterion, np.sin(X), n_classes=2), weights(rng, n)
    model = tree_for(criterion, max_depth=3, categorical_features=[0, 1]).fit(X, y, w)
    check_every_split(model, X, y, w, categorical=(0, 1))


@pytest.mark.portable
@pytest.mark.parametrize("criterion", ["gini", "squared_error"])
@pytest.mark.parametrize("seed", range(6))
def test_large_nodes_are_split_as_well_as_in_scikit_learn(criterion, seed):
    """Large nodes are searched through bins; scikit-learn's stumps check them sooner."""
    from sklearn import tree as peer

    rng = np.random.default_rng(seed)
    X = np.nan_to_num(columns(rng, 6000, 10)).astype(np.float32).round(3).astype(float)
    y, w = targets(rng, criterion, X)[:, 0], weights(rng, len(X))
    model = tree_for(criterion, max_depth=9).fit(X, y, w)
    tree, passed = model.tree_, model.decision_path(X).tocsc()
    risk = tree.impurity * tree.weighted_n_node_samples
    for node in np.flatnonzero((tree.feature >= 0) & (tree.n_node_samples > 60))[::2]:
        rows = passed[:, [node]].indices
        stump = (
            getattr(peer, type(model).__name__)(max_depth=1).fit(X[rows], y[rows], w[rows]).tree_
        )
        best = stump.impurity[1:] @ stump.weighted_n_node_samples[1:]
        ours = risk[node + 1] + risk[tree.children_right[node]]
        assert ours == pytest.approx(best, abs=1e-7 * risk[node])
