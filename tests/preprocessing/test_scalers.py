import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import preprocessing as peer

from fastml.preprocessing import MeanNormalizer, MinMaxScaler, StandardScaler
from fastml_kernels.stats.blocks import row_blocks

FORMULAS = {
    StandardScaler: lambda X: (X - np.nanmean(X, 0)) / np.nanstd(X, 0),
    MinMaxScaler: lambda X: (X - np.nanmin(X, 0)) / (np.nanmax(X, 0) - np.nanmin(X, 0)),
    MeanNormalizer: lambda X: (X - np.nanmean(X, 0)) / (np.nanmax(X, 0) - np.nanmin(X, 0)),
}
every_scaler = pytest.mark.parametrize("kind", FORMULAS)


def sample(n_rows=300, n_columns=5, missing=0.05):
    rng = np.random.default_rng(0)
    X = rng.normal(3, 2, (n_rows, n_columns))
    X[2:][rng.random(X[2:].shape) < missing] = np.nan
    return X


@pytest.mark.portable
@every_scaler
@pytest.mark.parametrize("order", "CF")
def test_formula_and_inverse_at_every_width(kind, order):
    for shape in (2, 1), (7, 3), (300, 1), (301, 17), (1000, 50), (70, 300):
        X = np.asarray(sample(*shape), order=order)
        scaler = kind().fit(X)
        assert_allclose(scaler.transform(X), FORMULAS[kind](X), atol=1e-12)
        assert_allclose(scaler.inverse_transform(scaler.transform(X)), X, atol=1e-12)


@pytest.mark.portable
def test_blocks_of_a_table_stored_by_column():
    X = np.asfortranarray(sample(30_011, 77, 0))
    seen = [np.array_equal(block, X[rows]) for rows, block in row_blocks(X)]
    assert seen == [True, True]


@pytest.mark.parametrize(
    ("name", "options", "attributes"),
    [
        ("StandardScaler", {}, "mean_ var_ scale_ n_samples_seen_"),
        ("StandardScaler", {"with_mean": False}, "mean_ var_ scale_"),
        ("StandardScaler", {"with_std": False}, "mean_"),
        ("MinMaxScaler", {"feature_range": (-2, 3)}, "min_ scale_ data_range_ n_samples_seen_"),
        ("MinMaxScaler", {"clip": True}, "data_min_ data_max_"),
    ],
)
def test_agrees_with_scikit_learn(name, options, attributes):
    X = sample()
    ours, theirs = globals()[name](**options).fit(X), getattr(peer, name)(**options).fit(X)
    for attribute in attributes.split():
        assert_allclose(getattr(ours, attribute), getattr(theirs, attribute), rtol=1e-12)
    assert_allclose(ours.transform(3 * X), theirs.transform(3 * X), atol=1e-12)


@every_scaler
def test_float32_with_a_large_offset(kind):
    X = (sample() * [1, 0.01, 1e-20, 1, 1] + [1e6, 1e4, 0, -3e5, 0]).astype(np.float32)
    out = kind().fit_transform(X)
    assert out.dtype == np.float32
    assert_allclose(out, FORMULAS[kind](X.astype(np.float64)), atol=3e-7)


@every_scaler
@pytest.mark.parametrize("size", [1e-12, 1e-200, 1e200])
def test_constant_columns_give_zero_and_any_real_spread_counts(kind, size):
    Z = sample(3001, 1)
    X = np.column_stack([np.tile([0.1, 37.3, 1234.567], (3001, 1)), Z * size])
    X[::2, 0] = np.nextafter(0.1, 1)
    out = kind().fit(X[:1000]).partial_fit(X[1000:]).transform(X)
    assert_allclose(out[:, :3], 0, atol=1e-15)
    assert_allclose(out[:, 3:], FORMULAS[kind](Z), atol=1e-12)


def test_range_ends_are_exact():
    out = MinMaxScaler().fit_transform(sample(50, 200, 0))
    assert set(out.min(axis=0)) == {0} and set(out.max(axis=0)) == {1}


@pytest.mark.parametrize("kind", [StandardScaler, MeanNormalizer])
def test_weights_act_as_repeats(kind):
    X, weights = sample(), np.arange(300) % 4
    want = kind().fit(X.repeat(weights, axis=0)).transform(X)
    assert_allclose(kind().fit(X, sample_weight=weights).transform(X), want, atol=1e-12)


