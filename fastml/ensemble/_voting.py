"""Weighted votes and averages of different members."""

import functools
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import TransformerMixin, is_classifier
from sklearn.preprocessing import LabelEncoder
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from fastml._base import ClassifierMixin, RegressorMixin
from fastml._mapped import in_blocks
from fastml._sklearn import StrOptions, check_feature_names_in, fit_context
from fastml.ensemble import combine
from fastml.ensemble._members import make_target, member_codes, member_output
from fastml.ensemble._named import NamedEnsemble
from fastml.ensemble._out_of_fold import reader, stacked
from fastml_kernels.resample.votes import plurality


class WeightedEnsemble(NamedEnsemble):
    """Named members whose answers are averaged with `weights_`."""

    weights_: NDArray[np.float64]

    def _average(self, X: Any, method: str) -> NDArray[np.float64]:
        """Return sum_m w_m f_m(X), without asking the members of weight zero."""
        members, classes = self._fitted_members(), vars(self).get("classes_")
        pairs = zip(members, self.weights_, strict=True)
        terms = (w * member_output(member, X, method, classes) for member, w in pairs if w)
        return functools.reduce(np.ndarray.__iadd__, terms)

    def _require_probabilities(self) -> None:
        for name, member in self._checked_members().items():
            if not hasattr(member, "predict_proba"):
                raise ValueError(f"The estimator {name!r} has no predict_proba to average.")


class _Voting(TransformerMixin, WeightedEnsemble):
    weights: Any

    @fit_context(prefer_skip_nested_validation=False)
    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        **fit_params: Any,
    ) -> Self:
        """Fit the members and, if `weights` names a rule, learn them out of fold.

        `groups` goes to `cv`; `fit_params` reach the members by metadata routing.
        """
        X, n_rows = self._fit_input(X)
        target = make_target(y, n_rows, is_classifier(self))
        soft, learnt = getattr(self, "voting", None) == "soft", isinstance(self.weights, str)
        self._checked_members()
        if soft:
            self._require_probabilities()
        if not learnt:
            weights = self._member_weights(self.weights, "weights", signed=target.classes is None)
        fitted, held = self._fit_members(
            X,
            target,
            functools.partial(reader, classes=target.classes, soft=soft),
            cross=learnt,
            sample_weight=sample_weight,
            groups=groups,
            params=fit_params,
        )
        if learnt:
            rule: Any = {
                "accuracy": combine.accuracy_weights,
                "inverse_variance": combine.inverse_variance_weights,
                # A negative weight could make a probability negative.
                "covariance": functools.partial(
                    combine.covariance_weights, nonnegative=target.classes is not None
                ),
            }[self.weights]
            predictions = stacked(held.answers, target.classes)
            weights = rule(predictions, held.y, sample_weight=held.weights, classes=target.classes)
        # Votes are counted with the weights as given, in which whole numbers tie exactly.
        self._votes, self.weights_ = weights, weights / weights.sum()
        if target.classes is not None:
            self.classes_, self.le_ = target.classes, LabelEncoder().fit(target.classes)
        return self._keep(fitted)

    def get_feature_names_out(self, input_features: Any = None) -> NDArray:
        """Return the names of the columns of `transform`."""
        self._fitted_members()
        check_feature_names_in(self, input_features, generate_names=False)
        prefix, suffixes = type(self).__name__.lower(), self._column_suffixes()
        return np.array([f"{prefix}_{n}{s}" for n in self._kept() for s in suffixes], dtype=object)

    def _column_suffixes(self) -> list[str]:
        return [""]


