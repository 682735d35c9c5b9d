"""HDF5 files, and so NetCDF-4's. h5py lists them, and decodes the arrays that are not flat."""

import atexit
import collections
import contextlib
import functools
import importlib
import math
import secrets
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._foreign.containers._decoding import DEFAULT_FILL, UNWRITTEN, coding_in, default_fill
from simlog._foreign.containers._derived import held, with_strings
from simlog._foreign.containers._flat import SingleFile, Stream
from simlog._foreign.containers._matlab import as_in_matlab
from simlog._foreign.containers._tree import (
    NO_ARRAY,
    TEXT,
    Array,
    File,
    Tree,
    boxes,
    last,
    plain,
    reading,
)
from simlog._foreign.containers._unwritten import ZeroFill, last_chunk
from simlog._foreign.containers._virtual import PartFiles, lies_elsewhere
from simlog._model import Picks, Shape
from simlog._storage import Disk, Handle, Storage, after_fork
from simlog.errors import StorageError, import_extra

_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_FILES_KEPT, _DATASETS_KEPT = 64, 16
_DIRECT_BYTES = 256 << 10  # To copy less is quicker than to tell HDF5 where it goes.
_LISTED_PER_FETCH = 256  # To list so many chunks takes about as many requests as to fetch one.
_BY_PATH = "by path"  # the address of an array that HDF5 reads only if it opens the file itself
_PRIVATE_GROUPS = ("#refs#", "#subsystem#", "_types")  # MATLAB's and JLD2's
# What h5py raises for a type or an object that it has no form for.
_UNSUPPORTED = (OSError, KeyError, RuntimeError, TypeError, ValueError)

# h5py does one thing at a time anyway. A fork must not happen in the middle of one.
_lock = threading.RLock()
after_fork(_lock.release, before=_lock.acquire, after_in_parent=_lock.release)


@functools.cache
def _h5py() -> Any:
    h5py = import_extra("h5py", "hdf5")
    with contextlib.suppress(ImportError):  # Only the arrays that use its filters need it.
        importlib.import_module("hdf5plugin")
    return h5py


def superblock(handle: Handle) -> bytes | None:
    """The first bytes of HDF5's superblock, if any. A block of the user's own may come first."""
    offset, size = 0, handle.size()
    while offset + 12 <= size:
        if (head := bytes(handle.read(offset, 12))).startswith(_SIGNATURE):
            return head
        offset = 2 * offset or 512
    return None


class _Parsed:
    """What h5py has learnt of a file is kept, but no descriptor is, and no lock against writers."""

    def __init__(self, file: SingleFile, handle: Handle) -> None:
        self.stream = Stream(handle, file.stamp[0])
        is_local = handle.descriptor is not None
        self.root = _h5py().File(self.stream if is_local else self.stream.buffered(), "r")
        # An open dataset keeps its last chunks.
        self.dataset = functools.lru_cache(_DATASETS_KEPT)(self.root.__getitem__)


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
        with reading(self.path), contextlib.closing(storage.open("")) as handle:
            self.is_local = handle.descriptor is not None
            head = superblock(handle) if self.is_local else None
        # Version 3 of the superblock has a flag for a writer that lets others read meanwhile.
        self.is_swmr = head is not None and head[8] >= 3 and bool(head[11] & 4)
        self.parts = PartFiles(self.by_path)

    @property
    def elsewhere(self) -> list[str]:
        return list(self.parts.stamps)

    def by_path(self, path: str) -> Any:
        """Let HDF5 open a file itself. Another driver avoids a clash if the user has it open."""
        way = {"swmr": True} if self.is_swmr else {"driver": "stdio", "locking": False}
        return _h5py().File(path, "r", **way)

    def parsed(self, handle: Handle) -> _Parsed:
        """h5py's view of this file, which now reads through `handle`. Hold the lock for it."""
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
        with self.dataset(array) as dataset:
            _decode(dataset, array, picks, out)

    @contextlib.contextmanager
    def dataset(self, array: Array) -> Iterator[Any]:
        """h5py's object, which serves only within the block."""
        if array.address != _BY_PATH:
            with _lock, contextlib.closing(self.open()) as handle:
                yield self.parsed(handle).dataset(array.path)
            return
        if not self.is_swmr:  # Its writer only adds to it.
            self.open().close()
            self.parts.require_unchanged()
        with _lock, self.by_path(self.path) as root:
            if any(np.less(root[array.path].shape, array.shape)):
                raise StorageError(f"{self.path} has shrunk since it was opened. Open it again.")
            yield root[array.path]


