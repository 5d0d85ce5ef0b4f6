"""Between structures that are laid out for speed, and the plain values that a file holds.

Imports are local, so that saving or loading a model imports only its own family.
"""

import pkgutil
from typing import Any

import numpy as np

from fastml._saving.shapes import require, require_indices, require_shape
from fastml._saving.states import Converted, State

_DESCENT_VECTORS = "weights", "sums", "l1_paid"


def store_forest(forest: Any) -> State:
    from fastml_kernels.tree.storage import forest_to_arrays

    state = forest_to_arrays(forest)
    if "codes" in state:
        reach = min(int(state["codes"].min()), -sum(forest.n_classes))
        state["codes"] = state["codes"].astype(np.min_scalar_type(reach))
    return state


def restore_forest(state: State) -> Any:
    from fastml_kernels.tree.storage import forest_from_arrays

    return forest_from_arrays(state)


def store_boosted(model: Any) -> State:
    from fastml_kernels.tree.storage import trees_to_arrays

    numbers = {"values": model.values, "gains": model.gains, "baseline": model.baseline}
    return {**trees_to_arrays(model.trees), **numbers}


def restore_boosted(state: State) -> Any:
    from fastml_kernels.tree.boosting import BoostedTrees
    from fastml_kernels.tree.storage import trees_from_arrays

    trees = trees_from_arrays(state)
    forms = {"values": "leaves", "gains": "splits", "baseline": "scores"}
    sizes = {"splits": int(trees.starts[-1]), "leaves": int(trees.leaf_starts[-1])}
    for name, form in forms.items():
        require_shape(state[name], form, sizes, name)
    require(sizes["scores"] and trees.n_trees % sizes["scores"] == 0, "baseline")
    return BoostedTrees(trees, *(np.asarray(state[name], np.float64) for name in forms))


def drop_level_numbers(state: State) -> None:
    state.pop("_level_numbers", None)


def number_levels(state: State) -> None:
    if "categories_" in state:
        state["_level_numbers"] = {
            column: {level: number for number, level in enumerate(levels)}
            for column, levels in state["categories_"].items()
        }


def freeze_points(state: State) -> None:
    """Kernels are compiled for read-only rows."""
    for name in "_points", "_codes", "_targets":
        if isinstance(state.get(name), np.ndarray):
            state[name].flags.writeable = False


def store_sampler(sampler: Any) -> State:
    from fastml_kernels.resample.draws import SCHEMES

    state = {**sampler._asdict(), "scheme": SCHEMES[sampler.scheme]}
    del state["guide"]
    return state


def restore_sampler(state: State) -> Any:
    from fastml_kernels.resample.draws import SCHEMES, Sampler

    scheme, counts = (
        state["scheme"],
        [state[name] for name in ("n_rows", "n_draws", "block_length")],
    )
    require(scheme in SCHEMES and -(2**63) <= state["seed"] < 2**63, "a sampler's scheme or seed")
    require(all(type(count) is int and 0 < count < 2**31 for count in counts), "a sampler's size")
    (n_rows, n_draws, block_length), sizes = counts, dict[str, int]()
    for name, form in ("rows", "r"), ("starts", "s"), ("quotas", "g"), ("cumulative", "w"):
        require_shape(state[name], form, sizes, f"a sampler's {name}")
    n_present = sizes["r"] or n_rows
    for name, limit in ("rows", n_rows), ("starts", n_present + 1), ("quotas", n_draws + 1):
        require_indices(state[name], limit, f"a sampler's {name}")
    starts, quotas = (state[name].astype(np.int64) for name in ("starts", "quotas"))
    lengths, cumulative = np.diff(starts), state["cumulative"].astype(np.float64)
    require(len(lengths) == len(quotas) > 0 and lengths.min() > 0, "a sampler's groups")
    require((starts[0], starts[-1]) == (0, n_present) and block_length <= n_present, "a sampler")
    if scheme == "disjoint":
        require((quotas == lengths).all() and n_draws == quotas.max(), "a sampler's quotas")
    else:
        require(quotas.sum() == n_draws, "a sampler's quotas")
    require(scheme != "subsample" or n_draws <= n_present, "a sampler's draws")
    require(len(cumulative) in (0, n_present), "a sampler's odds")
    guide = np.empty(len(cumulative), np.int32)
    for first, stop in zip(starts, starts[1:] if len(cumulative) else (), strict=False):
        own = cumulative[first:stop]
        require(own[-1] == np.inf and (own[1:] >= own[:-1]).all(), "a sampler's odds")
        guide[first:stop] = first + np.searchsorted(own, np.arange(len(own)), "right")
    tables = state["rows"].astype(np.int32), starts, quotas, cumulative, guide
    return Sampler(
        SCHEMES.index(scheme), int(state["seed"]), n_rows, n_draws, block_length, *tables
    )


