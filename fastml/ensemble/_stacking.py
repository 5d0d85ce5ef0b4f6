"""Stacking: a final estimator learns from the members' out-of-fold predictions."""

import functools
from collections.abc import Callable
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse as sp
from sklearn.base import TransformerMixin, is_classifier, is_regressor
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import is_multilabel

from fastml._base import ClassifierMixin, RegressorMixin
from fastml._mapped import in_blocks
from fastml._sklearn import HasMethods, StrOptions, VisualBlock, check_feature_names_in, fit_context
from fastml._targets import label_array
from fastml.ensemble._blending import Blend
from fastml.ensemble._members import (
    Target,
    fit_member,
    fresh_copy,
    is_numeric,
    make_target,
    member_codes,
    member_output,
    select,
)
from fastml.ensemble._named import NamedEnsemble
from fastml.linear_model import LogisticRegression, RidgeCV

_METHODS = "predict_proba", "decision_function", "predict"


def _features(member: Any, X: Any, method: str, classes: Any) -> NDArray:
    """Return a member's columns for the final estimator, (n_rows, width)."""
    if isinstance(classes, list):  # multilabel
        answer = getattr(member, method)(X)
        return _positive_shares(answer, member) if isinstance(answer, list) else np.asarray(answer)
    if classes is not None and method == "predict":
        if is_classifier(member):
            return member_codes(member, X, classes)[:, None].astype(np.float64)
        classes = None
    answer = member_output(member, X, method, classes)
    # Of two probabilities, one says it all.
    return answer[:, 1:] if method == "predict_proba" and answer.shape[1] == 2 else answer


def _positive_shares(answers: list[NDArray], member: Any) -> NDArray:
    """Return the probability of each label being set, from one table for each label."""
    pairs = zip(answers, member.classes_, strict=True)
    return np.column_stack([table[:, np.asarray(seen) == 1].sum(axis=1) for table, seen in pairs])


def _final_has(method: str) -> Callable[[Any], bool]:
    return lambda self: hasattr(vars(self).get("final_estimator_", self._final()), method)


