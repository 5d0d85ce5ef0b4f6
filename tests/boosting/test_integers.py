"""The integers that gradients are summed in."""

import numpy as np
import pytest

from fastml_kernels.runtime import kernel
from fastml_kernels.runtime.vector import load, store
from fastml_kernels.tree.boosting.booster import MAX_ROWS
from fastml_kernels.tree.boosting.integers import as_float, as_integer
from fastml_kernels.tree.boosting.state import GrowthRules, tree_units


@kernel
def there_and_back(numbers, floats, back):
    for at in range(0, len(numbers), 8):
        store(floats, at, as_float(load(numbers, at, 8)))
        store(back, at, as_integer(load(floats, at, 8)))


@kernel
def units_for(rules, n_rows, g_total, h_total):
    return tree_units(rules, n_rows, g_total, h_total)


@pytest.mark.portable
def test_conversions_round_like_numpy(rng):
    numbers = rng.integers(-(2**62), 2**62, 4000) >> rng.integers(0, 63, 4000)
    floats, back = np.empty(4000), np.empty(4000, np.int64)
    there_and_back(numbers, floats, back)
    np.testing.assert_array_equal(floats, numbers.astype(float))
    np.testing.assert_array_equal(back, floats.astype(np.int64))


@pytest.mark.parametrize("n_rows", [1, 1000, 2**20, 100_000_000, MAX_ROWS])
@pytest.mark.parametrize("total", [1e-20, 1 - 1e-9, 1.0, 3e25])
def test_sums_of_all_rows_fit(n_rows, total):
    rules = GrowthRules(1, 1, 1, *[0.0] * 6, np.empty(0), np.empty(0), 1, np.empty(0))
    units = units_for(rules, n_rows, total, total)
    # Each row may be rounded up by one.
    assert 2**60 <= int(total * units.g_scale) + n_rows < 2**62
    assert int(total * units.h_scale) + n_rows < 2**units.hessian_bits
    assert (n_rows + 1) << units.hessian_bits <= 2**63
