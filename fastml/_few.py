"""Recognise the few plain rows for which general validation would take longer than the answer."""

from typing import Any

import numpy as np

_FEW = 512  # entries


def are_few(estimator: Any, X: Any, fitted: str) -> bool:
    """Tell whether X can go straight to a kernel, which checks its values."""
    state = estimator.__dict__
    return (
        type(X) is np.ndarray
        and X.ndim == 2
        and (0 < X.size <= _FEW or len(X) == 1)
        and X.dtype.char in "df"
        and X.dtype.isnative
        and X.flags.carray
        and fitted in state
        and X.shape[1] == state.get("n_features_in_")
        and "feature_names_in_" not in state
    )
