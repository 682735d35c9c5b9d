"""HDF5 files, and so NetCDF-4's. h5py lists them, and decodes the arrays that are not flat."""

import atexit
import collections
import contextlib
import io
import math
import os
import secrets
import threading
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from simlog._foreign._flat import SingleFile
from simlog._foreign._packing import packing_of
from simlog._foreign._tree import NO_ARRAY, TEXT, Array, Tree, boxes, last, plain, reading
from simlog._model import Picks
from simlog._storage import Handle, Storage, after_fork, storage_at
from simlog.errors import import_extra

_FILES_KEPT, _DATASETS_KEPT = 64, 16
_READ_AHEAD = 64 << 10  # from a server, where each of the many small reads would be a request
_DIRECT_BYTES = 256 << 10  # To copy less is quicker than to tell HDF5 where it goes.
_ELSEWHERE = "elsewhere"  # the address of an array whose values are in other files

# h5py does one thing at a time anyway. A fork must not happen in the middle of one.
_lock = threading.RLock()
after_fork(_lock.release, before=_lock.acquire, after_in_parent=_lock.release)


class _Stream(io.RawIOBase):
    """A file for h5py that has a handle only during a read.

    So what h5py has learnt of a file is kept, but no descriptor is, and no lock against writers.
    """

    handle: Handle

    def __init__(self, size: int) -> None:
        self._size, self._offset = size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._offset = offset + (0, self._offset, self._size)[whence]
        return self._offset

    def tell(self) -> int:
        return self._offset

    def readinto(self, buffer: Any) -> int:
        # Past the end, a plain web server's whole file could not be told from the range asked for.
        room = memoryview(buffer).cast("B")[: max(self._size - self._offset, 0)]
        count = self.handle.read_into(self._offset, [room])
        self._offset += count
        return count


class _Parsed:
    def __init__(self, file: SingleFile, handle: Handle) -> None:
        self.stream = _Stream(file.stamp[0])
        self.stream.handle = handle
        is_local = handle.descriptor is not None
        source = self.stream if is_local else io.BufferedReader(self.stream, _READ_AHEAD)
        self.root = import_extra("h5py", "hdf5").File(source, "r")
        self._datasets: dict[str, Any] = {}

    def dataset(self, path: str) -> Any:
        """An open dataset keeps its last chunks."""
        if path not in self._datasets:
            if len(self._datasets) == _DATASETS_KEPT:
                del self._datasets[next(iter(self._datasets))]
            self._datasets[path] = self.root[path]
        return self._datasets[path]


_parsed: collections.OrderedDict[str, _Parsed] = collections.OrderedDict()


@atexit.register
def _close_all() -> None:
    """HDF5 would close them itself, by calling a Python that is gone."""
    with _lock:
        while _parsed:
            _parsed.popitem()[1].root.close()


class _Hdf5(SingleFile):
    def __init__(self, storage: Storage) -> None:
        super().__init__(storage)
        self._key = secrets.token_hex(16)
        self.named: set[str] = set()  # the files that its own datasets take values from

    @property
    def elsewhere(self) -> list[str]:
        found, waiting = dict[str, str](), sorted(self.named)
        for path in waiting:
            storage = storage_at(path)
            if (real := storage.canonical()) not in found:
                found[real] = path
                if import_extra("h5py", "hdf5").is_hdf5(path):
                    waiting += sorted(cast(_Hdf5, hdf5_tree(storage).file).named)
        return list(found.values())

    def parsed(self, handle: Handle) -> _Parsed:
        """Call it with the lock held."""
        if self._key not in _parsed:
            if len(_parsed) >= _FILES_KEPT:
                _parsed.popitem(last=False)[1].root.close()
            _parsed[self._key] = _Parsed(self, handle)
        _parsed.move_to_end(self._key)
        found = _parsed[self._key]
        found.stream.handle = handle
        return found

    def read(self, array: Array, picks: Picks, out: NDArray[Any]) -> None:
        if type(array.address) is int:
            super().read(array, picks, out)
            return
        with _lock, contextlib.closing(self.open()) as handle:
            if array.address is None:
                _decode(self.parsed(handle).dataset(array.path), array, picks, out)
                return
            # Only a path leads to the other files.
            with import_extra("h5py", "hdf5").File(self.path, "r") as root:
                _decode(root[array.path], array, picks, out)


def _decode(dataset: Any, array: Array, picks: Picks, out: NDArray[Any]) -> None:
    for box, room in boxes(array, picks, out):
        if array.dtype == TEXT:
            room[...] = dataset.asstr()[box]
        elif room.nbytes < _DIRECT_BYTES or array.dtype.kind not in "iuf":
            room[...] = dataset[box]
        else:
            space = dataset.id.get_space()
            starts, steps = tuple([one.start for one in box]), tuple([one.step for one in box])
            space.select_hyperslab(starts, room.shape, steps)
            dataset.id.read(import_extra("h5py", "hdf5").h5s.create_simple(room.shape), space, room)


def hdf5_tree(storage: Storage) -> Tree:
    h5py, file = import_extra("h5py", "hdf5"), _Hdf5(storage)
    with reading(file.path), _lock, contextlib.closing(file.open()) as handle:
        if handle.descriptor is None:
            return _Listing(h5py, file, file.parsed(handle).root, is_local=False).tree
        with h5py.File(file.path, "r") as root:
            return _Listing(h5py, file, root, is_local=True).tree


