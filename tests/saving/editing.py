"""Open a saved file with the standard tools, and write it back changed, with valid checksums."""

import io
import json
import zipfile

import numpy as np


def unpack(path):
    """Return the document and the list of arrays."""
    with np.load(path) as archive:
        arrays = [archive[str(number)] for number in range(len(archive.files) - 1)]
        return json.loads(archive["model.json"]), arrays


def pack(path, document, arrays, compression=zipfile.ZIP_STORED):
    """An array may be given as the bytes of its file."""
    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.writestr("model.json", json.dumps(document))
        for number, array in enumerate(arrays):
            if not isinstance(array, bytes):
                np.save(buffer := io.BytesIO(), array)
                array = buffer.getvalue()
            archive.writestr(f"{number}.npy", array)
    return path


def objects(value):
    """Yield each stored object of a document."""
    if isinstance(value, dict):
        yield from [value] * ("class" in value)
        value = list(value.values())
    for part in value if isinstance(value, list) else ():
        yield from objects(part)
