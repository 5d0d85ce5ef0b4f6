"""Tables with categories, in each container."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import BaseEstimator

from fastml.tree._table import fit_table, predict_table

TRAIN = {"x": [1.5, None, 3.0, 4.0], "city": ["Oslo", "Bern", None, "Oslo"]}
LATER = {"x": [0.0, 1.0, 2.0], "city": ["Rome", "Oslo", None]}


class Reader(BaseEstimator):
    def __init__(self, categorical_features="from_dtype"):
        self.categorical_features = categorical_features

    def fit(self, X):
        return fit_table(self, X)


def rows(columns):
    return [list(row) for row in zip(*columns.values(), strict=True)]


@pytest.mark.parametrize(
    ("container", "chosen"),
    [
        (pd.DataFrame, "from_dtype"),
        (lambda c: pd.DataFrame(c).astype({"city": "category", "x": "Float64"}), "from_dtype"),
        (lambda c: pd.DataFrame(c).astype({"city": "string"}), ["city"]),
        (lambda c: pd.DataFrame(c, dtype=object), "from_dtype"),
        (lambda c: pd.DataFrame(c).astype({"city": "string"}).to_numpy(), [1]),
        (pl.DataFrame, "from_dtype"),
        (lambda c: pl.DataFrame(c).cast({"city": pl.Categorical}), "from_dtype"),
        (rows, [False, True]),
    ],
)
def test_levels_are_sorted_and_unseen_ones_are_missing(container, chosen):
    reader, nan = Reader(chosen), np.nan
    matrix = reader.fit(container(TRAIN))
    np.testing.assert_array_equal(matrix, [[1.5, 1], [nan, 0], [3, nan], [4, 1]])
    assert reader.categories_[1].tolist() == ["Bern", "Oslo"]
    later = predict_table(reader, container(LATER), "categories_")
    np.testing.assert_array_equal(later, [[0, nan], [1, 1], [2, nan]])


def test_any_numbers_serve_as_levels():
    reader = Reader([0])
    matrix = reader.fit(np.array([[1e9], [-2.5], [np.nan], [1e9]]))
    np.testing.assert_array_equal(matrix[:, 0], [1, 0, np.nan, 1])
    later = predict_table(reader, [[10**9], [7]], "categories_")
    np.testing.assert_array_equal(later[:, 0], [1, np.nan])


@pytest.mark.parametrize("chosen", [[2], [-1], ["town"], [True], [0.5]])
def test_unknown_columns_are_refused(chosen):
    with pytest.raises(ValueError, match="categorical_features must"):
        Reader(chosen).fit(pd.DataFrame(TRAIN))


def test_text_outside_categorical_columns_is_named():
    with pytest.raises(ValueError, match="Oslo"):
        Reader(None).fit(pd.DataFrame(TRAIN))
