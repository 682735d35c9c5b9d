"""Uploading. The file that makes an upload count is sent under another name, and renamed last."""

from collections.abc import Collection, Sequence

from simlog._format.journal import FRAME_FILE, MANIFEST, copy_mark_and_index, manifest_bytes
from simlog._storage import Disk, Remote, each
from simlog._store._directory import open_store
from simlog._store._files import file_names, is_recorded, store_first
from simlog.errors import InputError

PENDING = ".pending"


def upload(scene: Disk, remote: Remote) -> None:
    """Afterwards `remote` is that scene, or is no scene at all.

    Only an interrupted upload may be there. Its frames and summaries are removed, and files that
    may be a user's stay.
    """
    open_store(scene, None).manifest  # noqa: B018  Fail before removing.
    there = remote.walk()
    interrupted = MANIFEST + PENDING in there and MANIFEST not in there
    if there and not interrupted:
        raise InputError(f"{remote.path} already exists. Choose another URL.")
    clear(remote, list(filter(is_recorded, there)))
    send_scene(scene, remote)
    publish(remote, [MANIFEST])


def clear(remote: Remote, names: Collection[str], seals: Collection[str] = ()) -> None:
    """Remove files, in such an order that what remains never looks finished."""
    manifests = [name for name in names if f"/{name}".endswith(f"/{MANIFEST}")]
    # Frame files with no `store/` beside them would pass for one of PhiFlow's own scenes.
    frames = [name for name in names if FRAME_FILE.fullmatch(name.rpartition("/")[2])]
    folders = {name[: name.rfind("/") + 1] for name in frames}
    guards = {name + PENDING for name in (*manifests, *(f + MANIFEST for f in folders))}
    each(lambda name: remote.replace(name, b""), sorted(guards), remote.requests)
    first = {*manifests, *seals}
    last = guards | {name for name in names if name.endswith(PENDING)}
    for group in (first, set(names) - first - last, last):
        each(remote.delete, sorted(group), remote.requests)


def send(folder: Disk, remote: Remote, names: Sequence[str], seals: Collection[str]) -> None:
    """Upload files. Those in `seals` do not get their names until `publish`."""

    def put(name: str) -> None:
        remote.upload(f"{folder.path}/{name}", name + PENDING if name in seals else name)

    each(put, names, remote.requests)


def send_scene(scene: Disk, remote: Remote) -> None:
    """Upload a scene, which is none until its manifest is published."""
    manifest = open_store(scene, None).manifest  # PhiFlow's own scenes get one here.
    remote.replace(MANIFEST + PENDING, manifest_bytes(manifest))
    copy_mark_and_index(scene, remote)
    for names in store_first(file_names(scene)):
        send(scene, remote, [name for name in names if name != MANIFEST], ())


def publish(remote: Remote, seals: Sequence[str]) -> None:
    each(lambda name: remote.rename(name + PENDING, name), seals, remote.requests)
