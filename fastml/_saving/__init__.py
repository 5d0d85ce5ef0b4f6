"""`save` and `load`. Importing this costs nothing: the work is imported on first use."""

import os
from typing import Any

FORMAT_VERSION = 1


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write an estimator, fitted or not, to one file of JSON and NumPy arrays.

    The file is replaced only once the new one is whole. Raises TypeError, before anything is
    written, if the model holds an object that the format cannot store.
    """
    from fastml._saving.archive import write_archive
    from fastml._saving.writer import Writer

    writer = Writer()
    write_archive(path, writer.encode(model, "model"), writer.arrays)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` wrote, in this release or an earlier one. No code in it is run.

    Raises ValueError if the file is damaged, inconsistent, or in a newer format.
    """
    from fastml._saving.archive import read_archive
    from fastml._saving.reader import Reader

    return read_archive(path, lambda model, array: Reader(array).decode(model))
