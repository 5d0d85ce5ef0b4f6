"""Predictions for rows that a member was not fitted on."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import is_classifier
from sklearn.model_selection import PredefinedSplit, check_cv

from fastml._progress import progress
from fastml._sklearn import count_rows
from fastml._validation import row_weights
from fastml.ensemble._jobs import is_fastml, map_on_processes
from fastml.ensemble._members import (
    Target,
    as_indexable,
    fit_member,
    fresh_copy,
    is_pairwise,
    make_target,
    member_output,
    select,
)

Split = tuple[NDArray[np.intp], NDArray[np.intp]]
# (fitted member, X) -> (n_rows, width); it must pickle, to reach other processes
Reader = Callable[[Any, Any], NDArray]


def make_splits(cv: Any, target: Target, weights: NDArray | None, groups: Any) -> list[Split]:
    """Return (train, test) row numbers, once for all members, without rows of weight zero."""
    n_rows = len(target.values)
    y = target.values if target.codes is None else target.codes
    present = np.arange(n_rows) if weights is None else np.flatnonzero(weights)
    if groups is not None and len(groups) != n_rows:
        raise ValueError(f"groups has {len(groups)} entries, but there are {n_rows} rows.")
    names_rows = isinstance(cv, PredefinedSplit) or hasattr(cv, "__iter__")
    split_rows = np.arange(n_rows) if names_rows else present
    splitter = check_cv(cv, y[split_rows], classifier=target.codes is not None)
    groups = None if groups is None else np.asarray(groups)[split_rows]
    splits = []
    for parts in splitter.split(np.empty((len(split_rows), 0)), y[split_rows], groups):
        train, test = (split_rows[part] for part in parts)
        if weights is not None:
            train, test = train[weights[train] > 0], test[weights[test] > 0]
        if np.isin(test, train, kind="table").any():
            raise ValueError("A split of cv tests on rows that it trains on, which leaks labels.")
        if len(test):
            splits.append((train, test))
    if not splits:
        raise ValueError("cv holds out no row.")
    return splits


def _run_job(
    X: Any, target: Target, n_jobs: int | None, job: tuple[Any, dict, Reader, Split | None]
) -> Any:
    """Return the member fitted on all rows, or its answers for a split's test rows."""
    member, params, read, split = job
    member = fresh_copy(member, n_jobs)
    if target.codes is not None and not is_classifier(member):
        target = Target(target.codes)  # a regressor in a stack of classifiers
    if split is None:
        return fit_member(member, X, target, params=params)
    train, test = split
    columns = train if is_pairwise(member) else None
    return read(fit_member(member, X, target, train, columns, params), select(X, test, columns))


def fit_and_cross_predict(
    members: Sequence[Any],
    params: Sequence[dict[str, Any]],
    readers: Sequence[Reader],
    X: Any,
    target: Target,
    splits: Sequence[Split],
    *,
    refit: bool = True,
    n_jobs: int | None = None,
    verbose: int = 0,
) -> tuple[list[Any], list[NDArray], NDArray[np.intp]]:
    """Fit each member on each split and, if `refit`, on all rows.

    Returns the refitted members, each member's held-out answers (n_covered, width), and the rows
    covered. A row that several splits hold out gets the mean of their answers.
    """
    runs: list[Split | None] = [*splits, None] if refit else list(splits)
    run, results = functools.partial(_run_job, X, target, n_jobs), {}
    with progress(verbose, len(members) * len(runs), "fit") as advance:
        # fastml's members use every core on their own; the others share a pool.
        for own in True, False:
            group = [m for m, member in enumerate(members) if is_fastml(member) == own]
            keys = list(itertools.product(group, range(len(runs))))
            jobs = [(members[m], params[m], readers[m], runs[r]) for m, r in keys]
            done = map(run, jobs) if own else map_on_processes(run, jobs, n_jobs)
            for key, result in zip(keys, done, strict=True):
                results[key] = result
                advance(1)
    fitted = [results[m, len(splits)] for m in range(len(members))] if refit else []
    if not splits:
        return fitted, [], np.empty(0, np.intp)
    tested = np.concatenate([test for _, test in splits])
    times = np.bincount(tested)
    covered, answers = np.flatnonzero(times), []
    for m in range(len(members)):
        rows = np.concatenate([results.pop((m, r)) for r in range(len(splits))])
        sums = np.column_stack([np.bincount(tested, column) for column in rows.T])
        answers.append(sums[covered] / times[covered, None])
    return fitted, answers, covered


def out_of_fold_predictions(
    estimators: Sequence[Any],
    X: Any,
    y: ArrayLike,
    *,
    cv: Any = 5,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    n_jobs: int | None = None,
) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """Return the estimators' predictions for held-out rows, and the numbers of those rows.

    Regressors give (n_members, n_covered). Classifiers give (n_members, n_covered, n_classes) over
    the sorted labels: probabilities, or one-hot votes if they have none. `cv` need not hold out
    every row, and a row that it holds out several times gets the mean.
    """
    kinds = {is_classifier(estimator) for estimator in estimators}
    if len(kinds) != 1:
        raise ValueError("estimators must be one or more classifiers, or one or more regressors.")
    X = as_indexable(X)
    target = make_target(y, count_rows(X), kinds.pop())
    weights = row_weights(sample_weight, len(target.values))
    params = [{} if weights is None else {"sample_weight": weights}] * len(estimators)
    readers = [reader(member, target.classes, soft=True) for member in estimators]
    splits = make_splits(cv, target, weights, groups)
    _, answers, covered = fit_and_cross_predict(
        estimators, params, readers, X, target, splits, refit=False, n_jobs=n_jobs
    )
    return stacked(answers, target.classes), covered


def reader(member: Any, classes: NDArray | None, *, soft: bool) -> Reader:
    """Return what reads a member's values, its votes or, if `soft`, any probabilities it has."""
    method = "predict_proba" if soft and hasattr(member, "predict_proba") else "predict"
    return functools.partial(member_output, method=method, classes=classes)


def stacked(answers: Sequence[NDArray], classes: NDArray | None) -> NDArray[np.float64]:
    """Lay the members' answers out as the combining rules take them."""
    return np.stack(answers)[..., 0] if classes is None else np.stack(answers)
