"""How many copies of one estimator are fitted.

An estimator offers a fast path with the class attribute `_ensemble_path = "module:Class"`, which
names a subclass of `Path`. The subclass overrides what it can do sooner, for the tasks that it
`serves`, and must give what `Path` gives on the same draws.
"""

import pkgutil

from fastml.ensemble._paths.matrix import MatrixPath
from fastml.ensemble._paths.plain import Path, Task

__all__ = ["Path", "Task", "choose_path"]


def choose_path(task: Task) -> Path:
    """Return the member's own path if it serves the task, or else the plain one."""
    # A subclass does not inherit the offer, since it may fit or predict in another way.
    offer = vars(type(task.member)).get("_ensemble_path")
    path = MatrixPath if offer is None or task.params else pkgutil.resolve_name(offer)
    return path(task) if path.serves(task) else Path(task)
