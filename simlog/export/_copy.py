"""Copying between scenes exactly: frames as they are stored, and all that describes them."""

import contextlib
import json
import os
import re
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from simlog.proto.scene_pb2 import Manifest
from simlog.scene import Scene, _directory, _layout, _properties
from simlog.scene._capture import Snapshot, snapshot
from simlog.scene._files import Files, LocalFiles, attempt, write_file
from simlog.scene._layout import Layout, Node
from simlog.scene._leaves import Kind
from simlog.scene._npz_names import FRAME_FILE
from simlog.scene._remote import RemoteFiles
from simlog.scene._rows import STATIC
from simlog.scene._view import view_of

# Locks, and what `replace_file` leaves behind when it is killed.
_TRANSIENT = re.compile(r"store/[^/]*\.(lock|tmp|pending)|(.*/)?\.[^/]+\.[0-9a-f]{8}\.tmp")
# What else lies in `store/`, such as the mark of a sweep's unfinished run, travels with a scene.
_LOG_FILE = re.compile(r"store/(manifest|index|mark|obsolete|\d+\.log|pending/.*)")
_LEAF_FILE = re.compile(rf"{FRAME_FILE.pattern}|static/[^/]+\.npz")


class _Content(NamedTuple):
    array: NDArray[Any]
    about: str


def new_scene(path: str, manifest: Manifest) -> Scene:
    """An empty scene at exactly `path`, which is absent or an empty directory."""
    with attempt(f"create {path}"):
        os.makedirs(path, exist_ok=True)
        made = _directory.create(LocalFiles(path), manifest, {}, number=0).path
        for name in os.listdir(made):
            os.rename(f"{made}/{name}", f"{path}/{name}")
        os.rmdir(made)
    return Scene.at(path)


def stored_frame(
    source: Scene, frame: int, names: Collection[str] | None = None
) -> Snapshot | None:
    """A frame without the static leaves, or with STATIC those alone, ready to be written.

    With `names`, only those leaves are read and kept. None if that leaves nothing.
    """
    store = source._store

    def read() -> Snapshot | None:
        found = store.static() if frame == STATIC else store.frame(frame)
        layouts = found.view.layouts if frame == STATIC else found.view.frame_layouts
        wanted = [name for name in view_of(layouts, ()).leaves if names is None or name in names]
        with store.open([found], wanted) as (leaves,):
            contents = {leaf.node.name: _Content(leaf.array(), leaf.node.about) for leaf in leaves}
        return _assemble(layouts, contents)

    return store.consistently(read)


def _assemble(layouts: tuple[Layout, ...], contents: Mapping[str, _Content]) -> Snapshot | None:
    if not layouts:
        return None
    top = [node for _, node in view_of(layouts, ()).top]
    # Several writes become one, unless a single one is all that shows.
    merged = Node(None, "", Kind.DICT, None, 0, "", False, False, children=top)
    root = next((layout.root for layout in reversed(layouts) if layout.top == top), merged)
    if not _survives(root, contents):
        return None
    items: list[Any] = []
    _add(root, None, contents, items)
    names = (node.name for node in root.walk() if node.index >= 0)
    return snapshot(tuple(items), [contents[name].array for name in names if name in contents])


def _add(node: Node, key: Any, contents: Mapping[str, _Content], items: list[Any]) -> bool:
    """Add a node that survives. Returns whether all of it does."""
    if node.index >= 0:
        array, about = contents[node.name]
        items.append((key, node.kind, array.ndim, array.dtype, about, node.shared, False))
        return True
    kept = [child for child in node.children if _survives(child, contents)]
    whole = len(kept) == len(node.children)
    # A list with holes would shift its items, so it becomes a dict of positions.
    kind = node.kind if whole else Kind.DICT
    start = len(items)
    items.append(None)
    for child in kept:
        whole &= _add(
            child, _layout.item_key(child.key) if kind is Kind.DICT else None, contents, items
        )
    # A compound object that lacks a part cannot be rebuilt, so it becomes a plain dict. At the
    # root, though, the description is what puts "unnamed." before its parts' names.
    about = node.about if whole or start == 0 else ""
    items[start] = (key, kind, len(kept), None, about, node.shared, node.partial or not whole)
    return whole


