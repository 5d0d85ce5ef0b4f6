import importlib
import pkgutil

import pytest
from sklearn.base import BaseEstimator
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

import fastml
from tests.contract.catalog import ESTIMATORS, NARROWED, expected_failures


@parametrize_with_checks(ESTIMATORS, expected_failed_checks=expected_failures)
def test_scikit_learn_check(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda e: type(e).__name__)
def test_column_names_are_checked(estimator):
    reason = expected_failures(estimator).get("check_dataframe_column_names_consistency")
    if reason:
        pytest.xfail(reason)
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


@pytest.mark.skipif(NARROWED, reason="one family only")
def test_every_public_estimator_is_listed():
    public = set()
    for package in pkgutil.iter_modules(fastml.__path__):
        if not package.name.startswith("_"):
            module = importlib.import_module(f"fastml.{package.name}")
            members = (getattr(module, name) for name in module.__all__)
            public |= {m for m in members if isinstance(m, type) and issubclass(m, BaseEstimator)}
    assert public <= {type(part) for e in ESTIMATORS for part in [e, *e.get_params().values()]}
