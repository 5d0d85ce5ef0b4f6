"""AdaBoost's rounds: SAMME (Zhu, Zou, Rosset and Hastie) and AdaBoost.R2 (Drucker)."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime import frozen, kernel

LIGHTEST = 2.0**-52  # share of a row, so that no row is lost for good
_ROUNDING = 1e-12
_MOST_MISSES = 10  # resamples in a row whose classifiers are of no use
_LOSSES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "linear": np.asarray,
    "square": np.square,
    "exponential": lambda share: -np.expm1(-share),
}


class Boosting(NamedTuple):
    """A plan of rounds."""

    seeds: np.ndarray  # (n_rounds,)
    weights: np.ndarray  # (n_rows,); rows of weight zero are absent
    learning_rate: float = 1.0
    loss: str | None = None  # "linear", "square" or "exponential" for R2; None for SAMME
    resamples: bool = False  # whether a member gets rows drawn by weight, or the weights


class Rounds(NamedTuple):
    """Each round's say and weighted error. Rounds that were not kept have 0 and 1."""

    says: np.ndarray
    errors: np.ndarray


def starting_shares(weights: np.ndarray) -> np.ndarray:
    """Return the weights with a sum of one."""
    if not (weights.min() >= 0 and 0 < weights.max() < np.inf):
        raise ValueError("weights must be finite, not negative and not all zero.")
    shares = weights / weights.max()
    shares = np.maximum(shares / shares.sum(), LIGHTEST * (weights > 0))
    return shares / shares.sum()


@kernel(reassociate=True)
def samme_update(shares: Any, wrong: Any, n_classes: int, rate: float) -> tuple[float, float]:
    """Return a member's say and error e, and move the shares towards the rows that it got wrong.

    The say is rate * log((1 - e) / e * (n_classes - 1)); 1 if e is zero, and 0 if e is no better
    than chance.
    """
    missed = hit = 0.0
    for i in range(np.uint64(min(len(shares), len(wrong)))):
        share = shares[i]
        missed += share if wrong[i] else 0.0
        hit += 0.0 if wrong[i] else share
    if missed == 0.0:
        return 1.0, 0.0
    error, odds = missed / (missed + hit), hit / missed * (n_classes - 1)
    if odds <= 1.0 + _ROUNDING:
        return 0.0, error
    say = rate * math.log(odds)
    fade = math.exp(-say)
    raised = 1.0 / (missed + fade * hit)
    added = 0.0
    for i in range(np.uint64(min(len(shares), len(wrong)))):
        share = shares[i] * (raised if wrong[i] else fade * raised)
        shares[i] = max(share, LIGHTEST) if shares[i] > 0.0 else 0.0
        added += shares[i] - share
    for i in range(len(shares) if added > LIGHTEST else 0):
        shares[np.uint64(i)] *= 1.0 - added
    return say, error


def r2_update(shares: np.ndarray, gaps: np.ndarray, loss: str, rate: float) -> tuple[float, float]:
    """Like `samme_update`, from absolute errors, which count as fractions of the largest.

    The say is rate * log((1 - e) / e) for the mean loss e, and 0 from e = 1/2 on.
    """
    present = shares > 0
    gaps = gaps if present.all() else np.where(present, gaps, 0.0)
    largest = gaps.max()
    if not largest < np.inf:
        raise ValueError("A member predicts NaN or infinity.")
    losses = _LOSSES[loss](gaps / (largest or 1.0))
    error = float(np.einsum("i,i", shares, losses))
    if not 0 < error < 0.5:
        return float(error == 0), error
    say = rate * math.log((1 - error) / error)
    shares *= np.exp(say * (losses - losses.max()))
    np.maximum(shares / shares.sum(), LIGHTEST, out=shares, where=present)
    return say, error


def no_better_than_chance(error: float, n_classes: int) -> ValueError:
    """Return the error for a first classifier that boosting cannot start from."""
    return ValueError(
        f"The first member is no better than chance: its weighted error is {error:.3g}, and random "
        f"guesses among {n_classes} classes reach {1 - 1 / n_classes:.3g}. Boost a stronger one."
    )


def boost(
    plan: Boosting, y: np.ndarray, fit_round: Callable[[np.ndarray, int], tuple[Any, np.ndarray]]
) -> tuple[list[Any], Rounds]:
    """Run rounds until the plan ends, or a member is perfect or of no use.

    `fit_round(shares, seed)` returns a member and its predictions of y: class numbers or values.
    A classifier on resampled rows may just have had an unlucky draw, so a few more are tried.
    A first regressor of mean loss 1/2 or more stays as the only member, since that loss is
    relative to its own largest error and does not show that it is poor.
    """
    if y.ndim != 1 or plan.weights.shape != y.shape:
        raise ValueError(f"Got weights of shape {plan.weights.shape} for y of shape {y.shape}.")
    shares, rate = starting_shares(plan.weights), float(plan.learning_rate)
    members: list[Any] = []
    n_classes = 0 if plan.loss else int(np.count_nonzero(np.bincount(y, shares)))
    rounds = Rounds(np.zeros(len(plan.seeds)), np.ones(len(plan.seeds)))
    misses = 0
    for seed in plan.seeds.tolist():
        member, predicted = fit_round(shares.copy(), seed)
        if plan.loss:
            say, error = r2_update(shares, np.abs(predicted - y), plan.loss, rate)
        else:
            say, error = samme_update(shares, frozen(predicted != y), n_classes, rate)
        if say or (plan.loss and not members):
            rounds.says[len(members)], rounds.errors[len(members)] = say or 1.0, error
            members.append(member)
        misses = 0 if say else misses + 1
        if error == 0 or misses == (_MOST_MISSES if plan.resamples and not plan.loss else 1):
            break
    if not members:
        raise no_better_than_chance(error, n_classes)
    return members, rounds
