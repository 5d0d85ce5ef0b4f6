"""`python -m tests.saving.write_files` adds the missing files of the current format version.

A file that exists is a promise to users, and is never written again.
"""

from pathlib import Path

import numpy as np

import fastml
from fastml._saving import FORMAT_VERSION
from tests.saving.models import CASES, answers, fitted

FILES = Path(__file__).parent / "files"

if __name__ == "__main__":
    (folder := FILES / str(FORMAT_VERSION)).mkdir(parents=True, exist_ok=True)
    for name in CASES:
        if not (path := folder / f"{name}.fastml").exists():
            model, table = fitted(name)
            np.savez(path.with_suffix(".npz"), table=table, **answers(model, table))
            fastml.save(model, path)
