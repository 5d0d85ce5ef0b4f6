import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics as peer
from sklearn.exceptions import UndefinedMetricWarning

from fastml import metrics

rng = np.random.default_rng(0)
N = 5000
WEIGHTS = rng.integers(0, 4, N) / 2
WORDS = np.array(["ant", "bee", "bees", "caterpillar", "d"])
FORMS = {
    "int64": lambda y: y * 10**12 - 7,
    "uint8": lambda y: (y * 60).astype(np.uint8),
    "int16": lambda y: y.astype(np.int16) - 2,
    "float": lambda y: np.where(np.arange(N) % 2, -1.0, 1.0) ** (y == 0) * y,
    "text": lambda y: WORDS[y],
    "objects": lambda y: WORDS.astype(object)[y],
    "list": lambda y: WORDS[y].tolist(),
    "column": lambda y: y[:, None],
    "pandas": lambda y: pd.Series(WORDS[y]),
    "category": lambda y: pd.Series(y, dtype="category"),
    "nullable": lambda y: pd.Series(y, dtype="Int64"),
    "Polars": lambda y: pl.Series(WORDS[y]),
}


def labels(n_classes, shape=N):
    truth = rng.integers(0, n_classes, shape)
    return truth, np.where(rng.random(shape) < 0.6, truth, rng.integers(0, n_classes, shape))


def agree(name, *args, **options):
    ours, theirs = getattr(metrics, name)(*args, **options), getattr(peer, name)(*args, **options)
    for a, b in zip(ours, theirs, strict=True) if isinstance(ours, tuple) else [(ours, theirs)]:
        assert a is None if b is None else np.shape(a) == np.shape(b)
        if b is not None:
            assert_allclose(a, b, rtol=1e-11)


@pytest.mark.portable
@pytest.mark.parametrize("form", FORMS)
def test_labels_of_any_type(form):
    truth, guess = labels(5)
    truth, guess = truth.clip(0, 3), guess.clip(1)
    a, b = FORMS[form](truth), FORMS[form](guess)
    assert_array_equal(metrics.confusion_matrix(a, b), peer.confusion_matrix(truth, guess))
    assert metrics.accuracy_score(a, b) == (truth == guess).mean()
    assert metrics.error_rate(a, b, normalize=False) == (truth != guess).sum()


@pytest.mark.parametrize("n_classes", [3, 1500, 4000])
def test_many_rows_and_many_classes(n_classes):
    truth, guess = labels(n_classes, 300_000)
    agree("precision_recall_fscore_support", truth, guess, zero_division=0)


@pytest.mark.parametrize("weights", [None, WEIGHTS, (2 * WEIGHTS).astype(int)])
@pytest.mark.parametrize("normalize", [None, "true", "pred", "all"])
def test_confusion_matrix(weights, normalize):
    pair, options = labels(4), {"sample_weight": weights, "normalize": normalize}
    agree("confusion_matrix", *pair, **options, labels=[3, 9, 0])
    kinds = (library.confusion_matrix(*pair, **options).dtype for library in (metrics, peer))
    assert len(set(kinds)) == 1


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("average", [None, "micro", "macro", "weighted", "samples"])
@pytest.mark.parametrize("zero_division", [0, 1, np.nan])
def test_averages(weights, average, zero_division):
    options = {"sample_weight": weights, "average": average, "zero_division": zero_division}
    truth, guess = labels(2, (N, 3))
    agree("precision_recall_fscore_support", truth, guess, **options, beta=2)
    agree("f1_score", scipy.sparse.csr_array(truth), guess, **options, labels=[2, 0])
    if average != "samples":
        truth, guess = labels(4)
        agree("precision_recall_fscore_support", truth, guess.clip(1), **options, beta=0.5)
        agree("precision_recall_fscore_support", truth, guess, **options, labels=[3, 9, 0])


def test_binary_scores():
    truth, guess = labels(2)
    for name in "precision_score", "recall_score", "f1_score":
        agree(name, truth == 1, guess)
        agree(name, WORDS[truth], WORDS[guess], pos_label="ant", sample_weight=WEIGHTS)
    for beta in 0, 3, np.inf:
        agree("fbeta_score", truth, guess, beta=beta)
    agree("accuracy_score", *labels(2, (N, 3)), sample_weight=WEIGHTS)
    agree("zero_one_loss", truth, guess, sample_weight=WEIGHTS)


@pytest.mark.filterwarnings("error")
def test_undefined_precision_follows_zero_division():
    with pytest.warns(UndefinedMetricWarning, match="Precision is ill-defined"):
        assert metrics.precision_score([0, 1], [0, 0]) == 0
    assert metrics.precision_score([0, 1], [0, 0], zero_division=1) == 1
    assert np.isnan(metrics.precision_score([0, 0], [0, 0], zero_division=np.nan))
    assert metrics.recall_score([0, 1], [0, 0]) == metrics.f1_score([0, 1], [0, 0]) == 0


