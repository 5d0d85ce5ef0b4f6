"""A short notation for the shapes that stored arrays must have."""

from typing import Any

import numpy as np
import scipy.sparse

from fastml._saving.states import State


def require(holds: Any, what: str) -> None:
    """Raise ValueError unless something holds."""
    if not holds:
        raise ValueError(f"{what} does not fit the rest of the model")


def require_indices(values: Any, limit: int, what: str) -> None:
    """Raise ValueError unless an array holds integers from zero to below `limit`."""
    is_integers = isinstance(values, np.ndarray) and values.dtype.kind in "iu"
    if not (is_integers and (not values.size or (values.min() >= 0 and values.max() < limit))):
        raise ValueError(f"{what} holds an index that is out of range")


def require_shape(value: Any, forms: str, sizes: dict[str, int], what: str) -> None:
    """Check real numbers against forms such as "k d|d". A letter keeps its first size."""
    is_array = isinstance(value, np.ndarray | np.generic) or scipy.sparse.issparse(value)
    array = value if is_array else np.asarray(value)
    for axes in (form.split() for form in forms.split("|")):
        if array.dtype.kind in "biuf" and len(axes) == array.ndim:
            found = dict(sizes)
            pairs = zip(axes, array.shape, strict=True)
            if all(found.setdefault(axis, size) == size for axis, size in pairs):
                sizes.update(found)
                return
    raise ValueError(f"{what} has the wrong shape or dtype: {array.shape}, {array.dtype}")


class Shapes:
    """A rule: forms by attribute, with "__" before a field. Absent ones and None pass.

    `d` is the number of features and `c` that of the classes.
    """

    def __init__(self, **forms: str) -> None:
        self._forms = forms

    def __call__(self, state: State) -> dict[str, int]:
        sizes = {"1": 1}
        if "n_features_in_" in state:
            sizes["d"] = state["n_features_in_"]
        if isinstance(state.get("classes_"), np.ndarray):
            sizes["c"] = len(state["classes_"])
        for name, forms in self._forms.items():
            owner, _, field = name.partition("__")
            value = state.get(owner)
            value = getattr(value, field) if field and value is not None else value
            if value is not None:
                require_shape(value, forms, sizes, name.replace("__", "."))
        return sizes
