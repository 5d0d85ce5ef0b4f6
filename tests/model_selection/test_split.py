import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from fastml.model_selection import train_validation_test_split as split


@pytest.mark.parametrize("seed", range(5))
def test_parts_are_disjoint_and_keep_the_class_shares(seed):
    members = np.array([700, 203, 94, 2, 1])
    y = np.repeat(np.arange(5), members)
    *rows, y_train, y_validation, y_test = split(np.arange(1000), y, random_state=seed)
    assert [len(part) for part in rows] == [600, 200, 200]
    assert_array_equal(np.sort(np.concatenate(rows)), np.arange(1000))
    for part, labels, share in zip(
        rows, (y_train, y_validation, y_test), (0.6, 0.2, 0.2), strict=True
    ):
        assert_array_equal(y[part], labels)
        assert_allclose(np.bincount(labels, minlength=5), members * share, atol=1)
    assert set(y_train) == set(y) and (np.diff(y_train) < 0).any()


def test_a_continuous_target_is_stratified_by_decile():
    for y in np.exp(np.arange(500) / 50), np.arange(500) ** 2:
        rows = split(np.arange(500), y, random_state=0)[2]
        assert_array_equal(np.bincount(rows // 50), 10)


def test_seeds_counts_and_order():
    rows, y = np.arange(50), np.arange(50) % 2
    assert_array_equal(split(rows, y, random_state=1)[0], split(rows, y, random_state=1)[0])
    assert set(split(rows, y, random_state=1)[0]) != set(split(rows, y, random_state=2)[0])
    parts = split(rows, y, validation_size=5, test_size=0.3, shuffle=False)[:3]
    assert [(part[0], len(part)) for part in parts] == [(0, 30), (30, 5), (35, 15)]
    assert (split(rows, stratify=y, random_state=0)[1] % 2).sum() == 5


def test_containers_keep_their_types():
    X, y = np.arange(40.0).reshape(20, 2), ["a", "b"] * 10
    tables = pd.DataFrame(X), pd.Series(y), pl.DataFrame(X), y, scipy.sparse.csr_array(X)
    parts = split(*tables, random_state=0)
    assert [type(part) for part in parts[::3]] == [type(table) for table in tables]
    assert_array_equal(parts[0], parts[-3].toarray())


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([0, 1], {}, "inconsistent numbers"),
        ([0, 1] * 3, {"test_size": 0.5, "validation_size": 0.5}, "none to train"),
        (list("abcdef"), {}, "each of the 6 classes"),
        ([0, 1] * 3, {"stratify": [0, 1] * 3, "shuffle": False}, "shuffle=True"),
        ([0, 1] * 3, {"test_size": 1.5}, "test_size"),
    ],
)
def test_bad_input_is_named(y, options, message):
    with pytest.raises(ValueError, match=message):
        split(np.arange(6), y, **options)
