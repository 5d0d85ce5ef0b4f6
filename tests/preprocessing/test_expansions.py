import itertools

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn import preprocessing as peer

from fastml.preprocessing import BasisExpansion, PolynomialFeatures, augment


def sample(*shape):
    return np.random.default_rng(0).normal(size=shape)


@pytest.mark.portable
@pytest.mark.parametrize("degree", [1, 2, 4, (2, 3), (3, 3), (0, 2)])
@pytest.mark.parametrize("shape", [(1, 1), (700, 3), (23, 9)])
def test_monomials_agree_with_scikit_learn(degree, shape):
    X = sample(*shape).clip(0)
    for distinct, bias, order in itertools.product([False, True], [False, True], "CF"):
        options = {"interaction_only": distinct, "include_bias": bias, "order": order}
        ours = PolynomialFeatures(degree, **options).fit(X)
        theirs = peer.PolynomialFeatures(degree, **options).fit(X)
        assert ours.n_output_features_ == theirs.n_output_features_
        if ours.n_output_features_:
            assert_array_equal(ours.powers_, theirs.powers_)
            assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out())
            want, out = np.prod(X[:, None] ** theirs.powers_, axis=2), ours.transform(X)
            assert out.flags[order]
            assert_allclose(out, want, rtol=1e-14)
            stored = ours.transform(scipy.sparse.csr_array(X))
            assert stored.nnz == np.count_nonzero(want) and stored.has_canonical_format
            assert_allclose(stored.toarray(), want, rtol=1e-14)


def test_degree_zero_and_integers():
    assert_array_equal(PolynomialFeatures(0).fit_transform(sample(3, 2)), np.ones((3, 1)))
    assert_array_equal(PolynomialFeatures().fit_transform(np.uint8([[200]])), [[1, 200, 40_000]])


def test_sparse_columns_past_32_bits():
    X = scipy.sparse.csr_matrix(([2.0, 3.0], ([0, 0], [5, 99_999])), (2, 100_000))
    out = PolynomialFeatures().fit_transform(X)
    assert_array_equal(out.data, [1, 2, 3, 4, 6, 9, 1])
    assert out.indices[5] == out.shape[1] - 1 > 2**32


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_an_output_past_the_memory_is_refused_with_its_size(form):
    with pytest.raises(MemoryError, match=r"1,000 x 46,897,636,623,981 would need [\d,.]+ GiB"):
        PolynomialFeatures(10).fit_transform(form(np.ones((1000, 100))))
    with pytest.raises(ValueError, match="too many to index"):
        PolynomialFeatures(1000).fit(form(np.ones((2, 1000))))


@pytest.mark.parametrize("degree", [(3, 2), (1, 2, 3), (0.5, 2), 0])
def test_bad_degrees(degree):
    with pytest.raises(ValueError, match="degree"):
        PolynomialFeatures(degree, include_bias=False).fit(sample(3, 2))


@pytest.mark.portable
@pytest.mark.parametrize("basis", ["gaussian", "sigmoid"])
def test_basis_functions_follow_their_formulas(basis):
    X = sample(301, 3) * [1, 100, 1e-9] + [0, 1e9, 0]
    model = BasisExpansion(basis, n_centers=5).fit(X)
    assert_allclose(model.centers_, np.linspace(X.min(0), X.max(0), 5).T)
    assert_allclose(model.widths_.T, np.tile(np.ptp(X, axis=0) / 4, (5, 1)))
    X[0], X[1] = 1e12, -1e12
    t = ((X[:, :, None] - model.centers_) / model.widths_).reshape(301, 15)
    want = np.exp(-t * t / 2) if basis == "gaussian" else expit(t)
    assert_allclose(model.transform(X), want, rtol=1e-12, atol=1e-150)
    assert model.get_feature_names_out()[6] == f"x1_{basis}_1"


def test_basis_centres_and_widths():
    X = np.column_stack([np.arange(9.0) ** 2, np.full(9, 4.0), np.arange(9) > 6])
    model = BasisExpansion(n_centers=3, centers="quantile").fit(X)
    assert_array_equal(model.centers_, [[0, 16, 64], [4, 4, 4], [0, 0, 1]])
    assert_array_equal(model.widths_, [[16, 32, 48], [1, 1, 1], [1, 1, 1]])
    given = BasisExpansion(centers=[0, 2], width=[1, 2, 4]).fit(X)
    assert_allclose(given.transform([[2, 2, 2]]), np.exp([[-2, 0, -0.5, 0, -0.125, 0]]))
    for options in {"centers": [[1], [2]]}, {"centers": [np.nan]}, {"width": [1, 0, 1]}:
        with pytest.raises(ValueError, match=next(iter(options))):
            BasisExpansion(**options).fit(X)
    with pytest.raises(MemoryError, match="GiB"):
        BasisExpansion(n_centers=10**13).fit(X)


def test_noise_is_in_each_column_s_units():
    X, y = sample(4000, 3) * [1, 1000, 0], np.arange(4000)
    more, labels = augment(X, y, noise=0.1, n_copies=2, random_state=0)
    assert_array_equal(more[:4000], X)
    assert_array_equal(labels, np.tile(y, 3))
    assert_allclose((more[4000:] - np.tile(X, (2, 1))).std(axis=0), X.std(axis=0) / 10, rtol=0.03)
    assert_array_equal(augment(X, y, noise=0.1, n_copies=2, random_state=0)[0], more)


def test_transforms_see_images_and_frames_stay_frames():
    X, y = pd.DataFrame([[1, 2, 3, 4]], columns=list("abcd")), pd.Series(["cat"], index=[7])
    transforms = [lambda images: images[:, :, ::-1], lambda images: np.rot90(images, axes=(1, 2))]
    more, labels = augment(X, y, transforms=transforms, shape=(2, 2))
    assert_array_equal(more, [[1, 2, 3, 4], [2, 1, 4, 3], [2, 4, 1, 3]])
    assert list(more.columns) == list("abcd") and labels.index.equals(more.index)
    assert list(labels) == ["cat"] * 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Nothing to add"),
        ({"noise": [1, 2]}, "noise must be"),
        ({"transforms": np.transpose}, "turned shape"),
        ({"transforms": lambda rows: rows.sort()}, "read-only"),
        ({"noise": 1, "shape": (2, 2)}, "does not hold"),
        ({"noise": 1, "n_copies": 10**13}, "GiB"),
        ({"noise": 1, "y": [0]}, "inconsistent numbers"),
    ],
)
def test_augment_names_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        augment(sample(5, 3), **{"y": np.arange(5), **options})
