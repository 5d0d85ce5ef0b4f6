"""Training against validation error, over the number of rows or over a parameter."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold
from sklearn.pipeline import Pipeline

from fastml._sklearn import count_rows
from fastml._validation import draw_seed
from fastml.diagnostics._display import PLAIN, labelled_axes, table, tick_text, whole_ticks
from fastml.diagnostics._sweeps import StandIn, Sweep, find_sweep
from fastml.ensemble._copies import as_table
from fastml.ensemble._jobs import is_fastml, map_on_processes, map_on_threads
from fastml.ensemble._members import Target, fit_member, is_pairwise, make_target, select
from fastml.ensemble._out_of_fold import make_splits
from fastml.metrics._scores import mean_squared_error, zero_one_loss
from fastml.model_selection._split import strata_of

Split = tuple[np.ndarray, np.ndarray]
_ROWS = "training rows"
_LOGARITHMIC_SPAN = 30
_MOST_MARKERS = 25


@dataclass(frozen=True, repr=False, eq=False)
class Curve:
    """A measure on the training and on the validation rows of each fold.

    Attributes
    ----------
    parameter : the name of what varies
    values : (n_values,)
    train, validation : (n_values, n_folds)
    measure : the name of what is measured
    lower_is_better : true of errors and losses
    """

    parameter: str
    values: np.ndarray
    train: np.ndarray
    validation: np.ndarray
    measure: str
    lower_is_better: bool

    @property
    def best_index(self) -> int:
        """The place of the best mean on the validation rows; of equals, the first."""
        losses = self.validation.mean(axis=1) * (1 if self.lower_is_better else -1)
        return int(np.where(np.isnan(losses), np.inf, losses).argmin())

    @property
    def best_value(self) -> Any:
        """The value at `best_index`."""
        return self.values.tolist()[self.best_index]

    def __repr__(self) -> str:
        n_folds = self.train.shape[1]
        columns = {
            self.parameter: self.values,
            "training": self.train.mean(axis=1),
            "validation": self.validation.mean(axis=1),
            "std": self.validation.std(axis=1),
        }
        title = f"Curve of {self.measure}, mean of {n_folds} fold{'s' * (n_folds > 1)}"
        return table(title, columns, None if self.parameter == _ROWS else self.best_index)

    def plot(self, ax: Any = None) -> Any:
        """Draw both means, with bands of one standard deviation over the folds; return the axes."""
        title = "Learning curve" if self.parameter == _ROWS else "Complexity curve"
        ax = labelled_axes(ax, title, self.parameter, self.measure)
        x = self.values if self.values.dtype != object else np.arange(len(self.values))
        order, marker = np.argsort(x), "o" if len(x) <= _MOST_MARKERS else None
        for label, folds in ("training", self.train), ("validation", self.validation):
            mean, spread = folds[order].mean(axis=1), folds[order].std(axis=1)
            colour = ax.plot(x[order], mean, marker=marker, label=label)[0].get_color()
            ax.fill_between(x[order], mean - spread, mean + spread, color=colour, alpha=0.15, lw=0)
        if self.parameter != _ROWS:
            best = f"best: {tick_text(self.best_value)}"
            ax.axvline(x[self.best_index], color="grey", linestyle=":", label=best)
        if x is not self.values:
            ax.set_xticks(x, list(map(tick_text, self.values)), **PLAIN)
        elif _grows_by_factors(np.unique(x)):
            ax.set_xscale("log")
        elif x.dtype.kind in "iu" and ax.get_xscale() == "linear":
            whole_ticks(ax)
        for entry in ax.legend().get_texts():
            entry.set(**PLAIN)
        return ax


def _grows_by_factors(x: np.ndarray) -> bool:
    middle = x[len(x) // 2]
    return bool(x[0] > 0 and x[-1] >= _LOGARITHMIC_SPAN * x[0] and middle < x[-1] / 3)


class _Measure(NamedTuple):
    name: str
    scorer: Callable[[Any, Any, Any], float]
    sign: int  # turns a score into what is shown
    lower_is_better: bool
    asks_once: bool  # the scorer makes one prediction, and needs nothing else of the model


def _loss_of(loss: Callable[[Any, Any], float], model: Any, X: Any, y: Any) -> float:
    return loss(y, model.predict(X))


def _measure(estimator: Any, scoring: Any) -> _Measure:
    if scoring is None:
        name, loss = "mean squared error", mean_squared_error
        if is_classifier(estimator):
            name, loss = "error rate", zero_one_loss  # type: ignore[assignment]
        return _Measure(name, functools.partial(_loss_of, loss), 1, True, True)
    if not (isinstance(scoring, str) or callable(scoring)):
        raise ValueError(f"scoring must be None, the name of a scorer or a callable: {scoring!r}.")
    scorer = check_scoring(estimator, scoring)
    name = scoring if isinstance(scoring, str) else getattr(scoring, "__name__", "score")
    is_loss, is_known = name.startswith("neg_"), type(scorer).__name__ == "_Scorer"
    name = name.removeprefix("neg_").replace("_", " ")
    return _Measure(name, scorer, -1 if is_loss else 1, is_loss, is_known)


class _Study(NamedTuple):
    """What every fit of a curve shares."""

    estimator: Any
    X: Any
    target: Target
    splits: list[Split]
    measure: _Measure

    def parts(self, split: Split) -> list[tuple[Any, np.ndarray]]:
        """Return (X, y) of the training rows and of the validation rows."""
        columns = split[0] if is_pairwise(self.estimator) else None
        return [(select(self.X, rows, columns), self.target.values[rows]) for rows in split]

    def curve(
        self, job: Any, items: list[Any], n_jobs: int | None, name: str, values: Any
    ) -> Curve:
        """Run jobs that, fold after fold, give a (training, validation) score for each value."""
        last = self.estimator[-1] if isinstance(self.estimator, Pipeline) else self.estimator
        spread = map_on_threads if is_fastml(last) else map_on_processes
        scores = np.array(list(spread(job, items, n_jobs)), np.float64) * self.measure.sign
        train, validation = scores.reshape(len(self.splits), -1, 2).T
        measure = self.measure
        return Curve(name, values, train, validation, measure.name, measure.lower_is_better)


def _study(estimator: Any, X: Any, y: Any, cv: Any, groups: Any, scoring: Any) -> _Study:
    X, classifies = as_table(X), is_classifier(estimator)
    target = make_target(y, count_rows(X), classifies, multi_output=True)
    if groups is not None and isinstance(cv, Integral):
        cv = (StratifiedGroupKFold if classifies else GroupKFold)(cv)
    splits = make_splits(cv, target, None, groups)
    return _Study(estimator, X, target, splits, _measure(estimator, scoring))


def _refit(study: _Study, job: tuple[Split, dict[str, Any]]) -> list[float]:
    split, changes = job
    model = clone(study.estimator).set_params(**clone(changes, safe=False))
    parts = study.parts(split)
    X, y = parts[0]
    model = fit_member(model, X, Target(y))
    return [study.measure.scorer(model, *part) for part in parts]


def learning_curve(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    train_sizes: Any = (0.1, 0.2, 0.35, 0.5, 0.75, 1.0),
    cv: Any = 5,
    groups: Any = None,
    scoring: Any = None,
    random_state: Any = 0,
    n_jobs: int | None = None,
) -> Curve:
    """Fit on more and more of each fold's training rows, to show whether more data would help.

    Parameters
    ----------
    estimator : classifier, regressor or pipeline
    X, y : (n_samples, n_features) and (n_samples,)
    train_sizes : list of floats or of ints
        Shares of the smallest training set, or counts. Each subset holds the smaller ones, and
        keeps the shares of the classes or of the target's deciles.
    cv : int, splitter or list of (training rows, validation rows)
    groups : (n_samples,) or None
        Rows of one group stay on one side of each split.
    scoring : None, name of a scikit-learn scorer, or callable(estimator, X, y)
        None is the error rate or the mean squared error. A "neg_" score is shown as its loss.
    random_state : int, RandomState or None
        Picks the subsets.
    n_jobs : int or None
        Cores for fits side by side; None for all.
    """
    study = _study(estimator, X, y, cv, groups, scoring)
    sizes = _row_counts(train_sizes, min(len(train) for train, _ in study.splits))
    rng, (values, _, codes) = np.random.default_rng(draw_seed(random_state)), study.target
    strata = strata_of(values, len(values)) if codes is None else codes
    jobs: list[tuple[Split, dict]] = []
    for train, validation in study.splits:
        order = _dealt(rng.permutation(train), strata)
        jobs += [((np.sort(order[:size]), validation), {}) for size in sizes]
    return study.curve(functools.partial(_refit, study), jobs, n_jobs, _ROWS, sizes)


def _row_counts(train_sizes: Any, most: int) -> np.ndarray:
    sizes = np.asarray(train_sizes).ravel()
    limit = 1 if sizes.dtype.kind == "f" else most
    if not (sizes.size and sizes.dtype.kind in "fiu" and ((sizes > 0) & (sizes <= limit)).all()):
        raise ValueError(
            f"train_sizes must be shares above 0 and up to 1, or counts from 1 to {most}; "
            f"got {train_sizes}."
        )
    counts = (sizes * most).round().clip(1) if sizes.dtype.kind == "f" else sizes
    return np.unique(counts.astype(np.int64))


def _dealt(rows: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Order rows so that every start of the list holds each stratum, in about its share."""
    rows = rows[np.argsort(strata[rows], kind="stable")]
    own = strata[rows]
    sizes = np.bincount(own)
    ranks = np.arange(len(rows)) - (np.cumsum(sizes) - sizes)[own]
    return rows[np.argsort(ranks / sizes[own], kind="stable")]


