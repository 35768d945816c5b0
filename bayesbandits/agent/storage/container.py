"""The saved file: a JSON header and raw arrays under one checksum, written atomically.

Nothing in it is code, and reading it allocates no more than the file's own size.
"""

import contextlib
import hashlib
import io
import json
import math
import os
import re
import shutil
import struct
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from bayesbandits.data.messages import shown

MAGIC = b"\x89BBANDIT"
VERSION = 2
MAX_BYTES = 2**32
DTYPES = ("<f8", "<f4", "<i8", "<i4", "<u8", "<u4", "|i1", "|u1", "|b1")

_PREFIX = struct.Struct("<8sIQQ")  # magic, version, header bytes, file bytes
_DIGEST_BYTES = 32
_ABANDONED_AFTER = 3600.0

PathOrFile = str | os.PathLike[str] | BinaryIO


class FileError(ValueError):
    """A file is not an intact agent that this version can load.

    Examples:
        >>> import io
        >>> try:
        ...     bb.Agent.load(io.BytesIO(b"not an agent"))
        ... except bb.FileError:
        ...     print("refused")
        refused
    """


def write(path: PathOrFile, meta: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    """Replace the file at `path`, so that a crash leaves either the old file or the new."""
    parts = _parts(meta, arrays)
    if not isinstance(path, str | os.PathLike):
        _write_parts(_binary(path, "write"), parts)
        return
    path = Path(path).resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {path}: the folder {path.parent} does not exist.")
    if path.exists() and not path.is_file():
        raise IsADirectoryError(f"Cannot save to {path}: it is not a regular file.")
    draft = path.with_name(f".{path.name}.{os.urandom(6).hex()}.tmp")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            if path.exists():
                shutil.copymode(path, draft)
            _write_parts(file, parts)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # the file is saved; not every system can do the rest
        _sync_folder(path.parent)
        _remove_abandoned_drafts(path)


def read(
    path: PathOrFile, max_bytes: int = MAX_BYTES
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The header's `meta` and the arrays of a file, after checking all of it."""
    if isinstance(path, str | os.PathLike):
        with open(path, "rb") as file:
            return read(file, max_bytes)
    name = name_of(path)
    prefix = bytes(_read(_binary(path, "read"), _PREFIX.size))
    header_bytes, declared = _check_prefix(name, prefix, max_bytes)
    rest = memoryview(_read(path, declared + 1 - _PREFIX.size))
    if (size := _PREFIX.size + len(rest)) < declared:
        raise FileError(f"{name} is truncated: it has {size:,} of its {declared:,} bytes.")
    if size > declared:
        raise FileError(f"{name} was altered: it has more than the {declared:,} bytes saved.")
    body, expected = rest[:-_DIGEST_BYTES], rest[-_DIGEST_BYTES:]
    digest = hashlib.sha256(prefix)
    digest.update(body)
    if digest.digest() != expected:
        raise FileError(f"{name} was altered or damaged after saving: its checksum does not match.")
    try:
        header = json.loads(bytes(body[:header_bytes]))
        return dict(header["meta"]), _arrays(header["arrays"], body[header_bytes:])
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        raise FileError(f"{name} has a malformed header: {error}") from None


def name_of(path: PathOrFile) -> Any:
    """What to call a file in an error."""
    return path if isinstance(path, str | os.PathLike) else getattr(path, "name", "The file")


def _binary(file: Any, method: str) -> Any:
    if not hasattr(file, method) or isinstance(file, io.TextIOBase):
        raise TypeError(
            f"path must be a file's name, or a file opened with '{method[0]}b', got {shown(file)}."
        )
    return file


def _read(file: BinaryIO, size: int) -> bytearray:
    """Up to `size` bytes, in pieces, since a stream may give fewer and a header may lie."""
    data = bytearray()
    while len(data) < size and (piece := file.read(min(size - len(data), 2**22))):
        data += piece
    return data


def _write_parts(file: BinaryIO, parts: list[bytes | memoryview]) -> None:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
        file.write(part)
    file.write(digest.digest())


def _parts(meta: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> list[bytes | memoryview]:
    listing, blocks = [], []
    for name, array in arrays.items():
        array = np.asarray(array, dtype=array.dtype.newbyteorder("<"), order="C")
        if array.dtype.str not in DTYPES:
            raise TypeError(f"Array {name!r} has dtype {array.dtype}, which cannot be saved.")
        listing.append([name, array.dtype.str, array.shape])
        blocks.append(array.reshape(-1).view(np.uint8).data)
    header = json.dumps({"meta": meta, "arrays": listing}).encode()
    size = _PREFIX.size + len(header) + sum(map(len, blocks)) + _DIGEST_BYTES
    return [_PREFIX.pack(MAGIC, VERSION, len(header), size), header, *blocks]


def _check_prefix(path: Any, prefix: bytes, max_bytes: int) -> tuple[int, int]:
    if not MAGIC.startswith(prefix[: len(MAGIC)]):
        raise FileError(f"{path} is not a file written by Agent.save.")
    if len(prefix) < _PREFIX.size:
        raise FileError(f"{path} is truncated: it has only {len(prefix)} bytes.")
    _, version, header_bytes, declared = _PREFIX.unpack(prefix)
    if version > VERSION:
        raise FileError(
            f"{path} has format version {version}, newer than the {VERSION} that this bayesbandits "
            "reads. Upgrade bayesbandits."
        )
    if declared > max_bytes:
        raise FileError(
            f"{path} is {declared:,} bytes, over the limit of {max_bytes:,}. "
            "If you trust it, pass a larger max_bytes."
        )
    return header_bytes, declared


def _arrays(listing: list[Any], data: memoryview) -> dict[str, np.ndarray]:
    arrays, start = {}, 0
    for name, dtype, shape in listing:
        if dtype not in DTYPES or not all(type(n) is int and n >= 0 for n in shape):
            raise ValueError(f"array {name!r} has dtype {dtype!r} and shape {shape!r}")
        end = start + math.prod(shape) * np.dtype(dtype).itemsize
        if end > len(data):
            raise ValueError(f"array {name!r} of shape {shape} is larger than the file")
        arrays[name] = np.frombuffer(data[start:end], dtype).reshape(shape).copy()
        start = end
    if start != len(data):
        raise ValueError("the arrays do not fill the file")
    return arrays


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _remove_abandoned_drafts(path: Path) -> None:
    """Delete what killed processes left while saving this file, once it is an hour old."""
    pattern = re.compile(rf"\.{re.escape(path.name)}\.[0-9a-f]{{12}}\.tmp")
    for other in path.parent.glob(".*.tmp"):
        if pattern.fullmatch(other.name) and time.time() - other.stat().st_mtime > _ABANDONED_AFTER:
            other.unlink(missing_ok=True)
