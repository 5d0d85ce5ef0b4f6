"""What the two gradient boosting estimators share."""

import operator
from collections.abc import Callable, Iterator
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from fastml._mapped import in_blocks
from fastml._packed import PackingEstimator
from fastml._progress import progress
from fastml._sklearn import Interval, RealNotInt, StrOptions, check_monotonic_cst, fit_context
from fastml._validation import draw_seed, row_weights
from fastml.ensemble._boosting_stop import ScorerWatch, has_stalled, hold_out
from fastml.tree._table import CATEGORICAL_CONSTRAINT, fit_table, level_counts, predict_table
from fastml_kernels.tree.boosting import BoostedTrees, Booster, Predictor, Sample, Settings, boost
from fastml_kernels.tree.boosting.links import IDENTITY
from fastml_kernels.tree.boosting.objectives import Objective
from fastml_kernels.tree.boosting.predict import FEW_ROWS, linked
from fastml_kernels.tree.nodes import FEATURE_SHIFT, LOW_HALF
from fastml_kernels.tree.predict import LeafValues, sum_leaves

_STOPS_EARLY_ABOVE = 10_000
_INTERACTIONS = {"no_interactions": 1, "pairwise": 2}
_COUNT = Interval(Integral, 1, None, closed="left")
_NOT_NEGATIVE = Interval(Real, 0, None, closed="left")
_SHARE = Interval(Real, 0, 1, closed="right")


def _listed(sample: Sample) -> np.ndarray:
    """Return the rows of a sample that take part."""
    if sample.rows is not None:
        return sample.rows
    return np.arange(len(sample.y)) if sample.weights is None else np.flatnonzero(sample.weights)


def _predictor(estimator: "BaseBoosting") -> Predictor:
    return Predictor(estimator.model_)


