"""Which estimators can be fitted on a cluster, and by which route."""

import numbers
from collections.abc import Callable
from typing import Any

from distributed import Client, get_client
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from fastml import cluster, decomposition, ensemble, linear_model, neighbors
from fastml import naive_bayes as bayes
from fastml import preprocessing as scalers
from fastml.distributed._ensembles import fit_ensemble
from fastml.distributed._kmeans import fit_kmeans
from fastml.distributed._lazy import transform
from fastml.distributed._logistic import fit_logistic
from fastml.distributed._neighbors import ShardedNeighbors
from fastml.distributed._products import fit_least_squares, fit_pca
from fastml.distributed._summaries import fit_naive_bayes, fit_scaler
from fastml.distributed._table import Table

_SERVED: dict[Callable[..., Any], tuple[type, ...]] = {
    fit_scaler: (scalers.StandardScaler, scalers.MinMaxScaler, scalers.MeanNormalizer),
    fit_pca: (decomposition.PCA,),
    fit_least_squares: (
        linear_model.LinearRegression,
        linear_model.Ridge,
        linear_model.Lasso,
        linear_model.ElasticNet,
    ),
    fit_logistic: (linear_model.LogisticRegression,),
    fit_naive_bayes: (
        bayes.GaussianNB,
        bayes.MultinomialNB,
        bayes.BernoulliNB,
        bayes.CategoricalNB,
    ),
    fit_kmeans: (cluster.KMeans,),
    ShardedNeighbors: (
        neighbors.NearestNeighbors,
        neighbors.KNeighborsClassifier,
        neighbors.KNeighborsRegressor,
    ),
    fit_ensemble: (
        ensemble.RandomForestClassifier,
        ensemble.RandomForestRegressor,
        ensemble.ExtraTreesClassifier,
        ensemble.ExtraTreesRegressor,
        ensemble.BaggingClassifier,
        ensemble.BaggingRegressor,
    ),
}
_ROUTES = {kind: route for route, kinds in _SERVED.items() for kind in kinds}


def _route(estimator: Any) -> Callable[..., Any]:
    if type(estimator) not in _ROUTES:
        kind, known = type(estimator), ", ".join(kind.__name__ for kind in _ROUTES)
        raise TypeError(
            f"{kind.__module__}.{kind.__name__} has no distributed fit. fastml's {known} have one. "
            "Any other estimator can be fitted on a sample, and then applied with `predict`."
        )
    return _ROUTES[type(estimator)]


def _fit_pipeline(pipeline: Pipeline, X: Any, y: Any, weights: Any, options: dict) -> Pipeline:
    steps = [step for _, step in pipeline.steps if step not in (None, "passthrough")]
    if ShardedNeighbors in [_route(step) for step in steps]:
        raise TypeError("Neighbours stay on the workers, so fit them apart from the Pipeline.")
    for step in steps[:-1]:
        X = transform(fit(step, X, y, client=options["client"]), X)
    fit(steps[-1], X, y, weights, **options)
    return pipeline


def fit(
    estimator: Any,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    client: Client | None = None,
    n_parts: int | None = None,
) -> Any:
    """Fit an estimator, or a `Pipeline` of them, on a Dask array or DataFrame, and return it.

    `y` and `sample_weight` are Dask collections or arrays in memory; in a pipeline the weights go
    to the last step. `client` defaults to the current one. For forests and bagging, `n_parts` is
    how many random parts the rows are dealt into: one gives each worker all rows, and None takes
    the fewest that fit in memory. A neighbours estimator gives a `ShardedNeighbors`.
    """
    if client is None:
        try:
            client = get_client()
        except ValueError:
            raise RuntimeError("There is no Dask client: start one with `Client()`.") from None
    if type(estimator) is Pipeline:
        return _fit_pipeline(estimator, X, y, sample_weight, {"client": client, "n_parts": n_parts})
    route, name = _route(estimator), type(estimator).__name__
    estimator._validate_params()
    if n_parts is not None and route is not fit_ensemble:
        raise ValueError(f"n_parts applies to forests and bagging, not to {name}.")
    if n_parts is not None and not (isinstance(n_parts, numbers.Integral) and n_parts >= 1):
        raise ValueError(f"n_parts must be None or a positive integer, got {n_parts!r}.")
    if sample_weight is not None and not has_fit_parameter(estimator, "sample_weight"):
        raise ValueError(f"{name} takes no sample_weight.")
    if getattr(estimator, "warm_start", False):
        raise ValueError("A distributed fit always starts anew: set warm_start=False.")
    needs_y = get_tags(estimator).target_tags.required
    if needs_y and y is None:
        raise ValueError(f"{name} requires y to be passed, but the target y is None.")
    table, draft = Table(client, X, y if needs_y else None, sample_weight), clone(estimator)
    parameters = estimator.get_params(deep=False)
    if "random_state" in parameters:
        draft.random_state = estimator.random_state  # a generator moves on, as in any fit
    fitted = route(draft, table, n_parts) if n_parts else route(draft, table)
    if route is ShardedNeighbors:
        return fitted
    estimator.__dict__ = {**vars(fitted), **parameters}
    return estimator