@every_scaler
def test_batches_equal_one_fit_and_fit_starts_afresh(kind):
    X, scaler = sample() + 1e8, kind()
    X[:100, 0] = np.nan
    for batch in np.split(X, [1, 100, 250]):
        scaler.partial_fit(batch)
    assert_allclose(scaler.transform(X), kind().fit_transform(X), atol=1e-7)
    assert_array_equal(scaler.fit(X[200:]).transform(X), kind().fit(X[200:]).transform(X))


@every_scaler
@pytest.mark.parametrize(("dtype", "order"), [("f8", "C"), ("f8", "F"), ("i2", "C")])
def test_memory_map_is_fitted_in_bounded_memory(kind, dtype, order, tmp_path):
    X = np.asarray(np.arange(12_000_000).reshape(-1, 20) % 1009, dtype, order)
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    want = kind().fit(mapped).scale_
    tracemalloc.start()
    scaler = kind().fit(mapped)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    (tmp_path / "X.npy").unlink()
    assert peak < 24e6
    assert_array_equal(scaler.scale_, want)
    assert_allclose(want, kind().fit(X[:1009]).scale_, rtol=1e-3)


@every_scaler
def test_copy_false_works_in_place_but_spares_bad_input(kind):
    X = sample()
    want, scaler = kind().fit_transform(X), kind(copy=False).fit(X)
    bad = X.copy()
    bad[-1, -1] = np.inf
    with pytest.raises(ValueError, match="infinity"):
        scaler.transform(bad)
    assert_array_equal(bad[:-1], X[:-1])
    assert scaler.transform(X) is X
    assert_array_equal(X, want)


@pytest.mark.parametrize("form", ["csr_array", "csc_matrix", "coo_array"])
def test_sparse_is_scaled_without_centring(form):
    dense = np.where(sample() < 4, 0, sample())
    X, weights = getattr(scipy.sparse, form)(dense), np.arange(300) % 3
    scaler = StandardScaler(with_mean=False).fit(X, sample_weight=weights)
    want = StandardScaler(with_mean=False).fit(dense, sample_weight=weights).transform(dense)
    out = scaler.transform(X)
    assert type(out).__name__ == form.replace("coo", "csr")
    assert_allclose(out.toarray(), want)
    assert_allclose(scaler.inverse_transform(out).toarray(), dense)
    assert_array_equal(X.toarray(), dense)
    with pytest.raises(ValueError, match="with_mean=False"):
        StandardScaler().fit(X)


@every_scaler
@pytest.mark.filterwarnings("error")
def test_frames_keep_their_names(kind):
    X = pd.DataFrame(sample(), columns=list("abcde"), index=np.arange(300) * 2)
    scaler = kind().set_output(transform="pandas")
    out = scaler.fit_transform(X)
    assert list(out.columns) == list("abcde") and out.index.equals(X.index)
    assert_allclose(scaler.inverse_transform(out.to_numpy()), X)
    with pytest.raises(ValueError, match="expecting 5 features"):
        scaler.inverse_transform(np.ones((2, 4)))


def test_reversed_range_is_refused():
    with pytest.raises(ValueError, match="low < high"):
        MinMaxScaler((1, 0)).fit(sample())


@pytest.mark.parametrize(("kind", "shift"), [(MinMaxScaler, "min_"), (StandardScaler, "mean_")])
def test_attributes_set_by_hand_are_obeyed(kind, shift):
    X = sample()
    fitted, single, other = kind().fit(X), kind(), kind().fit(3 * X[:, :1] + 1)
    Z = fitted.transform(X)
    for scaler in single, other:
        vars(scaler).update({"scale_": fitted.scale_[2], shift: getattr(fitted, shift)[2]})
        assert_allclose(scaler.inverse_transform(Z[:, 2:3]), X[:, 2:3])
        assert_allclose(scaler.transform(X[:, 2:3]), Z[:, 2:3], atol=1e-9)


@pytest.mark.parametrize("lightest", [1.0, 1e-9])
def test_sparse_columns_that_are_full_or_nearly_so(lightest):
    X = np.array([[0, 0.3, 1e9, 0], [7, 0.3, 1e9 + 1, 0], [7.001, 0.3, 1e9 + 3, 0]])
    weights = np.array([lightest, 1, 1])
    got = StandardScaler(with_mean=False).fit(scipy.sparse.csr_array(X), sample_weight=weights)
    assert_allclose(got.scale_, StandardScaler().fit(X, sample_weight=weights).scale_, rtol=1e-6)
