"""What every Storage does alike."""

import contextlib
import os
import uuid

import fsspec
import pytest

from simlog._storage import disk_of, storage_at
from simlog.errors import InputError


@pytest.fixture(params=["disk", "memory", "fsspec's disk"])
def storage(request, tmp_path):
    root = f"/{uuid.uuid4().hex}"
    paths = {"disk": tmp_path, "memory": f"memory:/{root}", "fsspec's disk": f"local://{tmp_path}"}
    yield storage_at(paths[request.param]).child("place")
    with contextlib.suppress(FileNotFoundError):
        fsspec.filesystem("memory").rm(root, recursive=True)


at_a_url = pytest.mark.parametrize("storage", ["memory", "fsspec's disk"], indirect=True)


@pytest.fixture
def filled(storage):
    if storage.can_record:
        storage.make_folder("a/b")
    for name, data in {"top": b"0123456789", "a/one": b"1", "a/b/two": b"22"}.items():
        storage.replace(name, data)
    return storage


def test_what_is_absent_is_no_error(storage):
    assert not storage.exists()
    assert (storage.list(), storage.walk(), storage.read("file")) == (None, {}, None)
    storage.delete("file")
    with pytest.raises(FileNotFoundError):
        storage.open("file").read(0, 1)


def test_files_are_listed_and_walked(filled):
    assert (sorted(filled.list()), sorted(filled.list("a"))) == (["a", "top"], ["b", "one"])
    sizes = {name: status.size for name, status in filled.walk().items()}
    assert list(sizes.items()) == [("a/b/two", 2), ("a/one", 1), ("top", 10)]
    assert (list(filled.walk("a/b")), list(filled.child("a").walk("b"))) == (["a/b/two"], ["b/two"])
    assert list(filled.child("top").walk()) == [""]
    assert [filled.exists(name) for name in ("a", "a/one", "a/three")] == [True, True, False]


def test_reads_by_position_are_short_at_the_end(filled):
    with contextlib.closing(filled.open("top")) as handle:
        handle.expect([(2, 3), (8, 5)])
        assert handle.size() == 10
        pieces = [bytes(handle.read(*stretch)) for stretch in ((2, 3), (8, 5), (20, 1), (4, 0))]
        assert pieces == [b"234", b"89", b"", b""]
        buffers = [bytearray(2), bytearray(5)]
        assert (handle.read_into(5, buffers), buffers) == (5, [b"56", b"789\0\0"])


def test_replacing_renaming_and_deleting(filled):
    filled.replace("top", b"new")
    filled.rename("top", "a/one")
    filled.delete("a/b/two")
    filled.sync("a")
    assert (list(filled.walk()), filled.read("a/one")) == (["a/one"], b"new")


@at_a_url
def test_only_the_first_creates_a_file(filled):
    assert [filled.create("claim", data) for data in (b"a", b"b", b"a")] == [True, False, True]
    assert filled.read("claim") == b"a"


@at_a_url
def test_files_travel_to_and_from_this_machine(filled, tmp_path):
    filled.download("top", str(tmp_path / "copy"))
    filled.upload(str(tmp_path / "copy"), "a/back")
    assert filled.read("a/back") == (tmp_path / "copy").read_bytes() == b"0123456789"


def test_appending_and_locking_work_or_are_refused(filled):
    if not filled.can_record:
        with pytest.raises(InputError, match="can only be read"):
            disk_of(filled)
        return
    with contextlib.closing(filled.append("log", b"a")) as file:
        file.write([b"b", b"c"])
        file.write([b"d"])
        file.sync()
        assert (filled.read("log"), file.is_in_place()) == (b"abcd", True)
        with pytest.raises(FileExistsError):
            filled.append("log", b"a")
        filled.rename("log", "moved")
        assert not file.is_in_place()
    lock = filled.lock("lock", wait=False)
    with pytest.raises(BlockingIOError):
        filled.lock("lock", wait=False)
    lock.release()
    filled.lock("lock", wait=False).release()


def test_writing_goes_on_after_partial_writes(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "writev", lambda fd, parts: os.write(fd, b"".join(parts)[:700]))
    buffers = [bytes([n % 256]) * (n % 5) for n in range(3000)]
    storage_at(tmp_path).write("file", buffers)
    assert (tmp_path / "file").read_bytes() == b"".join(buffers)


def test_links_are_followed_only_when_asked_and_never_in_a_circle(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/file").touch()
    (tmp_path / "place").mkdir()
    (tmp_path / "place/link").symlink_to(tmp_path / "outside")
    (tmp_path / "place/circle").symlink_to(tmp_path / "place")
    storage = storage_at(tmp_path / "place")
    assert (list(storage.walk()), list(storage.walk(follow_links=True))) == ([], ["link/file"])