class VotingClassifier(ClassifierMixin, _Voting):
    """A weighted vote of classifiers.

    Parameters
    ----------
    estimators : list of (name, classifier or "drop")
    voting : {"hard", "soft"}
        Count the predicted labels, or average the probabilities. Ties go to the first class.
    weights : None, array of shape (n_members,), "accuracy", "inverse_variance" or "covariance"
        Equal, given, or learnt out of fold: in proportion to accuracy, to the inverse of the
        Brier score, or the non-negative weights whose average has the least Brier score.
    cv : int, splitter, iterable of splits or "prefit"
        The folds for learnt weights. "prefit" uses the members as they are, and learns on all
        rows, which should then be new to them.
    n_jobs : int, optional
        Cores; None for all.
    flatten_transform : bool
        Whether a soft `transform` gives (n_rows, n_members * n_classes) or
        (n_members, n_rows, n_classes).
    verbose : bool
        Show a progress bar.

    Attributes
    ----------
    estimators_, named_estimators_ : the fitted members, which predict the user's labels
    weights_ : array of shape (n_members,), with sum one
    classes_, le_ : the sorted labels, and a `LabelEncoder` of them
    """

    _parameter_constraints: dict = {
        **NamedEnsemble._parameter_constraints,
        "voting": [StrOptions({"hard", "soft"})],
        "weights": [None, "array-like", StrOptions({"accuracy", "inverse_variance", "covariance"})],
        "flatten_transform": ["boolean"],
    }

    def __init__(
        self,
        estimators: list[tuple[str, Any]],
        *,
        voting: str = "hard",
        weights: Any = None,
        cv: Any = 5,
        n_jobs: int | None = None,
        flatten_transform: bool = True,
        verbose: bool = False,
    ) -> None:
        self.estimators = estimators
        self.voting = voting
        self.weights = weights
        self.cv = cv
        self.n_jobs = n_jobs
        self.flatten_transform = flatten_transform
        self.verbose = verbose

    @in_blocks
    def predict(self, X: Any) -> NDArray:
        """Return the label of most weight, or of the highest mean probability."""
        if self.voting == "soft":
            best = self._average(X, "predict_proba").argmax(axis=1)
        else:
            best = plurality(self._codes(X), self._votes, len(self.classes_), self.n_jobs)
        return self.classes_[best]

    @available_if(lambda self: self.voting == "soft")
    @in_blocks
    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Return the weighted mean of the members' probabilities, (n_rows, n_classes)."""
        return self._average(X, "predict_proba")

    def transform(self, X: Any) -> NDArray:
        """Return each member's probabilities or, for a hard vote, its place in `classes_`."""
        if self.voting == "hard":
            return self._codes(X)
        each = [member_output(m, X, "predict_proba", self.classes_) for m in self._fitted_members()]
        return np.hstack(each) if self.flatten_transform else np.stack(each)

    def _codes(self, X: Any) -> NDArray:
        return np.column_stack([member_codes(m, X, self.classes_) for m in self._fitted_members()])

    def _column_suffixes(self) -> list[str]:
        if self.voting == "hard":
            return [""]
        if not self.flatten_transform:
            raise ValueError("With flatten_transform=False, a soft vote has no columns to name.")
        return [str(place) for place in range(len(self.classes_))]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []
        return tags


class VotingRegressor(RegressorMixin, _Voting):
    """A weighted average of regressors.

    Parameters
    ----------
    estimators : list of (name, regressor or "drop")
    weights : None, array of shape (n_members,), "inverse_variance" or "covariance"
        Equal, given, or learnt out of fold: in proportion to the inverse of the squared error, or
        to inverse(C) 1 for the errors' covariance C, which can give negative weights.
    cv : int, splitter, iterable of splits or "prefit"
        The folds for learnt weights. "prefit" uses the members as they are, and learns on all
        rows, which should then be new to them.
    n_jobs : int, optional
        Cores; None for all.
    verbose : bool
        Show a progress bar.

    Attributes
    ----------
    estimators_, named_estimators_ : the fitted members
    weights_ : array of shape (n_members,), with sum one
    """

    _parameter_constraints: dict = {
        **NamedEnsemble._parameter_constraints,
        "weights": [None, "array-like", StrOptions({"inverse_variance", "covariance"})],
    }

    def __init__(
        self,
        estimators: list[tuple[str, Any]],
        *,
        weights: Any = None,
        cv: Any = 5,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.estimators = estimators
        self.weights = weights
        self.cv = cv
        self.n_jobs = n_jobs
        self.verbose = verbose

    @in_blocks
    def predict(self, X: Any) -> NDArray[np.float64]:
        """Return the weighted mean of the members' predictions."""
        return self._average(X, "predict")[:, 0]

    def transform(self, X: Any) -> NDArray[np.float64]:
        """Return each member's prediction, (n_rows, n_members)."""
        return np.hstack([member_output(m, X, "predict", None) for m in self._fitted_members()])
