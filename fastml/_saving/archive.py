"""The container: an uncompressed ZIP file of `model.json` and numbered `.npy` arrays."""

import contextlib
import json
import math
import os
import shutil
import struct
import tokenize
import uuid
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import fastml
from fastml._saving import FORMAT_VERSION

ARRAY_KINDS = "biufcSUMm"
_DOCUMENT = "model.json"
# Whatever a damaged or inconsistent file makes the readers raise.
_FAULTS = (
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
    struct.error,
    tokenize.TokenError,
    zipfile.BadZipFile,
)


class _NewerFormatError(ValueError):
    pass


def write_archive(path: Any, model: Any, arrays: Sequence[np.ndarray]) -> None:
    """Write beside `path`, flush to the disk, and rename."""
    header = {"format": "fastml", "version": FORMAT_VERSION, "written_by": fastml.__version__}
    text = json.dumps({**header, "model": model}, allow_nan=False, separators=(",", ":"))
    target = Path(os.path.realpath(path))  # a link keeps pointing at the model
    if target.exists() and not target.is_file():
        raise ValueError(f"{path} exists and is not a regular file.")
    draft = target.with_name(f".{target.name[:100]}.{uuid.uuid4().hex[:12]}.part")
    try:
        with draft.open("xb") as file:
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr(zipfile.ZipInfo(_DOCUMENT), text)
                for number, array in enumerate(arrays):
                    with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                        _write_array(member, array)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _write_array(member: Any, array: np.ndarray) -> None:
    if not array.flags.c_contiguous:
        np.lib.format.write_array(member, array, (1, 0), allow_pickle=False)
        return
    np.lib.format.write_array_header_1_0(member, np.lib.format.header_data_from_array_1_0(array))
    member.write(array.reshape(-1).view(np.uint8))  # spares `write_array`'s copies


def _read_array(archive: zipfile.ZipFile, number: Any) -> np.ndarray:
    if type(number) is not int:
        raise ValueError("an array's number must be an integer")
    entry = archive.getinfo(f"{number}.npy")
    with archive.open(entry) as member:
        if np.lib.format.read_magic(member) != (1, 0):
            raise ValueError(f"array {number} is not in version 1.0 of the .npy format")
        shape, by_column, dtype = np.lib.format.read_array_header_1_0(member)
        n_bytes = math.prod(shape) * dtype.itemsize
        if dtype.kind not in ARRAY_KINDS or not dtype.itemsize:
            raise ValueError(f"array {number} has the dtype {dtype}")
        if min(shape, default=0) < 0 or member.tell() + n_bytes != entry.file_size:
            raise ValueError(f"array {number} does not have the size of its shape")
        raw = np.empty(n_bytes, np.uint8)
        for start in range(0, n_bytes, 1 << 18):
            raw[start : start + (1 << 18)] = np.frombuffer(member.read(1 << 18), np.uint8)
    array = raw.view(dtype).reshape(shape, order="F" if by_column else "C")
    if dtype.kind == "b" and raw.max(initial=0) > 1:
        raise ValueError(f"array {number} holds booleans that are neither 0 nor 1")
    return array.astype(dtype.newbyteorder("="), copy=False)


def _read_document(archive: zipfile.ZipFile, n_bytes: int) -> Any:
    entries = archive.infolist()
    # So no file can claim more memory than it takes on the disk.
    if any(entry.compress_type != zipfile.ZIP_STORED for entry in entries):
        raise ValueError("it is compressed")
    if sum(max(entry.file_size, entry.compress_size) for entry in entries) > n_bytes:
        raise ValueError("its parts are larger than the whole")
    if not all(0 <= entry.header_offset < n_bytes for entry in entries):
        raise ValueError("a part lies outside the file")
    document = json.loads(archive.read(_DOCUMENT))
    version = document["version"]
    if document["format"] != "fastml" or type(version) is not int or version < 1:
        raise ValueError("its header is not fastml's")
    if version > FORMAT_VERSION:
        raise _NewerFormatError(
            f"is in format version {version}, from fastml {document.get('written_by')}. "
            f"This release reads up to version {FORMAT_VERSION}: upgrade fastml."
        )
    return document["model"]


def read_archive(path: Any, build: Callable[[Any, Callable[[Any], np.ndarray]], Any]) -> Any:
    """Return build(the JSON of the model, a function that reads an array by its number)."""
    with open(os.fspath(path), "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                model = _read_document(archive, os.fstat(file.fileno()).st_size)
                return build(model, lambda number: _read_array(archive, number))
        except _NewerFormatError as error:
            raise ValueError(f"{path} {error}") from None
        except _FAULTS as error:
            cause = f"{error} is missing" if type(error) is KeyError else str(error).rstrip(".")
            raise ValueError(f"{path} is not a valid fastml model: {cause}.") from error
