"""The scripts of examples/, on either library."""

import re
from pathlib import Path

FOLDER = Path(__file__).parents[2] / "examples"


def script(name, package):
    """Return a script's `load` and `run`, with its imports from fastml turned to `package`."""
    path, names = FOLDER / f"{name}.py", {"__name__": name}
    source = re.sub(r"(?m)^from fastml\.", f"from {package}.", path.read_text(encoding="utf-8"))
    exec(compile(source, path, "exec"), names)
    return names["load"], names["run"]
