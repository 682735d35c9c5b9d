"""Zarr stores, in versions 2 and 3 of the format."""

import base64
import functools
import os
import secrets
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._foreign.containers._decoding import coding_in
from simlog._foreign.containers._tree import (
    NO_ARRAY,
    TEXT,
    Array,
    File,
    Tree,
    boxes,
    plain,
    reading,
)
from simlog._model import Picks
from simlog._storage import Storage
from simlog.errors import StorageError, import_extra

ZARR_MARKS = frozenset({"zarr.json", ".zgroup", ".zarray", ".zmetadata"})


class _Zarr(File):
    """An array's address is its path in the store."""

    storage: Storage

    def __init__(self, storage: Storage) -> None:
        self.storage, self.path, self.requests = storage, storage.path, storage.requests
        self._key = secrets.token_hex(16)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Zarr) and other._key == self._key

    def canonical(self) -> str:
        return self.storage.canonical()

    def revision(self) -> object:
        return self._key  # To ask would be to list every chunk.

    def read(self, array: Array, picks: Picks, out: NDArray[Any]) -> None:
        node = _node(self, array.address, os.getpid())
        for box, room in boxes(array, picks, out):
            room[...] = node[box]
        if may_have_gone(node, out):
            name = "zarr.json" if node.metadata.zarr_format == 3 else ".zarray"
            if not self.storage.has_file(f"{array.address}/{name}".lstrip("/")):
                raise StorageError(f"{array.path!r} of {self.path} has been moved or deleted.")


def may_have_gone(node: Any, values: NDArray[Any]) -> bool:
    """Whether the values look like those of a deleted array, which Zarr reads as fill values."""
    ends, fill = values.flat[[0, -1]], node.fill_value
    return bool(((ends == (0 if fill is None else fill)) | (ends != ends)).any())


@functools.lru_cache(maxsize=256)
def _node(file: _Zarr, path: str, process: int) -> Any:
    """Connections do not survive a fork, so each process has its own."""
    if path:
        return _node(file, "", process)[path]
    return import_extra("zarr", "zarr").open(file.storage.zarr_store(), mode="r")


def zarr_tree(storage: Storage) -> Tree:
    zarr, file = import_extra("zarr", "zarr"), _Zarr(storage)
    tree = Tree(file, {}, {"": {}}, [])
    with reading(file.path):
        root = _node(file, "", os.getpid())
        members = [] if isinstance(root, zarr.Array) else root.members(max_depth=None)
        # Zarr lists its members in no fixed order.
        for path, node in [("", root), *sorted(members, key=lambda pair: pair[0])]:
            if isinstance(node, zarr.Array):
                tree.arrays[path or "unnamed"] = zarr_array(file, path, node)
            else:
                tree.attrs[path] = plain(dict(node.attrs))
    return tree


def zarr_array(file: File, path: str, node: Any) -> Array:
    attrs, dtype = dict(node.attrs), node.dtype
    dims = getattr(node.metadata, "dimension_names", None) or attrs.get("_ARRAY_DIMENSIONS")
    # xarray keeps CF's fill value as the array's own in version 2, and a float's as text in 3.
    if "_ARRAY_DIMENSIONS" in attrs and node.metadata.zarr_format == 2 and dtype.kind in "iuf":
        if (fill := node.metadata.fill_value) is not None:
            attrs["_FillValue"] = fill
    elif dtype.kind == "f" and isinstance(fill := attrs.get("_FillValue"), str):
        is_bits = len(fill) == 12 and fill.endswith("=")
        attrs["_FillValue"] = np.frombuffer(base64.b64decode(fill), "<f8")[0] if is_bits else fill
    return Array(
        file,
        path or "unnamed",
        node.shape,
        TEXT if dtype.kind == "T" else dtype,
        tuple(dims or [None] * node.ndim),
        plain(attrs),
        node.chunks,
        coding_in(attrs),
        obstacle=NO_ARRAY if dtype.kind == "O" else None,
        address=path,
    )
