"""Counter-based random streams.

A draw is a hash of a key and a counter, so any thread can make any draw, in any order, with no
state to share. Give each tree or resample its own key with `stream_key`. The hash is the
SplitMix64 generator of Steele, Lea and Flood.
"""

import math
from typing import Any

import numpy as np

from fastml_kernels.runtime.compile import inline, kernel
from fastml_kernels.runtime.vector import convert, multiply_high

_U = np.uint64
_STEP = _U(0x9E3779B97F4A7C15)
_STREAM_STEP = _U(0xD1B54A32D192ED03)


@inline
def _scramble(z: Any) -> Any:
    z = (z ^ (z >> _U(30))) * _U(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> _U(27))) * _U(0x94D049BB133111EB)
    return z ^ (z >> _U(31))


@kernel
def stream_key(seed: int, stream: int) -> int:
    """Return the key of one of a seed's streams, as an int64; a key can be a seed in its turn."""
    return int(
        np.int64(_scramble(_scramble(_U(seed) + _STEP) + (_U(stream) + _U(1)) * _STREAM_STEP))
    )


@inline
def random_bits(key: int, counter: Any) -> Any:
    """Return 64 random bits, as uint64; a vector of counters gives a vector of draws."""
    return _scramble(convert(counter, np.uint64) * _STEP + _U(key))


@inline
def random_below(key: int, counter: int, bound: int) -> Any:
    """Return an int64 in [0, bound), uniform to within bound / 2**64."""
    return np.int64(multiply_high(random_bits(key, counter), _U(bound)))


@inline
def random_uniform(key: int, counter: Any) -> Any:
    """Return a float64 in [0, 1), or a vector of them."""
    return convert(convert(random_bits(key, counter) >> _U(11), np.int64), np.float64) * 2.0**-53


@inline
def random_normal(key: int, counter: int) -> float:
    """Return a standard normal draw, by the Box-Muller transform."""
    radius = math.sqrt(-2.0 * math.log(1.0 - random_uniform(key, counter)))
    return radius * math.cos(2.0 * math.pi * random_uniform(~key, counter))
