"""What the attributes of each family must satisfy, since compiled code trusts sizes and indices.

A rule reads an estimator's state, and raises ValueError. One that is not fitted passes.
"""

from numbers import Integral
from typing import Any

import numpy as np

from fastml._saving.shapes import Shapes, require, require_indices, require_shape
from fastml._saving.states import State

CLUSTERS = Shapes(cluster_centers_="k d", _centres="k d", _masses="k")
COMPONENTS = Shapes(
    components_="k d",
    explained_variance_="k",
    singular_values_="k",
    mean_="d",
    _far="d",
    _gram__mean="d",
    _gram__scatter="d d",
)
SELECTION = Shapes(support_="d")
BASIS = Shapes(centers_="d k", widths_="d|d k|d 1")
POWERS = Shapes(
    lambdas_="d", _map__offset="", _map__sign="d", _map__pivot="d", _map__mean="d", _map__scale="d"
)
_PRIORS = {"class_count_": "c", "class_prior_": "c", "class_log_prior_": "c"}
BAYES = Shapes(
    **_PRIORS,
    **dict.fromkeys(["theta_", "var_", "feature_count_", "feature_log_prob_"], "c d"),
    _moments__weight="c",
    _moments__mean="c d",
    _moments__squares="c d",
)
_SCALES = "mean_ var_ scale_ min_ data_min_ data_max_ _unit"
_SEEN = "weight missing mean squares minimum maximum"


def _class_lists(state: State) -> list[np.ndarray]:
    classes = state.get("classes_", [])
    return classes if isinstance(classes, list) else [classes]


def _n_scores(n_classes: int) -> int:
    return n_classes if n_classes > 2 else 1


def common(state: State) -> None:
    """The width, the names and the classes."""
    width = state.get("n_features_in_", 1)
    require(isinstance(width, Integral) and 0 <= int(width) < 2**31, "n_features_in_")
    if "feature_names_in_" in state:
        require(np.shape(state["feature_names_in_"]) == (width,), "feature_names_in_")
    for classes in _class_lists(state):
        require(isinstance(classes, np.ndarray) and classes.ndim == 1 and len(classes), "classes_")


def scaler(state: State) -> None:
    names = [*_SCALES.split(), *(f"_seen__{field}" for field in _SEEN.split())]
    sizes = Shapes(**dict.fromkeys(names, "d"))(state)
    for part in state.get("_map", ()):
        require_shape(part, "d|", sizes, "_map")


def monomials(state: State) -> None:
    if "_terms" in state:
        terms, width = state["_terms"], state["n_features_in_"]
        require([*map(type, terms)] == [int, int, bool, bool] and terms.lowest >= 1, "_terms")
        highest = min(terms.highest, width) if terms.distinct else terms.highest
        require(terms.highest >= 0 and min(highest, width) < 64, "_terms")  # or it overflows
        require(terms.count(width) == state["n_output_features_"], "n_output_features_")


def linear(state: State) -> None:
    sizes = Shapes(coef_="k d|d", intercept_="k|")(state)
    if "coef_" in state:
        n_outputs = np.shape(state["coef_"])[0] if np.ndim(state["coef_"]) == 2 else 1
        require(sizes.get("k", 1) == n_outputs, "intercept_")
        require("c" not in sizes or n_outputs in (sizes["c"], _n_scores(sizes["c"])), "classes_")


def categories(state: State) -> None:
    sizes = Shapes(**_PRIORS, n_categories_="d")(state)
    for name in ("feature_log_prob_", "category_count_") if "classes_" in state else ():
        require(len(state[name]) == sizes["d"], name)
        for table, count in zip(state[name], state["n_categories_"], strict=True):
            require(count > 0, "n_categories_")
            require_shape(table, "c k", {**sizes, "k": count}, name)


def neighbors(state: State) -> None:
    sizes = Shapes(_points="n d", _codes="outputs n", _targets="n|n outputs")(state)
    require(
        sizes.get("n") == state.get("n_samples_fit_") or "_points" not in state, "n_samples_fit_"
    )
    if "_codes" in state:
        require(len(_class_lists(state)) == sizes["outputs"], "classes_")
        for codes, classes in zip(state["_codes"], _class_lists(state), strict=True):
            require_indices(codes, len(classes), "_codes")


def network(state: State) -> None:
    if "coefs_" not in state:
        return
    width = state["n_features_in_"]
    require(len(state["coefs_"]) == len(state["intercepts_"]) > 0, "intercepts_")
    for weights, biases in zip(state["coefs_"], state["intercepts_"], strict=True):
        sizes = {"in": width}
        require_shape(weights, "in out", sizes, "coefs_")
        require_shape(biases, "out", sizes, "intercepts_")
        width = sizes["out"]
    require(width == state["n_outputs_"], "n_outputs_")
    for classes in _class_lists(state):
        require(width in (len(classes), _n_scores(len(classes))), "classes_")


def machine(state: State) -> None:
    if "dual_coef_" not in state:
        return
    forms = {"support_": "n", "dual_coef_": "rows n", "intercept_": "pairs", "_present": "c"}
    if state["_kernel"] != "precomputed":
        forms |= {"support_vectors_": "n d", "_normals": "pairs d"}
    forms["n_support_"] = "c" if "classes_" in state else "1"
    sizes = Shapes(**forms, probA_="pairs|none", probB_="pairs|none")(state)
    n_classes = sizes.get("c", 2)
    require(
        (sizes["rows"], 2 * sizes["pairs"]) == (n_classes - 1, n_classes**2 - n_classes),
        "dual_coef_",
    )
    require(not sizes.get("none"), "probA_")
    require_indices(state["support_"], state["shape_fit_"][0], "support_")
    require_indices(state["n_support_"], sizes["n"] + 1, "n_support_")
    require(state["n_support_"].sum() == sizes["n"], "n_support_")


