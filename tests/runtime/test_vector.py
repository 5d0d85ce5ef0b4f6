import numpy as np
import pytest

from fastml_kernels.runtime import kernel
from fastml_kernels.runtime import vector as v

FLOATS = [np.float32, np.float64]


@kernel
def elementary(x, by_vector, by_scalar):
    n = len(x)
    for i in range(0, n, v.lanes(x)):
        lanes = v.load_first(x, i, n - i)
        v.store_first(by_vector[0], i, n - i, v.exp(lanes))
        v.store_first(by_vector[1], i, n - i, v.log(lanes))
        v.store_first(by_vector[2], i, n - i, v.log1p(lanes))
    for i in range(n):
        by_scalar[0, i], by_scalar[1, i], by_scalar[2, i] = v.exp(x[i]), v.log(x[i]), v.log1p(x[i])


@pytest.mark.parametrize("dtype", FLOATS)
def test_exp_and_log_keep_their_digits_everywhere(dtype):
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    edges = [0, -1, 1, np.inf, -np.inf, np.nan, info.max, -info.max, info.smallest_subnormal]
    spread = 2.0 ** rng.uniform(info.minexp - 10, info.maxexp - 1, 3001)
    x = np.concatenate([edges, spread, rng.normal(size=3000), rng.uniform(-760, 720, 3000)])
    x = x.astype(dtype)
    by_vector, by_scalar = np.empty((2, 3, len(x)), dtype)
    elementary(x, by_vector, by_scalar)
    with np.errstate(all="ignore"):
        want = np.array([f(x.astype(np.longdouble)) for f in (np.exp, np.log, np.log1p)], dtype)
    for got in by_vector, by_scalar:
        np.testing.assert_allclose(got, want, rtol=4 * info.eps, atol=2 * info.smallest_subnormal)


@kernel
def arithmetic(x, y, out):
    a, b = v.load(x, 0, 16), v.load(y, 0, 16)
    c = -a
    c += b * 2
    v.store(out[0], 0, c)
    v.store(out[1], 0, v.where((a < b) & ~(a == 3), abs(3 - a), 7))
    v.store(out[2], 0, v.minimum(a, b) + v.maximum(a, 1) + v.like(a, len(a)))
    return v.total(a), v.smallest(a), v.largest(a), a[5], v.mask_bits(a >= b)


@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.int16])
def test_operators_agree_with_numpy(dtype):
    x, y = np.random.default_rng(0).integers(-9, 9, (2, 16)).astype(dtype)
    out = np.empty((3, 16), dtype)
    scalars = arithmetic(x, y, out)
    assert scalars == (x.sum(), x.min(), x.max(), x[5], (x >= y) @ 2 ** np.arange(16))
    np.testing.assert_array_equal(out[0], 2 * y - x)
    np.testing.assert_array_equal(out[1], np.where((x < y) & (x != 3), abs(3 - x), 7))
    np.testing.assert_array_equal(out[2], np.minimum(x, y) + np.maximum(x, 1) + 16)


@kernel
def rearrange(x, places, out, square):
    a, at = v.load(x, 0, 8), v.load(places, 0, 8)
    v.store(out[0], 0, v.gather(x, at))
    v.store(out[1], 0, v.permute(a, at))
    v.store(out[2], 0, v.shuffle(a, v.load(x, 8, 8), 1, 2, 8))
    v.store(out[3], 0, v.convert(v.iota(np.uint8, 8) << 5, out) + v.splat(x[1], 8))
    scratch = v.stack_array(64, x)
    for i in range(64):
        scratch[i] = x[i]
    v.transpose(scratch, 8)
    v.store(square, 0, v.load(scratch, 0, 64))
    v.prefetch(x, 10**6)
    return v.store_compressed(out[4], 0, v.mask_from_bits(0b10010110, 8), a)


def test_lanes_move_where_they_should():
    x, places = np.arange(100, 164, dtype=np.float32), np.int32([9, 0, 63, 7, 7, 20, 1, 2])
    out, square = np.zeros((5, 8), np.float32), np.empty((8, 8), np.float32)
    assert rearrange(x, places, out, square) == 4
    compressed = [*x[[1, 2, 4, 7]], 0, 0, 0, 0]
    want = [x[places], x[places % 8], x[1:16:2], np.arange(8) * 32 + 101, compressed]
    np.testing.assert_array_equal(out, want)
    np.testing.assert_array_equal(square, x.reshape(8, 8).T)


def test_bit_counts():
    @kernel
    def count(x):
        high = v.multiply_high(x, x)
        return v.lowest_bit(x), v.leading_zeros(x), v.count_bits(x), high

    x = 0b1011 << 40
    assert count(np.uint64(x)) == (40, 20, 3, x * x >> 64)
    assert count(np.uint64(0)) == (64, 64, 0, 0)
