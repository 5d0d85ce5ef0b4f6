"""Errors that say what to import in place of a name or module that only scikit-learn has.

`from package import name` discards the message of an AttributeError. But it first looks for a
submodule of that name, and an error from that search reaches the user. So there are two hooks:
a module `__getattr__`, and a finder that runs after all others have failed.
"""

import functools
import pkgutil
import sys
from types import ModuleType
from typing import Any

_ALTERNATIVES = {
    "BallTree": "neighbors.NearestNeighbors",
    "GradientBoostingClassifier": "ensemble.HistGradientBoostingClassifier",
    "GradientBoostingRegressor": "ensemble.HistGradientBoostingRegressor",
    "KDTree": "neighbors.NearestNeighbors",
    "NuSVC": "svm.SVC",
    "NuSVR": "svm.SVR",
    "k_means": "cluster.KMeans",
    "pairwise": "metrics.pairwise_distances",
    "power_transform": "preprocessing.PowerTransformer",
}


def _in_sklearn(package: str, name: str) -> Any:
    """Return scikit-learn's public object at the place of a name in fastml, or None."""
    if name.startswith("_") or "._" in package or not name.isidentifier():
        return None
    try:
        return pkgutil.resolve_name(f"sklearn{package.removeprefix('fastml')}.{name}")
    except AttributeError:
        return None
    except ImportError:  # an experimental name, which scikit-learn will explain in its turn
        return name


def _hint(package: str, name: str, theirs: Any) -> str:
    home = "sklearn" + package.removeprefix("fastml")
    is_module = isinstance(theirs, ModuleType)
    line = f"{home}.{name} import ..." if is_module else f"{home} import {name}"
    hint = f"{package} has no {name}. Use scikit-learn's, which works with fastml: `from {line}`."
    if name in _ALTERNATIVES:
        module, other = _ALTERNATIVES[name].split(".")
        hint += f" The closest in fastml is `from fastml.{module} import {other}`."
    return hint


def _missing_attribute(package: str, name: str) -> Any:
    # Importing a submodule of ours asks for it as an attribute first; that must stay cheap.
    is_ours = any(m.name == name for m in pkgutil.iter_modules(sys.modules[package].__path__))
    theirs = None if is_ours else _in_sklearn(package, name)
    if theirs is None:
        raise AttributeError(f"module {package!r} has no attribute {name!r}")
    raise AttributeError(_hint(package, name, theirs))


class _Finder:
    """Finds nothing, but explains a failed import from fastml."""

    @staticmethod
    def find_spec(fullname: str, path: Any = None, target: Any = None) -> None:
        package, _, name = fullname.rpartition(".")
        theirs = _in_sklearn(package, name) if package.partition(".")[0] == "fastml" else None
        if theirs is not None:
            # An error that named the module sought would be discarded too.
            raise ModuleNotFoundError(_hint(package, name, theirs), name=package)


def add_import_hints(package: str) -> None:
    """Make a package of fastml point to scikit-learn for the names that it lacks."""
    vars(sys.modules[package])["__getattr__"] = functools.partial(_missing_attribute, package)
    if _Finder not in sys.meta_path:
        sys.meta_path.append(_Finder)
