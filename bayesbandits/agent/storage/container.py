"""The saved file: a JSON header and raw arrays under one checksum, written atomically.

Nothing in it is code, and reading it allocates no more than the file's own size.
"""

import contextlib
import hashlib
import json
import math
import os
import re
import shutil
import struct
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

MAGIC = b"\x89BBANDIT"
VERSION = 1
MAX_BYTES = 2**32
DTYPES = ("<f8", "<f4", "<i8", "<i4", "<u8", "<u4", "|i1", "|u1", "|b1")

_PREFIX = struct.Struct("<8sIQQ")  # magic, version, header bytes, file bytes
_DIGEST_BYTES = 32
_ABANDONED_AFTER = 3600.0

StrPath = str | os.PathLike[str]


class FileError(ValueError):
    """A file is not an intact agent that this version can load."""


def write(path: StrPath, meta: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    """Replace the file at `path`, so that a crash leaves either the old file or the new."""
    path = Path(path).resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {path}: the folder {path.parent} does not exist.")
    if path.exists() and not path.is_file():
        raise IsADirectoryError(f"Cannot save to {path}: it is not a regular file.")
    parts = _parts(meta, arrays)
    draft = path.with_name(f".{path.name}.{os.urandom(6).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            digest = hashlib.sha256()
            for part in parts:
                digest.update(part)
                file.write(part)
            file.write(digest.digest())
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # the file is saved; not every system can do the rest
        _sync_folder(path.parent)
        _remove_abandoned_drafts(path)


def read(path: StrPath, max_bytes: int = MAX_BYTES) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The header's `meta` and the arrays of a file, after checking all of it."""
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        if size > max_bytes:
            raise FileError(
                f"{path} is {size:,} bytes, over the limit of {max_bytes:,}. "
                "If you trust it, pass a larger max_bytes."
            )
        prefix = file.read(_PREFIX.size)
        header_bytes = _check_prefix(path, prefix, size)
        rest = memoryview(file.read(size - _PREFIX.size))
    body, expected = rest[:-_DIGEST_BYTES], rest[-_DIGEST_BYTES:]
    digest = hashlib.sha256(prefix)
    digest.update(body)
    if digest.digest() != expected:
        raise FileError(f"{path} was altered or damaged after saving: its checksum does not match.")
    try:
        header = json.loads(bytes(body[:header_bytes]))
        return dict(header["meta"]), _arrays(header["arrays"], body[header_bytes:])
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        raise FileError(f"{path} has a malformed header: {error}") from None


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


def _check_prefix(path: StrPath, prefix: bytes, size: int) -> int:
    if not MAGIC.startswith(prefix[: len(MAGIC)]):
        raise FileError(f"{path} is not a file written by Agent.save.")
    if len(prefix) < _PREFIX.size:
        raise FileError(f"{path} is truncated: it has only {size} bytes.")
    _, version, header_bytes, declared = _PREFIX.unpack(prefix)
    if version > VERSION:
        raise FileError(
            f"{path} has format version {version}, newer than the {VERSION} that this bayesbandits "
            "reads. Upgrade bayesbandits."
        )
    if size < declared:
        raise FileError(f"{path} is truncated: it has {size:,} of its {declared:,} bytes.")
    if size > declared:
        raise FileError(f"{path} was altered: it has {size:,} bytes, not the {declared:,} saved.")
    return header_bytes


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
