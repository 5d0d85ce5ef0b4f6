import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import decomposition as peer

from fastml.decomposition import PCA, TruncatedSVD
from fastml_kernels.stats import axes

pytestmark = pytest.mark.filterwarnings("error")
SHAPES = [(300, 12), (12, 300), (40, 40)]


def with_spectrum(shape, singular, seed=0):
    """Return a table with centred columns and these singular values."""
    rng = np.random.default_rng(seed)
    left = rng.normal(size=(shape[0], len(singular)))
    left = np.linalg.qr(left - left.mean(axis=0))[0]
    return left * singular @ np.linalg.qr(rng.normal(size=(shape[1], len(singular))))[0].T


def sample(shape):
    return with_spectrum(shape, 20 * 0.8 ** np.arange(min(shape) - 1)) + np.arange(shape[1]) % 3


def words(shape, density=0.03):
    return scipy.sparse.random_array(shape, density=density, format="csr", rng=0)


def exact(X, centered=True):
    X = X.toarray() if scipy.sparse.issparse(X) else X.astype(float)
    return np.linalg.svd(X - X.mean(axis=0) * centered, full_matrices=False)[1:]


def assert_orthonormal(vectors, atol=1e-9):
    assert_allclose(vectors @ vectors.T, np.eye(len(vectors)), atol=atol)


@pytest.fixture
def lanczos(monkeypatch):
    """Send small tables down the route that large ones take."""
    monkeypatch.setattr(axes, "_lanczos_pays", lambda *_: True)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("n_components", [1, 5, 0.9])
@pytest.mark.parametrize("whiten", [False, True])
def test_pca_agrees_with_scikit_learn(shape, n_components, whiten):
    X = sample(shape)
    ours = PCA(n_components, whiten=whiten).fit(X)
    theirs = peer.PCA(n_components, whiten=whiten, svd_solver="full").fit(X)
    for name in (name for name in vars(theirs) if name.endswith("_")):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-10, err_msg=name)
    out = ours.transform(X)
    assert_allclose(out, theirs.transform(X), atol=1e-9)
    assert_allclose(ours.inverse_transform(out), theirs.inverse_transform(out), atol=1e-9)
    theirs.whiten = False  # the model of the data does not depend on the output's scale
    assert_allclose(ours.get_covariance(), theirs.get_covariance(), atol=1e-10)
    assert_allclose(ours.get_precision(), theirs.get_precision(), atol=1e-7)
    assert_allclose(ours.score_samples(X), theirs.score_samples(X))


@pytest.mark.parametrize("rank", [1, 4, 9])
def test_minka_s_dimension(rank):
    rng = np.random.default_rng(rank)
    X = rng.normal(size=(200, rank)) @ rng.normal(size=(rank, 12))
    assert PCA("mle").fit(X).n_components_ == rank
    for noise in 0.1, 1, 3:
        noisy = X + noise * rng.normal(size=X.shape)
        assert PCA("mle").fit(noisy).n_components_ == peer.PCA("mle").fit(noisy).n_components_


@pytest.mark.parametrize("shape", [(2000, 4), (30, 200)])
def test_float32_with_a_large_offset(shape):
    X = (with_spectrum(shape, [130, 70, 30, 13]) + 8000).astype(np.float32)
    singular, directions = exact(X)
    pca = PCA(3).fit(X)
    assert_allclose(pca.singular_values_, singular[:3], rtol=1e-10)
    assert_allclose(abs((pca.components_ * directions[:3]).sum(axis=1)), 1, atol=1e-6)
    want = (X - X.mean(axis=0, dtype=float)) @ pca.components_.T
    assert_allclose(pca.transform(X), want, atol=2e-5)


@pytest.mark.parametrize("shape", [(300, 12), (12, 300)])
def test_small_singular_values_keep_their_digits(shape):
    singular = 10.0 ** -np.arange(11)
    pca = PCA(11).fit(with_spectrum(shape, singular))
    assert_allclose(pca.singular_values_, singular, rtol=1e-4)
    assert_orthonormal(pca.components_)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_whitening_raw_units_with_constant_and_repeated_columns(method):
    Z = np.random.default_rng(0).normal(size=(500, 4))
    X = np.column_stack([(Z + Z[:, :1]) * [1, 1e-3, 1e8, 50] + 1e3, np.full(500, 0.1)])
    X = np.column_stack([X, 2 * X[:, 0]])
    pca = getattr(PCA(whiten=True), method)(X)
    out = pca.transform(X)
    assert_allclose(np.cov(out.T), np.diag([1, 1, 1, 1, 0, 0]), atol=1e-6)
    assert_allclose(pca.inverse_transform(out), X, rtol=1e-7, atol=1e-6)
    assert_orthonormal(pca.components_)


