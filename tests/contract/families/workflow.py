from fastml.decomposition import PCA, TruncatedSVD
from fastml.feature_selection import (
    CorrelationThreshold,
    SelectByCorrelation,
    VarianceThreshold,
    VIFThreshold,
)
from fastml.preprocessing import (
    BasisExpansion,
    MeanNormalizer,
    MinMaxScaler,
    PolynomialFeatures,
    PowerTransformer,
    StandardScaler,
)

ESTIMATORS = [
    StandardScaler(),
    StandardScaler(with_mean=False),
    MinMaxScaler(),
    MeanNormalizer(),
    PowerTransformer(),
    PolynomialFeatures(),
    BasisExpansion(n_centers=3),
    PCA(),
    TruncatedSVD(1),
    VarianceThreshold(),
    CorrelationThreshold(),
    VIFThreshold(),
    SelectByCorrelation(2),
]
