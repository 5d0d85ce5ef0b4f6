"""What the ensembles of many copies of one estimator share."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse as sp
from sklearn.base import BaseEstimator, MetaEstimatorMixin, is_classifier, is_regressor
from sklearn.utils import Tags, check_array, get_tags
from sklearn.utils.validation import check_is_fitted

from fastml._sklearn import HasMethods, Interval, count_rows
from fastml._validation import as_matrix, check_columns
from fastml.ensemble._committee import Committee, MemberList


def as_table(X: Any) -> Any:
    """Return a frame as it is, a sparse matrix as CSR, and all else as an array of any dtype."""
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "fiub":
        return X
    if sp.issparse(X):
        return as_matrix(X, sparse=True, check_finite=False)
    if hasattr(X, "columns") and all(X.shape):
        return X
    table = check_array(X, dtype=None, allow_nd=True, ensure_all_finite=False, input_name="X")
    # NumPy turns the numbers of a list that also holds text into text.
    return np.array(X, object) if isinstance(X, list) and table.dtype.kind in "US" else table


def member_seeds(seed: int, count: int) -> NDArray[np.int64]:
    """Return a `random_state` for each member; a longer list starts with the shorter one."""
    return np.random.default_rng(seed % 2**64).integers(2**30, size=count)


class CopiesEnsemble(MetaEstimatorMixin, BaseEstimator):
    """An ensemble of `n_estimators` copies of `estimator`, which check X in their own way."""

    _parameter_constraints: dict = {
        "estimator": [HasMethods(["fit", "predict"]), None],
        "n_estimators": [Interval(numbers.Integral, 1, None, closed="left")],
        "n_jobs": [None, numbers.Integral],
        "random_state": ["random_state"],
        "verbose": ["verbose"],
    }
    estimator: Any
    n_estimators: int
    n_jobs: int | None
    random_state: Any
    verbose: int
    _committees: list[Committee]

    @property
    def estimators_(self) -> Sequence[Any]:
        """The fitted members."""
        return MemberList(self._fitted())

    def __len__(self) -> int:
        return len(self.estimators_)

    def __getitem__(self, index: Any) -> Any:
        return self.estimators_[index]

    def __bool__(self) -> bool:
        return True  # also before the fit, when there is no length

    def _default_member(self) -> Any:
        raise NotImplementedError

    def _member(self) -> Any:
        return self._default_member() if self.estimator is None else self.estimator

    def _checked_member(self) -> Any:
        member, classifies = self._member(), is_classifier(self)
        is_other_kind = is_regressor if classifies else is_classifier
        if hasattr(member, "__sklearn_tags__") and is_other_kind(member):
            kind = "classifier" if classifies else "regressor"
            raise ValueError(f"The estimator {type(member).__name__} should be a {kind}.")
        return member

    def _fitted(self) -> list[Committee]:
        if "_committees" not in vars(self):
            check_is_fitted(self)
        return self._committees

    def _fit_input(self, X: Any, *, reset: bool = True) -> tuple[Any, int]:
        X = as_table(X)
        check_columns(self, X, reset=reset)
        return X, count_rows(X)

    def _predict_input(self, X: Any) -> Any:
        self._fitted()
        X = as_table(X)
        check_columns(self, X, reset=False)
        return X

    def __sklearn_is_fitted__(self) -> bool:
        return "_committees" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if hasattr(self._member(), "__sklearn_tags__"):
            own, member = tags.input_tags, get_tags(self._member()).input_tags
            own.sparse, own.allow_nan = member.sparse, member.allow_nan
            own.pairwise, own.positive_only = member.pairwise, member.positive_only
        return tags
