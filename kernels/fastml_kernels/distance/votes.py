"""Neighbours' votes for a class."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastml_kernels.runtime import frozen, parallel, threads

_U = np.uint64
_ROWS_PER_TASK = 1024
_PADDING = 16  # keeps the workers' tallies in different cache lines
_EQUAL = frozen(np.empty((0, 0)))
_NO_SHARES, _NO_WINNERS = np.empty((0, 0)), np.empty((0, 0), np.int32)


@parallel
def _tally(task: int, worker: int, ballots: Any, tallies: Any, winners: Any, shares: Any) -> None:
    indices, codes, weights = ballots
    tally, (m, k) = tallies[worker], indices.shape
    skipped = k - winners.shape[1]
    for q in range(_U(task * _ROWS_PER_TASK), _U(min(m, (task + 1) * _ROWS_PER_TASK))):
        winner, most, cast = 0, 0.0, 0.0
        for place in range(k):
            index = _U(indices[q, _U(place)])
            if index >= _U(len(codes)) or _U(codes[index]) >= _U(len(tally) - _PADDING):
                raise ValueError("A neighbour's index or class is out of range.")
            code, weight = codes[index], weights[q, _U(place)] if len(weights) else 1.0
            votes, cast = tally[_U(code)] + weight, cast + weight
            tally[_U(code)] = votes
            leads = (votes > most) | ((votes == most) & (code < winner))
            winner, most = code if leads else winner, max(most, votes)
            if place >= skipped:
                winners[q, _U(place - skipped)] = winner
        for place in range(_U(k)):
            slot = _U(codes[_U(indices[q, place])])
            if len(shares) and tally[slot]:
                shares[q, slot] = tally[slot] / cast
            tally[slot] = 0


def _vote(ballots: tuple[Any, ...], n_classes: int, outputs: Any, n_jobs: int | None) -> None:
    indices, codes, weights = ballots
    indices, codes = frozen(indices, np.int64), frozen(codes, np.int32)
    weights = _EQUAL if weights is None else frozen(weights, np.float64)
    if indices.ndim != 2 or codes.ndim != 1 or (len(weights) and weights.shape != indices.shape):
        raise ValueError("indices and weights must share one 2-D shape, and codes must be 1-D.")
    with threads(n_jobs, 8 * indices.size) as team:
        tallies = np.zeros((team.size, max(0, n_classes) + _PADDING))
        n_tasks = -(-len(indices) // _ROWS_PER_TASK)
        _tally(team, n_tasks, (indices, codes, weights), tallies, *outputs)


def vote_winners(
    indices: np.ndarray,
    codes: ArrayLike,
    n_classes: int,
    weights: ArrayLike | None = None,
    *,
    running: bool = False,
    n_jobs: int | None = None,
) -> np.ndarray:
    """Return each query's class by the votes of codes[indices]; a tie goes to the lower code.

    `indices` and the non-negative `weights` are (m, k). The result is (m,) or, if `running`,
    (m, k), with the winner among the first j + 1 neighbours in column j.
    """
    winners = np.empty((len(indices), indices.shape[-1] if running else 1), np.int32)
    _vote((indices, codes, weights), n_classes, (winners, _NO_SHARES), n_jobs)
    return winners if running else winners[:, 0]


def vote_shares(
    indices: np.ndarray,
    codes: ArrayLike,
    n_classes: int,
    weights: ArrayLike | None = None,
    *,
    n_jobs: int | None = None,
) -> np.ndarray:
    """Return each class's share of each query's votes, (m, n_classes)."""
    shares = np.zeros((len(indices), n_classes))
    _vote((indices, codes, weights), n_classes, (_NO_WINNERS, shares), n_jobs)
    return shares
