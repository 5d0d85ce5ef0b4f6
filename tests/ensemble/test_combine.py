import numpy as np
import pytest
from scipy import stats

from fastml.ensemble import combine

RNG = np.random.default_rng(0)
Y = RNG.normal(size=4000)
SHARED = RNG.normal(size=4000)
VALUES = Y + np.array([SHARED, 2 * SHARED + RNG.normal(size=4000) / 2, 3 * RNG.normal(size=4000)])
LABELS = RNG.integers(0, 3, 4000)
PROBABILITIES = RNG.dirichlet(np.ones(3), (3, 4000)) + np.eye(3)[LABELS] * [[[0.4]], [[0.2]], [[0]]]
PROBABILITIES /= PROBABILITIES.sum(axis=2, keepdims=True)
LEARNT = [
    combine.inverse_variance_weights,
    combine.covariance_weights,
    combine.convex_weights,
    combine.log_likelihoods,
]


def test_votes_averages_and_medians():
    votes = [["b", "a", "c"], ["a", "a", "b"], ["b", "c", "a"]]
    assert combine.majority_vote(votes).tolist() == ["b", "a", "a"]
    assert combine.majority_vote(votes, [1, 3, 1]).tolist() == ["a", "a", "b"]
    np.testing.assert_allclose(combine.average([[0, 4], [4, 8]], [3, 1]), [1, 5])
    np.testing.assert_allclose(combine.weighted_median([[0, 9], [4, 8], [5, 1]], [1, 1, 3]), [5, 1])


def test_weights_follow_their_formulas():
    errors = VALUES - Y
    covariance = errors @ errors.T / len(Y)
    best, inverse = np.linalg.solve(covariance, np.ones(3)), 1 / covariance.diagonal()
    assert best.min() < 0
    np.testing.assert_allclose(combine.covariance_weights(VALUES, Y), best / best.sum(), atol=1e-7)
    np.testing.assert_allclose(combine.inverse_variance_weights(VALUES, Y), inverse / inverse.sum())
    hits = (PROBABILITIES.argmax(axis=2) == LABELS).sum(axis=1)
    np.testing.assert_allclose(combine.accuracy_weights(PROBABILITIES, LABELS), hits / hits.sum())


def test_no_convex_weights_beat_the_learnt_ones():
    rivals, truth = RNG.dirichlet(np.ones(3) / 2, 300), PROBABILITIES[:, np.arange(4000), LABELS]
    for weights, loss in [
        (combine.convex_weights(VALUES, Y), lambda w: ((w @ VALUES - Y) ** 2).mean()),
        (combine.convex_weights(PROBABILITIES, LABELS), lambda w: -np.log(w @ truth).mean()),
    ]:
        assert weights.min() >= 0 and weights.sum() == pytest.approx(1)
        assert loss(weights) <= min(map(loss, rivals)) + 1e-12


def test_the_posterior_is_prior_times_likelihood():
    evidence = combine.log_likelihoods(VALUES[:, :5], Y[:5])
    errors = VALUES[:, :5] - Y[:5]
    spread = np.sqrt((errors**2).mean(axis=1, keepdims=True))
    np.testing.assert_allclose(evidence, stats.norm.logpdf(errors, 0, spread).sum(axis=1))
    want = [1, 2, 3] * np.exp(evidence / 2)
    got = combine.posterior_weights(evidence - 1e6, [1, 2, 3], temperature=2)
    np.testing.assert_allclose(got, want / want.sum())


def test_duplicate_and_perfect_members():
    twice = combine.covariance_weights(VALUES[[0, 0, 2]], Y)
    once = combine.covariance_weights(VALUES[[0, 2]], Y)
    np.testing.assert_allclose(twice, [once[0] / 2, once[0] / 2, once[1]], atol=1e-5)
    for rule in LEARNT[:3]:
        np.testing.assert_array_equal(rule([VALUES[0], Y], Y), [0, 1])


@pytest.mark.parametrize("rule", LEARNT)
@pytest.mark.parametrize(("predictions", "y"), [(VALUES, Y), (PROBABILITIES, LABELS)])
def test_weights_act_as_repeats(rule, predictions, y):
    copies = np.arange(len(y)) % 3
    want = rule(predictions.repeat(copies, axis=1), y.repeat(copies))
    np.testing.assert_allclose(rule(predictions, y, sample_weight=copies), want, atol=1e-5)


@pytest.mark.parametrize("rule", LEARNT[:3])
def test_units_and_offsets_do_not_matter(rule):
    np.testing.assert_allclose(rule(VALUES * 1e-9 + 1, Y * 1e-9 + 1), rule(VALUES, Y), atol=1e-5)


def test_a_gate_finds_where_each_member_is_right():
    X = np.column_stack([SHARED * 1e4 + 1e9, np.ones(4000)])
    predictions = Y + np.array([SHARED > 0, SHARED <= 0]) * 5.0
    gate = combine.fit_gate(predictions, Y, X, alpha=0.01)
    np.testing.assert_allclose(gate.weights([[1e9 - 1e4, 1], [1e9 + 1e4, 1]]), np.eye(2), atol=0.01)
    assert np.abs(gate.average(predictions, X) - Y).mean() < 0.15


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: combine.average(VALUES, [0, 0, 0]), "all zero"),
        (lambda: combine.average(VALUES, [1, 1]), "each of the 3 members"),
        (lambda: combine.average([[1, 2], [1]]), "differ in shape"),
        (lambda: combine.average([[1, np.nan]]), "NaN"),
        (lambda: combine.majority_vote([[1], [2]], [1, -1]), "negative"),
        (lambda: combine.covariance_weights(VALUES, Y[1:]), "cover 4000 rows"),
        (lambda: combine.log_likelihoods(PROBABILITIES, LABELS % 2), "name the columns"),
        (lambda: combine.accuracy_weights([[1, 1]], [0, 0]), "No member"),
    ],
)
def test_bad_input_is_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
