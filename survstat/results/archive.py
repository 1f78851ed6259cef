"""The container of a saved model: a ZIP of one JSON document and plain arrays, as in docs/saved-format.md."""

import io
import json
import math
import os
import secrets
import zipfile
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from survstat._util.errors import ModelFileError
from survstat._version import __version__

FORMAT = "survstat"
VERSION = 4
_COMPACT_VERSION = 2
_COMPACT = tuple(map(np.dtype, ("<i4", "<u2", "<f4")))  # version 2 stores these as they are; all are read as float64
_DOCUMENT = "model.json"


def write(
    path: str | os.PathLike[str], document: dict[str, Any], arrays: dict[str, np.ndarray], version: int = 1
) -> None:
    """Write a file, or to a pipe or a device.

    It gets the oldest version that can hold its arrays, from the `version` that its document needs.
    """
    if any(np.asarray(array).dtype in _COMPACT for array in arrays.values()):
        version = max(version, _COMPACT_VERSION)
    header = {"format": FORMAT, "version": version, "written_by": __version__, "arrays": list(arrays)}
    text = json.dumps(header | document, indent=1, allow_nan=False)
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            content = io.BytesIO()  # a pipe cannot seek, so zipfile would lay it out differently
            _pack(content, text, arrays)
            Path(path).write_bytes(content.getbuffer())
        else:
            _replace(Path(os.path.realpath(path)), text, arrays)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None  # under the user's name, not the draft's


def _replace(target: Path, text: str, arrays: dict[str, np.ndarray]) -> None:
    """Write the file beside `target`, then move it into place: a failure leaves what was there before."""
    draft = target.with_name(f".survstat-{secrets.token_hex(8)}.tmp")
    try:
        with open(draft, "xb") as file:
            if target.is_file():
                draft.chmod(target.stat().st_mode)
            _pack(file, text, arrays)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _pack(file: BinaryIO, text: str, arrays: dict[str, np.ndarray]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), text)
        for name, array in arrays.items():
            dtype = np.asarray(array).dtype
            stored = np.ascontiguousarray(array, dtype if dtype in _COMPACT else "<f8")
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, stored, (1, 0), False)


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    # Stored members cannot be larger than the file, so a small file cannot fill the memory.
    if archive.getinfo(name).compress_type != zipfile.ZIP_STORED:
        raise ValueError(f"{name} is compressed")
    return archive.read(name)


def _array(content: bytes) -> np.ndarray:
    stream = io.BytesIO(content)
    np.lib.format.read_magic(stream)
    shape, fortran, dtype = np.lib.format.read_array_header_1_0(stream)
    if dtype not in ("<f8", *_COMPACT) or fortran or dtype.itemsize * math.prod(shape) != len(content) - stream.tell():
        raise ValueError("an array does not match its header")
    return np.frombuffer(content, dtype, offset=stream.tell()).reshape(shape).astype(float)


def read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The document and the arrays of a file."""
    content = Path(path).read_bytes()
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(member.file_size for member in archive.infolist()) > len(content):
                raise ValueError("its parts are larger than the file")
            document = json.loads(_member(archive, _DOCUMENT))
            if document["format"] != FORMAT or document["version"] < 1:
                raise ValueError("it has another format")
            if document["version"] <= VERSION:
                return document, {name: _array(_member(archive, f"{name}.npy")) for name in set(document["arrays"])}
    except Exception as error:  # damaged bytes make zipfile, json and NumPy raise a dozen unrelated types
        raise damaged(path, error) from error
    raise ModelFileError(
        f"{os.fspath(path)} has format version {document['version']}, from survstat {document.get('written_by')}, but "
        f"survstat {__version__} reads up to version {VERSION}: upgrade survstat"
    )


def damaged(path: str | os.PathLike[str], cause: Exception) -> ModelFileError:
    reason = f"{cause} is missing" if isinstance(cause, KeyError) and " " not in str(cause) else cause
    return ModelFileError(f"{os.fspath(path)} is damaged, or is not a saved survstat model ({reason})")
