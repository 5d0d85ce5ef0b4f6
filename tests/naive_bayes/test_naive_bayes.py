import numpy as np
import pytest
import scipy.sparse
from sklearn import naive_bayes as peer

from fastml.naive_bayes import BernoulliNB, CategoricalNB, GaussianNB, MultinomialNB
from tests.reference import naive_bayes as naive

close = np.testing.assert_allclose
KINDS = GaussianNB, MultinomialNB, BernoulliNB, CategoricalNB
each_kind = pytest.mark.parametrize("kind", KINDS)


def counts(n_rows=200, n_columns=9, n_classes=3):
    rng = np.random.default_rng(0)
    y = np.arange(n_rows) % n_classes
    chances = rng.uniform(0.1, 0.6, (n_classes, n_columns))
    return rng.binomial(4, chances[y]).astype(float), y, rng.uniform(0.5, 2, n_rows)


@pytest.mark.portable
@each_kind
@pytest.mark.parametrize("shape", [(7, 1, 2), (200, 9, 3), (131, 270, 17), (30_000, 16, 9)])
def test_matches_numpy(kind, shape):
    X, y, weights = counts(*shape)
    want = getattr(naive, kind.__name__.removesuffix("NB").lower())(X, y, X, weights)
    close(kind().fit(X, y, weights).predict_joint_log_proba(X), want, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (GaussianNB, {"priors": [0.2, 0.3, 0.5], "var_smoothing": 0.1}),
        (MultinomialNB, {"alpha": np.linspace(0.1, 2, 9), "fit_prior": False}),
        (BernoulliNB, {"binarize": 1.5, "class_prior": [0.2, 0.3, 0.5]}),
        (CategoricalNB, {"min_categories": 7, "alpha": 0.3}),
    ],
)
def test_matches_scikit_learn(kind, options):
    X, y, _ = counts()
    ours, theirs = kind(**options).fit(X, y), getattr(peer, kind.__name__)(**options).fit(X, y)
    for name, want in vars(theirs).items():
        if name.endswith("_"):
            close(getattr(ours, name), want, err_msg=name)
    for method in "predict", "predict_proba", "predict_log_proba":
        close(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-12)


@each_kind
def test_partial_fits_equal_one_fit(kind):
    X, y, weights = counts()
    model = kind()
    for rows in np.array_split(np.lexsort((X[:, 0], y)), 7):  # batches lack classes and categories
        model.partial_fit(X[rows], y[rows], [0, 1, 2], weights[rows])
    close(model.predict_proba(X), kind().fit(X, y, weights).predict_proba(X))
    with pytest.raises(ValueError, match="not among"):
        model.partial_fit(X, y + 1)
    with pytest.raises(ValueError, match="classes must be passed"):
        kind().partial_fit(X, y)


@pytest.mark.parametrize("kind", [MultinomialNB, BernoulliNB])
def test_sparse_rows_with_repeated_entries(kind):
    X, y, weights = counts(n_classes=11)
    halves = scipy.sparse.csr_array(np.hstack([X, X]) / 2)
    split = scipy.sparse.csr_array((halves.data, halves.indices % 9, halves.indptr), X.shape)
    close(
        kind().fit(split, y, weights).predict_proba(split),
        kind().fit(X, y, weights).predict_proba(X),
    )
    assert split.nnz == halves.nnz


@each_kind
def test_large_tables_are_read_in_their_own_form(kind):
    X, y, _ = counts(120_001)
    want = kind().fit(X, y).predict_proba(X)
    for table in np.asfortranarray(X), X.astype(np.uint8), np.repeat(X, 2, axis=1)[:, ::2]:
        close(kind().fit(table, y).predict_proba(table), want)


def test_gaussian_keeps_its_digits_far_from_zero():
    X, y, _ = counts()
    close(GaussianNB().fit(X + 1e9, y).var_, GaussianNB().fit(X, y).var_, rtol=1e-6)


def test_gaussian_of_constant_columns_gives_the_priors():
    model = GaussianNB().fit(np.ones((8, 2)), [0, 0, 0, 1] * 2)
    close(model.predict_proba([[1, 1], [2, 0]]), [[0.75, 0.25]] * 2)


@each_kind
def test_absent_and_lone_classes(kind):
    X, y, _ = counts()
    chances = kind().fit(X, y, y != 1).predict_proba(X)
    assert not chances[:, 1].any()
    close(chances.sum(axis=1), 1)
    np.testing.assert_array_equal(kind().fit(X, 0 * y).predict_proba(X), np.ones((200, 1)))


@pytest.mark.parametrize("kind", KINDS[1:])
def test_no_smoothing_gives_no_nan(kind):
    model = kind(alpha=0).fit([[1, 0], [0, 1]], [0, 1])
    close(model.predict_proba([[1, 0], [0, 1], [1, 1]]), [[1, 0], [0, 1], [0.5, 0.5]])


def test_extreme_scores():
    X, y, _ = counts()
    for kind in GaussianNB, MultinomialNB:
        close(kind().fit(X, y).predict_proba(X * 1e100).sum(axis=1), 1)
    with pytest.raises(ValueError, match="too large"):
        GaussianNB().fit(X, y).predict(X * 1e200)


def test_invalid_entries_are_named():
    X, y, _ = counts()
    for kind in MultinomialNB, CategoricalNB:
        with pytest.raises(ValueError, match="Negative values"):
            kind().fit(X - 1, y)
    with pytest.raises(ValueError, match="too large for a table"):
        CategoricalNB().fit(X * 1e12, y)
    with pytest.raises(ValueError, match="from 0 to 1"):
        BernoulliNB(binarize=None).fit(X, y)


def test_an_unseen_category_counts_as_zero():
    model = CategoricalNB().fit([[0], [2], [2], [0]], [0, 0, 0, 1])
    close(model.predict_proba([[3], [1e300]]), model.predict_proba([[1], [1]]))


@each_kind
def test_one_row_gets_the_answer_of_many(kind):
    X, y, _ = counts(n_classes=11)
    model = kind().fit(X, y)
    assert [model.predict(row[None])[0] for row in X] == model.predict(X).tolist()
    for row, cause in (X[:1] * np.nan, "NaN"), (X[:1, :3].copy(), "features"):
        with pytest.raises(ValueError, match=cause):
            model.predict(row)


def test_a_rare_large_category_is_counted():
    X, y, _ = counts(5000)
    X[1, 0] = 300
    assert CategoricalNB().fit(X, y).category_count_[0][1, 300] == 1
