"""The confusion matrix, and the scores that follow from it."""

import warnings
from numbers import Real
from typing import Any

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning

from fastml._sklearn import Interval, Options, StrOptions, validate_params
from fastml._validation import row_weights
from fastml.metrics._labels import (
    Coded,
    coded,
    indicators,
    is_table,
    listed,
    places_among,
    read_pair,
    require_same_kind,
    union,
)
from fastml_kernels.stats.labels import count_pairs

_MOST_CELLS = 1 << 20  # past this, totals are counted without a matrix
_AVERAGES = "binary", "micro", "macro", "weighted", "samples"
_UNDEFINED = {
    "precision": "no predicted sample",
    "recall": "no true sample",
    "f-score": "neither a true nor a predicted sample",
}


def _matrix(truth: Coded, guess: Coded, classes: np.ndarray, weights: Any) -> np.ndarray:
    shape = len(truth.classes), len(guess.classes)
    counts = np.pad(count_pairs(truth.codes, guess.codes, shape, weights), (0, 1))  # -1 reads zero
    return counts[
        np.ix_(places_among(classes, truth.classes), places_among(classes, guess.classes))
    ]


@validate_params(
    {"normalize": [StrOptions({"true", "pred", "all"}), None]}, prefer_skip_nested_validation=True
)
def confusion_matrix(
    y_true: Any,
    y_pred: Any,
    *,
    labels: Any = None,
    sample_weight: Any = None,
    normalize: str | None = None,
) -> np.ndarray:
    """Return the count, (n_classes, n_classes), of rows of class i that were predicted as j.

    `labels` picks and orders the classes; by default all are there, sorted. `normalize` divides
    by the sums of the rows ("true"), of the columns ("pred") or of everything ("all").
    """
    truth, guess = map(coded, read_pair(y_true, y_pred))
    classes = union(truth.classes, guess.classes)
    if labels is not None:
        classes = listed(labels)
        if places_among(classes, truth.classes).max() < 0:
            raise ValueError("At least one label specified must be in y_true.")
    counts = _matrix(truth, guess, classes, row_weights(sample_weight, len(truth.codes)))
    if normalize:
        sums = counts.sum(axis={"true": 1, "pred": 0, "all": None}[normalize], keepdims=True)
        return counts / np.where(sums > 0, sums, 1)
    whole = sample_weight is None or np.asarray(sample_weight).dtype.kind in "biu"
    return counts.astype(np.int64) if whole else counts


def _class_totals(truth: Coded, guess: Coded, classes: np.ndarray, weights: Any) -> np.ndarray:
    """Return each class's weight of hits, of true rows and of predicted rows."""
    if len(classes) ** 2 <= _MOST_CELLS:
        counts = _matrix(truth, guess, classes, weights)
        return np.array([counts.diagonal(), counts.sum(axis=1), counts.sum(axis=0)])
    true, predicted = (places_among(y.classes, classes)[y.codes] for y in (truth, guess))
    hits = np.where(true == predicted, true, len(classes))
    return np.array(
        [np.bincount(y, weights, len(classes) + 1)[:-1] for y in (hits, true, predicted)]
    )


def _single_totals(
    truth: Coded, guess: Coded, labels: Any, pos_label: Any, average: Any, weights: Any
) -> np.ndarray:
    classes = union(truth.classes, guess.classes)
    if average == "samples":
        raise ValueError("average='samples' needs several labels for each row.")
    if average == "binary":
        if len(classes) > 2:
            raise ValueError(
                "Target is multiclass but average='binary'. Choose an average of None, 'micro', "
                "'macro' or 'weighted'."
            )
        if len(classes) == 2 and pos_label not in classes.tolist():
            raise ValueError(
                f"pos_label={pos_label!r} is not a valid label; choose from {classes}."
            )
        chosen = np.array([pos_label])
    else:
        chosen = classes if labels is None else listed(labels)
        require_same_kind(chosen, classes)
    totals = np.pad(_class_totals(truth, guess, classes, weights), ((0, 0), (0, 1)))
    return totals[:, places_among(chosen, classes)]


def _multiple_totals(truth: Any, guess: Any, labels: Any, average: Any, weights: Any) -> np.ndarray:
    if average == "binary":
        raise ValueError("Target is multilabel but average='binary'. Choose another average.")
    truth, guess = indicators(truth), indicators(guess)
    if labels is not None:
        columns = listed(labels)
        if columns.dtype.kind not in "iu" or columns.min() < 0 or columns.max() >= truth.shape[1]:
            raise ValueError(f"labels must be column numbers below {truth.shape[1]}.")
        truth, guess = truth[:, columns], guess[:, columns]
    tables = truth & guess, truth, guess
    if average == "samples" or weights is None:
        return np.array([table.sum(axis=int(average == "samples")) for table in tables])
    return np.array([np.einsum("i,ij->j", weights, table) for table in tables])


def _mean(scores: np.ndarray, weights: Any) -> float:
    """Average the scores that are not NaN, evenly if they have no weight."""
    known = ~np.isnan(scores)
    if not known.any():
        return float("nan")
    weighted = weights is not None and weights[known].any()
    return float(np.average(scores[known], weights=weights[known] if weighted else None))


