"""From a user's path, folder, pattern or URL to the scenes and the files there."""

import contextlib
import fnmatch
import functools
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from simlog._foreign._well import SPLITS
from simlog._foreign.containers import ZARR_MARKS, reading, superblock
from simlog._storage import Disk, PathLike, Storage, in_order, storage_at
from simlog._store import FRAME_FILE, UNFINISHED, is_scene, scenes_in
from simlog.errors import InputError, SceneNotFoundError, SimlogError

_STARTS = {b"\x89HDF": "hdf5", b"\x93NUMPY": "npy", b"CDF\1": "netcdf3", b"CDF\2": "netcdf3"}
_SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5", ".nc", ".nc4", ".cdf", ".netcdf", ".npy")
# Kinds that only their suffix tells. Beside others, they are likelier to be notes than runs.
_MINOR = {".npz": "npz", ".mat": "matlab", ".xyz": "xyz", ".extxyz": "xyz"}
_KINDS = "HDF5, NetCDF, Zarr, MATLAB, .npy, .npz or XYZ"
# Files that are known to hold no arrays.
_PAPERS = re.compile(
    r"[._].*|README.*|LICENSE.*|.*\.(md|txt|log|json|ya?ml|toml|cfg|ini|py|ipynb|sh|png|jpg|gif"
    r"|mp4|pdf|pmd|xmf|xdmf)",
    re.IGNORECASE,
)
_MAGIC = re.compile(r"[*?[]|%\d*T")


class Location(NamedTuple):
    storage: Storage
    kind: str | SimlogError  # such as "scene" or "hdf5", or why that cannot be told
    label: str | None = None  # of the one trajectory that is meant


def places(path: PathLike, options: Mapping[str, Any] | None, notes: list[str]) -> list[Location]:
    if not os.fspath(path):
        raise InputError("A path cannot be empty. The current directory is '.'.")
    storage = storage_at(path, options)
    stem, _, label = storage.address.rpartition("#")
    # A name may have the characters of a pattern in it.
    if not (stem or _MAGIC.search(storage.path)) or storage.exists():
        found = list(_at(storage, notes, []))
    elif stem and "/" not in label:
        found = [one._replace(label=label) for one in places(stem, options, notes)]
    else:
        found = list(_matching(storage.address, options, notes))
    if not found:
        raise SceneNotFoundError(
            f"There is no scene, directory of scenes, or {_KINDS} file at {storage.path}."
            + "".join(f" {note}" for note in notes[:3])
        )
    if major := [one for one in found if one.kind not in _MINOR.values()]:
        minor = (one.storage.path for one in found if one.kind in _MINOR.values())
        notes += [f"{path} is left out beside files of other kinds." for path in minor]
    return major or found


def holds_scenes(storage: Storage) -> bool:
    """Whether it is a scene or a directory of them, sound or not."""
    if is_remote_file(storage):
        return False
    names = set(storage.list() or ())
    if names & ZARR_MARKS or not names:
        return False
    if "store" in names or any(map(FRAME_FILE.fullmatch, names)):
        return True
    return is_scene(storage) or bool(scenes_in(storage))


def is_remote_file(storage: Storage) -> bool:
    """Whether a URL's suffix shows it to be a file. To list it, a web server would send it all."""
    return bool(storage.request_bytes) and storage.path.lower().endswith((*_SUFFIXES, *_MINOR))


def _natural(name: str) -> Any:
    """run_2 comes before run_10, and The Well's splits are in their order."""
    words = re.split(r"(\d+)", name, flags=re.ASCII)
    return (*SPLITS, name).index(name), [int(w) if n % 2 else w for n, w in enumerate(words)], name


