"""How alike the errors of an ensemble's members are, and so what averaging them can gain."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastml.diagnostics._display import SIGNED, heat_map, labelled_axes, listing, whole_ticks
from fastml.diagnostics._members import make_panel
from fastml_kernels.runtime import serial_blas
from fastml_kernels.stats.projection import inner_products

_HELD_VALUES = 1 << 23  # members x rows x classes


def _between(matrix: np.ndarray) -> float:
    """Return the mean off the diagonal, without NaN."""
    pairs = matrix[~np.eye(len(matrix), dtype=bool) & ~np.isnan(matrix)]
    return float(pairs.mean()) if len(pairs) else np.nan


@dataclass(frozen=True, repr=False, eq=False)
class MemberDiversity:
    """The members' errors, pair by pair.

    Attributes
    ----------
    names : the members' names or numbers
    error_covariance : (n_members, n_members)
        The mean of (f_i - y) . (f_j - y), about zero, so that a shared bias counts. For a
        classifier, f holds the probabilities, or else the vote, and y a one for the true class.
    disagreement : (n_members, n_members)
        The share of rows with different labels, or the mean squared difference of predictions.
    """

    names: list[Any]
    error_covariance: np.ndarray
    disagreement: np.ndarray

    @property
    def error_correlation(self) -> np.ndarray:
        """`error_covariance` scaled to a diagonal of one; NaN for a member without error."""
        sizes = np.sqrt(self.error_covariance.diagonal())
        sizes = np.where(sizes > 0, sizes, np.nan)
        return (self.error_covariance / np.outer(sizes, sizes)).clip(-1, 1)

    def __repr__(self) -> str:
        entries = {
            "squared error of a member": self.error_covariance.diagonal().mean(),
            "error covariance of a pair": _between(self.error_covariance),
            "error correlation of a pair": _between(self.error_correlation),
            "disagreement of a pair": _between(self.disagreement),
        }
        return listing(f"MemberDiversity, means over {len(self.names)} members", entries)

    def plot(self, ax: Any = None, kind: str = "error_correlation") -> Any:
        """Draw "error_correlation", "error_covariance" or "disagreement"; return the axes."""
        if kind not in ("error_correlation", "error_covariance", "disagreement"):
            raise ValueError(
                "kind must be 'error_correlation', 'error_covariance' or 'disagreement'; "
                f"got {kind!r}."
            )
        label = kind.replace("_", " ")
        ax = labelled_axes(ax, f"The members' {label}", "member", "member")
        matrix = getattr(self, kind)
        colours = SIGNED if kind == "error_correlation" else {"vmin": min(0, matrix.min())}
        return heat_map(ax, matrix, self.names, label, **colours)


def member_diversity(
    ensemble: Any, X: Any, y: Any, *, n_jobs: int | None = None
) -> MemberDiversity:
    """Compare each pair of members on held-out rows.

    `ensemble` is a fitted forest, bagging, AdaBoost, voting or stacking estimator, a pipeline that
    ends in one, or a list or dict of fitted models. `n_jobs` limits the threads of the comparison.
    """
    panel = make_panel(ensemble, X, y)
    (n_rows, width), n_members = panel.truth.shape, len(panel.names)
    products, differences = np.zeros((2, n_members, n_members))
    step = max(1, _HELD_VALUES // (n_members * width))

    def squared(vectors: np.ndarray) -> np.ndarray:
        flat = vectors.reshape(n_members, -1)
        with serial_blas():
            return inner_products(flat, flat, n_jobs)

    for first in range(0, n_rows, step):
        rows = np.arange(first, min(first + step, n_rows))
        answers = np.array(list(panel.answers(panel.method, rows)))
        products += squared(answers - panel.truth[rows])
        if panel.classifies:  # two different votes are at a squared distance of two
            votes = answers.argmax(axis=2)[..., None] == np.arange(width)
            inner = squared(votes.astype(np.float32)).astype(np.float64) / 2
        else:
            inner = squared(answers - answers.mean(axis=0))
        differences += inner.diagonal() + inner.diagonal()[:, None] - 2 * inner
    count = n_rows * (1 if panel.classifies else width)
    return MemberDiversity(panel.names, products / count, differences.clip(0) / count)


@dataclass(frozen=True, repr=False, eq=False)
class VarianceSplit:
    """The squared error of the plain average of M members, as shared + own / M.

    Attributes
    ----------
    shared : float
        The mean error covariance of two members, which no number of them removes. It includes the
        noise in y and their common bias.
    own : float
        The rest of one member's mean squared error.
    sizes, measured : (n_members,)
        The numbers 1 to M, and the squared error of the average of that many first members.
    loss : "squared error" or "Brier score"
    """

    shared: float
    own: float
    sizes: np.ndarray
    measured: np.ndarray
    loss: str

    @property
    def expected(self) -> np.ndarray:
        """shared + own / sizes: the mean of `measured` over all orders of the members."""
        return self.shared + self.own / self.sizes

    @property
    def correlation(self) -> float:
        """The shared part's share of one member's error."""
        return self.shared / (self.shared + self.own) if self.shared + self.own else np.nan

    def __repr__(self) -> str:
        count = len(self.sizes)
        entries = {
            "one member": self.shared + self.own,
            "  shared with the others": self.shared,
            "  its own": self.own,
            f"average of {count}": self.measured[-1],
            "  shared": self.shared,
            f"  own / {count}": self.own / count,
        }
        return listing(f"VarianceSplit of the {self.loss}", entries)

    def plot(self, ax: Any = None) -> Any:
        """Draw both parts, and the measured error, by the number of members; return the axes."""
        ax = labelled_axes(ax, "What averaging removes", "members", self.loss)
        ax.fill_between(self.sizes, self.shared, self.expected, alpha=0.4, label="own part")
        ax.fill_between(self.sizes, 0, self.shared, alpha=0.4, label="shared part")
        ax.plot(self.sizes, self.measured, color="black", label="measured on the first members")
        whole_ticks(ax)
        ax.legend(loc="upper right")
        return ax


def variance_split(ensemble: Any, X: Any, y: Any) -> VarianceSplit:
    """Split the members' squared error on held-out rows into their own and a shared part.

    The arguments are those of `member_diversity`.
    """
    panel = make_panel(ensemble, X, y)
    count = len(panel.truth) if panel.classifies else panel.truth.size
    total, singles, sums = np.zeros(panel.truth.shape), [], []
    for answer in panel.answers(panel.method):
        error = answer - panel.truth
        total += error
        singles.append(np.einsum("ij,ij->", error, error))
        sums.append(np.einsum("ij,ij->", total, total))
    sizes = np.arange(1, len(sums) + 1)
    measured, single = np.array(sums) / sizes**2 / count, float(np.mean(singles)) / count
    own = max(0.0, float(single - measured[-1]) * len(sizes) / (len(sizes) - 1))
    loss = "Brier score" if panel.classifies else "squared error"
    return VarianceSplit(single - own, own, sizes, measured, loss)
