"""Members that read X as a matrix of numbers: it is converted once for all of them."""

from typing import Any

from fastml._validation import as_matrix
from fastml.ensemble._committee import Bags, Committee
from fastml.ensemble._jobs import is_fastml, nested_estimators
from fastml.ensemble._members import is_numeric
from fastml.ensemble._paths.plain import Advance, Path, Task


def _as_numbers(X: Any) -> Any:
    return as_matrix(X, sparse=True, check_finite=False)  # the members know whether they take NaN


class MatrixCommittee(Committee):
    """Members that were fitted on a matrix of numbers, without column names."""

    def read(self, X: Any) -> Any:
        return _as_numbers(X)


class MatrixPath(Path):
    """Fits the members one by one, on rows of that matrix."""

    def __init__(self, task: Task) -> None:
        super().__init__(task._replace(X=_as_numbers(task.X)))

    @classmethod
    def serves(cls, task: Task) -> bool:
        """Tell whether X is a frame, which would be slow to select from and to check each time."""
        member = task.member
        if not hasattr(task.X, "columns") or not is_fastml(member) or nested_estimators(member):
            return False
        # Members that take categories also refer to columns by name.
        return not hasattr(member, "categorical_features") and is_numeric(task.X)

    def fit_bags(self, bags: Bags, advance: Advance) -> Committee:
        members = super().fit_bags(bags, advance).members
        return MatrixCommittee(members, self.task.target.classes, bags)

    def gather(self, members: list[Any]) -> Committee:
        return MatrixCommittee(members, self.task.target.classes, None)