def _decode(dataset: Any, array: Array, picks: Picks, out: NDArray[Any]) -> None:
    for box, room in boxes(array, picks, out):
        if array.dtype == TEXT:
            room[...] = dataset.asstr()[box]
        elif room.nbytes < _DIRECT_BYTES or array.dtype.kind not in "iuf":
            room[...] = dataset[box]
        else:
            if _never_fills(dataset):  # HDF5 leaves the room of unwritten chunks as it finds it.
                room[...] = 0
            space = dataset.id.get_space()
            starts, steps = tuple([one.start for one in box]), tuple([one.step for one in box])
            space.select_hyperslab(starts, room.shape, steps)
            dataset.id.read(_h5py().h5s.create_simple(room.shape), space, room)


def hdf5_tree(storage: Storage) -> Tree:
    file = _Hdf5(storage)
    with reading(file.path), _lock, contextlib.ExitStack() as stack:
        if file.is_swmr:
            root = stack.enter_context(file.by_path(file.path))
        else:
            root = file.parsed(stack.enter_context(contextlib.closing(file.open()))).root
        return _Listing(file, root, stack).tree


def hdf5_attributes(node: Any) -> dict[str, Any]:
    attrs = {}
    for key in node.attrs:
        try:
            value = None if key.endswith("_LIST") else node.attrs[key]
        except _UNSUPPORTED:
            value = "(h5py cannot read this attribute)"
        if isinstance(value, _h5py().Empty):
            value = "" if value.dtype.kind == "S" else []
        attrs[key] = value
    return attrs


def _is_netcdf_dimension(attrs: dict[str, Any]) -> bool:
    return "not a netCDF var" in str(attrs.get("NAME"))


def _described(file: File, path: str, dataset: Any, attrs: dict[str, Any]) -> Array:
    """An axis has its label, or else the name of its first scale."""
    shape, dtype, obstacle = dataset.shape, dataset.dtype, None
    dims = plain(attrs.get("DIMENSION_LABELS", [None] * len(shape)))
    scales: list[tuple[str, ...]] = []
    if "DIMENSION_LIST" in attrs:
        scales = [tuple(one.name[1:] for one in dim.values()) for dim in dataset.dims]
        dims = [dim or (own and last(own[0])) for dim, own in zip(dims, scales, strict=True)]
    elif plain(attrs.get("CLASS")) == "DIMENSION_SCALE" and len(shape) == 1:
        dims, scales = [last(path)], [(path,)]
    elif "_Netcdf4Coordinates" in attrs and shape:  # It is named after its first dimension.
        dims = [last(path), *(f"dim_{axis}" for axis in range(1, len(shape)))]
    if (dtype.metadata or {}).get("vlen") in (str, bytes):
        dtype = TEXT
    elif dtype.hasobject or dtype.shape:
        obstacle = NO_ARRAY if dtype.hasobject else "its values are arrays themselves"
    coding = coding_in(attrs)
    # netCDF's library tells HDF5 its fill value.
    if scales and (default := default_fill(dtype)) and dataset.fillvalue in default.values():
        coding |= default
    dims = tuple(dim or None for dim in dims)
    return Array(
        file, path, shape, dtype, dims, plain(attrs), dataset.chunks, coding, (*scales,), obstacle
    )


def _never_fills(dataset: Any) -> bool:
    return dataset.id.get_create_plist().get_fill_time() == _h5py().h5d.FILL_TIME_NEVER


def _is_empty(dataset: Any) -> bool:
    if dataset.chunks is None:
        return dataset.id.get_storage_size() == 0
    return dataset.id.chunk_iter(lambda chunk: True) is None  # It stops at the first.


def _lies_in_holes(dataset: Any, path: str) -> bool:
    """HDF5 writes no fill to a contiguous dataset, so the file system may know what it lacks."""
    start, size = dataset.id.get_offset(), dataset.id.get_storage_size()
    return start is not None and Disk(path).has_hole(start, start + size)


