"""The rounds of boosting: differentiate the loss, grow a tree for each score, add it."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from fastml_kernels.descent.losses import SquaredError
from fastml_kernels.runtime import SERIAL, Team, aligned_empty, frozen, paced, threads
from fastml_kernels.runtime.random import stream_key
from fastml_kernels.tree.boosting.binning import bin_table
from fastml_kernels.tree.boosting.carry import Carry, pays
from fastml_kernels.tree.boosting.gradients import (
    BLOCK,
    LANES,
    Rows,
    differentiate,
    differentiate_classes,
)
from fastml_kernels.tree.boosting.grow import grow_trees
from fastml_kernels.tree.boosting.model import BoostedTrees, constant_model, pack_grown
from fastml_kernels.tree.boosting.objectives import Multinomial, Objective, Pinball
from fastml_kernels.tree.boosting.partition import all_rows, draw_rows
from fastml_kernels.tree.boosting.predict import Predictor
from fastml_kernels.tree.boosting.quantiles import renew_leaves, whole_weights
from fastml_kernels.tree.boosting.settings import Settings, growth_rules
from fastml_kernels.tree.boosting.state import (
    MOST_PICKS,
    NODE,
    GrowthRules,
    Round,
    make_plan,
    make_workspaces,
)
from fastml_kernels.tree.cells import as_cells

MAX_ROWS = 2_000_000_000
_LEAST_HESSIAN = 1e-3  # of a leaf
_UNPACKED_NODES = 8192  # grown nodes take seven times the room of packed ones
_BUDGET = 2e8  # operations between returns to Python
_TINY = 1e-30  # far below the totals that `Rows.units` aim for


class Sample(NamedTuple):
    """Rows of a table, with their targets."""

    X: np.ndarray  # float32 or float64 (n, d): NaN if missing, level numbers for categories
    y: np.ndarray  # (n,)
    weights: np.ndarray | None = None  # (n,)
    rows: np.ndarray | None = None  # those to use; by default all of positive weight


def _checked(sample: Sample, n_features: int, objective: Objective) -> Sample:
    """Return the sample with its rows listed, and with the targets and weights of those alone."""
    X, y, weights, rows = sample
    if X.ndim != 2 or X.shape[1] != n_features or not 0 < len(X) <= MAX_ROWS or not n_features:
        raise ValueError(f"X must have {n_features} columns and 1 to {MAX_ROWS} rows: {X.shape}.")
    X = X if X.flags.forc else np.ascontiguousarray(X)
    as_cells(X)
    if np.shape(y) != (len(X),) or (weights is not None and np.shape(weights) != (len(X),)):
        raise ValueError("y and the weights need one entry for each row of X.")
    if rows is not None and not (len(rows) and 0 <= np.min(rows) <= np.max(rows) < len(X)):
        raise ValueError("rows must hold row numbers of X, and at least one.")
    chosen = slice(None) if rows is None else np.asarray(rows)
    y, rows = np.asarray(y)[chosen], np.arange(len(X), dtype=np.int32)[chosen]
    if weights is not None:
        weights = np.asarray(weights, np.float64)[chosen]
        if not (weights.min() >= 0 and 0 < weights.sum() < np.inf):
            raise ValueError("The weights must be finite, not negative and not all zero.")
        y, rows, weights = y[weights > 0], rows[weights > 0], weights[weights > 0]
    if fault := (not np.isfinite(y).all() and "y must be finite.") or objective.fault(y):
        raise ValueError(fault)
    return Sample(X, y, weights, frozen(rows))


def _joined(arrays: list[np.ndarray]) -> np.ndarray:
    return frozen(arrays[0] if len(arrays) == 1 else np.concatenate(arrays), np.float64)


class Booster:
    """A fit in progress, on the first of `samples`. A second one is held out and only scored.

    `levels` holds each feature's number of levels, or 0 if it is numeric. With `with_loss`,
    `losses()` is known after each round. `start` is a model to add to.
    """

    _rules: GrowthRules

    def __init__(
        self,
        team: Team,
        samples: Sequence[Sample],
        levels: np.ndarray,
        objective: Objective,
        settings: Settings,
        with_loss: bool = False,
        start: BoostedTrees | None = None,
    ) -> None:
        settings.check(levels)
        if objective.n_scores > 1 and settings.signs is not None:
            raise ValueError(
                "monotonic constraints are not supported for multiclass classification."
            )
        samples = [_checked(sample, len(levels), objective) for sample in samples]
        self._team, self._objective, self._settings = team, objective, settings
        self._with_loss, self._n_features = with_loss, len(levels)
        parts = [(sample.X, np.asarray(sample.rows)) for sample in samples]
        self._table, self._meanings = bin_table(
            team, parts, levels, settings.max_bins, settings.min_samples_leaf, settings.support
        )
        self._allocate_rows(samples)
        if start is None:
            self._model = constant_model(self._baseline(), len(levels))
            self._rows.raw[:] = self._model.baseline[:, None]
        elif len(start.baseline) == objective.n_scores:
            self._model, predictor = start, Predictor(start)
            scores = [predictor.scores(X, team.size)[rows] for X, rows in parts]
            self._rows.raw[:] = 0.0
            self.scores()[:] = np.concatenate(scores)
        else:
            raise ValueError("The model to start from has another number of trees in a round.")
        self.n_rounds = self._model.n_rounds
        self._choose_units()
        self._allocate_trees()

    def _allocate_rows(self, samples: list[Sample]) -> None:
        n_scores, table = self._objective.n_scores, self._table
        weights = [np.empty(0)]
        if any(sample.weights is not None for sample in samples):
            weights = [np.ones(len(s.y)) if s.weights is None else s.weights for s in samples]
        self._masses = [len(s.y) if s.weights is None else s.weights.sum() for s in samples]
        self._rows = Rows(
            _joined([sample.y for sample in samples]),
            _joined(weights),
            aligned_empty((n_scores, table.stride + LANES), np.float64),
            aligned_empty((n_scores, table.stride + LANES), np.uint64),
            np.ones(2),
        )
        self._shares = aligned_empty((self._team.size, 3, n_scores, LANES), np.float64)

    def _allocate_trees(self) -> None:
        n_trees, size, table = self._objective.n_scores, self._team.size, self._table
        n_nodes = self._settings.n_nodes(table.n_train)
        # With many classes, each thread grows trees of its own.
        self._teams = (self._team, SERIAL) if n_trees >= 2 * size else (SERIAL, self._team)
        outer, inner = self._teams
        cost = 8 * table.n_rows * len(table.features) + 2 * n_nodes * table.n_cells
        self._trees_in_a_call = 1 + int(_BUDGET / cost)
        self._plan = make_plan(table, inner.size)
        self._works = make_workspaces(table, self._plan, n_nodes, outer.size, inner.size)
        self._nodes, self._sizes = np.zeros((n_trees, n_nodes), NODE), np.zeros(n_trees, np.int64)
        self._picks = np.zeros((n_trees, n_nodes, MOST_PICKS * table.is_category.any()), np.int64)
        self._grown: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        if isinstance(self._objective.loss, Pinball):
            self._whole_weights = whole_weights(self._rows.weights[: table.n_train])
            self._residuals = np.empty((2, table.n_train))
        self._carry: Carry | None = None
        is_plain = not len(self._rows.weights) and self._settings.subsample == 1
        if isinstance(self._objective.loss, SquaredError) and is_plain and pays(table):
            self._carry, h = Carry(self._rows), float(self._rows.units[1])
            rate = h * float(self._settings.learning_rate)
            self._rules = self._rules._replace(row_hessian=h, shift_rate=rate)

    def _differentiate(self, start: int, stop: int) -> np.ndarray:
        """Return, for each score, the sums of |gradients|, of hessians and of losses."""
        loss, team, rows = self._objective.loss, self._team, self._rows
        sums = np.empty((-(-(stop - start) // BLOCK), len(rows.raw), 3))
        if isinstance(loss, Multinomial):
            differentiate_classes(team, len(sums), self._shares, rows, start, stop, sums)
        else:
            n_tasks = min(team.size, len(sums))
            differentiate(team, n_tasks, n_tasks, loss, rows, start, stop, self._with_loss, sums)
        return sums.sum(axis=0)

    def _refresh(self) -> None:
        self._totals = self._differentiate(0, self._table.n_train) + [_TINY, _TINY, 0.0]
        if not math.isfinite(self._totals[:, :2].sum()):
            raise ValueError(
                f"The loss's derivatives are not finite after {self.n_rounds} rounds. "
                "Check that y suits the loss, or lower the learning rate."
            )

    def _baseline(self) -> np.ndarray:
        rows, n = self._rows, self._table.n_train
        if self._objective.baseline is not None:
            weights = rows.weights[:n] if len(rows.weights) else None
            return np.atleast_1d(self._objective.baseline(rows.y[:n], weights))

        def slope(score: float) -> float:
            rows.raw[:] = score
            self._differentiate(0, n)
            return float(rows.pairs.view(np.float32)[0, : 2 * n : 2].sum(dtype=np.float64))

        near, far = 0.0, -float(np.sign(slope(0.0)))
        while slope(far) * far < 0 and abs(far) < 1 / _TINY:
            near, far = far, 2 * far
        if far and not slope(far) * far >= 0:
            raise ValueError("No constant minimises the loss, or its derivative is not finite.")
        return np.array([brentq(slope, near, far, xtol=_TINY, rtol=1e-9) if far else 0.0])

    def _choose_units(self) -> None:
        """Find `Rows.units`, stepping over what float32 cannot hold, and then the rules."""
        units, n = self._rows.units, self._table.n_train
        for _ in range(9):
            totals = self._differentiate(0, n)[:, :2].max(axis=0)
            shifts = 100 * (totals < _TINY) - 100 * (totals > 1 / _TINY)
            if not shifts.any():
                break
            units[:] = np.ldexp(units, shifts)
        if totals[1] == 0:
            raise ValueError("The loss's second derivative must be positive for some rows.")
        curvature = totals[1] / units[1] / n
        units[:] = np.where(totals > 0, np.ldexp(units, -np.frexp(totals)[1]), 1.0)
        self._refresh()
        # The floor under a leaf's hessian follows weights or counts that are small throughout.
        least, step = _LEAST_HESSIAN * min(1.0, 1000 * curvature), self._objective.max_step
        self._rules = growth_rules(
            self._settings, self._table, self._n_features, units, least, step
        )

    def step(self) -> None:
        """Add a round."""
        (outer, inner), rows, nodes, sizes = self._teams, self._rows, self._nodes, self._sizes
        loss, key = self._objective.loss, stream_key(self._settings.seed, self.n_rounds)
        renews = isinstance(loss, Pinball)
        table, rules, share = self._table, self._rules, float(self._settings.subsample)
        if share < 1:
            rules.fitted[:], size = all_rows(table.n_train, table.n_rows), self._team.size
            draw_rows(self._team, size, size, key, share, rules.fitted)
        state = inner, table, rules, self._plan, self._works
        pairs, totals, resumes = rows.pairs, self._totals, False
        if self._carry is not None:
            resumes = self._carry.resume(totals)
            pairs, totals = self._carry.words, self._carry.totals
        own = pairs, totals, nodes, self._picks.reshape(len(nodes), -1), sizes, rows.raw
        sizes.fill(0)
        for first, last in paced(len(sizes), outer.size * self._trees_in_a_call):
            budget = _BUDGET if last - first <= outer.size else math.inf
            job = Round(first, budget, ~key, resumes, not renews, *own)
            while not grow_trees(outer, last - first, *state, job):
                pass  # back in Python, so that Ctrl-C is heard
        if renews and sizes[0] > 1:
            how = self._whole_weights, loss.quantile, float(self._settings.learning_rate)
            renew_leaves(*state, nodes[0, : sizes[0]], rows, *how, self._residuals)
        used = np.arange(nodes.shape[1]) < sizes[:, None]
        as_words = nodes.view(np.int64).reshape(*nodes.shape, -1)  # records copy field by field
        self._grown.append((as_words[used], self._picks[used].astype(np.uint16), sizes.copy()))
        self.n_rounds += 1
        if len(self._grown) * sizes.sum() > _UNPACKED_NODES + len(self._model.values) // 4:
            self.model()
        self._refresh()

    def losses(self) -> list[float]:
        """Return the mean loss of each sample."""
        sums = [self._totals[0, 2]]
        if len(self._masses) > 1:
            sums.append(self._differentiate(self._table.n_train, self._table.n_rows)[0, 2])
        return [float(total / mass) for total, mass in zip(sums, self._masses, strict=True)]

    def scores(self) -> np.ndarray:
        """Return a view (rows, K) of the scores of the rows to train on, and then of the others."""
        return self._rows.raw.T[: self._table.n_rows]

    def model(self) -> BoostedTrees:
        """Return all rounds so far."""
        if self._grown:
            words, picks, sizes = map(np.concatenate, zip(*self._grown, strict=True))
            trees, values, gains = pack_grown(
                words.view(NODE)[:, 0], picks, sizes, self._table.features, self._meanings
            )
            g_unit, h_unit = self._rows.units
            added = BoostedTrees(trees, values, gains / g_unit * (h_unit / g_unit), np.empty(0))
            self._model, self._grown = self._model.followed_by(added), []
        return self._model


def boost(
    samples: Sequence[Sample],
    objective: Objective,
    n_rounds: int,
    settings: Settings | None = None,
    *,
    levels: np.ndarray | None = None,
    start: BoostedTrees | None = None,
    watch: Callable[[Booster], bool] | None = None,
    with_loss: bool = False,
    n_jobs: int | None = None,
) -> BoostedTrees:
    """Boost until the model has `n_rounds`, or until `watch` returns True.

    `watch` sees the `Booster` before the first round and after each. See there for the rest.
    """
    if len(samples) not in (1, 2) or samples[0].X.ndim != 2:
        raise ValueError("samples must hold a 2-D table to train on, and at most one to hold out.")
    n_rows, width = samples[0].X.shape
    levels = np.zeros(width, np.int64) if levels is None else np.asarray(levels, np.int64)
    with threads(n_jobs, 10 * n_rows * width * objective.n_scores) as team:
        booster = Booster(
            team, samples, levels, objective, settings or Settings(), with_loss, start
        )
        while not (watch and watch(booster)) and booster.n_rounds < n_rounds:
            booster.step()
        return booster.model()
