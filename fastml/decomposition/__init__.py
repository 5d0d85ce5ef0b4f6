"""Project rows onto the few directions that hold most of their spread."""

from fastml._hints import add_import_hints
from fastml.decomposition._pca import PCA
from fastml.decomposition._truncated_svd import TruncatedSVD

__all__ = ["PCA", "TruncatedSVD"]

add_import_hints(__name__)