@pytest.mark.parametrize("name", ["accuracy_score", "confusion_matrix", "f1_score"])
@pytest.mark.parametrize(
    ("truth", "guess", "message"),
    [
        ([0, 1, 1], [0, 1], r"inconsistent numbers of samples: \[3, 2\]"),
        ([0, 1], pd.Series(["a"]), "inconsistent numbers"),
        ([], [], "at least one sample"),
        ([0, 1], ["0", "1"], "string and number"),
        ([0, 1], [0.2, 0.9], "continuous"),
        (np.zeros(N), np.append(np.ones(N - 1), 0.5), "continuous"),
        ([0, 1], [0, np.nan], "NaN"),
        (["a", "b"], pd.Series(["a", None]), "missing"),
        ([0, 1], [[0.2, 0.8], [0.5, 0.5]], "not probabilities"),
    ],
)
def test_bad_labels_are_named(name, truth, guess, message):
    with pytest.raises(ValueError, match=message):
        getattr(metrics, name)(truth, guess)


@pytest.mark.parametrize(
    ("truth", "options", "message"),
    [
        ([0, 1, 2], {}, "multiclass"),
        (["a", "b", "a"], {}, "pos_label=1"),
        ([0, 1, 2], {"average": "samples"}, "several labels"),
        ([0, 1, 2], {"average": "mean"}, "average"),
        ([0, 1, 1], {"zero_division": 2}, "zero_division"),
        ([[0, 2], [1, 0]], {"average": "macro"}, "0 or 1"),
    ],
)
def test_bad_options_are_named(truth, options, message):
    with pytest.raises(ValueError, match=message):
        metrics.precision_score(truth, truth, **options)


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("digits", [0, 9])
def test_roc_auc(weights, digits):
    truth = labels(2, (N, 3))[0]
    scores = (truth + rng.normal(size=truth.shape)).round(digits)
    for max_fpr in None, 0.37:
        options = {"sample_weight": weights, "max_fpr": max_fpr}
        agree("roc_auc_score", WORDS[truth[:, 0]], scores[:, 0], **options)
        for average in None, "micro", "macro", "weighted":
            agree("roc_auc_score", truth, scores, average=average, **options)
    mixed = np.flatnonzero(np.ptp(truth, axis=1))[:20]
    agree("roc_auc_score", truth[mixed], scores[mixed], average="samples")


def test_roc_auc_of_several_classes():
    truth = labels(4)[0].clip(0, 2)
    proba = (rng.dirichlet(np.ones(3), N) + np.eye(3)[truth] / 4) / 1.25
    for average in None, "micro", "macro", "weighted":
        agree(
            "roc_auc_score", truth, proba, multi_class="ovr", average=average, sample_weight=WEIGHTS
        )
    for average in "macro", "weighted":
        agree("roc_auc_score", truth, proba, multi_class="ovo", average=average)
    repeats = (2 * WEIGHTS).astype(int)
    want = peer.roc_auc_score(truth.repeat(repeats), proba.repeat(repeats, 0), multi_class="ovo")
    options = {"multi_class": "ovo", "sample_weight": WEIGHTS, "labels": [2, 1, 0]}
    assert metrics.roc_auc_score(truth, proba[:, ::-1], **options) == pytest.approx(want)
    with pytest.raises(ValueError, match="multi_class"):
        metrics.roc_auc_score(truth, proba)


def test_roc_auc_edges():
    assert metrics.roc_auc_score([0, 1], [2**60, 2**60 + 1]) == 1
    assert metrics.roc_auc_score([0, 1], [[0.9, 0.1], [0.2, 0.8]]) == 1
    with pytest.warns(UndefinedMetricWarning, match="one class"):
        assert np.isnan(metrics.roc_auc_score([1, 1], [0.2, 0.4]))
    with pytest.raises(ValueError, match="NaN"):
        metrics.roc_auc_score([0, 1], [0.2, np.nan])


@pytest.mark.portable
@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_log_loss(weights):
    truth, proba = labels(3)[0], rng.dirichlet(np.ones(3), N)
    proba[:10] = [0, 1, 0]
    agree("log_loss", WORDS[truth], proba, sample_weight=weights)
    agree("log_loss", np.eye(3)[truth], proba, sample_weight=weights, normalize=False)
    agree("log_loss", truth.clip(1), proba, sample_weight=weights, labels=[0, 1, 2])
    agree("log_loss", truth > 0, proba[:, 1], sample_weight=weights)


def test_log_loss_names_bad_input():
    with pytest.raises(ValueError, match=r"holds 1\.5"):
        metrics.log_loss([0, 1], [0.5, 1.5])
    with pytest.raises(ValueError, match="Pass the class of each column"):
        metrics.log_loss([1, 1], [0.5, 0.5])
    with pytest.raises(ValueError, match="does not list"):
        metrics.log_loss([1, 5], [0.5, 0.5], labels=[0, 1])
    with pytest.warns(UserWarning, match="sum to one"):
        metrics.log_loss([0, 1], [[0.5, 0.4], [0.5, 0.5]])


def test_margin():
    proba = [[0.7, 0.2, 0.1], [0.5, 0.1, 0.4]]
    assert_allclose(
        metrics.classification_margin(["b", "a"], proba, labels=list("bca")), [0.5, -0.1]
    )
    assert_allclose(metrics.classification_margin([3, 8, 8], [-2, -1, 4]), [2, -1, 4])


def test_an_unused_pos_label_is_reported():
    with pytest.warns(UserWarning, match="pos_label is ignored"):
        metrics.f1_score([1, 2], [1, 2], pos_label=2, average="macro")
