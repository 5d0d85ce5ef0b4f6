"""Entropy and the Kullback-Leibler divergence of discrete distributions."""

import math
from typing import Any

import numpy as np
from scipy.special import entr, rel_entr


def _distribution(values: Any, axis: int, name: str) -> np.ndarray:
    values = np.asarray(values, np.float64)
    if not (values.ndim and values.size and values.min() >= 0 and values.max() < np.inf):
        raise ValueError(f"{name} must hold probabilities or counts: finite, and not negative.")
    totals = values.sum(axis=axis, keepdims=True)
    if not totals.all():
        raise ValueError(f"{name} holds a distribution that is all zero.")
    return values / totals


def _unit(base: float | None) -> float:
    if base is not None and not 1 < base < math.inf:
        raise ValueError(f"base must be a number above 1, got {base!r}.")
    return 1.0 if base is None else math.log(base)


def entropy(p: Any, *, base: float | None = None, axis: int = -1) -> Any:
    """Return -sum(p log p) along an axis, in nats or, with `base=2`, in bits.

    p holds probabilities or counts, so the result of `predict_proba` gives a value for each row.
    """
    return entr(_distribution(p, axis, "p")).sum(axis=axis) / _unit(base)


def kl_divergence(p: Any, q: Any, *, base: float | None = None, axis: int = -1) -> Any:
    """Return sum(p log(p / q)) along an axis; infinite if q rules out what p allows.

    The arguments are as for `entropy`, and one distribution may stand against many.
    """
    p, q = _distribution(p, axis, "p"), _distribution(q, axis, "q")
    if p.shape[axis] != q.shape[axis] or (p.ndim != q.ndim and axis >= 0):
        raise ValueError(
            f"p and q must have the same outcomes, got shapes {p.shape} and {q.shape}."
        )
    return np.maximum(rel_entr(p, q).sum(axis=axis), 0.0) / _unit(base)