def store_descent(state: State) -> None:
    """Replace the padded vectors that `partial_fit` resumes from by one entry for each feature."""
    if "_training" in state:
        (vectors, factors, progress), center = state["_training"]
        width = state["n_features_in_"]
        state["_training"] = {
            **dict(zip(_DESCENT_VECTORS, vectors[:, :, :width].swapaxes(0, 1), strict=True)),
            **{name: progress[name] for name in progress.dtype.names},
            "step_factors": factors[:width],
            "center": center,
        }


def restore_descent(state: State) -> None:
    from fastml.linear_model._sgd_base import Training
    from fastml_kernels.descent.stochastic import make_state
    from fastml_kernels.stats.products import padded

    if "_training" not in state:
        return
    stored, width = state["_training"], state["n_features_in_"]
    coef = state["coef_"]
    sizes = {"d": width, "k": coef.shape[0] if coef.ndim == 2 else 1}
    forms = {**dict.fromkeys(_DESCENT_VECTORS, "k d"), "step_factors": "d", "center": "d"}
    for name, form in forms.items():
        if name != "center" or stored[name] is not None:
            require_shape(stored[name], form, sizes, name)
    resumed = make_state(sizes["k"], padded(width + 1))
    for place, name in enumerate(_DESCENT_VECTORS):
        resumed.vectors[:, place, :width] = stored[name]
    resumed.factors[:width] = stored["step_factors"]
    for name in stored.keys() & set(resumed.progress.dtype.names or ()):
        resumed.progress[name] = stored[name]
    state["_training"] = Training(resumed, stored["center"])


def store_generator(generator: np.random.RandomState) -> State:
    found: Any = generator.get_state(legacy=False)
    if found["bit_generator"] != "MT19937":
        raise ValueError("only the default generator of a RandomState can be stored.")
    return {**found["state"], "has_gauss": found["has_gauss"], "gauss": found["gauss"]}


def restore_generator(state: State) -> np.random.RandomState:
    key, position = state["key"], state["pos"]
    require(np.shape(key) == (624,) and 0 <= position <= 624, "a RandomState")
    generator = np.random.RandomState(0)
    generator.set_state(("MT19937", key, position, state["has_gauss"], state["gauss"]))
    return generator


def store_dtype(dtype: np.dtype) -> State:
    if dtype.kind not in "biufcSUMmO":
        raise ValueError(f"the dtype {dtype} cannot be stored.")
    return {"code": dtype.str}


def restore_dtype(state: State) -> np.dtype:
    dtype = np.dtype(str(state["code"])).newbyteorder("=")
    require(dtype.kind in "biufcSUMmO", "a dtype")
    return dtype


def accept_version(state: State) -> None:
    import sklearn

    state["_sklearn_version"] = sklearn.__version__


def restore_bunch(state: State) -> Any:
    from sklearn.utils import Bunch

    return Bunch(**state)


def store_span(span: slice | range) -> State:
    return {"span": [span.start, span.stop, span.step]}


def as_text(name: str, parser: str = "") -> Converted:
    """Return the kind of a class that `str` writes, and that it or its method `parser` reads."""
    home = name.replace(".", ":")

    def restore(state: State) -> Any:
        return pkgutil.resolve_name(f"{home}.{parser}".rstrip("."))(str(state["text"]))

    return Converted(name, home, lambda value: {"text": str(value)}, restore)


def store_moment(moment: Any) -> State:
    return {"text": moment.isoformat()}


def restore_moment(state: State) -> Any:
    import pandas as pd

    return pd.Timestamp(str(state["text"]))


def store_interval(interval: Any) -> State:
    return {"left": interval.left, "right": interval.right, "closed": interval.closed}


def restore_interval(state: State) -> Any:
    import pandas as pd

    return pd.Interval(state["left"], state["right"], state["closed"])


def store_index(index: Any) -> State:
    return {"values": index.tolist()}


def restore_index(state: State) -> Any:
    import pandas as pd

    return pd.Index(list(state["values"]))
