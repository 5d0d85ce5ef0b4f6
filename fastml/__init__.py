"""Classical machine learning for large data sets, with scikit-learn's interface.

Import from the sub-package that scikit-learn has the name in, such as `fastml.neighbors`.
"""

from fastml._hints import add_import_hints
from fastml._saving import load, save

__all__ = ["load", "save"]
__version__ = "0.1.0"

add_import_hints(__name__)