class _Listing:
    def __init__(self, h5py: Any, file: _Hdf5, root: Any, *, is_local: bool) -> None:
        self._h5py, self._file, self._is_local = h5py, file, is_local
        self._is_netcdf = "_NCProperties" in root.attrs
        self._scales: set[str] = set()
        self.tree = Tree(file, {}, {}, [])
        self._group("", root, [])
        self._name_axes()

    def _attrs(self, node: Any) -> dict[str, Any]:
        attrs = {}
        for key in node.attrs:
            value = None if key.endswith("_LIST") else node.attrs[key]
            if isinstance(value, self._h5py.Empty):
                value = "" if value.dtype.kind == "S" else []
            # netCDF stores a number as a list of one.
            is_one = self._is_netcdf and isinstance(value, np.ndarray) and value.shape == (1,)
            attrs[key] = value[0] if is_one else value  # type: ignore[index]
        return attrs

    def _group(self, path: str, group: Any, ancestors: list[Any]) -> None:
        h5py = self._h5py
        self.tree.attrs[path] = plain(self._attrs(group))
        for name in sorted(group):
            inner = f"{path}/{name}" if path else name
            is_hard = group.id.links.get_info(name.encode()).type == h5py.h5l.TYPE_HARD
            node = h5py.h5o.open(group.id, name.encode()) if is_hard else None
            if isinstance(node, h5py.h5d.DatasetID):
                self._dataset(inner, node)
            elif node is None or node in (*ancestors, group.id):
                self.tree.notes.append(f"The link {inner!r} is not followed.")
            elif isinstance(node, h5py.h5g.GroupID):
                self._group(inner, h5py.Group(node), [*ancestors, group.id])

    def _dataset(self, path: str, node: Any) -> None:
        h5py, storage = self._h5py, node.get_create_plist()
        is_elsewhere = storage.get_layout() == h5py.h5d.VIRTUAL or storage.get_external_count() > 0
        if is_elsewhere and not self._is_local:
            why = "its values are in other files, which HDF5 finds only on a disk"
            self.tree.arrays[path] = Array(self._file, path, (), node.dtype, (), {}, obstacle=why)
            return
        dataset, sources = h5py.Dataset(node), self._sources(storage) if is_elsewhere else {}
        self._file.named.update(filter(None, sources.values()))
        attrs, shape, dtype = self._attrs(dataset), dataset.shape, dataset.dtype
        if shape is None:  # It has no values, not even a shape.
            self.tree.attrs[path] = plain(attrs)
            return
        if "not a netCDF var" in str(attrs.get("NAME")):
            return
        if plain(attrs.get("CLASS")) == "DIMENSION_SCALE" and len(shape) == 1:
            self._scales.add(path)
        labels = plain(attrs.get("DIMENSION_LABELS", [None] * len(shape)))
        scales: list[tuple[str, ...]] = []
        if "DIMENSION_LIST" in attrs:
            scales = [tuple(one.name[1:] for one in dim.values()) for dim in dataset.dims]
        obstacle = None
        if (dtype.metadata or {}).get("vlen") in (str, bytes):
            dtype = TEXT
        elif dtype.hasobject or dtype.shape:
            obstacle = NO_ARRAY if dtype.hasobject else "its values are arrays themselves"
        elif absent := next((name for name, found in sources.items() if not found), None):
            # HDF5 would give zeros for them.
            obstacle = f"some of its values are in {absent}, which is missing"
        self.tree.arrays[path] = Array(
            self._file,
            path,
            shape,
            dtype,
            tuple(label or None for label in labels),
            plain(attrs),
            dataset.chunks,
            packing_of(dtype, attrs),
            tuple(scales),
            obstacle,
            _ELSEWHERE if is_elsewhere else self._offset(node, dtype),
        )

    def _offset(self, node: Any, dtype: np.dtype[Any]) -> int | None:
        """Where its values start, if they lie there as NumPy holds them."""
        if dtype.kind not in "biufc" or (offset := node.get_offset()) is None:
            return None
        is_whole = node.get_storage_size() == math.prod(node.shape) * dtype.itemsize
        is_same = node.get_type() == self._h5py.h5t.py_create(dtype, logical=True)
        return offset if is_whole and is_same else None

    def _sources(self, storage: Any) -> dict[str, str]:
        """By their names, where HDF5 finds the other files of a dataset; "" if nowhere."""
        if storage.get_layout() != self._h5py.h5d.VIRTUAL:
            raw = (storage.get_external(n)[0] for n in range(storage.get_external_count()))
            return {name: name for name in map(os.fsdecode, raw)}
        folder, found = os.path.dirname(self._file.path), {}
        for name in map(storage.get_virtual_filename, range(storage.get_virtual_count())):
            places = (os.path.join(folder, name), name, os.path.join(folder, last(name)))
            if name != ".":  # A name with a % is a pattern.
                found[name] = next((p for p in places if "%" in name or storage_at(p).exists()), "")
        return found

    def _name_axes(self) -> None:
        """An axis has its label, or else the name of its first scale. Its scales run along it."""
        arrays = self.tree.arrays
        along = {path: last(path) for path in self._scales}
        for path, array in arrays.items():
            dims = list(array.dims)
            for axis, scales in enumerate(array.scales):
                dims[axis] = dims[axis] or (last(scales[0]) if scales else None)
                for scale in self._scales.intersection(scales):
                    if arrays[scale].shape == array.shape[axis : axis + 1]:
                        along[scale] = str(dims[axis])
            arrays[path] = array._replace(dims=tuple(dims))
        for path, dim in along.items():
            arrays[path] = arrays[path]._replace(dims=(dim,))
