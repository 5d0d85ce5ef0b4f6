"""The bootstrap of a fitted model: its score on new rows, and intervals for its coefficients."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring
from sklearn.pipeline import Pipeline

from fastml._sklearn import count_rows
from fastml._validation import row_weights
from fastml.ensemble._committee import Bags, Committee, Question
from fastml.ensemble._copies import as_table, member_seeds
from fastml.ensemble._members import (
    Target,
    fit_member,
    fresh_copy,
    is_numeric,
    is_pairwise,
    make_target,
    member_output,
    one_hot,
    select,
)
from fastml.ensemble._paths import Task, choose_path
from fastml.resample._bootstrap import BootstrapResult, ConfidenceInterval
from fastml.resample._draws import sampler_from

_IN_BAG = 0.632
_SHUFFLES = 20


@dataclass
class EstimatorBootstrapResult:
    """Scores, where higher is better, and the bootstrap of a linear model's coefficients.

    Attributes
    ----------
    estimator : the model fitted on all rows
    apparent_score : its score on those rows, which is too high
    oob_score : the resamples' score on the rows that they left out, which is too low
    no_information_score : the score of `estimator` if X and y were unrelated
    score_632, score_632_plus : mixtures of the first two that aim at the score on new rows
    coef, intercept : BootstrapResult with percentile intervals, or None if the model has none
    """

    estimator: Any
    apparent_score: float
    oob_score: float
    no_information_score: float
    score_632: float
    score_632_plus: float
    coef: BootstrapResult | None
    intercept: BootstrapResult | None


def bootstrap_estimator(
    estimator: Any,
    X: Any,
    y: ArrayLike,
    *,
    n_resamples: int = 200,
    scoring: Any = None,
    confidence_level: float = 0.95,
    scheme: str = "bootstrap",
    block_length: int | None = None,
    sample_weight: ArrayLike | None = None,
    rng: Any = None,
    n_jobs: int | None = None,
) -> EstimatorBootstrapResult:
    """Fit a classifier or regressor on each resample of the rows.

    Parameters
    ----------
    estimator : unfitted estimator or pipeline
    X, y : the training set, (n_rows, n_features) and (n_rows,)
    n_resamples : int
    scoring : None, name of a scikit-learn scorer, or callable(estimator, X, y)
        By default accuracy or R2, from each row's mean loss over the resamples that left it out.
        A scorer is applied to the rows that each resample left out, and averaged.
    confidence_level : float
        The coverage aimed at by the intervals of `coef_` and `intercept_`.
    scheme : {"bootstrap", "stratified", "blocks"}
        Draw from all rows, within each class, or in runs of `block_length` rows.
    sample_weight : array of shape (n_rows,), optional
        The rows' weights in each fit and score. Every row of positive weight is drawn alike.
    rng : None, int, Generator or RandomState
        Seeds the resamples and the fits.
    n_jobs : int, optional
        Cores; None for all. The result does not depend on it.
    """
    classifies = is_classifier(estimator)
    if scheme not in ("bootstrap", "blocks") and not (scheme == "stratified" and classifies):
        raise ValueError(
            f"scheme must be 'bootstrap', 'blocks' or, for classes, 'stratified'; got {scheme!r}."
        )
    if not 0 < confidence_level < 1:
        raise ValueError(f"confidence_level must lie between 0 and 1; got {confidence_level}.")
    scorer = None if scoring is None else check_scoring(estimator, scoring)
    X = as_table(X)
    n_rows = count_rows(X)
    target, weights = make_target(y, n_rows, classifies), row_weights(sample_weight, n_rows)
    present, strata = (
        None if weights is None else weights > 0,
        target.codes if scheme == "stratified" else None,
    )
    sampler = sampler_from(n_rows, n_resamples, scheme, None, present, strata, block_length, rng)
    seeds = member_seeds(sampler.seed, n_resamples + 1)
    params = {} if weights is None else {"sample_weight": weights}
    model = fit_member(fresh_copy(estimator, n_jobs, seeds[0]), X, target, params=params)
    bags = Bags(sampler, np.arange(n_resamples), seeds[1:], None, weights)
    committee = choose_path(Task(estimator, X, target, n_jobs)).fit_bags(bags, lambda _: None)
    if scorer is None:
        scores = _from_row_losses(model, committee, X, target, weights, n_jobs)
    else:
        scores = _from_scorer(scorer, model, committee, bags, X, target)
    mixed = _mixtures(*scores)
    return EstimatorBootstrapResult(
        model, *scores, *mixed, *_coefficients(model, committee, confidence_level)
    )


def _mixtures(apparent: float, out_of_bag: float, no_information: float) -> tuple[float, float]:
    """Return Efron's .632 score, and Efron and Tibshirani's .632+, which allows for overfitting."""
    plain, bounded = apparent + _IN_BAG * (out_of_bag - apparent), max(out_of_bag, no_information)
    if apparent <= bounded:
        return plain, plain
    overfit = (apparent - bounded) / (apparent - no_information)
    extra = _IN_BAG / (1 - (1 - _IN_BAG) * overfit) - _IN_BAG
    return plain, plain + extra * (bounded - apparent)


def _require_left_out(count: int) -> None:
    if not count:
        raise ValueError("No resample left a row out; more rows or resamples are needed.")


def _from_row_losses(
    model: Any, committee: Committee, X: Any, target: Target, weights: Any, n_jobs: int | None
) -> tuple[float, float, float]:
    """Return the apparent, out-of-bag and no-information accuracy or R2.

    Both are one minus a squared error: of values, or of a vote against the one-hot class.
    """
    weights = np.ones(len(target.values)) if weights is None else weights
    shares, fitted = weights / weights.sum(), member_output(model, X, "predict", target.classes)
    truth = (
        target.values[:, None] if target.codes is None else one_hot(target.codes, fitted.shape[1])
    )

    def mean(values: NDArray) -> NDArray:
        return np.einsum("r,rc->c", shares, values)

    def variance(values: NDArray) -> float:
        return float(mean((values - mean(values)) ** 2).sum())

    unit = variance(truth) if target.codes is None else 2.0
    if not unit > 0:
        raise ValueError("y is constant, so R2 is undefined; choose another `scoring`.")
    tally = committee.tally(X, Question("predict", spread=True, out_of_bag=True), n_jobs)
    losses, scored = (
        ((tally.mean - truth) ** 2 + tally.variance()).sum(axis=1),
        shares * (tally.counts[:, 0] > 0),
    )
    _require_left_out(int(np.count_nonzero(scored)))
    unrelated = variance(truth) + variance(fitted) + ((mean(truth) - mean(fitted)) ** 2).sum()
    errors = mean((fitted - truth) ** 2).sum(), np.average(losses, weights=scored), unrelated
    apparent, out_of_bag, no_information = (float(1 - error / unit) for error in errors)
    return apparent, out_of_bag, no_information


def _from_scorer(
    scorer: Any, model: Any, committee: Committee, bags: Bags, X: Any, target: Target
) -> tuple[float, float, float]:
    """Like `_from_row_losses`; the no-information score is the mean over a few shuffles of y."""
    if is_pairwise(model):
        raise ValueError("With a precomputed X, only the default `scoring` is available.")
    y, weights = target.values, bags.weights

    def score(fitted: Any, inputs: Any, rows: NDArray) -> float:
        params = {} if weights is None else {"sample_weight": weights[rows]}
        return float(scorer(fitted, inputs, y[rows], **params))

    present, scores = np.arange(len(y)) if weights is None else np.flatnonzero(weights), []
    # Members without column names were fitted on the committee's matrix.
    is_nameless = hasattr(X, "columns") and not hasattr(committee.member(0), "feature_names_in_")
    table = committee.read(X) if is_nameless and is_numeric(X) else X
    for place in range(len(committee)):
        rows = present[bags.counts(place)[present] == 0]
        if len(rows):
            scores.append(score(committee.member(place), select(table, rows), rows))
    defined = [value for value in scores if not np.isnan(value)]
    _require_left_out(len(scores))
    inputs, rng = select(X, present), np.random.default_rng(bags.seeds[0])
    unrelated = [score(model, inputs, rng.permutation(present)) for _ in range(_SHUFFLES)]
    return (
        score(model, inputs, present),
        float(np.mean(defined or scores)),
        float(np.mean(unrelated)),
    )


def _final_step(model: Any) -> Any:
    return _final_step(model[-1]) if isinstance(model, Pipeline) else model


def _coefficients(model: Any, committee: Committee, level: float) -> list[BootstrapResult | None]:
    model = _final_step(model)
    if not hasattr(model, "coef_"):
        return [None, None]
    members = [_final_step(committee.member(place)) for place in range(len(committee))]
    n_classes = len(getattr(model, "classes_", ()))
    alike = [
        member
        for member in members
        if len(getattr(member, "classes_", ())) == n_classes
        and member.coef_.shape == model.coef_.shape
    ]
    if len(alike) < len(members):
        message = (
            f"{len(members) - len(alike)} resamples lack a class or a column, and are left out of "
            "the coefficients' intervals. scheme='stratified' keeps every class."
        )
        warnings.warn(message, stacklevel=3)
    return [
        _percentiles([getattr(member, name) for member in alike], level)
        if len(alike) > 1 and hasattr(model, name)
        else None
        for name in ("coef_", "intercept_")
    ]


def _percentiles(values: Sequence[Any], level: float) -> BootstrapResult:
    dense = [value.toarray() if hasattr(value, "toarray") else value for value in values]
    distribution = np.stack(dense, axis=-1, dtype=np.float64)
    ends = np.quantile(distribution, [(1 - level) / 2, (1 + level) / 2], axis=-1)
    return BootstrapResult(ConfidenceInterval(*ends), distribution, distribution.std(-1, ddof=1))