@validate_params(
    {
        "beta": [Interval(Real, 0.0, None, closed="both")],
        "average": [StrOptions(set(_AVERAGES)), None],
        "zero_division": [Options(Real, {0.0, 1.0}), "nan", StrOptions({"warn"})],
    },
    prefer_skip_nested_validation=True,
)
def precision_recall_fscore_support(
    y_true: Any,
    y_pred: Any,
    *,
    beta: float = 1.0,
    labels: Any = None,
    pos_label: Any = 1,
    average: str | None = None,
    warn_for: Any = ("precision", "recall", "f-score"),
    sample_weight: Any = None,
    zero_division: Any = "warn",
) -> tuple[Any, Any, Any, Any]:
    """Return precision, recall, F-beta and, if they are by class, each class's true weight.

    Parameters
    ----------
    y_true, y_pred : (n_samples,) labels, or (n_samples, n_labels) of 0 and 1
    beta : float
        How many times more recall counts than precision.
    labels : list or None
        The classes to score, in order; by default all, sorted.
    pos_label : label
        The class that `average="binary"` scores.
    average : None, "binary", "micro", "macro", "weighted" or "samples"
        By class; of one class; from the pooled counts; the plain mean over classes; the mean by
        true weight; or, with several labels a row, the mean over rows.
    warn_for : tuple
        The scores that may warn.
    sample_weight : (n_samples,) or None
    zero_division : "warn", 0, 1 or NaN
        The value of 0 / 0. "warn" is zero with a warning, and averages leave NaN out.
    """
    if average != "binary" and pos_label not in (None, 1):
        message = f"pos_label is ignored with average={average!r}; pass labels=[{pos_label!r}]."
        warnings.warn(message, stacklevel=3)
    truth, guess = read_pair(y_true, y_pred)
    weights = row_weights(sample_weight, len(truth.codes if isinstance(truth, Coded) else truth))
    if is_table(truth):
        totals = _multiple_totals(truth, guess, labels, average, weights)
    else:
        totals = _single_totals(coded(truth), coded(guess), labels, pos_label, average, weights)
    hits, true, predicted = totals.sum(axis=1, keepdims=True) if average == "micro" else totals
    gain = 1.0 if beta == np.inf else 1 + beta * beta
    blend = true if beta == np.inf else beta * beta * true + predicted
    fractions = (hits, predicted), (hits, true), (gain * hits, blend)
    scores: list[Any] = []
    for (name, cause), (above, below) in zip(_UNDEFINED.items(), fractions, strict=True):
        if zero_division == "warn" and name in warn_for and not below.all():
            warnings.warn(
                f"{name.capitalize()} is ill-defined and being set to 0.0 where there is {cause}. "
                "Use zero_division to choose the value.",
                UndefinedMetricWarning,
                stacklevel=3,
            )
        out = np.full(len(below), 0.0 if zero_division == "warn" else float(zero_division))
        scores.append(np.divide(above, below, out=out, where=below > 0))
    if average is None:
        return scores[0], scores[1], scores[2], true.astype(np.int64) if weights is None else true
    shares = {"weighted": true, "samples": weights}.get(average)
    return _mean(scores[0], shares), _mean(scores[1], shares), _mean(scores[2], shares), None


def _one_score(name: str, arguments: dict[str, Any]) -> Any:
    scores = precision_recall_fscore_support(**arguments, warn_for=(name,))
    return scores[list(_UNDEFINED).index(name)]


def precision_score(
    y_true: Any,
    y_pred: Any,
    *,
    labels: Any = None,
    pos_label: Any = 1,
    average: str | None = "binary",
    sample_weight: Any = None,
    zero_division: Any = "warn",
) -> Any:
    """Return the share of a class's predictions that are right.

    The parameters are those of `precision_recall_fscore_support`.
    """
    return _one_score("precision", locals())


def recall_score(
    y_true: Any,
    y_pred: Any,
    *,
    labels: Any = None,
    pos_label: Any = 1,
    average: str | None = "binary",
    sample_weight: Any = None,
    zero_division: Any = "warn",
) -> Any:
    """Return the share of a class's rows that are found.

    The parameters are those of `precision_recall_fscore_support`.
    """
    return _one_score("recall", locals())


def f1_score(
    y_true: Any,
    y_pred: Any,
    *,
    labels: Any = None,
    pos_label: Any = 1,
    average: str | None = "binary",
    sample_weight: Any = None,
    zero_division: Any = "warn",
) -> Any:
    """Return the harmonic mean of precision and recall.

    The parameters are those of `precision_recall_fscore_support`.
    """
    return _one_score("f-score", locals())


def fbeta_score(
    y_true: Any,
    y_pred: Any,
    *,
    beta: float,
    labels: Any = None,
    pos_label: Any = 1,
    average: str | None = "binary",
    sample_weight: Any = None,
    zero_division: Any = "warn",
) -> Any:
    """Return the harmonic mean of precision and recall, with recall weighted by beta**2.

    The parameters are those of `precision_recall_fscore_support`.
    """
    return _one_score("f-score", locals())
