"""Naive Bayes on counts, flags and categories, each with additive smoothing."""

import operator
import warnings
from numbers import Integral, Real
from typing import Any

import numpy as np

from fastml._sklearn import Interval
from fastml.naive_bayes._base import BaseNaiveBayes, checked_priors
from fastml_kernels.stats.bayes.reading import Reading
from fastml_kernels.stats.bayes.scores import IMPOSSIBLE, Model, categorical_model, linear_model
from fastml_kernels.stats.bayes.summaries import class_tallies, class_totals

_LEAST_ALPHA = 1e-10
_NOT_NEGATIVE = Interval(Real, 0, np.inf, closed="left")


def _log_shares(parts: np.ndarray, whole: np.ndarray, n_outcomes: Any) -> np.ndarray:
    """Return log(parts / whole); all outcomes are alike for a class that has seen none."""
    if not np.isfinite(whole).all():
        raise FloatingPointError
    with np.errstate(divide="ignore", invalid="ignore"):
        logs = np.log(parts) - np.log(whole)
    return logs if whole.all() else np.where(whole > 0, logs, -np.log(n_outcomes))


class _CountingBayes(BaseNaiveBayes):
    _parameter_constraints: dict[str, list[Any]] = {
        "alpha": [_NOT_NEGATIVE, "array-like"],
        "force_alpha": ["boolean"],
        "fit_prior": ["boolean"],
        "class_prior": ["array-like", None],
        "n_jobs": [Integral, None],
    }
    class_count_: np.ndarray
    _packed_from: Any = operator.attrgetter("feature_log_prob_", "class_log_prior_")
    _sums = property(operator.attrgetter("class_count_", "feature_count_"))

    def __init__(
        self,
        *,
        alpha: Any = 1.0,
        force_alpha: bool = True,
        fit_prior: bool = True,
        class_prior: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.force_alpha = force_alpha
        self.fit_prior = fit_prior
        self.class_prior = class_prior
        self.n_jobs = n_jobs

    def _smoothing(self) -> np.ndarray:
        alpha = np.asarray(self.alpha, np.float64)
        if alpha.shape not in ((), (self.n_features_in_,)):
            raise ValueError(
                f"An array alpha needs one entry for each of the {self.n_features_in_} features, "
                f"got shape {alpha.shape}."
            )
        if not (alpha.min() >= 0 and alpha.max() < np.inf):
            raise ValueError("All values in alpha must be finite and not negative.")
        if self.force_alpha or alpha.min() >= _LEAST_ALPHA:
            return alpha
        warnings.warn(f"alpha too small: using {_LEAST_ALPHA}, as force_alpha=False.", stacklevel=5)
        return np.maximum(alpha, _LEAST_ALPHA)

    def _add_classes(self, weight: np.ndarray, fresh: bool) -> None:
        weight = weight if fresh else self.class_count_ + weight
        if self.class_prior is not None:
            priors = checked_priors(self.class_prior, len(weight))
        else:
            priors = (
                weight / weight.sum() if self.fit_prior else np.full(len(weight), 1 / len(weight))
            )
        with np.errstate(divide="ignore"):
            self.class_count_, self.class_log_prior_ = weight, np.log(priors)

    def _add_totals(self, sums: Any, fresh: bool) -> None:
        weight, totals = sums
        self._add_classes(weight, fresh)
        self.feature_count_: np.ndarray = totals if fresh else self.feature_count_ + totals

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = self._refuses_negatives(fitting=True)
        tags.classifier_tags.poor_score = True
        return tags


class MultinomialNB(_CountingBayes):
    """Counts, such as those of words, dense or sparse.

    alpha : what is added to each count; a number, or one for each feature.
    force_alpha : whether an `alpha` below 1e-10 is kept.
    fit_prior, class_prior : priors are `class_prior`, else the classes' shares, else equal.
    n_jobs : the most threads to use; None for all.

    A fit sets `feature_count_` and `feature_log_prob_` (classes, features), `class_count_` and
    `class_log_prior_`.
    """

    _takes_sparse = True

    def _refuses_negatives(self, fitting: bool) -> bool:
        return fitting

    def _sum_rows(self, rows: tuple[Any, Any, int, Any]) -> Any:
        return class_totals(*rows, reading=Reading(least=0), n_jobs=self.n_jobs)

    def _add_sums(self, sums: Any, fresh: bool) -> None:
        alpha = self._smoothing()
        self._add_totals(sums, fresh)
        counts = self.feature_count_ + alpha
        self.feature_log_prob_ = _log_shares(counts, counts.sum(axis=1)[:, None], counts.shape[1])

    def _pack(self) -> Model:
        return linear_model(self.class_log_prior_, np.maximum(self.feature_log_prob_, IMPOSSIBLE))


class BernoulliNB(_CountingBayes):
    """Features that are present or absent, dense or sparse.

    `binarize` is the value above which a feature is present, or None if X already holds 0 and 1.
    All else is as in `MultinomialNB`.
    """

    _parameter_constraints = {
        **_CountingBayes._parameter_constraints,
        "binarize": [None, _NOT_NEGATIVE],
    }
    _packed_from = operator.attrgetter("feature_log_prob_", "class_log_prior_", "binarize")
    _takes_sparse = True

    def __init__(
        self,
        *,
        alpha: Any = 1.0,
        force_alpha: bool = True,
        binarize: float | None = 0.0,
        fit_prior: bool = True,
        class_prior: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(
            alpha=alpha,
            force_alpha=force_alpha,
            fit_prior=fit_prior,
            class_prior=class_prior,
            n_jobs=n_jobs,
        )
        self.binarize = binarize

    def _threshold(self) -> float:
        return np.nan if self.binarize is None else self.binarize

    def _sum_rows(self, rows: tuple[Any, Any, int, Any]) -> Any:
        return class_totals(*rows, reading=Reading(self._threshold()), n_jobs=self.n_jobs)

    def _add_sums(self, sums: Any, fresh: bool) -> None:
        alpha = self._smoothing()
        self._add_totals(sums, fresh)
        present, weight = self.feature_count_, self.class_count_[:, None]
        if present.min() < 0 or (present > weight * (1 + 1e-9)).any():
            raise ValueError("With binarize=None, X must hold values from 0 to 1.")
        self.feature_log_prob_ = _log_shares(present + alpha, weight + 2 * alpha, 2)

    def _pack(self) -> Model:
        with np.errstate(divide="ignore"):
            absent = np.log(-np.expm1(np.minimum(self.feature_log_prob_, 0)))
        present, absent = self.feature_log_prob_.clip(IMPOSSIBLE), absent.clip(IMPOSSIBLE)
        starts = self.class_log_prior_ + absent.sum(axis=1)
        return linear_model(starts, present - absent, self._threshold())


class CategoricalNB(_CountingBayes):
    """Features whose categories are numbered from zero.

    `min_categories`, one number or one for each feature, makes room for categories that the
    training rows lack; any higher one scores as a count of zero. `category_count_` and
    `feature_log_prob_` are lists with an array (classes, `n_categories_`[j]) for each feature j.
    All else is as in `MultinomialNB`.
    """

    _parameter_constraints = {
        **_CountingBayes._parameter_constraints,
        "alpha": [_NOT_NEGATIVE],
        "min_categories": [None, "array-like", Interval(Integral, 1, None, closed="left")],
    }
    _sums = property(operator.attrgetter("class_count_", "category_count_"))

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        force_alpha: bool = True,
        fit_prior: bool = True,
        class_prior: Any = None,
        min_categories: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(
            alpha=alpha,
            force_alpha=force_alpha,
            fit_prior=fit_prior,
            class_prior=class_prior,
            n_jobs=n_jobs,
        )
        self.min_categories = min_categories

    def _refuses_negatives(self, fitting: bool) -> bool:
        return True

    def _sum_rows(self, rows: tuple[Any, Any, int, Any]) -> Any:
        return class_tallies(*rows, n_jobs=self.n_jobs)

    def _add_sums(self, sums: Any, fresh: bool) -> None:
        least = np.asarray(1 if self.min_categories is None else self.min_categories)
        if least.dtype.kind not in "iu":
            raise ValueError(f"'min_categories' should have integral type, got {least.dtype}.")
        if least.shape not in ((), (self.n_features_in_,)):
            raise ValueError(
                f"'min_categories' should have shape ({self.n_features_in_},), got {least.shape}."
            )
        alpha, (weight, tallies) = self._smoothing(), sums
        self._add_classes(weight, fresh)
        sizes = np.maximum([part.shape[1] for part in tallies], least.astype(np.int64))
        sizes = sizes if fresh else np.maximum(sizes, self.n_categories_)
        counts = [np.zeros((len(weight), size)) for size in sizes]
        for parts in [tallies] if fresh else [tallies, self.category_count_]:
            for whole, part in zip(counts, parts, strict=True):
                whole[:, : part.shape[1]] += part
        self.n_categories_: np.ndarray = sizes
        self.category_count_: list[np.ndarray] = counts
        # All features at once, since they may be thousands.
        joined, ends = np.hstack(counts) + alpha, sizes.cumsum()
        wholes = np.add.reduceat(joined, ends - sizes, axis=1)
        logs = _log_shares(joined, wholes.repeat(sizes, axis=1), sizes.repeat(sizes))
        self.feature_log_prob_ = np.split(logs, ends[:-1], axis=1)
        self._unseen = _log_shares(alpha, wholes, sizes)

    def _pack(self) -> Model:
        tables = zip(self.feature_log_prob_, self._unseen.T, strict=True)
        return categorical_model(self.class_log_prior_, list(map(np.column_stack, tables)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = True
        return tags
