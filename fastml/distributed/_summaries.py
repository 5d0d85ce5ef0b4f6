"""Estimators whose fits on the shards merge exactly: scalers and naive Bayes."""

import copy
import functools
from typing import Any

from sklearn.base import clone

from fastml.distributed._shard import Shard
from fastml.distributed._table import Table


def _fit_shard(estimator: Any, options: dict[str, Any], shard: Shard) -> Any:
    weights = {} if shard.weights is None else {"sample_weight": shard.weights}
    return clone(estimator).partial_fit(shard.X, shard.y, **options, **weights)


def _merge(first: Any, second: Any) -> Any:
    both = copy.copy(first)  # a task leaves its arguments alone, since it may be run again
    both._merge(second)
    return both


def fit_scaler(estimator: Any, table: Table) -> Any:
    """One pass."""
    return table.total(functools.partial(_fit_shard, estimator, {}), _merge)


def fit_naive_bayes(estimator: Any, table: Table) -> Any:
    """One pass over y for the classes, and one over the rows."""
    options = {"classes": table.classes()}
    return table.total(functools.partial(_fit_shard, estimator, options), _merge)
