"""Labels of a batch for `partial_fit`, among classes that were listed beforehand."""

from typing import Any

import numpy as np

from fastml._targets import class_target


def class_list(known: np.ndarray | None, given: Any) -> np.ndarray:
    """Return the sorted classes, from those of earlier calls and the argument `classes`."""
    if given is None:
        if known is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        return known
    given = class_target(given, len(given))[0]
    if known is not None and not np.array_equal(known, given):
        raise ValueError(f"classes={given} is not the same as on the last call, {known}.")
    return given if known is None else known


def codes_among(classes: np.ndarray, found: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Renumber `codes`, which index the labels `found`, so that they index `classes`."""
    if found is classes:
        return codes
    places = {label: place for place, label in enumerate(classes.tolist())}
    unknown = [label for label in found.tolist() if label not in places]
    if unknown:
        raise ValueError(f"y has labels {unknown} that are not among the classes {classes}.")
    return np.array([places[label] for label in found.tolist()], np.int32)[codes]
