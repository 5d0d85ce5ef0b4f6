import numpy as np
import pytest

from fastml_kernels.stats.column_runs import moments_by_column
from fastml_kernels.stats.moments import column_moments


@pytest.mark.portable
@pytest.mark.parametrize("n_rows", [1, 7, 8, 1025, 5003])
def test_either_layout_gives_one_summary(n_rows, monkeypatch):
    monkeypatch.setattr("fastml_kernels.stats.column_runs._CALL_VALUES", 6 * 2048)
    X = np.random.default_rng(0).normal(size=(n_rows, 6)) * [1, 1, 0, 1, 1, 1] + [
        0,
        0,
        0.1,
        0,
        1e6,
        0,
    ]
    X[:1500, 0] = X[::3, 1] = X[:, 3] = np.nan
    X[0, 5] = 1e9
    found = moments_by_column(X)
    np.testing.assert_allclose(found, column_moments(X), rtol=1e-9)
    assert (found.mean[2], found.squares[2]) == (0.1, 0)
