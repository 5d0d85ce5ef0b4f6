"""The fixed list of what a file can hold. A name in a file is looked up here, never imported.

Names and stored attributes are part of the format. When a class moves or its attributes change,
its entry here keeps reading the old ones; the files in tests/saving/files check that it does.
"""

import pkgutil
from typing import Any

import numpy as np

from fastml._saving import checks, plain
from fastml._saving.states import Converted, Estimator, Fields, Kind


def _estimators(package: str, names: str, *rules: Any, **options: Any) -> list[Kind]:
    return [Estimator(f"{package}.{name}", rules, **options) for name in names.split()]


def _ours(package: str, names: str, *rules: Any, **options: Any) -> list[Kind]:
    return _estimators(f"fastml.{package}", names, checks.common, *rules, **options)


def _both(*stems: str) -> str:
    return " ".join(f"{stem}{task}" for stem in stems for task in ("Classifier", "Regressor"))


_LINEAR = (
    "LinearRegression Ridge RidgeCV RidgeClassifier Lasso LassoCV ElasticNet ElasticNetCV "
    f"LogisticRegression LogisticRegressionCV {_both('GradientDescent')}"
)
_TREES: dict[str, Any] = {"store": plain.drop_level_numbers, "restore": plain.number_levels}
_SGD: dict[str, Any] = {"store": plain.store_descent, "restore": plain.restore_descent}
_KERNELS, _PATHS = "fastml_kernels", "fastml.ensemble._paths"

_FASTML = [
    *_ours("cluster", "KMeans MiniBatchKMeans", checks.CLUSTERS),
    *_ours("decomposition", "PCA TruncatedSVD", checks.COMPONENTS),
    *_ours("ensemble", _both("AdaBoost", "Bagging"), checks.committees),
    *_ours("ensemble", _both("Voting", "BayesianAveraging", "Stacking"), checks.named_members),
    *_ours("ensemble", _both("ConvexBlend", "GatedBlend"), checks.blend),
    *_ours("ensemble", _both("RandomForest", "ExtraTrees"), checks.trees, **_TREES),
    *_ours("ensemble", _both("HistGradientBoosting"), checks.boosting, **_TREES),
    *_ours(
        "feature_selection",
        "VarianceThreshold CorrelationThreshold VIFThreshold SelectByCorrelation",
        checks.SELECTION,
    ),
    *_ours("linear_model", _LINEAR, checks.linear),
    *_ours("linear_model", f"{_both('SGD')} Perceptron", checks.linear, **_SGD),
    *_ours("naive_bayes", "GaussianNB MultinomialNB BernoulliNB", checks.BAYES),
    *_ours("naive_bayes", "CategoricalNB", checks.categories),
    *_ours(
        "neighbors",
        "NearestNeighbors KNeighborsTransformer KNeighborsClassifierCV KNeighborsRegressorCV "
        + _both("KNeighbors"),
        checks.neighbors,
        restore=plain.freeze_points,
    ),
    *_ours("neural_network", _both("MLP"), checks.network),
    *_ours("preprocessing", "StandardScaler MinMaxScaler MeanNormalizer", checks.scaler),
    *_ours("preprocessing", "PowerTransformer", checks.POWERS),
    *_ours("preprocessing", "PolynomialFeatures", checks.monomials),
    *_ours("preprocessing", "BasisExpansion", checks.BASIS),
    *_ours("svm", "SVC SVR", checks.machine),
    *_ours("svm", "LinearSVC LinearSVR", checks.linear),
    *_ours("tree", _both("DecisionTree", "ExtraTree"), checks.trees, **_TREES),
    Converted("Forest", f"{_KERNELS}.tree.forest:Forest", plain.store_forest, plain.restore_forest),
    Converted(
        "BoostedTrees",
        f"{_KERNELS}.tree.boosting:BoostedTrees",
        plain.store_boosted,
        plain.restore_boosted,
    ),
    Converted(
        "Sampler", f"{_KERNELS}.resample.draws:Sampler", plain.store_sampler, plain.restore_sampler
    ),
    Fields("Bags", "fastml.ensemble._committee:Bags"),
    Fields("ClassMoments", f"{_KERNELS}.stats.bayes.summaries:ClassMoments"),
    Fields("Committee", "fastml.ensemble._committee:Committee"),
    Fields("ForestBags", "fastml.ensemble._forest_base:_Bags"),
    Fields("Gate", "fastml.ensemble._gate:Gate"),
    Fields("Gram", f"{_KERNELS}.stats.gram:Gram"),
    Fields("LinearCommittee", f"{_PATHS}.linear:LinearCommittee"),
    Fields("MatrixCommittee", f"{_PATHS}.matrix:MatrixCommittee"),
    Fields("Moments", f"{_KERNELS}.stats.moments:Moments"),
    Fields("Monomials", f"{_KERNELS}.stats.expansions:Monomials"),
    Fields("NeighborCommittee", f"{_PATHS}.neighbors:NeighborCommittee"),
    Fields("PowerMap", f"{_KERNELS}.stats.power:PowerMap"),
    Fields("Target", "fastml.ensemble._members:Target"),
    Fields("Task", f"{_PATHS}.plain:Task"),
    Fields("TreeCommittee", f"{_PATHS}.trees:TreeCommittee"),
]