def _columns(state: State, trees: Any) -> None:
    width = state["n_features_in_"]
    require(trees.n_features == width, "n_features_in_")
    require_indices(np.array(list(state["categories_"]), int), width, "categories_")
    Shapes(is_categorical_="d")(state)


def _leaves(forest: Any, class_lists: list[np.ndarray]) -> None:
    require(forest.n_classes == tuple(map(len, class_lists)), "classes_")


def trees(state: State) -> None:
    if "_forest" not in state:
        return
    forest = state["_forest"]
    _columns(state, forest.trees)
    _leaves(forest, _class_lists(state))
    require(
        state["n_outputs_"] == (len(forest.n_classes) or forest.leaves[0].shape[1]), "n_outputs_"
    )
    if "_seeds" in state:
        require(state["_seeds"].shape == state["_bag_numbers"].shape == (forest.n_trees,), "_seeds")
        require_indices(state["_bag_numbers"], len(state["_bags"]), "_bag_numbers")


def boosting(state: State) -> None:
    if "model_" in state:
        _columns(state, state["model_"].trees)
        n_scores = _n_scores(len(state["classes_"])) if "classes_" in state else 1
        require(
            len(state["model_"].baseline) == state["n_trees_per_iteration_"] == n_scores, "model_"
        )
        require(state.get("_n_classes") == (len(state.get("classes_", ())) or None), "_n_classes")


def blend(state: State) -> None:
    sizes = Shapes(weights_="m")(state)
    if "gate_" in state:
        for value, form in zip(state["gate_"], ["m f", "m", "f"], strict=True):
            require_shape(value, form, sizes, "gate_")
    require(sizes.get("m") == state.get("n_members_"), "n_members_")


def named_members(state: State) -> None:
    for name in (
        ("weights_", "_votes", "stack_method_", "_widths") if "estimators_" in state else ()
    ):
        require(name not in state or len(state[name]) == len(state["estimators_"]), name)
    methods = {"predict", "predict_proba", "decision_function"}
    require(set(state.get("stack_method_", ())) <= methods, "stack_method_")


def _bags(bags: Any, n_members: int, width: int) -> None:
    sizes = {"m": n_members, "n": bags.sampler.n_rows}
    for name, form in ("numbers", "m"), ("seeds", "m"), ("features", "m f"), ("weights", "n"):
        if getattr(bags, name) is not None:
            require_shape(getattr(bags, name), form, sizes, f"the bags' {name}")
    require_indices(bags.numbers, 2**63, "the bags' numbers")
    if bags.features is not None:
        require_indices(bags.features, width, "the bags' features")


def committees(state: State) -> None:
    classes: Any = state.get("classes_")
    width = state.get("n_features_in_", 0)
    for group in state.get("_committees", ()):
        require(np.shape(group.classes) == np.shape(classes) and len(group), "a committee")
        if group.bags is not None:
            _bags(group.bags, len(group), width)
        if hasattr(group, "template"):
            forest = group.members
            require(forest.n_trees == len(group), "a committee's seeds")
            require(group.template.n_features_in_ == width == forest.trees.n_features, "template")
            _leaves(forest, _class_lists(state))
        elif hasattr(group, "whole"):
            values, _, codes = group.members.target
            n_rows = group.bags.sampler.n_rows
            require(group.whole.n_samples_fit_ == len(values) == n_rows, "a committee's rows")
            if classes is not None:
                require(codes.shape == (n_rows,), "a committee's rows")
                require(np.shape(group.members.target.classes) == classes.shape, "classes_")
                require_indices(codes, len(classes), "a committee's codes")
        require(getattr(group, "n_features", width) == width, "a committee's width")
    if "estimator_weights_" in state:
        require(
            len(state["estimator_weights_"]) >= len(state["_committees"][0]), "estimator_weights_"
        )


def one_hot(state: State) -> None:
    """scikit-learn builds a sparse matrix from these numbers, and SciPy then trusts it."""
    columns = state.get("categories_", ())
    nothing = [None] * len(columns)
    is_grouped = state.get("_infrequent_enabled") and len(columns)
    groups = state["_default_to_infrequent_mappings"] if is_grouped else nothing
    drops = state.get("_drop_idx_after_grouping")
    sizes = state.get("_n_features_outs", ())
    for levels, group, drop, size in zip(
        columns, groups, nothing if drops is None else drops, sizes, strict=True
    ):
        if levels.dtype.kind not in "OUS":
            require(np.array_equal(np.sort(levels), levels, equal_nan=True), "categories_")
        if group is not None:
            require_indices(group, len(levels), "a table of infrequent categories")
        count = len(levels) if group is None else group.max() + 1
        require(drop is None or 0 <= drop < count, "a dropped category")
        require(size == count - (drop is not None), "_n_features_outs")


def vocabulary(state: State) -> None:
    """As for `one_hot`."""
    columns = list(state.get("vocabulary_", {}).values())
    require_indices(np.array(columns or [0]), max(len(columns), 1), "vocabulary_")