def _chunk_count(array: Array) -> int:
    sides = zip(array.shape, array.chunks or array.shape, strict=True)
    return math.prod(-(-size // side) for size, side in sides)


def _has_chunk(dataset: Any, corner: Shape) -> bool:
    """Whether a dataset that is not empty has it.

    HDF5 goes through all chunks to find one's place, and gives a size for any that it has cached.
    So only fetching it is both quick and right.
    """
    try:
        dataset.id.read_direct_chunk(corner)
    except (OSError, RuntimeError):
        return False
    return True


def _seems_whole(dataset: Any, array: Array, telling: list[Shape]) -> bool:
    """At a URL, listing many chunks takes many requests. Then the telling ones stand for all."""
    if (count := _chunk_count(array)) <= _LISTED_PER_FETCH * len(telling):
        return dataset.id.get_num_chunks() >= count
    return all(_has_chunk(dataset, corner) for corner in telling)


class _ChunkIndex(NamedTuple):
    array: Array

    def listed(self, telling: list[Shape]) -> NDArray[np.int64] | None:
        array, file = self.array, self.array.file
        given = contextlib.nullcontext(array.address)
        opened = file.dataset(array) if isinstance(file, _Hdf5) else given
        corners = list[int]()
        with reading(file.path), opened as dataset:
            if not _is_empty(dataset):
                if not array.chunks or _seems_whole(dataset, array, telling):
                    return None
                dataset.id.chunk_iter(lambda chunk: corners.extend(chunk.chunk_offset))
        return np.array(corners, np.int64).reshape(-1, array.ndim)


def _with_unwritten_parts(array: Array, dataset: Any, path: str, *, is_local: bool) -> Array:
    """Mark their cells as missing; or if they read as zeros, leave it to the run what they mean."""
    if array.obstacle or array.dtype.kind not in "biufc" or not (array.ndim and all(array.shape)):
        return array
    is_empty = _is_empty(dataset)
    may_lack = is_empty
    if array.chunks and not is_empty:
        may_lack = not is_local or dataset.id.get_num_chunks() < _chunk_count(array)
    defined = dataset.id.get_create_plist().fill_value_defined()
    is_chosen = defined == _h5py().h5d.FILL_VALUE_USER_DEFINED and not _never_fills(dataset)
    if not is_chosen or dataset.fillvalue == 0:
        index = _ChunkIndex(array) if may_lack else None
        has_holes = is_local and not (is_empty or array.chunks) and _lies_in_holes(dataset, path)
        fill = ZeroFill(array, tuple(range(array.ndim)), index, is_empty, is_chosen, has_holes)
        return array._replace(zero_fill=fill)
    if may_lack and not (is_local or is_empty or "_FillValue" in array.coding):
        may_lack = not _seems_whole(dataset, array, [last_chunk(array)])
    if may_lack:
        coding = {DEFAULT_FILL: dataset.fillvalue, **array.coding, UNWRITTEN: True}
        return array._replace(coding=coding)
    return array


def hdf5_array(file: File, path: str, dataset: Any) -> Array | None:
    """The array of a dataset that the user's program has opened. None if it has no values."""
    attrs = hdf5_attributes(dataset)
    if dataset.shape is None or _is_netcdf_dimension(attrs):
        return None
    array = _described(file, path, dataset, attrs)
    array = array._replace(address=dataset.asstr() if array.dtype == TEXT else dataset)
    if lies_elsewhere(dataset.id.get_create_plist()):
        array = PartFiles(lambda part: _h5py().File(part, "r")).checked(array, dataset, [])
    else:  # A file object may be a URL's.
        is_local = dataset.file.driver != "fileobj"
        array = _with_unwritten_parts(array, dataset, dataset.file.filename, is_local=is_local)
    return as_in_matlab(array)


class _Listing:
    def __init__(self, file: _Hdf5, root: Any, stack: contextlib.ExitStack) -> None:
        self._file, self._is_openpmd = file, "openPMD" in root.attrs
        self._is_netcdf = "_NCProperties" in root.attrs or "_nc3_strict" in root.attrs
        self._by_path = functools.cache(lambda: stack.enter_context(file.by_path(file.path)))
        self.tree = Tree(file, {}, {}, [])
        self._group("", root, [])
        self._label_scales()
        if self._is_netcdf:
            self._as_in_netcdf()

    def _group(self, path: str, group: Any, ancestors: list[Any]) -> None:
        h5py, attrs = _h5py(), hdf5_attributes(group)
        if self._is_openpmd and {"value", "shape"} <= attrs.keys():  # an array of one value
            value, shape = np.squeeze(attrs.pop("value")), np.ravel(attrs.pop("shape")).tolist()
            array = held(self._file, path, value, tuple(map(int, shape)))
            self.tree.arrays[path] = array._replace(attrs=plain(attrs))
            return
        self.tree.attrs[path] = plain(attrs)
        for name in sorted(set(group).difference(() if path else _PRIVATE_GROUPS)):
            inner = f"{path}/{name}" if path else name
            is_hard = group.id.links.get_info(name.encode()).type == h5py.h5l.TYPE_HARD
            try:
                node = h5py.h5o.open(group.id, name.encode()) if is_hard else None
                if isinstance(node, h5py.h5d.DatasetID):
                    self._dataset(inner, node)
                    continue
            except _UNSUPPORTED as error:
                self._refuse(inner, f"h5py cannot read it: {error}")
                continue
            if node is None or node in (*ancestors, group.id):
                self.tree.notes.append(f"The link {inner!r} is not followed.")
            elif isinstance(node, h5py.h5g.GroupID):
                self._group(inner, h5py.Group(node), [*ancestors, group.id])

    def _refuse(self, path: str, why: str) -> None:
        self.tree.arrays[path] = Array(self._file, path, (), np.dtype("V0"), (), {}, obstacle=why)

    def _dataset(self, path: str, node: Any) -> None:
        h5py, file, storage = _h5py(), self._file, node.get_create_plist()
        is_elsewhere = lies_elsewhere(storage)
        if is_elsewhere and not file.is_local:
            self._refuse(path, "its values are in other files, which HDF5 finds only on a disk")
            return
        dataset = self._by_path()[path] if is_elsewhere else h5py.Dataset(node)
        attrs = hdf5_attributes(dataset)
        self._is_netcdf |= _is_netcdf_dimension(attrs) or "_Netcdf4Dimid" in attrs
        if dataset.shape is None:  # It has no values, not even a shape.
            self.tree.attrs[path] = plain(attrs)
            return
        if _is_netcdf_dimension(attrs):
            return
        array = _described(file, path, dataset, attrs)
        is_by_path = is_elsewhere or file.is_swmr
        array = array._replace(address=_BY_PATH if is_by_path else _offset(node, array.dtype))
        for code, _, _, name in map(storage.get_filter, range(storage.get_nfilters())):
            if not h5py.h5z.filter_avail(code):
                why = (
                    f"it needs the filter {code} ({plain(name)}), and hdf5plugin has the usual ones"
                )
                array = array._replace(obstacle=why)
        if is_elsewhere:
            array = file.parts.checked(array, dataset, self.tree.notes)
        else:
            array = _with_unwritten_parts(array, dataset, file.path, is_local=file.is_local)
        self.tree.arrays[path] = as_in_matlab(array)

    def _label_scales(self) -> None:
        """A scale runs along the axis that it is attached to, under that axis's name."""
        arrays = self.tree.arrays
        for array in [one for one in arrays.values() if one.scales != ((one.path,),)]:
            for dim, size, scales in zip(array.dims, array.shape, array.scales, strict=False):
                for path in scales:
                    # A writer that was stopped leaves the times a record ahead or behind.
                    if (
                        path in arrays
                        and arrays[path].ndim == 1
                        and abs(arrays[path].shape[0] - size) < 2
                    ):
                        arrays[path] = arrays[path]._replace(dims=(dim,))

    def _as_in_netcdf(self) -> None:
        def bare(attrs: dict[str, Any]) -> dict[str, Any]:
            """netCDF stores a number as a list of one."""
            return {k: v[0] if type(v) is list and len(v) == 1 else v for k, v in attrs.items()}

        _, arrays, groups, _ = self.tree
        groups.update({path: bare(attrs) for path, attrs in groups.items()})
        for path, array in with_strings(arrays).items():
            # Whichever library has written it, no float this large is meant.
            coding = default_fill(array.dtype) if array.dtype.kind == "f" else {}
            del arrays[path]  # A variable has a prefix if a dimension has taken its name.
            arrays[path.replace("_nc4_non_coord_", "")] = array._replace(
                attrs=bare(array.attrs), coding={**array.coding, **coding}
            )


def _offset(node: Any, dtype: np.dtype[Any]) -> int | None:
    """Where its values start, if they lie there as NumPy holds them."""
    if dtype.kind not in "biufc" or (offset := node.get_offset()) is None:
        return None
    is_whole = node.get_storage_size() == math.prod(node.shape) * dtype.itemsize
    is_same = node.get_type() == _h5py().h5t.py_create(dtype, logical=True)
    return offset if is_whole and is_same else None
