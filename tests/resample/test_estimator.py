import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_classification
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fastml.neighbors import KNeighborsClassifier
from fastml.resample import bootstrap_estimator, resample_counts

RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 3))
Y = X @ [2, 0, -1] + 5 + RNG.normal(size=400)


def test_632_plus_sees_through_a_memoriser_of_noise():
    result = bootstrap_estimator(KNeighborsClassifier(1), X, RNG.integers(0, 2, 400), rng=0)
    assert result.apparent_score == 1 and result.coef is None
    assert result.no_information_score == pytest.approx(0.5, abs=0.01)
    assert result.oob_score == pytest.approx(0.5, abs=0.05)
    assert result.score_632 == pytest.approx(0.368 + 0.632 * result.oob_score)
    assert result.score_632_plus == pytest.approx(0.5, abs=0.07)


def test_scores_and_coefficients_follow_their_definitions():
    weights = np.arange(400) % 3
    result = bootstrap_estimator(
        LinearRegression(), X, Y, n_resamples=30, sample_weight=weights, rng=1
    )
    counts = resample_counts(400, 30, weights=weights > 0, rng=1)
    fits = [LinearRegression().fit(X, Y, copies * weights) for copies in counts]
    np.testing.assert_allclose(result.coef.bootstrap_distribution.T, [fit.coef_ for fit in fits])
    losses = np.mean([(fit.predict(X) - Y) ** 2 for fit in fits], axis=0, where=counts == 0)
    variance, pairs = np.cov(Y, aweights=weights, ddof=0), np.outer(weights, weights)
    unrelated = np.average((result.estimator.predict(X)[:, None] - Y) ** 2, weights=pairs)
    assert result.oob_score == pytest.approx(1 - np.average(losses, weights=weights) / variance)
    assert result.no_information_score == pytest.approx(1 - unrelated / variance)
    assert result.apparent_score == pytest.approx(result.estimator.score(X, Y, weights))
    gap = result.apparent_score - result.oob_score
    share = 0.632 / (1 - 0.368 * gap / (result.apparent_score - result.no_information_score))
    assert result.score_632_plus == pytest.approx(result.apparent_score - share * gap)


def test_intervals_have_the_textbook_width():
    result = bootstrap_estimator(LinearRegression(), X, Y, n_resamples=300, rng=0)
    low, high = result.coef.confidence_interval
    assert (low < result.estimator.coef_).all() and (result.estimator.coef_ < high).all()
    np.testing.assert_allclose(high - low, 2 * 1.96 / 20, rtol=0.2)
    assert result.intercept.standard_error == pytest.approx(1 / 20, rel=0.2)


def test_a_scorer_agrees_with_the_default():
    inputs, y = make_classification(200, 5, random_state=0)
    model = make_pipeline(StandardScaler(), LogisticRegression())
    default, named = (
        bootstrap_estimator(model, inputs, y, n_resamples=25, scoring=scoring, rng=0)
        for scoring in (None, "accuracy")
    )
    for name in "apparent_score", "oob_score", "no_information_score", "score_632_plus":
        assert getattr(named, name) == pytest.approx(getattr(default, name), abs=0.025)
    assert named.coef.bootstrap_distribution.shape == (1, 5, 25)


@pytest.mark.filterwarnings("error")
def test_a_scorer_gets_frames_only_for_members_that_were_fitted_on_them():
    frame, y = pd.DataFrame(X).add_prefix("x"), X[:, 0] > 0
    got, want = (
        bootstrap_estimator(KNeighborsClassifier(), table, y, n_resamples=3, scoring="f1", rng=0)
        for table in (frame, X)
    )
    assert got.oob_score == want.oob_score


def test_resamples_without_a_class_stay_out_of_the_intervals():
    y, options = np.repeat([0, 1, 2], [1, 199, 200]), {"n_resamples": 12, "rng": 0}
    with pytest.warns(UserWarning, match="lack a class"):
        result = bootstrap_estimator(LogisticRegression(), X, y, **options)
    assert result.coef.bootstrap_distribution.shape[-1] < 12
    result = bootstrap_estimator(LogisticRegression(), X, y, scheme="stratified", **options)
    assert result.coef.bootstrap_distribution.shape == (3, 3, 12)


@pytest.mark.parametrize(
    ("y", "options", "cause"),
    [
        (Y[1:], {}, "inconsistent numbers"),
        (Y, {"scheme": "stratified"}, "scheme"),
        (Y, {"n_resamples": 0}, "n_resamples"),
        (Y, {"confidence_level": 95}, "confidence_level"),
        (0 * Y, {"n_resamples": 2}, "constant"),
    ],
)
def test_bad_input_is_named(y, options, cause):
    with pytest.raises(ValueError, match=cause):
        bootstrap_estimator(LinearRegression(), X, y, **options)