def _at(storage: Storage, notes: list[str], above: list[str]) -> Iterator[Location]:
    if (
        storage.request_bytes
        and storage.path.endswith(".zarr")
        and any(map(storage.exists, ZARR_MARKS))
    ):
        yield Location(storage, "zarr")  # A web server need not list it.
        return
    names = None if is_remote_file(storage) else storage.list()
    if not names:
        try:
            kind: str | SimlogError | None = _kind(storage)
        except SimlogError as error:
            kind = error
        if kind == "other" and above:
            notes.append(f"{storage.path} is left out: it is no {_KINDS} file.")
        elif kind:
            yield Location(storage, _unknown(storage.path) if kind == "other" else kind)
    elif ZARR_MARKS.intersection(names):
        yield Location(storage, "zarr")
    elif is_scene(storage):
        if above and storage.read(UNFINISHED) is not None:
            notes.append(f"Left out {storage.path}, whose run is unfinished.")
        else:
            yield Location(storage, "scene")
    elif (real := storage.canonical()) not in above:  # A link may lead back up.
        # A Dedalus set may keep its values in a folder of its own name.
        sets = {name[:-3] for name in names if re.fullmatch(r".+_s\d+\.h5", name)}
        kept = [name for name in names if name not in sets and not _PAPERS.fullmatch(name)]
        children = list(map(storage.child, sorted(kept, key=_natural)))
        each = in_order(
            lambda child: list(_at(child, notes, [*above, real])), children, storage.requests
        )
        listed = functools.cache(lambda: {one.path for one in scenes_in(storage)})
        for child, found in zip(children, each, strict=True):
            # As in a listing: a repaired copy, say, must not count beside its original.
            if found == [Location(child, "scene")] and child.path not in listed():
                notes.append(f"Left out {child.path}, a scene that its folder does not list.")
            else:
                yield from found


def _kind(storage: Storage) -> str | None:
    """The kind of a file, by its first bytes or its suffix. None if it is no file."""
    no_file, suffix = contextlib.suppress(FileNotFoundError), os.path.splitext(storage.path)[1]
    if isinstance(storage, Disk) and (storage.is_folder() or not storage.exists()):
        return None
    with reading(storage.path), no_file, contextlib.closing(storage.open("")) as handle:
        head = bytes(handle.read(0, 8))
        kind = next((kind for start, kind in _STARTS.items() if head.startswith(start)), None)
        if kind is None and len(head) == 8 and superblock(handle):
            return "hdf5"
        if head.startswith(b"CDF\5"):
            raise InputError(
                f"{storage.path} is NetCDF's CDF-5, which is not read. Open it with xarray and "
                "pass the object, or convert it with `nccopy -k nc4`."
            )
        if kind is None and suffix.lower() in _SUFFIXES:
            raise ValueError("it does not start as such a file does. Is its download complete?")
        return kind or _MINOR.get(suffix.lower(), "other")
    return None


def _unknown(path: str) -> InputError:
    advice = "Load it with a library for its format, and pass a dict of arrays or an xarray object."
    if path.lower().endswith((".xdmf", ".xmf")):
        advice = "Open the HDF5 file that it describes."
    return InputError(f"{path} exists, but is no {_KINDS} file. {advice}")


def _matching(
    pattern: str, options: Mapping[str, Any] | None, notes: list[str]
) -> Iterator[Location]:
    """As in a shell. `**` stands for any folders, and openPMD's `%T` for an iteration's number."""
    magic = _MAGIC.search(pattern)
    root = pattern[: pattern.rfind("/", 0, magic.start() if magic else 0) + 1]
    found = _expand(storage_at(root, options), pattern[len(root) :].split("/"), [])
    for storage in {one.path: one for one in found}.values():
        if not _PAPERS.fullmatch(os.path.basename(storage.path)):
            yield from _at(storage, notes, [""])


def _expand(folder: Storage, parts: list[str], above: list[str]) -> Iterator[Storage]:
    if not parts or parts == ["**"]:
        yield folder
        return
    listed = folder.list() or ()
    names = sorted((name for name in listed if not name.startswith(".")), key=_natural)
    if parts[0] != "**":
        pattern = re.sub(r"%\d*T", "[0-9]*", parts[0])
        for name in names:
            if name == parts[0] or fnmatch.fnmatchcase(name, pattern):
                yield from _expand(folder.child(name), parts[1:], above)
    elif names and not ZARR_MARKS.intersection(listed) and folder.canonical() not in above:
        yield from _expand(folder, parts[1:], above)
        for name in names:
            yield from _expand(folder.child(name), parts, [*above, folder.canonical()])
