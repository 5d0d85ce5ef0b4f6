"""The one list of public estimators, gathered from a module for each family.

A module of `families` has ESTIMATORS, quick instances, and may have EXPECTED_FAILURES,
{class name: {name of a scikit-learn check or contract test: a reason that a user would accept}}.
FASTML_FAMILY narrows the list to one module.
"""

import importlib
import os
from pathlib import Path

_names = sorted(path.stem for path in (Path(__file__).parent / "families").glob("*.py"))
NARROWED = "FASTML_FAMILY" in os.environ
_families = [
    importlib.import_module(f"tests.contract.families.{name}")
    for name in ([os.environ["FASTML_FAMILY"]] if NARROWED else _names)
]

ESTIMATORS = [estimator for family in _families for estimator in family.ESTIMATORS]


def expected_failures(estimator):
    name = type(estimator).__name__
    tables = (getattr(family, "EXPECTED_FAILURES", {}) for family in _families)
    return {check: why for table in tables for check, why in table.get(name, {}).items()}
