"""The accuracy of a vote, beside what members with independent errors would reach."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import betainc

from fastml.diagnostics._display import labelled_axes, table, whole_ticks
from fastml.diagnostics._members import make_panel


def binomial_majority(accuracy: Any, n_members: Any) -> Any:
    """Return the chance that most of so many independent members are right; a tie counts as half.

    Each member is right with probability `accuracy`. The arguments broadcast.
    """
    accuracy, n_members = np.asarray(accuracy, np.float64), np.asarray(n_members)
    if not ((accuracy >= 0) & (accuracy <= 1)).all():
        raise ValueError(f"accuracy must lie between 0 and 1; got {accuracy}.")
    if n_members.dtype.kind not in "iu" or (n_members < 1).any():
        raise ValueError(f"n_members must be a whole number of at least 1; got {n_members}.")
    needed = n_members - n_members // 2  # an even number does as well as the odd one before it
    return betainc(needed, needed, accuracy)


@dataclass(frozen=True, repr=False, eq=False)
class MajorityAccuracy:
    """The vote of the first members. Each array has an entry for each of the `sizes` 1 to M.

    Attributes
    ----------
    member_accuracy : each member's own
    independent : `binomial_majority` of the mean accuracy of the first members
    measured : the share of rows on which most of them are right; a tie counts as half
    plurality : the share on which the true class has the most votes; ties are shared
        It differs from `measured` where wrong votes can scatter over several classes.
    """

    sizes: np.ndarray
    member_accuracy: np.ndarray
    independent: np.ndarray
    measured: np.ndarray
    plurality: np.ndarray

    def _lines(self) -> dict[str, np.ndarray]:
        lines = {"majority if independent": self.independent, "measured majority": self.measured}
        if not np.allclose(self.plurality, self.measured):
            lines["measured plurality"] = self.plurality
        return lines

    def __repr__(self) -> str:
        title = f"MajorityAccuracy of members of mean accuracy {self.member_accuracy.mean():.4g}"
        return table(title, {"members": self.sizes, **self._lines()})

    def plot(self, ax: Any = None) -> Any:
        """Draw the accuracies by the number of members; return the axes."""
        ax = labelled_axes(ax, "The vote against independent members", "members", "accuracy")
        for label, accuracy in self._lines().items():
            ax.plot(self.sizes, accuracy, label=label)
        ax.axhline(self.member_accuracy.mean(), color="grey", linestyle=":", label="one member")
        whole_ticks(ax)
        ax.legend()
        return ax


def majority_accuracy(ensemble: Any, X: Any, y: Any) -> MajorityAccuracy:
    """Count the equal votes of classifiers on held-out rows.

    The arguments are those of `member_diversity`.
    """
    panel = make_panel(ensemble, X, y)
    if not panel.classifies:
        raise ValueError("A majority needs classifiers; use variance_split for regressors.")
    truth, rows = panel.truth.argmax(axis=1), np.arange(len(panel.truth))
    votes, found = np.zeros(panel.truth.shape, np.int32), []
    most, n_leaders = np.zeros((2, len(rows)), np.int32)
    for size, answer in enumerate(panel.answers("predict"), 1):
        chosen = answer.argmax(axis=1)
        votes[rows, chosen] = reached = votes[rows, chosen] + 1
        n_leaders = np.where(reached > most, 1, n_leaders + (reached == most))
        most, right = np.maximum(most, reached), votes[rows, truth]
        majority = (1 + np.sign(2 * right - size).mean()) / 2
        found.append([(chosen == truth).mean(), majority, ((right == most) / n_leaders).mean()])
    own, measured, plurality = np.array(found).T
    sizes = np.arange(1, len(own) + 1)
    independent = binomial_majority((own.cumsum() / sizes).clip(0, 1), sizes)
    return MajorityAccuracy(sizes, own, independent, measured, plurality)
