"""Cover and Hart's bounds on the least error that any classifier can reach."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from fastml._targets import class_target
from fastml._validation import as_matrix
from fastml.diagnostics._display import labelled_axes, listing
from fastml.neighbors import NearestNeighbors
from fastml.preprocessing import StandardScaler


def _least_bayes_error(nearest_error: Any, n_classes: int) -> Any:
    """Solve R = B (2 - B / chance) for B, where chance is the error of a blind guess."""
    chance = 1 - 1 / n_classes
    return chance * (1 - np.sqrt(np.maximum(1 - nearest_error / chance, 0)))


@dataclass(frozen=True, repr=False, eq=False)
class BayesErrorBounds:
    """The range of the Bayes error, if the rows are many enough for neighbours to be alike.

    Attributes
    ----------
    lower, upper : float
    nearest_error, standard_error : the leave-one-out error of the nearest neighbour
    row_errors : (n_rows,), whose mean it is
    n_classes : int
    """

    lower: float
    upper: float
    nearest_error: float
    standard_error: float
    row_errors: np.ndarray
    n_classes: int

    def __repr__(self) -> str:
        entries = {
            "nearest-neighbour error": f"{self.nearest_error:.4g} +- {self.standard_error:.2g}",
            "Bayes error at least": self.lower,
            "Bayes error at most": self.upper,
        }
        title = f"BayesErrorBounds from {len(self.row_errors)} rows of {self.n_classes} classes"
        return listing(title, entries)

    def plot(self, ax: Any = None) -> Any:
        """Draw the bounds for any nearest-neighbour error, and this one's; return the axes."""
        ax = labelled_axes(
            ax, "Bounds on the Bayes error", "nearest-neighbour error", "Bayes error"
        )
        chance = 1 - 1 / self.n_classes
        errors = np.linspace(0, min(chance, max(2 * self.nearest_error, 0.02)), 200)
        lowest = _least_bayes_error(errors, self.n_classes)
        ax.fill_between(errors, lowest, errors, alpha=0.25, label="possible")
        label = f"this data: {self.lower:.3g} to {self.upper:.3g}"
        ends = [self.nearest_error] * 2, [self.lower, self.upper]
        ax.plot(*ends, color="C1", marker="_", markersize=12, linewidth=2.5, label=label)
        ax.legend(loc="upper left")
        return ax


def bayes_error_bounds(
    X: Any,
    y: Any,
    *,
    standardize: bool = True,
    metric: Any = "euclidean",
    n_jobs: int | None = None,
) -> BayesErrorBounds:
    """Bound the Bayes error by the leave-one-out error of the nearest neighbour, in one search.

    Parameters
    ----------
    X, y : (n_samples, n_features), dense or sparse, and (n_samples,) labels
    standardize : bool
        Whether to give the columns equal variances, so that their units do not matter.
    metric : str or callable
        As for `NearestNeighbors`. With "precomputed", X holds the distances.
    n_jobs : int or None
        Threads; None for all.
    """
    X = as_matrix(X, sparse=True)
    classes, codes = class_target(y, X.shape[0])
    if len(classes) < 2:
        raise ValueError("The Bayes error needs at least two classes in y.")
    # The search breaks ties by position, which must say nothing about the class.
    order = np.random.default_rng(0).permutation(len(codes))
    X = X[order][:, order] if metric == "precomputed" else X[order]
    if standardize and metric != "precomputed":
        centres = metric == "euclidean" and not scipy.sparse.issparse(X)
        X = StandardScaler(with_mean=centres, n_jobs=n_jobs).fit_transform(X)
    search = NearestNeighbors(n_neighbors=1, metric=metric, n_jobs=n_jobs).fit(X)
    distances, nearest = (column[:, 0] for column in search.kneighbors())
    errors = np.empty(len(codes))
    errors[order] = _mismatches(codes[order], nearest, distances == 0)
    error, blind = float(errors.mean()), float(1 - np.bincount(codes).max() / len(codes))
    upper = min(error, blind)
    lower = min(float(_least_bayes_error(error, len(classes))), upper)
    spread = float(np.sqrt(error * (1 - error) / len(codes)))
    return BayesErrorBounds(lower, upper, error, spread, errors, len(classes))


def _mismatches(codes: np.ndarray, nearest: np.ndarray, is_copy: np.ndarray) -> np.ndarray:
    """Return the share of other classes among the copies of each row's nearest neighbour."""
    copies, n_rows = np.flatnonzero(is_copy), len(codes)
    links = scipy.sparse.coo_array((is_copy[copies], (copies, nearest[copies])), (n_rows, n_rows))
    place = connected_components(links, directed=False)[1]
    counts = scipy.sparse.csr_array((np.ones(n_rows), (place, codes)))
    alike, everyone = counts[place[nearest], codes], np.bincount(place)[place[nearest]]
    return 1 - (alike - is_copy) / (everyone - is_copy)
