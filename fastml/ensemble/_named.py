"""What the ensembles of named, different members share."""

import numbers
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import MetaEstimatorMixin, is_classifier, is_regressor
from sklearn.utils import Bunch, Tags, get_tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from fastml._sklearn import BaseComposition, StrOptions, VisualBlock, count_rows, routing_enabled
from fastml._validation import check_columns, row_weights
from fastml.ensemble._members import Target, as_indexable, is_pairwise
from fastml.ensemble._out_of_fold import Reader, fit_and_cross_predict, make_splits
from fastml.ensemble._predictions import as_weights


class HeldOutAnswers(NamedTuple):
    """Each member's answers (n_covered, width) for rows it has not seen, and those rows."""

    answers: list[NDArray]
    rows: NDArray[np.intp]
    y: NDArray
    weights: NDArray | None


def refuse_unrouted(owner: Any, params: dict[str, Any]) -> None:
    """Raise if there are extra parameters that nothing would pass on."""
    if params and not routing_enabled():
        raise ValueError(
            f"{type(owner).__name__} passes {sorted(params)} to its members only under "
            "sklearn.set_config(enable_metadata_routing=True)."
        )


class NamedEnsemble(MetaEstimatorMixin, BaseComposition):
    """An ensemble whose `estimators` are (name, estimator or "drop") pairs.

    Members get X as the user gave it, so each can check and encode it in its own way.
    """

    _parameter_constraints: dict = {
        "estimators": [list],
        "cv": ["cv_object", StrOptions({"prefit"})],
        "n_jobs": [None, numbers.Integral],
        "verbose": ["verbose"],
    }
    _takes_other_kinds = False  # whether a classifier may have regressors as members

    estimators: list[tuple[str, Any]]
    cv: Any
    n_jobs: int | None
    verbose: int

    @property
    def named_estimators(self) -> Bunch:
        """The unfitted members by name."""
        return Bunch(**dict(self.estimators))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters; if `deep`, also the members by name, and theirs."""
        return self._get_params("estimators", deep=deep)

    def set_params(self, **params: Any) -> Self:
        """Set parameters, members by name, or members' parameters as `name__parameter`."""
        self._set_params("estimators", **params)
        return self

    def get_metadata_routing(self) -> MetadataRouter:
        """Return how `fit` passes metadata to the members."""
        router = MetadataRouter(owner=self).add_self_request(self)
        for name, member in self._kept().items():
            router.add(
                **{name: member}, method_mapping=MethodMapping().add(caller="fit", callee="fit")
            )
        return router

    def _kept(self) -> dict[str, Any]:
        return {name: member for name, member in self.estimators if member != "drop"}

    def _checked_members(self) -> dict[str, Any]:
        pairs = all(isinstance(item, tuple | list) and len(item) == 2 for item in self.estimators)
        if not (self.estimators and pairs and all(isinstance(n, str) for n, _ in self.estimators)):
            raise ValueError("estimators must be a non-empty list of (name, estimator) pairs.")
        self._validate_names([name for name, _ in self.estimators])
        members = self._kept()
        if not members:
            raise ValueError("All estimators are dropped; at least one must remain.")
        fits, kind = (
            (is_classifier, "classifier") if is_classifier(self) else (is_regressor, "regressor")
        )
        for member in members.values():
            if not (self._takes_other_kinds or fits(member)):
                raise ValueError(f"The estimator {type(member).__name__} should be a {kind}.")
        return members

    def _member_weights(self, given: Any, name: str, *, signed: bool = False) -> NDArray:
        """Return weights that the user gave for all members, for those that are kept."""
        kept = [member != "drop" for _, member in self.estimators]
        every = as_weights(given, len(kept), name, "estimators", signed=signed)
        return as_weights(every[kept], sum(kept), name, "estimators", signed=signed)

    def _fit_input(self, X: Any) -> tuple[Any, int]:
        self.__dict__.pop("estimators_", None)
        X = as_indexable(X)
        if count_rows(X) == 0:
            raise ValueError("Found array with 0 sample(s), while a minimum of 1 is required.")
        check_columns(self, X, reset=True)
        return X, count_rows(X)

    def _fit_members(
        self,
        X: Any,
        target: Target,
        make_reader: Callable[[Any], Reader],
        *,
        cross: bool,
        sample_weight: Any,
        groups: Any,
        params: dict[str, Any],
    ) -> tuple[list[Any], HeldOutAnswers]:
        """Return the members fitted on all rows and, if `cross`, their held-out answers."""
        members = self._checked_members()
        weights = row_weights(sample_weight, len(target.values))
        readers = [make_reader(member) for member in members.values()]
        if isinstance(self.cv, str):
            fitted, rows = list(members.values()), np.arange(len(target.values))
            for member in fitted:
                check_is_fitted(member)
            answers = [read(m, X) for m, read in zip(fitted, readers, strict=True) if cross]
        else:
            fitted, answers, rows = fit_and_cross_predict(
                list(members.values()),
                self._routed(members, weights, params),
                readers,
                X,
                target,
                make_splits(self.cv, target, weights, groups) if cross else [],
                n_jobs=self.n_jobs,
                verbose=self.verbose,
            )
        weights = None if weights is None else weights[rows]
        return fitted, HeldOutAnswers(answers, rows, target.values[rows], weights)

    def _keep(self, fitted: list[Any]) -> Self:
        """Store the members, which marks the fit as finished."""
        by_name = dict(zip(self._kept(), fitted, strict=True))
        self.named_estimators_ = Bunch(**{n: by_name.get(n, "drop") for n, _ in self.estimators})
        self.estimators_ = fitted
        return self

    def _routed(self, members: dict[str, Any], weights: Any, params: dict[str, Any]) -> list[dict]:
        refuse_unrouted(self, params)
        params = params if weights is None else {**params, "sample_weight": weights}
        if routing_enabled():
            routed = process_routing(self, "fit", **params)
            return [dict(routed[name]["fit"]) for name in members]
        for name, member in members.items():
            takes_any = any(
                has_fit_parameter(member, p) for p in ("params", "fit_params", "kwargs")
            )
            if params and not (takes_any or has_fit_parameter(member, "sample_weight")):
                raise TypeError(f"The estimator {name!r} does not support sample weights.")
        return [params] * len(members)

    def _fitted_members(self) -> list[Any]:
        if "estimators_" not in vars(self):
            check_is_fitted(self, "estimators_")
        return self.estimators_

    def __sklearn_is_fitted__(self) -> bool:
        return "estimators_" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        try:
            members = list(self._kept().values())
            inputs = [get_tags(member).input_tags for member in members]
        except (TypeError, ValueError, AttributeError):  # `fit` will say what is wrong with them
            return tags
        tags.input_tags.allow_nan = all(member.allow_nan for member in inputs)
        tags.input_tags.sparse = all(member.sparse for member in inputs)
        tags.input_tags.pairwise = any(is_pairwise(member) for member in members)
        return tags

    def _sk_visual_block_(self) -> Any:
        names, members = zip(*self.estimators, strict=True)
        return VisualBlock("parallel", members, names=names)
