"""Scale, reshape, expand and augment features."""

from fastml._hints import add_import_hints
from fastml.preprocessing._augment import augment
from fastml.preprocessing._basis import BasisExpansion
from fastml.preprocessing._polynomial import PolynomialFeatures
from fastml.preprocessing._power import PowerTransformer
from fastml.preprocessing._scalers import MeanNormalizer, MinMaxScaler, StandardScaler

__all__ = [
    "BasisExpansion",
    "MeanNormalizer",
    "MinMaxScaler",
    "PolynomialFeatures",
    "PowerTransformer",
    "StandardScaler",
    "augment",
]

add_import_hints(__name__)
