"""Early stopping for gradient boosting: the rows to hold out, and the scores of each round."""

import copy
from typing import Any

import numpy as np
from sklearn.metrics import check_scoring

from fastml._sklearn import safe_indexing
from fastml_kernels.tree.boosting import Booster

_SCORED_ROWS = 10_000  # of those to train on, when a scorer is used


def hold_out(
    rows: np.ndarray, strata: np.ndarray | None, size: float, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Split ascending rows at random, holding out a share or count of each stratum, never all."""
    wanted = size if size >= 1 else np.ceil(size * len(rows))
    if wanted >= len(rows):
        raise ValueError(
            f"validation_fraction={size} leaves none of the n_samples={len(rows)} to train on."
        )
    groups = [np.arange(len(rows))]
    if strata is not None:
        order = np.argsort(strata.astype(np.min_scalar_type(strata.max())), kind="stable")
        groups = np.split(order, np.cumsum(np.bincount(strata))[:-1])
    spare = np.array([max(len(group) - 1, 0) for group in groups])
    if not spare.any():
        raise ValueError("Early stopping cannot hold out rows: no class has more than one.")
    counts = np.diff(np.rint(np.cumsum(spare) * min(1, wanted / spare.sum())), prepend=0)
    held, rng = np.zeros(len(rows), bool), np.random.default_rng(seed)
    for group, count in zip(groups, counts, strict=True):
        held[rng.choice(group, min(int(count), len(group)), replace=False, shuffle=False)] = True
    return rows[~held], rows[held]


class ScorerWatch:
    """Applies an estimator's `scoring` to the fit in progress.

    `parts` holds (X as the user gave it, y, weights, rows) to train on, and perhaps to hold out.
    """

    def __init__(self, estimator: Any, parts: list[tuple[Any, ...]], seed: int) -> None:
        self._estimator, self._scorer = estimator, check_scoring(estimator, estimator.scoring)
        self._parts, first = [], 0
        for X, y, weights, rows in parts:
            places = np.arange(len(rows))
            if not first and len(rows) > _SCORED_ROWS:
                strata = y[rows] if hasattr(estimator, "classes_") else None
                places = hold_out(places, strata, _SCORED_ROWS, seed)[1]
            some = rows[places]
            targets = estimator.classes_[y[some]] if hasattr(estimator, "classes_") else y[some]
            options = {} if weights is None else {"sample_weight": weights[some]}
            table = safe_indexing(X if hasattr(X, "__getitem__") else np.asarray(X), some)
            self._parts.append((table, targets, options, first + places))
            first += len(rows)

    def __call__(self, booster: Booster) -> list[float]:
        """Score a copy of the estimator, which answers for the known rows without predicting."""
        stage, scores = copy.copy(self._estimator), []
        stage.model_ = booster.model()
        for X, y, options, places in self._parts:
            stage._known = X, booster.scores()[places]
            scores.append(self._scorer(stage, X, y, **options))
        return scores


def has_stalled(scores: list[float], patience: int, tol: float) -> bool:
    """Tell whether none of the last `patience` scores beats the one before them by `tol`."""
    return len(scores) > patience and not any(
        score > scores[-patience - 1] + tol for score in scores[-patience:]
    )
