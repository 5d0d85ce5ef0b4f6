"""Forests and bagging: each worker fits some of the members.

If a worker can hold all rows, it fits its share of the very members that one machine would.
Otherwise the rows are dealt at random into parts, so that no order of the partitions shows in the
model, and each part gets members of its own.
"""

import copy
import dataclasses
import math
import operator
from typing import Any

import dask
import numpy as np
from sklearn.base import clone, is_classifier
from threadpoolctl import threadpool_limits

from fastml._targets import class_target
from fastml._validation import draw_seed, row_weights
from fastml.distributed._held import HeldTable
from fastml.distributed._shard import Shard, join_shards
from fastml.distributed._table import Table
from fastml.ensemble import BaggingClassifier
from fastml.ensemble._committee import Question
from fastml.ensemble._forest_base import BaseForest
from fastml.ensemble._forest_join import join_fitted
from fastml.ensemble._members import make_target
from fastml.ensemble._paths.trees import TreeCommittee
from fastml.tree._growth import read_data
from fastml_kernels.tree.forest import join_forests

_ROOM = 6  # the memory that a fit needs, in sizes of its rows


def _shares(n_members: int, weights: list[int]) -> list[slice]:
    ends = (np.cumsum([0, *weights]) * n_members // sum(weights)).tolist()
    return list(map(slice, ends, ends[1:]))


def _fit_share(estimator: Any, share: slice, n_threads: int, *shards: Shard) -> Any:
    rows, part = join_shards(*shards), clone(estimator).set_params(oob_score=False)
    with threadpool_limits(n_threads, "openmp"):  # Dask starts its workers with a limit of one
        if isinstance(part, BaseForest):
            return part._fit_share(rows.X, rows.y, rows.weights, share)
        part._share = share
        part.fit(rows.X, rows.y, rows.weights)
    del part._share
    return part


def _join(*parts: Any) -> Any:
    if isinstance(parts[0], BaseForest):
        return join_fitted(parts)
    whole = copy.copy(parts[0])
    whole._committees = [group for part in parts for group in part._committees]
    return whole


def _join_shares(*parts: Any) -> Any:
    """Join shares of one set of bags into the single committee that one machine would hold."""
    whole = _join(*parts)
    if isinstance(whole, BaseForest):
        return whole
    first, *_ = groups = whole._committees
    names = ["numbers", "seeds"] + ["features"] * (first.bags.features is not None)
    joined = {name: np.concatenate([getattr(g.bags, name) for g in groups]) for name in names}
    fields = {"bags": first.bags._replace(**joined)}
    if isinstance(first.members, list):
        fields["members"] = [member for group in groups for member in group.members]
    elif isinstance(first, TreeCommittee):
        fields |= {"members": join_forests([g.members for g in groups]), "seeds": joined["seeds"]}
    whole._committees = [dataclasses.replace(first, **fields)]
    return whole


def _score_out_of_bag(oob_score: Any, whole: Any, *shards: Shard) -> Any:
    rows, whole = join_shards(*shards), copy.copy(whole).set_params(oob_score=oob_score)
    if isinstance(whole, BaseForest):
        whole._score_out_of_bag(*read_data(whole, rows.X, rows.y)[:2])
        return whole
    X, question = whole._predict_input(rows.X), Question(whole._method(), out_of_bag=True)
    tally = whole._committees[0].tally(X, question, whole.n_jobs)
    target = make_target(rows.y, rows.n_rows, is_classifier(whole), multi_output=True)
    weights = row_weights(rows.weights, rows.n_rows)
    whole._score_out_of_bag(tally, target, weights)
    return whole


def _fit_on_copies(estimator: Any, held: HeldTable, threads: dict[str, int]) -> Any:
    client, shards = held.client, list(held.futures.values())
    shares = _shares(estimator.n_estimators, list(threads.values()))
    placed: dict = {"allow_other_workers": True, "pure": False}
    parts = [
        client.submit(_fit_share, estimator, share, count, *shards, workers=[address], **placed)
        for share, (address, count) in zip(shares, threads.items(), strict=True)
        if share.stop > share.start
    ]
    if not estimator.oob_score:
        return _join_shares(*client.gather(parts))
    whole = client.submit(_join_shares, *parts)
    return client.submit(_score_out_of_bag, estimator.oob_score, whole, *shards).result()


def _one_of_each_class(*shards: Shard) -> Shard:
    rows = join_shards(*shards)
    return rows.take(np.unique(class_target(rows.y, rows.n_rows)[1], return_index=True)[1])


def _deal(shard: Shard, seed: tuple[int, int], n_parts: int, n_used: int) -> list[Shard]:
    rng = np.random.default_rng(seed)
    order, first = rng.permutation(shard.n_rows), rng.integers(n_parts)
    return [shard.take(order[(first + part) % n_parts :: n_parts]) for part in range(n_used)]


def _fit_part(estimator: Any, examples: Shard | None, *pieces: Shard) -> Any:
    rows = join_shards(*pieces)
    if not rows.mass:
        raise ValueError("A part has no row of positive weight: lower n_parts.")
    if examples and _one_of_each_class(rows).n_rows < examples.n_rows:
        # Rows of weight zero tell the part of the classes that it lacks.
        weights = np.ones(rows.n_rows) if rows.weights is None else rows.weights
        absent = Shard(examples.X, examples.y, np.zeros(examples.n_rows))
        rows = join_shards(Shard(rows.X, rows.y, weights), absent)
    return clone(estimator).fit(rows.X, rows.y, rows.weights)


def _fit_on_parts(estimator: Any, held: HeldTable, n_parts: int) -> Any:
    if estimator.oob_score or getattr(estimator, "sampling", None) == "blocks":
        raise ValueError(
            f'oob_score and sampling="blocks" need all rows on each worker, not {n_parts} parts.'
        )
    seed, n_used = estimator.random_state, min(n_parts, estimator.n_estimators)
    examples = None
    if isinstance(estimator, BaggingClassifier):
        examples = _one_of_each_class(*held.each(_one_of_each_class, held.sizes).values())
    examples = dask.delayed(examples, traverse=False)
    hands = [dask.delayed(_deal)(s, (seed, i), n_parts, n_used) for i, s in held.futures.items()]
    seeds, parts = np.random.default_rng(seed).integers(2**31, size=n_used).tolist(), []
    for part, share in enumerate(_shares(estimator.n_estimators, [1] * n_used)):
        sizes = {"n_estimators": share.stop - share.start, "random_state": seeds[part]}
        pieces = (dask.delayed(operator.getitem)(hand, part) for hand in hands)
        own = dask.delayed(clone(estimator).set_params(**sizes), traverse=False)
        parts.append(dask.delayed(_fit_part)(own, examples, *pieces))
    return _join(*held.client.compute(parts, sync=True, optimize_graph=False))


def _count_parts(n_bytes: int, workers: dict[str, Any]) -> int:
    """Return one if every worker has room for all rows, or else enough parts for each thread."""
    limits = [(own["memory_limit"] or math.inf, own["nthreads"]) for own in workers.values()]
    if all(_ROOM * n_bytes <= limit for limit, _ in limits):
        return 1
    n_threads, room = sum(count for _, count in limits), min(a / b for a, b in limits)
    return n_threads * math.ceil(_ROOM * n_bytes / room / n_threads)


def fit_ensemble(estimator: Any, table: Table, n_parts: int | None = None) -> Any:
    """`n_parts` of None takes the fewest that the workers' memory allows."""
    if isinstance(estimator, BaseForest) and estimator.oob_score and not estimator.bootstrap:
        raise ValueError("oob_score needs bootstrap=True.")
    held = HeldTable(table)
    estimator.set_params(random_state=draw_seed(estimator.random_state) % 2**32)
    workers = held.client.scheduler_info(n_workers=-1)["workers"]
    n_parts = n_parts or _count_parts(sum(size.n_bytes for size in held.sizes.values()), workers)
    if n_parts > 1:
        return _fit_on_parts(estimator, held, n_parts)
    return _fit_on_copies(estimator, held, {at: own["nthreads"] for at, own in workers.items()})
