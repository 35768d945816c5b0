import hashlib
import json
import os
import struct

import numpy as np
import pytest

from bayesbandits.agent.storage import container
from bayesbandits.agent.storage.container import FileError

ARRAYS = {
    "matrix": np.arange(6.0).reshape(2, 3).T,
    "scalar": np.array(3, dtype=np.uint32),
    "empty": np.empty((0, 4)),
    "flags": np.array([True, False]),
}


@pytest.fixture
def path(tmp_path):
    container.write(tmp_path / "agent.bb", {"name": "é"}, ARRAYS)
    return tmp_path / "agent.bb"


def sealed(header, data=b"", version=1):
    """A file with a valid checksum, built from the documented layout."""
    text = json.dumps(header).encode()
    size = 28 + len(text) + len(data) + 32
    body = b"\x89BBANDIT" + struct.pack("<IQQ", version, len(text), size) + text + data
    return body + hashlib.sha256(body).digest()


def test_round_trip(path):
    meta, arrays = container.read(path)
    assert meta == {"name": "é"}
    for name, array in ARRAYS.items():
        np.testing.assert_array_equal(arrays[name], array, strict=True)
    assert os.listdir(path.parent) == [path.name]


def test_every_truncation_and_every_flipped_byte_is_refused(path):
    good = path.read_bytes()
    for at in range(len(good)):
        path.write_bytes(good[:at])
        with pytest.raises(FileError, match="truncated"):
            container.read(path)
        path.write_bytes(good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :])
        with pytest.raises(FileError):
            container.read(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\x80\x04 a pickle, perhaps", "not a file written by Agent.save"),
        (sealed({}, version=99), "version 99, newer"),
        (sealed({"meta": {}, "arrays": []}) + b"x", "altered"),
        (sealed({"meta": {}, "arrays": [["a", "|O", [1]]]}, bytes(8)), "dtype"),
        (sealed({"meta": {}, "arrays": [["a", "<f8", [10**15]]]}), "larger than the file"),
        (sealed({"meta": {}, "arrays": [["a", "<f8", [-1]]]}, bytes(8)), "shape"),
        (sealed([]), "malformed header"),
    ],
)
def test_a_bad_file_gets_its_own_message(path, content, message):
    path.write_bytes(content)
    with pytest.raises(FileError, match=message):
        container.read(path)


def test_an_oversized_file_is_refused(path):
    with pytest.raises(FileError, match="over the limit of 100"):
        container.read(path, max_bytes=100)


def test_a_failed_save_keeps_the_old_file_and_leaves_no_draft(path, monkeypatch):
    def disk_full(_):
        raise OSError("No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        container.write(path, {}, {})
    assert path.read_bytes() == before
    assert os.listdir(path.parent) == [path.name]


def test_saving_keeps_permissions_and_follows_links(path):
    path.chmod(0o640)
    (link := path.with_name("current.bb")).symlink_to(path)
    container.write(link, {"new": 1}, {})
    assert link.is_symlink()
    assert container.read(path)[0] == {"new": 1}
    assert path.stat().st_mode & 0o777 == 0o640


def test_only_old_drafts_of_this_file_are_swept(path):
    names = [".agent.bb.0123456789ab.tmp", ".agent.bb.notes.tmp", ".agent.bb.ba9876543210.tmp"]
    for name in names:
        path.with_name(name).touch()
    for name in names[:2]:
        os.utime(path.with_name(name), (0, 0))
    container.write(path, {}, {})
    assert set(os.listdir(path.parent)) == {path.name, *names[1:]}


def test_a_new_file_is_its_owners_alone(path):
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_file_opened_for_text_is_refused(path):
    with path.open() as file, pytest.raises(TypeError, match="opened with 'rb'"):
        container.read(file)