# Their state is plain data. None hands it to compiled code unchecked, but for the rules here.
_SKLEARN = [
    *_estimators("sklearn.pipeline", "Pipeline FeatureUnion"),
    *_estimators(
        "sklearn.compose", "ColumnTransformer TransformedTargetRegressor make_column_selector"
    ),
    *_estimators("sklearn.impute", "SimpleImputer MissingIndicator"),
    *_estimators(
        "sklearn.preprocessing",
        "OrdinalEncoder TargetEncoder LabelBinarizer KBinsDiscretizer "
        "FunctionTransformer Binarizer Normalizer MaxAbsScaler MinMaxScaler RobustScaler "
        "StandardScaler QuantileTransformer",
    ),
    *_estimators("sklearn.preprocessing", "OneHotEncoder", checks.one_hot),
    *_estimators(
        "sklearn.feature_extraction.text",
        "CountVectorizer TfidfVectorizer TfidfTransformer",
        checks.vocabulary,
    ),
    # fastml's ensembles hold these two, and must not warn of scikit-learn's version for them.
    *_estimators("sklearn.preprocessing", "LabelEncoder", restore=plain.accept_version),
    *_estimators("sklearn.dummy", "DummyClassifier", restore=plain.accept_version),
    *_estimators("sklearn.dummy", "DummyRegressor"),
    *_estimators(
        "sklearn.model_selection",
        "KFold StratifiedKFold GroupKFold TimeSeriesSplit ShuffleSplit StratifiedShuffleSplit "
        "LeaveOneOut",
    ),
    Converted("sklearn.utils.Bunch", "sklearn.utils:Bunch", dict, plain.restore_bunch),
]

_VALUES = [
    Converted(
        "bytes", "builtins:bytes", lambda x: {"hex": x.hex()}, lambda s: bytes.fromhex(s["hex"])
    ),
    Converted("slice", "builtins:slice", plain.store_span, lambda s: slice(*s["span"])),
    Converted("range", "builtins:range", plain.store_span, lambda s: range(*s["span"])),
    *(plain.as_text(f"datetime.{name}", "fromisoformat") for name in ("date", "datetime")),
    plain.as_text("decimal.Decimal"),
    Converted("pandas.Timestamp", "pandas:Timestamp", plain.store_moment, plain.restore_moment),
    Converted("pandas.Interval", "pandas:Interval", plain.store_interval, plain.restore_interval),
    Converted("pandas.Index", "pandas:Index", plain.store_index, plain.restore_index),
    Converted(
        "numpy.random.RandomState",
        "numpy.random:RandomState",
        plain.store_generator,
        plain.restore_generator,
    ),
]

KINDS = {kind.name: kind for kind in (*_FASTML, *_SKLEARN, *_VALUES)}
_DTYPE = Converted("numpy.dtype", "numpy:dtype", plain.store_dtype, plain.restore_dtype)

_NUMPY = (
    "bool_ int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 object_ str_ "
    "number integer floating absolute exp expm1 log log1p log2 log10 sqrt square cbrt sin cos tanh"
)
CONSTANTS = [
    *(f"builtins.{name}" for name in ("bool", "int", "float", "str", "object")),
    *(f"numpy.{name}" for name in _NUMPY.split()),
    "pandas.NA",
    "pandas.NaT",
]


def kind_of(value: Any) -> Kind | None:
    """Return how to store an object of exactly its class, or None."""
    if isinstance(value, np.dtype):
        return _DTYPE
    named = (kind for kind in KINDS.values() if kind.class_name == type(value).__name__)
    return next((kind for kind in named if kind.find_class() is type(value)), None)


def kind_named(name: str) -> Kind:
    """Return how to build the objects that a file calls `name`."""
    if name not in KINDS and name != _DTYPE.name:
        raise ValueError(f"it names the class {name[:200]!r}, which this release does not know")
    return KINDS.get(name, _DTYPE)


def constant_name(value: Any) -> str | None:
    """Return the name of one of the types, functions and markers that are stored by name."""
    home = "pandas" if type(value).__module__.startswith("pandas") else ("builtins", "numpy")
    if not (callable(value) or home == "pandas"):
        return None
    return next((n for n in CONSTANTS if n.startswith(home) and constant_named(n) is value), None)


def constant_named(name: str) -> Any:
    """Undo `constant_name`."""
    if name not in CONSTANTS:
        raise ValueError(f"it names the constant {name[:200]!r}, which this release does not know")
    return pkgutil.resolve_name(name.replace(".", ":"))