def complexity_curve(
    estimator: Any,
    X: Any,
    y: Any,
    param_name: str,
    param_range: Any,
    *,
    cv: Any = 5,
    groups: Any = None,
    scoring: Any = None,
    n_jobs: int | None = None,
) -> Curve:
    """Fit with each value of a parameter, to show where underfitting turns into overfitting.

    One fit in each fold serves all values of `n_neighbors`, of an ensemble's `n_estimators` or
    rounds, and of a linear model's penalty, also at the end of a pipeline. `param_name` is as for
    `set_params`. The other parameters are those of `learning_curve`.
    """
    values = param_range.tolist() if isinstance(param_range, np.ndarray) else list(param_range)
    if not values:
        raise ValueError("param_range must hold at least one value.")
    clone(estimator).set_params(**{param_name: values[0]})
    study = _study(estimator, X, y, cv, groups, scoring)
    is_numeric = all(isinstance(x, Real) and not isinstance(x, bool) for x in values)
    is_numeric = is_numeric and all(np.isfinite(values))
    axis = param_name, np.array(values) if is_numeric else np.fromiter(values, object)
    last, name = estimator, param_name
    if type(estimator) is Pipeline:
        last, name = estimator[-1], param_name.removeprefix(f"{estimator.steps[-1][0]}__")
    sweep = find_sweep(last, name, values) if study.measure.asks_once else None
    if sweep is None:
        jobs = [(split, {param_name: value}) for split in study.splits for value in values]
        return study.curve(functools.partial(_refit, study), jobs, n_jobs, *axis)
    job = functools.partial(_sweep_fold, study, sweep, name, values)
    return study.curve(job, study.splits, n_jobs, *axis)


def _sweep_fold(study: _Study, sweep: Sweep, name: str, values: list, split: Split) -> np.ndarray:
    model, parts = clone(study.estimator), study.parts(split)
    X, y = parts[0]
    if isinstance(model, Pipeline):
        head, model = model[:-1], model[-1]
        if len(head):
            X = head.fit_transform(X, y)
            parts = [(head.transform(table), truth) for table, truth in parts]
    distinct, places = np.unique(values, return_inverse=True)
    stages = sweep(model, name, distinct.tolist(), X, y)
    scores = np.empty((len(distinct), 2))
    for side, part in enumerate(parts):
        stand_in = StandIn(model, stages)
        scores[:, side] = [study.measure.scorer(stand_in, *part) for _ in distinct]
    return scores[places]
