"""Every private name that fastml takes from scikit-learn."""

import functools
from collections.abc import Callable
from typing import Any

from sklearn import config_context, get_config
from sklearn.base import _fit_context
from sklearn.utils import _safe_indexing as safe_indexing
from sklearn.utils._param_validation import (
    HasMethods,
    Hidden,
    Interval,
    Options,
    RealNotInt,
    StrOptions,
    validate_parameter_constraints,
    validate_params,
)
from sklearn.utils._repr_html.estimator import _VisualBlock as VisualBlock
from sklearn.utils._sparse import _align_api_if_sparse as configured_sparse_type
from sklearn.utils.metadata_routing import _routing_enabled as routing_enabled
from sklearn.utils.metaestimators import _BaseComposition as BaseComposition
from sklearn.utils.validation import _check_feature_names_in as check_feature_names_in
from sklearn.utils.validation import _check_method_params as params_for_rows
from sklearn.utils.validation import _check_monotonic_cst as check_monotonic_cst
from sklearn.utils.validation import _check_sample_weight as check_sample_weight
from sklearn.utils.validation import _num_samples as count_rows

__all__ = [
    "BaseComposition",
    "HasMethods",
    "Hidden",
    "Interval",
    "Options",
    "RealNotInt",
    "StrOptions",
    "VisualBlock",
    "check_feature_names_in",
    "check_monotonic_cst",
    "check_sample_weight",
    "configured_sparse_type",
    "count_rows",
    "fit_context",
    "params_for_rows",
    "routing_enabled",
    "safe_indexing",
    "validate_params",
]

_SCALARS = frozenset([type(None), bool, int, float, str])


@functools.lru_cache(256, typed=True)
def _check_scalars(kind: Any, /, **parameters: Any) -> None:
    validate_parameter_constraints(kind._parameter_constraints, parameters, kind.__name__)


def fit_context(*, prefer_skip_nested_validation: bool) -> Callable[[Any], Any]:
    """Decorate `fit` as scikit-learn does, but check each set of scalar parameters only once.

    On a small table, the check takes longer than the fit.
    """

    def decorate(fit: Any) -> Any:
        checked = _fit_context(prefer_skip_nested_validation=prefer_skip_nested_validation)(fit)

        @functools.wraps(fit)
        def wrapper(estimator: Any, *args: Any, **options: Any) -> Any:
            state = vars(estimator)
            own = {name: state[name] for name in estimator._parameter_constraints if name in state}
            scalars = _SCALARS.issuperset(map(type, own.values()))
            if not scalars or get_config()["skip_parameter_validation"]:
                return checked(estimator, *args, **options)
            _check_scalars(estimator.__class__, **own)
            with config_context(skip_parameter_validation=True):
                return checked(estimator, *args, **options)

        return wrapper if prefer_skip_nested_validation else checked

    return decorate
