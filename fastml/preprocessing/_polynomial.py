"""Products of features."""

import itertools
from collections import Counter
from numbers import Integral
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from fastml._sklearn import Interval, StrOptions, check_feature_names_in, fit_context
from fastml._tables import check_values, like_sparse, stored_input
from fastml.preprocessing._memory import OutputTooLargeError, require_room
from fastml_kernels.stats.blocks import float_dtype
from fastml_kernels.stats.expansions import (
    Monomials,
    count_stored,
    dense_monomials,
    sparse_monomials,
)

_REMEDY = "Lower the degree, use fewer features, or transform fewer rows at a time."


class PolynomialFeatures(TransformerMixin, BaseEstimator):
    """Make every product of features up to a degree: [a, b] gives [1, a, b, a^2, a b, b^2].

    Sparse input gives sparse output. An output larger than the memory is refused at once.

    Parameters
    ----------
    degree : int or (lowest, highest)
    interaction_only : bool
        Whether to leave out the products in which a feature occurs twice.
    include_bias : bool
        Whether the first column is the constant one.
    order : "C" or "F"
        The layout of dense output.
    n_jobs : int or None
        Threads; None for all.

    Attributes
    ----------
    n_output_features_ : int
    powers_ : (n_output_features_, n_features_in_)
        The exponent of each feature in each output column.
    """

    _parameter_constraints = {
        "degree": [Interval(Integral, 0, None, closed="left"), "array-like"],
        "interaction_only": ["boolean"],
        "include_bias": ["boolean"],
        "order": [StrOptions({"C", "F"})],
        "n_jobs": [Integral, None],
    }

    def __init__(
        self,
        degree: Any = 2,
        *,
        interaction_only: bool = False,
        include_bias: bool = True,
        order: str = "C",
        n_jobs: int | None = None,
    ) -> None:
        self.degree = degree
        self.interaction_only = interaction_only
        self.include_bias = include_bias
        self.order = order
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any = None) -> Self:
        """Count the output columns for X, (n_samples, n_features)."""
        degrees = (0, self.degree) if isinstance(self.degree, Integral) else tuple(self.degree)
        whole = len(degrees) == 2 and all(isinstance(degree, Integral) for degree in degrees)
        if not (whole and 0 <= degrees[0] <= degrees[1]):
            raise ValueError(
                "degree must be a whole number, or two with 0 <= lowest <= highest; "
                f"got {self.degree}."
            )
        if degrees[1] == 0 and not self.include_bias:
            raise ValueError("A degree of zero with include_bias=False leaves no output column.")
        X = stored_input(self, X, sparse=True)
        check_values(X, n_jobs=self.n_jobs)
        flags = bool(self.interaction_only), bool(self.include_bias)
        terms = Monomials(max(1, int(degrees[0])), int(degrees[1]), *flags)
        needed = terms.with_lower().count(X.shape[1])
        if needed > np.iinfo(np.int64).max:
            raise OutputTooLargeError(
                f"The output would have about 2**{needed.bit_length()} columns, too many to "
                "index. Lower the degree or use fewer features."
            )
        self._terms, self.n_output_features_ = terms, terms.count(X.shape[1])
        return self

    def transform(self, X: Any) -> Any:
        """Return the products, (n_samples, n_output_features_)."""
        table = stored_input(self, X, "n_output_features_", sparse=True)
        check_values(table, n_jobs=self.n_jobs)
        shape, size = (table.shape[0], self.n_output_features_), float_dtype(table)().itemsize
        if scipy.sparse.issparse(table):
            require_room(*shape, count_stored(table, self._terms) * (size + 4), _REMEDY)
            return like_sparse(sparse_monomials(table, self._terms, self.n_jobs), X)
        scratch = self._terms.with_lower().count(table.shape[1])
        require_room(*shape, (shape[0] * shape[1] + scratch) * size, _REMEDY)
        return dense_monomials(table, self._terms, self.order == "F", self.n_jobs)

    @property
    def powers_(self) -> np.ndarray:
        check_is_fitted(self)
        shape = self.n_output_features_, self.n_features_in_
        require_room(*shape, 16 * shape[0] * shape[1], "Use get_feature_names_out.")
        return self._terms.powers(self.n_features_in_)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return a name for each output column, such as "x0^2 x1"."""
        check_is_fitted(self)
        inputs, terms = check_feature_names_in(self, input_features), self._terms
        require_room(1, self.n_output_features_, 64 * self.n_output_features_, _REMEDY)
        choose = (
            itertools.combinations if terms.distinct else itertools.combinations_with_replacement
        )
        names = [
            " ".join(
                f"{inputs[j]}^{k}" if k > 1 else inputs[j] for j, k in Counter(factors).items()
            )
            for degree in range(terms.lowest, terms.highest + 1)
            for factors in choose(range(len(inputs)), degree)
        ]
        return np.array(["1"] * terms.bias + names, object)
