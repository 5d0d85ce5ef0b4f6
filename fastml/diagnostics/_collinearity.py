"""How far the columns repeat each other."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastml._tables import as_stored, checked_gram
from fastml._validation import row_weights
from fastml.diagnostics._display import SIGNED, heat_map, labelled_axes, table
from fastml.feature_selection._matrices import rounding_of
from fastml_kernels.stats.collinearity import correlations, inflation_factors

_WORST = 10


@dataclass(frozen=True, repr=False, eq=False)
class Collinearity:
    """The `names` of the columns, their `correlations` and their variance `inflation_factors`."""

    names: list[str]
    correlations: np.ndarray
    inflation_factors: np.ndarray

    def __repr__(self) -> str:
        worst = np.argsort(-self.inflation_factors, kind="stable")[:_WORST]
        others = np.nan_to_num(np.abs(self.correlations[worst]), nan=-1)
        others[np.arange(len(worst)), worst] = -1
        closest, known = others.argmax(axis=1), others.max(axis=1) >= 0
        columns = {
            "column": [self.names[j] for j in worst],
            "VIF": self.inflation_factors[worst],
            "closest to": np.where(known, [self.names[j] for j in closest], "-"),
            "correlation": np.where(known, self.correlations[worst, closest], np.nan),
        }
        return table(f"Collinearity of {len(self.names)} columns, the most inflated first", columns)

    def plot(self, ax: Any = None) -> Any:
        """Draw the correlations; return the axes."""
        ax = labelled_axes(ax, "Correlations of the columns", "column", "column")
        return heat_map(ax, self.correlations, self.names, "correlation", **SIGNED)


def collinearity(X: Any, *, sample_weight: Any = None, n_jobs: int | None = None) -> Collinearity:
    """Return `correlation_matrix` and `variance_inflation_factors` of X, from one pass."""
    stored = as_stored(X, sparse=True)
    gram = checked_gram(stored, None, row_weights(sample_weight, stored.shape[0]), n_jobs)
    names = getattr(X, "columns", [f"x{j}" for j in range(stored.shape[1])])
    factors = inflation_factors(gram, rounding_of(stored))
    return Collinearity(list(map(str, names)), correlations(gram), factors)