def _survives(node: Node, contents: Mapping[str, _Content]) -> bool:
    """A container goes when all its leaves do. One that never had any stays."""
    names = [leaf.name for leaf in node.walk() if leaf.index >= 0]
    return not names or any(name in contents for name in names)


def copy_frame(
    source: Scene,
    target: Scene,
    frame: int,
    names: Collection[str] | None = None,
    *,
    time: float | None = None,
) -> bool:
    """Copy a frame, or its leaves in `names`, under the same number. False if nothing was left."""
    stored = stored_frame(source, frame, names)
    if stored is not None:
        target._write(stored, frame, time, exact=False)
    return stored is not None


def copy_static(source: Scene, target: Scene, names: Collection[str] | None = None) -> None:
    stored = stored_frame(source, STATIC, names)
    if stored is not None:
        target._recording().write(stored, STATIC, None, exact=True)


def copy_annotations(source: Scene, target: Scene, without: Collection[str] = ()) -> None:
    """Call it after the frames are copied, since leaves may describe themselves."""
    shown = target.annotations
    lacking = {
        name: values
        for name, values in source.annotations.items()
        if name not in without and values != shown.get(name)
    }

    def change(manifest: Manifest) -> None:
        manifest.annotations = json.dumps(lacking)

    if lacking:
        target._store.edit_manifest(change)


def file_names(files: Files) -> list[str]:
    """Every file below a directory, by its relative name, without locks and temporary files."""
    if isinstance(files, RemoteFiles):
        names = [_directory.inner_path(name, "file") for name in listing(files)]
    else:
        with attempt(f"list {files.path}"):
            names = list(_walk(files.path, "", (os.path.realpath(files.path),)))
    return sorted(name for name in names if not _TRANSIENT.fullmatch(name))


def listing(remote: RemoteFiles) -> list[str]:
    """All files at a URL. A URL that is itself a file gives the name ""."""
    with contextlib.suppress(FileNotFoundError), remote.request("list", "") as root:
        remote.system.invalidate_cache()
        # Some servers list a folder as if it were an object, for a while after it is emptied.
        return [
            path[len(root) + 1 :]
            for path, entry in remote.system.find(root, detail=True).items()
            if entry.get("type") != "directory" and not path.endswith("/")
        ]
    return []


def _walk(path: str, prefix: str, ancestors: tuple[str, ...]) -> Iterator[str]:
    for entry in list(os.scandir(path)):
        if not entry.is_dir():
            yield prefix + entry.name
        elif (real := os.path.realpath(entry)) not in ancestors:  # A link may lead back up.
            yield from _walk(entry.path, f"{prefix}{entry.name}/", (*ancestors, real))


def side_files(source: Scene) -> list[str]:
    """The files that hold neither frames nor properties: summaries, profiles, the user's own."""
    return [
        name
        for name in file_names(source._files)
        if not (_LOG_FILE.fullmatch(name) or name == _properties.NAME)
        and (source.format == "log" or not _LEAF_FILE.fullmatch(name))
    ]


def copy_named_files(source: Files, names: Sequence[str], target: str) -> None:
    for name in names:
        path = f"{target}/{name}"
        with attempt(f"copy {source.path}/{name}"):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            if isinstance(source, RemoteFiles):
                with source.request("read", name) as remote:
                    source.system.get_file(remote, path)
            else:
                shutil.copyfile(f"{source.path}/{name}", path)


def copy_files(source: Scene, target: str) -> None:
    """Copy the side files, and `description.json` byte for byte, to the scene at `target`."""
    copy_named_files(source._files, side_files(source), target)
    description = source._files.read(_properties.NAME)
    if description is not None:
        with attempt(f"write {target}/{_properties.NAME}"):
            write_file(f"{target}/{_properties.NAME}", [description], durable=True)
