import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn import metrics as peer
from sklearn.exceptions import UndefinedMetricWarning

from fastml import metrics

NAMES = "mean_squared_error", "root_mean_squared_error", "mean_absolute_error", "r2_score"
rng = np.random.default_rng(0)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("shape", [(2,), (300_001,), (50, 3)])
@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_errors_match_float64(name, shape, dtype):
    truth, guess = (rng.uniform(0, 256, shape) + 1e6 * (dtype is np.float32) for _ in range(2))
    truth, guess = truth.astype(dtype), guess.astype(dtype)
    averages = ["uniform_average", "raw_values", *["variance_weighted"] * (name == "r2_score")]
    for multioutput in averages + [[1, 0, 2]] * (len(shape) - 1):
        for weights in None, rng.random(len(truth)):
            options = {"sample_weight": weights, "multioutput": multioutput}
            want = getattr(peer, name)(truth.astype(float), guess.astype(float), **options)
            assert_allclose(getattr(metrics, name)(truth, guess, **options), want, rtol=1e-9)


def test_r2_of_degenerate_targets():
    constant = np.full(3001, 0.1)
    assert metrics.r2_score(constant, constant) == 1
    assert metrics.r2_score(constant, constant + 1e-9) == 0
    assert metrics.r2_score(constant, constant + 1, force_finite=False) == -np.inf
    assert metrics.r2_score([9, 0.1, 0.1], [0, 0.1, 0.1], sample_weight=[0, 1, 3]) == 1
    with pytest.warns(UndefinedMetricWarning):
        assert np.isnan(metrics.r2_score([1], [1]))


@pytest.mark.parametrize("name", NAMES)
def test_bad_targets_are_named(name):
    score = getattr(metrics, name)
    for guess, message in ([1], "inconsistent"), ([1, np.inf], "infinity"), (np.eye(2), "outputs"):
        with pytest.raises(ValueError, match=message):
            score([1, 2], guess)
    with pytest.raises(ValueError, match="multioutput"):
        score([1, 2], [1, 2], multioutput="median")


def test_entropy_and_divergence():
    p, q = rng.integers(0, 5, (6, 9)), rng.random(9)
    assert metrics.entropy([1, 1, 1, 1, 0], base=2) == pytest.approx(2)
    assert_allclose(metrics.entropy(p), stats.entropy(p, axis=1))
    assert_allclose(metrics.entropy(p, axis=0), stats.entropy(p))
    assert_allclose(metrics.kl_divergence(p, q, base=10), stats.entropy(p, q, base=10, axis=1))
    assert metrics.kl_divergence([1, 1], [1, 0]) == np.inf
    assert metrics.kl_divergence(q, 3 * q) == pytest.approx(0)
    for bad, message in ([-1, 2], "negative"), ([0, 0], "all zero"), ([1], "same outcomes"):
        with pytest.raises(ValueError, match=message):
            metrics.kl_divergence([1, 1], bad)