class BaseBoosting(PackingEstimator):
    """Checks input, runs `boost` and holds its model. A subclass reads y and names the loss."""

    _parameter_constraints: dict[str, list[Any]] = {
        "learning_rate": [Interval(Real, 0, None, closed="neither")],
        "max_iter": [_COUNT],
        "max_leaf_nodes": [Interval(Integral, 2, None, closed="left"), None],
        "max_depth": [_COUNT, None],
        "min_samples_leaf": [_COUNT],
        "l1_regularization": [_NOT_NEGATIVE],
        "l2_regularization": [_NOT_NEGATIVE],
        "subsample": [_SHARE],
        "max_features": [Interval(RealNotInt, 0, 1, closed="right")],
        "max_bins": [Interval(Integral, 2, 255, closed="both")],
        "categorical_features": CATEGORICAL_CONSTRAINT,
        "monotonic_cst": ["array-like", dict, None],
        "interaction_cst": [list, tuple, StrOptions(set(_INTERACTIONS)), None],
        "warm_start": ["boolean"],
        "early_stopping": [StrOptions({"auto"}), "boolean"],
        "scoring": [str, callable, None],
        "validation_fraction": [Interval(RealNotInt, 0, 1, closed="neither"), _COUNT, None],
        "n_iter_no_change": [_COUNT],
        "tol": [_NOT_NEGATIVE],
        "verbose": ["verbose"],
        "random_state": ["random_state"],
        "n_jobs": [Integral, None],
    }
    _packed_from = operator.attrgetter("model_")
    model_: BoostedTrees
    train_score_: np.ndarray
    validation_score_: np.ndarray
    # Rows that a scorer is about to ask for during the fit, and their scores.
    _known: tuple[Any, np.ndarray] | None = None
    _read_target: Callable[..., tuple[np.ndarray, np.ndarray | None]]
    _objective: Callable[..., Objective]

    def _keep(self, parameters: dict[str, Any]) -> None:
        self.__dict__.update({name: value for name, value in parameters.items() if name != "self"})

    @fit_context(prefer_skip_nested_validation=True)
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Fit to X (n_samples, n_features) and y (n_samples,).

        Early stopping watches `X_val` and `y_val`, if given, in place of a part of X.
        """
        before = dict(vars(self))
        try:
            self._fit(X, y, sample_weight, X_val, y_val, sample_weight_val)
        except BaseException:  # Ctrl-C too: old trees must not meet new columns or classes
            self.__dict__ = before
            raise
        return self

    def _fit(self, X: Any, y: Any, weights: Any, X_val: Any, y_val: Any, weights_val: Any) -> None:
        start = vars(self).get("model_") if self.warm_start else None
        if start is None:
            matrix = fit_table(self, X)
            self._seed = draw_seed(self.random_state)
        elif self.max_iter < start.n_rounds:
            raise ValueError(
                f"max_iter={self.max_iter} must be larger than or equal to "
                f"n_iter_={start.n_rounds} when warm_start==True"
            )
        else:
            matrix = predict_table(self, X, "model_")
        weights = row_weights(weights, len(matrix))
        train = Sample(matrix, *self._read_target(y, len(matrix), weights, start is None, True))
        samples = self._samples(train, X_val, y_val, weights_val)
        objective = self._objective()
        self.n_trees_per_iteration_ = objective.n_scores
        histories = [[], []] if start is None else [[*self.train_score_], [*self.validation_score_]]
        score = self._score_function(samples, [X, X if X_val is None else X_val])
        first = 0 if start is None else start.n_rounds
        with progress(self.verbose, self.max_iter - first, "round") as advance:

            def watch(booster: Booster) -> bool:
                advance(int(booster.n_rounds > first))
                if not self.do_early_stopping_ or (booster.n_rounds == first and histories[0]):
                    return False
                for history, value in zip(histories, score(booster), strict=False):
                    history.append(value)
                tol = self.tol
                if self.scoring == "loss" and not is_classifier(self):
                    tol *= min(1.0, abs(histories[0][0]))  # or small units would end the fit
                return has_stalled(histories[len(samples) - 1], self.n_iter_no_change, tol)

            self.model_ = boost(
                samples,
                objective,
                self.max_iter,
                self._settings(),
                levels=level_counts(self),
                start=start,
                watch=watch,
                with_loss=self.do_early_stopping_ and self.scoring == "loss",
                n_jobs=self.n_jobs,
            )
        self.train_score_, self.validation_score_ = map(np.array, histories)
        self._forget_packed()

    def _samples(self, train: Sample, X_val: Any, y_val: Any, weights_val: Any) -> list[Sample]:
        """Decide whether to stop early, and return the rows to train on and any to hold out."""
        if (X_val is None) != (y_val is None):
            given, absent = ("y_val", "X_val") if X_val is None else ("X_val", "y_val")
            raise ValueError(f"{given} is provided, but {absent} was not provided.")
        if X_val is None and weights_val is not None:
            raise ValueError("sample_weight_val is provided, but X_val and y_val are not.")
        n_rows = len(train.y) if train.weights is None else np.count_nonzero(train.weights)
        by_default = X_val is not None or n_rows > _STOPS_EARLY_ABOVE
        self.do_early_stopping_ = bool(
            by_default if self.early_stopping == "auto" else self.early_stopping
        )
        if X_val is not None:
            if not self.do_early_stopping_:
                raise ValueError("X_val and y_val are passed to fit, but early_stopping is False.")
            matrix = predict_table(self, X_val, "n_features_in_")
            weights = row_weights(weights_val, len(matrix))
            targets = self._read_target(y_val, len(matrix), weights, False, False)
            return [train, Sample(matrix, *targets)]
        if not self.do_early_stopping_ or self.validation_fraction is None:
            return [train]
        rows = _listed(train)
        strata = train.y[rows] if is_classifier(self) else None
        parts = hold_out(rows, strata, self.validation_fraction, self._seed)
        return [train._replace(rows=part) for part in parts]

    def _score_function(
        self, samples: list[Sample], tables: list[Any]
    ) -> Callable[[Booster], list[float]]:
        if self.scoring == "loss" or not self.do_early_stopping_:
            return lambda booster: [-loss for loss in booster.losses()]
        parts = [(X, s.y, s.weights, _listed(s)) for s, X in zip(samples, tables, strict=False)]
        return ScorerWatch(self, parts, self._seed)

    def _settings(self) -> Settings:
        named, cliques = isinstance(self.interaction_cst, str), None
        if self.interaction_cst is not None and not named:
            if not all(np.iterable(clique) for clique in self.interaction_cst):
                raise ValueError(
                    "Interaction constraints must be a sequence of tuples or lists, got: "
                    f"{self.interaction_cst!r}."
                )
            numbers = {name: j for j, name in enumerate(getattr(self, "feature_names_in_", ()))}
            cliques = [[numbers.get(x, x) for x in clique] for clique in self.interaction_cst]
        signs = self.monotonic_cst
        return Settings(
            learning_rate=self.learning_rate,
            max_leaves=self.max_leaf_nodes,
            max_depth=self.max_depth,
            min_samples_leaf=int(self.min_samples_leaf),
            l1=self.l1_regularization,
            l2=self.l2_regularization,
            subsample=self.subsample,
            max_features=self.max_features,
            max_bins=int(self.max_bins),
            signs=None if signs is None else check_monotonic_cst(self, signs),
            cliques=cliques,
            max_interactions=_INTERACTIONS[self.interaction_cst] if named else None,
            seed=self._seed,
        )

    def _predict(self, X: Any, link: int = IDENTITY, width: int = 0) -> np.ndarray:
        """Return the link of the scores, shape (n_samples, `width` or trees in a round)."""
        if self._known is not None and X is self._known[0]:
            return linked(self._known[1], link, width or self.n_trees_per_iteration_)
        state = self.__dict__
        if (
            type(X) is np.ndarray
            and X.ndim == 2
            and 0 < len(X) <= FEW_ROWS
            and X.dtype.kind in "fiub"
            and state.get("is_categorical_", True) is None
            and "feature_names_in_" not in state
            and (scores := self._packed(_predictor).few_scores(X, link, width)) is not None
        ):
            return scores
        return self._table_scores(X, link, width)

    @in_blocks
    def _table_scores(self, X: Any, link: int, width: int) -> np.ndarray:
        matrix = predict_table(self, X, "model_")
        return self._packed(_predictor).scores(matrix, self.n_jobs, link, width)

    def _stages(self, X: Any, link: int = IDENTITY, width: int = 0) -> Iterator[np.ndarray]:
        matrix, model = predict_table(self, X, "model_"), self.model_
        scores = np.tile(model.baseline, (len(matrix), 1))
        for index in range(model.n_rounds):
            trees, values = model.rounds(index, index + 1)[:2]
            leaves = LeafValues(values[:, None], trees.n_trees)
            sum_leaves(trees, leaves, matrix, scores, self.n_jobs)
            yield linked(scores, link, width or trees.n_trees)

    @property
    def n_iter_(self) -> int:
        """The number of rounds."""
        check_is_fitted(self)
        return self.model_.n_rounds

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of the gain of all splits, shape (n_features,)."""
        check_is_fitted(self)
        features = (self.model_.trees.nodes[:, 1] & LOW_HALF) >> FEATURE_SHIFT
        gains = np.bincount(features, self.model_.gains, self.n_features_in_)
        return gains / (gains.sum() or 1.0)

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
