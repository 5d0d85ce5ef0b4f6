"""The splits and scorer arguments of the estimators that cross-validate their penalty."""

import copy
import inspect
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import get_scorer
from sklearn.model_selection import KFold, check_cv
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from fastml._sklearn import params_for_rows, routing_enabled

Splits = list[tuple[np.ndarray, np.ndarray]]


class FoldsMixin:
    """Routes the metadata of `fit` to the splitter `cv` and to the scorer `scoring`, if any."""

    cv: Any

    def get_metadata_routing(self) -> MetadataRouter:
        """Return where scikit-learn's metadata routing sends the extra arguments of `fit`."""
        router = MetadataRouter(owner=self).add_self_request(self)
        router.add(
            splitter=self.cv, method_mapping=MethodMapping().add(caller="fit", callee="split")
        )
        scorer = get_scorer(getattr(self, "scoring", None))
        mapping = MethodMapping().add(caller="fit", callee="score")
        return router.add(scorer=scorer, method_mapping=mapping)

    def _route(self, weights: np.ndarray | None, params: dict) -> tuple[dict, dict]:
        """Return the keywords for the splitter and for the scorer."""
        weighted = {} if weights is None else {"sample_weight": weights}
        if routing_enabled():
            routed = process_routing(self, "fit", **weighted, **params)
            return routed.splitter.split, routed.scorer.score
        if params:
            raise ValueError(
                f"Passing {sorted(params)} to {type(self).__name__}.fit is only supported if "
                "enable_metadata_routing=True, which sklearn.set_config sets."
            )
        return {}, weighted

    def _splits(self, X: Any, y: np.ndarray, weights: np.ndarray | None, params: dict) -> Splits:
        """Return (train, test) row numbers. A count of folds deals out the weighted rows only."""
        cv = check_cv(self.cv, y, classifier=is_classifier(self))
        rows = np.arange(len(y))
        if cv is not self.cv and hasattr(cv, "n_splits"):
            if weights is not None:
                rows = rows[weights > 0]
            if type(cv) is KFold and cv.n_splits <= len(rows):
                parts = np.array_split(rows, cv.n_splits)
                return [
                    (np.concatenate(parts[:k] + parts[k + 1 :]), p) for k, p in enumerate(parts)
                ]
            X, y = rows, y[rows]
        splits = [(rows[train], rows[test]) for train, test in cv.split(X, y, **params)]
        if not splits:
            raise ValueError("cv gave no splits.")
        return splits


def knowing_classes(scorer: Any, classes: np.ndarray) -> Any:
    """Return a scorer that tells its metric all the classes, since a fold may lack some."""
    if not hasattr(scorer, "_score_func"):
        return scorer
    accepted = inspect.signature(scorer._score_func).parameters
    known = {"labels": classes} | ({"pos_label": classes[1]} if len(classes) == 2 else {})
    scorer = copy.copy(scorer)
    scorer._kwargs = {name: known[name] for name in known if name in accepted} | scorer._kwargs
    return scorer


def held_out_score(scorer: Any, model: Any, X: Any, y: Any, test: np.ndarray, params: dict) -> Any:
    """Return a function that scores `model`, as it then is, on the rows `test`."""
    arguments, params = (model, X[test], y[test]), params_for_rows(X, params, test)
    return lambda: scorer(*arguments, **params)
