import numpy as np
import pytest


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def grid(rng):
    """A table with few distinct values and some NaN, and a noisy signal of it."""
    X = rng.integers(0, 9, (600, 11)).astype(float)
    signal = X[:, 0] * X[:, 1] / 20 + np.sin(X[:, 9]) + rng.normal(size=len(X)) / 2
    X[rng.random(X.shape) < np.linspace(0.1, -0.1, 11)] = np.nan
    return X, signal