class _Stacking(TransformerMixin, NamedEnsemble):
    _parameter_constraints: dict = {
        **NamedEnsemble._parameter_constraints,
        "final_estimator": [None, HasMethods("fit")],
        "passthrough": ["boolean"],
    }
    final_estimator: Any
    passthrough: bool

    def _final(self) -> Any:
        if self.final_estimator is not None:
            return self.final_estimator
        # Not `is_classifier`: it reads the tags, which ask for the final estimator.
        return LogisticRegression() if isinstance(self, ClassifierMixin) else RidgeCV()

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
        """Fit the members on all rows, and the final estimator on the rows that `cv` holds out.

        `groups` goes to `cv`; `fit_params` reach the members by metadata routing.
        """
        X, n_rows = self._fit_input(X)
        final, members = fresh_copy(self._final(), self.n_jobs), self._checked_members()
        fits, kind = (
            (is_classifier, "classifier") if is_classifier(self) else (is_regressor, "regressor")
        )
        if not fits(final):
            raise ValueError(f"final_estimator should be a {kind}; got {type(final).__name__}.")
        target = self._target(y, n_rows)
        classes = vars(self).get("classes_")
        self.stack_method_ = [self._method(member) for member in members.values()]
        blends_labels = isinstance(final, Blend) and classes is not None
        if blends_labels and set(self.stack_method_) != {"predict_proba"}:
            raise ValueError("A blend of classifiers needs predict_proba from every member.")
        fitted, held = self._fit_members(
            X,
            target,
            lambda m: functools.partial(_features, method=self._method(m), classes=classes),
            cross=True,
            sample_weight=sample_weight,
            groups=groups,
            params=fit_params,
        )
        self._widths = [answer.shape[1] for answer in held.answers]
        params: dict[str, Any] = {} if held.weights is None else {"sample_weight": held.weights}
        if isinstance(final, Blend):
            final.set_params(n_members=len(members))
            params["classes"] = classes
        inputs = select(X, held.rows) if self.passthrough and len(held.rows) < n_rows else X
        features = self._join(held.answers, inputs)
        self.final_estimator_ = fit_member(final, features, Target(held.y), params=params)
        return self._keep(fitted)

    def _target(self, y: Any, n_rows: int) -> Target:
        return make_target(y, n_rows, classify=False)

    def _method(self, member: Any) -> str:
        return "predict"

    def _join(self, answers: list[NDArray], X: Any) -> Any:
        """Put the members' columns side by side and, with `passthrough`, X after them."""
        if not self.passthrough:
            return np.hstack(answers)
        if sp.issparse(X):
            return sp.hstack([*answers, X], format=X.format)
        if hasattr(X, "columns"):
            frame = nw.from_native(X, eager_only=True)
            if not is_numeric(X):
                # A frame keeps text and categories for a final estimator that takes them.
                names, table = self._member_columns(), np.hstack(answers)
                frame = frame.rename({name: str(name) for name in frame.columns})
                added = (
                    nw.new_series(name, column, backend=frame.implementation)
                    for name, column in zip(names, table.T, strict=True)
                )
                return frame.with_columns(*added).select(*names, *frame.columns).to_native()
            X = frame.select(nw.all().cast(nw.Float64)).to_numpy()
        return np.hstack([*answers, np.asarray(X)])

    def _member_columns(self) -> list[str]:
        prefix = type(self).__name__.lower()
        return [
            f"{prefix}_{name}{place if width > 1 else ''}"
            for name, width in zip(self._kept(), self._widths, strict=True)
            for place in range(width)
        ]

    def _stack(self, X: Any) -> Any:
        classes = vars(self).get("classes_")
        pairs = zip(self._fitted_members(), self.stack_method_, strict=True)
        return self._join([_features(member, X, method, classes) for member, method in pairs], X)

    def transform(self, X: Any) -> Any:
        """Return what the final estimator sees: the members' columns, then X if passed through."""
        return self._stack(X)

    @available_if(_final_has("predict"))
    @in_blocks
    def predict(self, X: Any, **predict_params: Any) -> Any:
        """Return the final estimator's prediction; it gets `predict_params`."""
        features = self._stack(X)
        return self.final_estimator_.predict(features, **predict_params)

    def get_feature_names_out(self, input_features: Any = None) -> NDArray:
        """Return the names of the columns of `transform`."""
        self._fitted_members()
        inputs = check_feature_names_in(self, input_features, generate_names=self.passthrough)
        return np.array([*self._member_columns(), *(inputs if self.passthrough else ())], object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if self.passthrough is True and hasattr(self._final(), "__sklearn_tags__"):
            final = get_tags(self._final()).input_tags
            tags.input_tags.allow_nan &= final.allow_nan
            tags.input_tags.sparse &= final.sparse
        return tags

    def _sk_visual_block_(self) -> Any:
        final = VisualBlock(
            "parallel", [self._final()], names=["final_estimator"], dash_wrapped=False
        )
        return VisualBlock("serial", (super()._sk_visual_block_(), final), dash_wrapped=False)


class StackingClassifier(ClassifierMixin, _Stacking):
    """A classifier fitted on other estimators' predictions for rows that they have not seen.

    Parameters
    ----------
    estimators : list of (name, estimator or "drop")
        Classifiers, or regressors of the class's place in `classes_`.
    final_estimator : classifier, optional
        `LogisticRegression()` by default. Another stack adds a level.
    cv : None, int, splitter, iterable of splits or "prefit"
        Five stratified folds by default. Rows that no split holds out are left out of the final
        fit; rows held out several times get the mean. "prefit" uses the members as they are, on
        all rows, which should then be new to them.
    stack_method : {"auto", "predict_proba", "decision_function", "predict"}
        What to ask of the members; "auto" takes the first of these that each has.
    n_jobs : int, optional
        Cores; None for all.
    passthrough : bool
        Whether the final estimator also sees X.
    verbose : int
        Show a progress bar.

    Attributes
    ----------
    estimators_, named_estimators_, final_estimator_ : the fitted parts, on the user's labels
    stack_method_ : list of the method used for each member
    classes_ : the sorted labels; for a multilabel y, a list with those of each column
    """

    _parameter_constraints: dict = {
        **_Stacking._parameter_constraints,
        "stack_method": [StrOptions({"auto", *_METHODS})],
    }
    _takes_other_kinds = True

    def __init__(
        self,
        estimators: list[tuple[str, Any]],
        final_estimator: Any = None,
        *,
        cv: Any = None,
        stack_method: str = "auto",
        n_jobs: int | None = None,
        passthrough: bool = False,
        verbose: int = 0,
    ) -> None:
        self.estimators = estimators
        self.final_estimator = final_estimator
        self.cv = cv
        self.stack_method = stack_method
        self.n_jobs = n_jobs
        self.passthrough = passthrough
        self.verbose = verbose

    def _target(self, y: Any, n_rows: int) -> Target:
        self.classes_: Any
        if y is not None and is_multilabel(y):
            labels = label_array(y, n_rows, multi_output=True)
            self.classes_ = [np.unique(column) for column in labels.T]
            return Target(labels)
        target = make_target(y, n_rows, classify=True)
        self.classes_ = target.classes
        return target

    def _method(self, member: Any) -> str:
        wanted = _METHODS if self.stack_method == "auto" else (self.stack_method,)
        for method in wanted:
            if hasattr(member, method):
                return method
        raise ValueError(f"The estimator {type(member).__name__} has no {' or '.join(wanted)}.")

    @available_if(_final_has("predict_proba"))
    @in_blocks
    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Return each class's probability or, for a multilabel y, that of each label being set."""
        return self._scores(X, "predict_proba")

    @available_if(_final_has("decision_function"))
    @in_blocks
    def decision_function(self, X: Any) -> NDArray[np.float64]:
        """Return the final estimator's scores, (n_rows,) for two classes."""
        scores = self._scores(X, "decision_function")
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def _scores(self, X: Any, method: str) -> NDArray[np.float64]:
        features = self._stack(X)
        read = _features if isinstance(self.classes_, list) else member_output
        return read(self.final_estimator_, features, method, self.classes_)


class StackingRegressor(RegressorMixin, _Stacking):
    """A regressor fitted on other regressors' predictions for rows that they have not seen.

    The final estimator is `RidgeCV()` by default, and the folds are not stratified. Otherwise the
    parameters and attributes are those of `StackingClassifier`.
    """

    def __init__(
        self,
        estimators: list[tuple[str, Any]],
        final_estimator: Any = None,
        *,
        cv: Any = None,
        n_jobs: int | None = None,
        passthrough: bool = False,
        verbose: int = 0,
    ) -> None:
        self.estimators = estimators
        self.final_estimator = final_estimator
        self.cv = cv
        self.n_jobs = n_jobs
        self.passthrough = passthrough
        self.verbose = verbose
