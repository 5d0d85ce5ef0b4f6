import numpy as np
import pytest

from fastml_kernels.resample import votes
from fastml_kernels.resample.bags import bag_rows
from fastml_kernels.resample.draws import make_sampler
from fastml_kernels.resample.neighbors import count_copies, make_answers, tally_neighbors
from fastml_kernels.resample.stumps import boost_stumps
from tests.reference import ensembles as reference

pytestmark = pytest.mark.portable


@pytest.mark.parametrize(("n_rows", "n_classes"), [(9, 2), (200, 2), (3000, 2), (700, 5)])
def test_stumps_equal_a_search_of_every_threshold(n_rows, n_classes):
    rng = np.random.default_rng(n_rows)
    X = rng.normal(size=(n_rows, 4))
    y = np.argsort(np.argsort(X.sum(axis=1) + rng.normal(size=n_rows))) * n_classes // n_rows
    X[:, 1], X[:, 2], X[:, 3] = X[:, 1].round(1), np.maximum(X[:, 2], 0), X[:, 3] > 0
    stumps, rounds = boost_stumps(X, y, n_classes, np.ones(n_rows), 40, 0.8)
    np.testing.assert_allclose(rounds.says, reference.samme(X, y, 40, 0.8)[0], rtol=1e-9)
    on_left = X[:, stumps.features] <= stumps.thresholds
    np.testing.assert_array_equal(stumps.counts[:, 0], on_left.sum(axis=0))
    np.testing.assert_allclose(
        stumps.weights[0, 0] * n_rows, np.eye(n_classes)[y].T @ on_left[:, 0]
    )


def test_stumps_part_neighbouring_floats_and_stop_when_perfect():
    X = np.array([[1.0, 1], [1, 1], [1, np.nextafter(1, 2)]])
    stumps, rounds = boost_stumps(X, np.array([0, 0, 1]), 2, np.ones(3), 3)
    assert (stumps.features.tolist(), stumps.thresholds.tolist()) == ([1], [1.0])
    assert (rounds.says.tolist(), rounds.errors.tolist()) == ([1, 0, 0], [0, 1, 1])
    assert boost_stumps(X[:, :1], np.array([0, 0, 1]), 2, np.ones(3), 3) is None


@pytest.mark.parametrize("n_bags", [1, 32, 45])
def test_one_list_of_neighbours_serves_every_bag(n_bags):
    rng = np.random.default_rng(n_bags)
    X, queries, y = rng.normal(size=(60, 3)), rng.normal(size=(19, 3)), rng.integers(0, 3, 60)
    sampler, bags = make_sampler(60, 1), np.arange(n_bags)
    order = np.argsort(((queries[:, None] - X) ** 2).sum(axis=2))
    state = count_copies(sampler, bags, 4), make_answers(y, 3)
    out = tally_neighbors(*state, order, np.ones(order.shape))
    want = reference.bagged_neighbors(X, y, queries, 4, bag_rows(sampler, bags)[0])
    np.testing.assert_allclose(out[:, 1:4], want)
    assert (out[:, 0] == n_bags).all()
    assert (tally_neighbors(*state, order[:, :1], np.ones((19, 1)))[:, 0] == -1).any()
    with pytest.raises(ValueError, match="60 rows"):
        tally_neighbors(*state, order + 1, np.ones(order.shape))


@pytest.mark.parametrize("n_members", [1, 2, 8, 21])
def test_weighted_median_and_votes(n_members):
    rng = np.random.default_rng(n_members)
    codes, weights = rng.integers(0, 6, (300, n_members)), rng.integers(1, 4, n_members)
    want = reference.weighted_median(codes.T - 2.5, weights)
    np.testing.assert_array_equal(votes.weighted_median(codes - 2.5, weights), want)
    np.testing.assert_allclose(votes.vote_totals(codes, weights, 6), weights @ np.eye(6)[codes])
    with pytest.raises(ValueError, match="not the number of a class"):
        votes.vote_totals(codes, weights, 2)