@pytest.mark.parametrize("shape", [(9, 4), (4, 9), (1, 3)])
def test_constant_table(shape):
    pca = PCA(whiten=True).fit(np.full(shape, 0.1))
    assert_array_equal(pca.explained_variance_ratio_, 0)
    assert_array_equal(pca.transform(np.full(shape, 0.1)), 0)
    assert_orthonormal(pca.components_)


def test_batches_equal_one_fit():
    X, pca = sample((300, 12)) + 1e6, PCA(4)
    for batch in np.split(X, [2, 100]):
        pca.partial_fit(batch)
    assert_allclose(pca.transform(X), PCA(4).fit_transform(X), atol=1e-8)
    assert_allclose(PCA(4).fit(X[:99]).partial_fit(X[99:]).components_, pca.components_, atol=1e-8)
    with pytest.raises(ValueError, match="first batch"):
        PCA(4).fit(X[:5]).partial_fit(X[5:])


@pytest.mark.parametrize("order", "CF")
def test_memory_map_is_fitted_in_bounded_memory(order, tmp_path):
    X = np.random.default_rng(0).random((600_000, 20), np.float32)
    X[:, 0] = X[:, 1]
    np.save(tmp_path / "X.npy", np.asarray(X, order=order))
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    PCA().fit(mapped[:50_000].copy(order))
    tracemalloc.start()
    pca = PCA().fit(mapped)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 3
    assert_allclose(pca.explained_variance_, np.linalg.eigvalsh(np.cov(X.T))[::-1], atol=1e-12)


