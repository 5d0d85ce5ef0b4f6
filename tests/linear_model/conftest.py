"""Tables on which solvers tend to fail."""

import numpy as np
import pytest

KINDS = "plain", "scales", "offsets", "collinear", "wide", "rare"


def _table(kind):
    rng = np.random.default_rng(KINDS.index(kind))
    n_rows, n_columns = (30, 70) if kind == "wide" else (400, 7)
    X = rng.normal(size=(n_rows, n_columns))
    signal = X[:, :5] @ [1.0, -1.0, 0.5, 0.0, 0.7]
    if kind == "scales":
        X *= np.logspace(-4, 4, n_columns)
    elif kind == "offsets":
        X += [1.7e9, 0, 2000, 0, -1e6, 5, 0]
    elif kind == "collinear":
        X[:, 3], X[:, 5], X[:, 6] = X[:, 0] + 1e-5 * X[:, 3], X[:, 1] - X[:, 2], 3.0
    elif kind == "rare":
        X[3:, 3] = 0.0
        X[:, 6] = rng.lognormal(0, 3, n_rows)
    return X, signal + rng.logistic(size=n_rows), rng.integers(0, 4, n_rows).astype(float)


@pytest.fixture(params=KINDS)
def awkward(request):
    """(X, y, whole weights of which some are zero), for each kind of table."""
    return _table(request.param)


@pytest.fixture
def plain():
    return _table("plain")


@pytest.fixture
def mapped(tmp_path):
    """Write an array to a file, and return it as a read-only memory map."""

    def save(array, name="X"):
        np.save(tmp_path / f"{name}.npy", array)
        return np.load(tmp_path / f"{name}.npy", mmap_mode="r")

    return save
