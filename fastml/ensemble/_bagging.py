"""Bagging: copies of one estimator, each fitted on its own random rows and columns."""

import functools
import numbers
import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import clone, is_classifier
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.metaestimators import available_if

from fastml._base import ClassifierMixin, RegressorMixin
from fastml._mapped import in_blocks
from fastml._progress import progress
from fastml._sklearn import Interval, RealNotInt, StrOptions, fit_context
from fastml._validation import draw_seed, row_weights
from fastml.ensemble._committee import Bags, Question, Tally
from fastml.ensemble._copies import CopiesEnsemble, member_seeds
from fastml.ensemble._members import Target, is_pairwise, make_target, takes_weights
from fastml.ensemble._named import refuse_unrouted
from fastml.ensemble._paths import Task, choose_path
from fastml.metrics._scores import accuracy_score, r2_score
from fastml.tree import DecisionTreeClassifier, DecisionTreeRegressor
from fastml_kernels.resample.bags import bag_rows
from fastml_kernels.resample.draws import SCHEMES, Sampler, bag_size, make_sampler

_COUNT = Interval(numbers.Integral, 1, None, closed="left")
_SHARE = Interval(RealNotInt, 0, 1, closed="right")


class _Bagging(CopiesEnsemble):
    _parameter_constraints: dict = {
        **CopiesEnsemble._parameter_constraints,
        "max_samples": [None, _COUNT, _SHARE],
        "max_features": [_COUNT, _SHARE],
        "bootstrap": ["boolean"],
        "bootstrap_features": ["boolean"],
        "sampling": [StrOptions({"auto", *SCHEMES} - {"stratified"})],
        "block_length": [None, _COUNT],
        "oob_score": ["boolean"],
        "warm_start": ["boolean"],
    }
    _share = slice(None)  # the bags that this fit draws, where several machines share the work

    def __init__(
        self,
        estimator: Any = None,
        n_estimators: int = 10,
        *,
        max_samples: float | None = None,
        max_features: float = 1.0,
        bootstrap: bool = True,
        bootstrap_features: bool = False,
        sampling: str = "auto",
        block_length: int | None = None,
        oob_score: bool = False,
        warm_start: bool = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.n_estimators = n_estimators
        self.max_samples = max_samples
        self.max_features = max_features
        self.bootstrap = bootstrap
        self.bootstrap_features = bootstrap_features
        self.sampling = sampling
        self.block_length = block_length
        self.oob_score = oob_score
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @fit_context(prefer_skip_nested_validation=False)
    def fit(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None, **fit_params: Any
    ) -> Self:
        """Fit the members; `fit_params` reach them by metadata routing.

        Bootstrap and stratified bags are drawn in proportion to `sample_weight`. With other
        sampling, the members get the weights.
        """
        earlier = vars(self).get("_committees", []) if self.warm_start else []
        if not earlier:
            self.__dict__.pop("_committees", None)
        member, params = self._checked_member(), self._routed("fit", "fit", fit_params)
        X, n_rows = self._fit_input(X, reset=not earlier)
        target = make_target(y, n_rows, is_classifier(self), multi_output=True)
        weights, n_done = row_weights(sample_weight, n_rows), sum(map(len, earlier))
        if earlier and not self._may_grow(n_done, target):
            return self
        bags = self._draw_bags(member, target, weights, n_done)
        with progress(self.verbose, len(bags.numbers), "member") as advance:
            path = choose_path(Task(member, X, target, self.n_jobs, params))
            committee = path.fit_bags(bags, advance)
        for name in "oob_score_", "oob_decision_function_", "oob_prediction_":
            self.__dict__.pop(name, None)
        self.estimator_ = clone(member)
        if target.classes is not None:
            self.classes_, self.n_classes_ = target.classes, len(target.classes)
        if self.oob_score:
            question = Question(self._method(), out_of_bag=True)
            self._score_out_of_bag(committee.tally(X, question, self.n_jobs), target, weights)
        self._committees = [*earlier, committee]
        return self

    @property
    def estimators_samples_(self) -> list[NDArray[np.intp]]:
        """Each member's rows, in order, and as often as they were drawn."""
        return [bags.rows(place, repeated=True) for bags, place in self._places()]

    @property
    def estimators_features_(self) -> list[NDArray[np.intp]]:
        """Each member's columns."""
        places, every = self._places(), np.arange(self.n_features_in_)
        return [every if bags.features is None else bags.features[place] for bags, place in places]

    def get_metadata_routing(self) -> MetadataRouter:
        """Return how metadata reach the members."""
        mapping = MethodMapping().add(caller="fit", callee="fit")
        for caller in "predict", "predict_proba", "predict_log_proba":
            mapping.add(caller=caller, callee=self._method())
        mapping.add(caller="decision_function", callee="decision_function")
        router = MetadataRouter(owner=self).add_self_request(self)
        return router.add(estimator=self._member(), method_mapping=mapping)

    def _method(self) -> str:
        return "predict"

    def _places(self) -> list[tuple[Bags, int]]:
        groups = self._fitted()
        return [
            (group.bags, place) for group in groups if group.bags for place in range(len(group))
        ]

    def _routed(self, caller: str, callee: str, params: dict[str, Any]) -> dict[str, Any] | None:
        refuse_unrouted(self, params)
        return dict(process_routing(self, caller, **params).estimator[callee]) if params else None

    def _may_grow(self, n_done: int, target: Target) -> bool:
        if self.n_estimators < n_done:
            raise ValueError(
                f"With warm_start, n_estimators={self.n_estimators} must be at least the "
                f"{n_done} members that are fitted."
            )
        if self.n_estimators == n_done:
            warnings.warn("A warm start without a larger n_estimators fits nothing.", stacklevel=4)
            return False
        if self.oob_score or self.sampling == "disjoint":
            raise ValueError("warm_start cannot add members with oob_score or disjoint sampling.")
        if target.classes is not None and not np.array_equal(target.classes, self.classes_):
            raise ValueError(f"With warm_start, y must keep the classes {self.classes_}.")
        return True

    def _draw_bags(self, member: Any, target: Target, weights: NDArray | None, first: int) -> Bags:
        seed = draw_seed(self.random_state)
        numbers = np.arange(first, self.n_estimators)[self._share]
        sampler, features = self._sampler(target, weights, seed), None
        if sampler.uses_weights or (weights is not None and np.isin(weights, (0, 1)).all()):
            weights = None
        if weights is not None and not takes_weights(member):
            raise ValueError(
                f"{type(member).__name__} takes no sample_weight, so it needs bags that are drawn "
                "in proportion to weight: use bootstrap or stratified sampling."
            )
        width = self.n_features_in_
        n_chosen = bag_size(self.max_features, width)
        if n_chosen > width:
            raise ValueError(f"max_features={n_chosen} is more than the {width} features of X.")
        if n_chosen < width or self.bootstrap_features:
            if is_pairwise(member):
                raise ValueError("The columns of a precomputed X are rows, not features to sample.")
            scheme = "bootstrap" if self.bootstrap_features else "subsample"
            features = np.sort(bag_rows(make_sampler(width, ~seed, scheme, n_chosen), numbers)[0])
        seeds = member_seeds(seed, self.n_estimators)[numbers]
        return Bags(sampler, numbers, seeds, features, None if weights is None else weights.copy())

    def _sampler(self, target: Target, weights: NDArray | None, seed: int) -> Sampler:
        scheme, n_rows = self.sampling, len(target.values)
        if scheme == "auto":
            scheme = "bootstrap" if self.bootstrap else "subsample"
        if not self.bootstrap and scheme not in ("subsample", "disjoint"):
            raise ValueError(f"sampling={scheme!r} draws with replacement, but bootstrap=False.")
        n_present = n_rows if weights is None else int(np.count_nonzero(weights))
        n_draws = None
        if self.max_samples is not None:
            # Weights count as repeats, unless they are too small to be counts.
            repeats = (
                weights.sum()
                if weights is not None and scheme in ("bootstrap", "stratified")
                else 0
            )
            n_draws = bag_size(self.max_samples, max(n_present, int(repeats)))
        if scheme == "subsample" and (n_draws or 0) > n_present:
            raise ValueError(f"max_samples={n_draws} is more than the {n_present} rows of X.")
        if self.oob_score and scheme == "subsample" and n_draws in (None, n_present):
            raise ValueError("oob_score needs bags that leave rows out: bootstrap or max_samples.")
        strata = target.codes if scheme == "stratified" else None
        n_parts = self.n_estimators if scheme == "disjoint" else None
        return make_sampler(
            n_rows, seed, scheme, n_draws, weights, strata, self.block_length, n_parts
        )

    def _score_out_of_bag(self, tally: Tally, target: Target, weights: NDArray | None) -> None:
        answered = tally.counts[:, 0] > 0
        scored = answered if weights is None else answered & (weights > 0)
        if not answered.all():
            message = (
                f"{np.count_nonzero(~answered)} rows are in every bag, so their out-of-bag answer "
                "is NaN and oob_score_ leaves them out. More estimators would cover them."
            )
            warnings.warn(message, stacklevel=4)
        answers = np.where(answered[:, None], tally.mean, np.nan)
        score: Any
        if target.codes is None:
            self.oob_prediction_ = answers.reshape(target.values.shape)
            score, truth, predicted = r2_score, target.values, self.oob_prediction_
        else:
            self.oob_decision_function_ = answers
            score, truth, predicted = accuracy_score, target.codes, tally.mean.argmax(axis=1)
        self.oob_score_ = np.nan
        if scored.any():
            kept = None if weights is None else weights[scored]
            self.oob_score_ = float(score(truth[scored], predicted[scored], sample_weight=kept))

    def _ask(self, X: Any, caller: str, spread: bool, params: dict[str, Any]) -> Any:
        """Return the members' mean answer and, if `spread`, their standard deviation."""
        X, method = (
            self._predict_input(X),
            caller if caller == "decision_function" else self._method(),
        )
        question = Question(method, spread, params=self._routed(caller, method, params))
        tallies = (group.tally(X, question, self.n_jobs) for group in self._committees)
        tally = functools.reduce(Tally.merge, tallies)
        is_flat = tally.mean.shape[1] == 1 and (
            caller == "decision_function" or not is_classifier(self)
        )
        columns = 0 if is_flat else slice(None)
        mean = tally.mean[:, columns]
        return (mean, np.sqrt(tally.variance()[:, columns])) if spread else mean


class BaggingClassifier(ClassifierMixin, _Bagging):
    """Copies of a classifier, each fitted on a random bag of rows and columns.

    Parameters
    ----------
    estimator : classifier, optional
        A fully grown tree by default.
    n_estimators : int
        The number of bags.
    max_samples, max_features : int or float
        The rows and the columns of a bag, as a count or a share. None means one draw for each row.
    bootstrap, bootstrap_features : bool
        Whether rows, and columns, are drawn with replacement.
    sampling : {"auto", "bootstrap", "stratified", "subsample", "disjoint", "blocks"}
        The scheme of `fastml.resample.resample_indices`; "auto" follows `bootstrap`.
    block_length : int, optional
        The length of a run of "blocks"; by default the cube root of the rows.
    voting : {"soft", "hard"}
        Average the members' probabilities, if they have any, or count their votes.
    oob_score : bool
        Whether to score each row with the members that have not seen it.
    warm_start : bool
        Whether `fit` keeps the members and adds more, up to `n_estimators`.
    n_jobs : int, optional
        Cores; None for all. The result does not depend on it.
    random_state : None, int or RandomState
        Seeds the bags and the members.
    verbose : int
        Show a progress bar.

    Attributes
    ----------
    estimators_ : sequence of the members, which predict the user's labels from their own columns
    estimators_samples_, estimators_features_ : lists of each member's rows and columns
    classes_, n_classes_ : the sorted labels, and their number
    oob_decision_function_ : array of shape (n_rows, n_classes), NaN for rows that are in every bag
    oob_score_ : the accuracy of those answers
    """

    _parameter_constraints: dict = {
        **_Bagging._parameter_constraints,
        "sampling": [StrOptions({"auto", *SCHEMES})],
        "voting": [StrOptions({"soft", "hard"})],
    }

    def __init__(
        self,
        estimator: Any = None,
        n_estimators: int = 10,
        *,
        max_samples: float | None = None,
        max_features: float = 1.0,
        bootstrap: bool = True,
        bootstrap_features: bool = False,
        sampling: str = "auto",
        block_length: int | None = None,
        voting: str = "soft",
        oob_score: bool = False,
        warm_start: bool = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        super().__init__(
            estimator,
            n_estimators,
            max_samples=max_samples,
            max_features=max_features,
            bootstrap=bootstrap,
            bootstrap_features=bootstrap_features,
            sampling=sampling,
            block_length=block_length,
            oob_score=oob_score,
            warm_start=warm_start,
            n_jobs=n_jobs,
            random_state=random_state,
            verbose=verbose,
        )
        self.voting = voting

    @in_blocks
    def predict(self, X: Any, **params: Any) -> NDArray:
        """Return the most probable label; a tie goes to the first."""
        best = self._ask(X, "predict", False, params).argmax(axis=1)
        return self.classes_[best]

    @in_blocks
    def predict_proba(self, X: Any, *, return_std: bool = False, **params: Any) -> Any:
        """Return the mean probabilities or the shares of the votes, (n_rows, n_classes).

        With `return_std`, also their standard deviation between the members.
        """
        return self._ask(X, "predict_proba", return_std, params)

    @in_blocks
    def predict_log_proba(self, X: Any, **params: Any) -> NDArray[np.float64]:
        """Return the logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self._ask(X, "predict_log_proba", False, params))

    @available_if(lambda self: hasattr(self._member(), "decision_function"))
    @in_blocks
    def decision_function(self, X: Any, *, return_std: bool = False, **params: Any) -> Any:
        """Return the members' mean scores, (n_rows,) for two classes, and perhaps their spread."""
        return self._ask(X, "decision_function", return_std, params)

    def _default_member(self) -> Any:
        return DecisionTreeClassifier()

    def _method(self) -> str:
        is_soft = self.voting == "soft" and hasattr(self._member(), "predict_proba")
        return "predict_proba" if is_soft else "predict"


class BaggingRegressor(RegressorMixin, _Bagging):
    """The average of copies of a regressor, each fitted on a random bag of rows and columns.

    The parameters and attributes are those of `BaggingClassifier`, without `voting` and
    stratified sampling. `oob_prediction_` has the shape of y, and `oob_score_` is its R2.
    """

    @in_blocks
    def predict(self, X: Any, *, return_std: bool = False, **params: Any) -> Any:
        """Return the members' mean and, with `return_std`, their standard deviation."""
        return self._ask(X, "predict", return_std, params)

    def _default_member(self) -> Any:
        return DecisionTreeRegressor()