@pytest.mark.portable
@pytest.mark.parametrize("shape", [(400, 150), (150, 400)])
@pytest.mark.parametrize("iterate", [False, True])
def test_sparse_equals_dense(shape, iterate, request):
    if iterate:
        request.getfixturevalue("lanczos")
    dense = words(shape).toarray()
    dense[:, 3] = 1e7 + np.arange(shape[0]) % 2
    X = scipy.sparse.csc_matrix(dense)
    for model, centered in (PCA(11), True), (TruncatedSVD(11, algorithm="arpack"), False):
        singular, directions = exact(X, centered)
        out = model.set_params(random_state=0).fit_transform(X)
        assert_allclose(model.singular_values_, singular[:11], rtol=1e-7)
        assert_allclose(abs((model.components_ * directions[:11]).sum(axis=1)), 1, atol=1e-9)
        assert_allclose(out, model.transform(dense), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("shape", [(500, 300), (300, 500)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("decay", [0.1, 0.5, 2.0])
def test_randomized_is_at_least_as_close_as_scikit_learn_s(shape, dtype, decay, lanczos):
    X = (with_spectrum(shape, np.arange(1, 299) ** -decay) + 0.1).astype(dtype)
    centred = X - X.mean(axis=0, dtype=float)
    pca = PCA(10, svd_solver="randomized", random_state=0).fit(X)
    ours, theirs = (
        np.square(centred @ np.linalg.qr(model.components_.T.astype(float))[0]).sum()
        for model in (pca, peer.PCA(10, svd_solver="randomized", random_state=0).fit(X))
    )
    assert ours >= theirs * (1 - 1e-8)
    assert_orthonormal(pca.components_, 1e-6)
    assert_array_equal(
        PCA(10, svd_solver="randomized", random_state=0, n_jobs=1).fit(X).components_,
        pca.components_,
    )


@pytest.mark.parametrize("shape", [(300, 200), (200, 300)])
@pytest.mark.parametrize("solver", ["arpack", "randomized"])
@pytest.mark.parametrize("singular", [[1e9, 3, 2, 1], [1] * 19 + [0.5] * 30, [0]])
def test_iteration_on_steep_repeated_and_absent_values(shape, solver, singular, lanczos):
    pca = PCA(20, svd_solver=solver, random_state=0).fit(with_spectrum(shape, singular))
    assert_allclose(pca.singular_values_, (singular + [0] * 20)[:20], rtol=1e-6, atol=1e-6)
    assert_orthonormal(pca.components_)


@pytest.mark.parametrize("shape", SHAPES)
def test_truncated_svd_agrees_with_scikit_learn(shape):
    X = sample(shape)
    ours, theirs = TruncatedSVD(5), peer.TruncatedSVD(5, algorithm="arpack", random_state=0)
    out = ours.fit_transform(X)
    assert_allclose(out, theirs.fit_transform(X), atol=1e-9)
    for name in (name for name in vars(theirs) if name.endswith("_")):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-10, err_msg=name)
    assert_allclose(ours.inverse_transform(out), theirs.inverse_transform(out), atol=1e-9)


def test_large_sparse_input_is_never_made_dense():
    X = words((20_000, 300_000), 1e-5).astype(np.float32)
    ours, theirs = (library(3, random_state=0) for library in (TruncatedSVD, peer.TruncatedSVD))
    assert ours.fit_transform(X).dtype == np.float32
    assert (ours.singular_values_ >= theirs.fit(X).singular_values_).all()


@pytest.mark.parametrize("shape", [(20, 5), (5, 20)])
def test_bad_input_is_named(shape):
    X = sample(shape)
    for model in PCA(21), TruncatedSVD(21):
        with pytest.raises(ValueError, match="n_components"):
            model.fit(X)
    for value, cause in (np.nan, "NaN"), (np.inf, "infinity"), (1e200, "overflow"):
        X[1, 1] = value
        with pytest.raises(ValueError, match=cause):
            PCA().fit(X)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("weak", "unit"), [(0.3, 1), (1e-4, 1), (0.3, 1e-24), (0.3, 1e20)])
def test_float32_products_are_kept_only_where_they_suffice(weak, unit, order):
    X = with_spectrum((6001, 50), np.append([9, 5, 2], weak * np.linspace(1, 0.5, 47)))
    X = ((X + 1) * unit).astype(np.float32, order)
    got, want = PCA(4).fit(X), PCA(4).fit(X.astype(np.float64))
    np.testing.assert_allclose(got.explained_variance_, want.explained_variance_, rtol=2e-6)
    np.testing.assert_allclose(got.noise_variance_, want.noise_variance_, rtol=1e-4)
    np.testing.assert_allclose(got.components_, want.components_, atol=1e-4)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.uint8])
def test_many_columns_keep_their_covariance(dtype):
    X = np.random.default_rng(0).integers(0, 256, (2500, 330)).astype(dtype)
    X[:, 0] = 100.1
    pca = PCA(3, svd_solver="full").fit(X + 1e9 if dtype == np.float64 else X)
    want = np.linalg.eigvalsh(np.cov(X.T))[:-4:-1]
    np.testing.assert_allclose(pca.explained_variance_, want, rtol=1e-10)
    assert not pca.components_[:, 0].any()


@pytest.mark.portable
@pytest.mark.parametrize(("width", "count"), [(1, 1), (8, 5), (21, 9), (21, 16)])
@pytest.mark.parametrize("order", "CF")
def test_narrow_projection_at_the_edges_of_its_tiles(width, count, order):
    X = np.random.default_rng(0).normal(1e6, 1, (1043, width)).copy(order)
    pca = PCA(count).fit(X)
    np.testing.assert_allclose(pca.transform(X), (X - pca.mean_) @ pca.components_.T, atol=1e-12)
    X[-1, -1] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        pca.transform(X)


def test_iteration_converts_no_long_strip_of_a_table(lanczos):
    rng = np.random.default_rng(0)
    X = rng.integers(200, 204, (100_000, 130), np.uint8)
    X[:, 0] += rng.integers(0, 50, len(X), np.uint8)
    pca = PCA(1, svd_solver="randomized", n_oversamples=1, random_state=0).fit(X[:2000])
    tracemalloc.start()
    pca.fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * X.size / 3
    assert pca.explained_variance_[0] == pytest.approx(X[:, 0].var(ddof=1), rel=1e-3)
