"""Vectors of random draws for dropout and input noise. A draw depends on its key and counter."""

import math
from typing import Any

import numpy as np

from fastml_kernels.runtime import inline
from fastml_kernels.runtime.random import random_bits
from fastml_kernels.runtime.vector import convert, iota, lanes, log, sqrt, where

_BITS = 23  # few enough for float32


@inline
def _uniform_pair(key: int, counter: int, model: Any) -> Any:
    """Return two vectors of draws strictly between 0 and 1, in the dtype of an array."""
    bits = random_bits(key, iota(np.int64, lanes(model)) + counter)
    low = convert(convert(bits, np.int32) & (2**_BITS - 1), model)
    high = convert(convert(bits >> (64 - _BITS), np.int32), model)
    return (low + 0.5) * 2.0**-_BITS, (high + 0.5) * 2.0**-_BITS


@inline
def dropout_factors(key: int, counter: int, rate: float, model: Any) -> Any:
    """Return 0 with probability `rate` and 1 / (1 - rate) otherwise, so that the mean is one."""
    draws = _uniform_pair(key, counter, model)[1]
    return where(draws < rate, convert(0, model), 1 / (1 - rate))


@inline
def normal_draws(key: int, counter: int, model: Any) -> Any:
    """Return standard normal draws, by the Box-Muller transform with a series for the sine."""
    u, w = _uniform_pair(key, counter, model)
    t = (w - 0.5) * math.pi
    s = t * t
    sine = t * (1 - s * (1 / 6 - s * (1 / 120 - s * (1 / 5040 - s * (1 / 362880 - s * 2.5e-8)))))
    return sqrt(log(u) * -2.0) * sine
