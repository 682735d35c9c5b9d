"""Objects that a program already has: dicts of arrays, and xarray's."""

import hashlib
import math
import mmap
import os
import secrets
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._foreign.containers._decoding import coding_after_xarray
from simlog._foreign.containers._hdf5 import hdf5_array, hdf5_attributes
from simlog._foreign.containers._tree import NO_ARRAY, TEXT, Array, File, Tree, boxes, plain
from simlog._foreign.containers._zarr import may_have_gone, zarr_array
from simlog._model import Picks
from simlog.arrays import adapter_for, to_numpy
from simlog.errors import InputError, InputTypeError

_SAMPLED = 1024  # An array of more values is a field, which opening must not read.


class _Memory(File):
    """An array's address is the object itself, which may read lazily."""

    objects: str  # Tells these arrays from others that its path, a sample of values, does not.

    def __init__(self) -> None:
        self.process = os.getpid()

    def canonical(self) -> str:
        return self.objects

    def revision(self) -> object:
        return secrets.token_hex(16)  # The program may change them at any time, unseen.

    def read(self, array: Array, picks: Picks, out: NDArray[Any]) -> None:
        for box, room in boxes(array, picks, out):
            part = array.address[box]
            # Dask's threads do not survive a fork, and it would wait for them for ever.
            if hasattr(part, "dask"):
                part = part.compute(
                    scheduler=None if os.getpid() == self.process else "synchronous"
                )
            if np.ma.is_masked(part):
                np.copyto(room, _filled(array.path, part))  # It refuses to make an integer of NaN.
            else:
                room[...] = np.asarray(part)
        if _library(array.address) == "zarr" and may_have_gone(array.address, out):
            sys.modules["zarr"].open_array(array.address.store_path, mode="r")  # Then this raises.


class _MemoryMap:
    """A whole, read-only memory map. NumPy would pickle its values, for each spawned worker."""

    def __init__(self, values: Any) -> None:
        self._values, self.filename = values, values.filename
        self.dtype, self.shape = values.dtype, values.shape

    def __getitem__(self, box: Any) -> Any:
        return self._values[box]

    def __reduce__(self) -> tuple[Any, ...]:
        order = "C" if self._values.flags.c_contiguous else "F"
        return np.memmap, (self.filename, self.dtype, "r", self._values.offset, self.shape, order)


def is_in_memory(source: Any) -> bool:
    xarray = sys.modules.get("xarray")
    return isinstance(source, Mapping) or bool(xarray and isinstance(source, xarray.DataArray))


def memory_tree(source: Any, prefix: str) -> Tree:
    tree = Tree(file := _Memory(), {}, {"": {}}, [])
    _add(tree, "", source)
    sample = _fingerprint(tree)
    file.path = f"<arrays {prefix}{sample}>"
    fields = [one.address for one in tree.arrays.values() if one.ndim > 1]
    file.objects = f"{sample} {[id(one) for one in fields if not isinstance(one, _MemoryMap)]}"
    return tree


def _add(tree: Tree, path: str, value: Any) -> None:
    xarray, prefix = sys.modules.get("xarray"), path and f"{path}/"
    if xarray and isinstance(value, xarray.DataTree):
        _add(tree, path, value.to_dataset(inherit=False))
        for name, child in value.children.items():
            _add(tree, prefix + name, child)
    elif xarray and isinstance(value, xarray.DataArray):
        group, _, name = path.rpartition("/")
        name = name or str("unnamed" if value.name is None else value.name)
        _add_variables(
            tree,
            group and f"{group}/",
            {**value.coords.variables, name: value.variable},
            value.coords,
        )
    elif xarray and isinstance(value, xarray.Dataset):
        tree.attrs[path] = plain(value.attrs)
        _add_variables(tree, prefix, value.variables, value.coords)
    elif isinstance(value, Mapping):
        if _library(value) == "h5py" and hasattr(value, "attrs"):
            tree.attrs[path] = plain(hdf5_attributes(value))
        for key, child in value.items():
            if not isinstance(key, str) or not key or "/" in key:
                raise InputTypeError(f"An array's name is a str without a slash, not {key!r}.")
            _add(tree, prefix + key, child)
    elif _library(value) == "h5py" and hasattr(value, "shape"):
        if array := hdf5_array(tree.file, path, value):
            tree.arrays[path] = array
    elif _library(value) == "zarr" and hasattr(value, "shape"):
        tree.arrays[path] = zarr_array(tree.file, path, value)._replace(address=value)
    elif isinstance(value, np.ma.MaskedArray):
        tree.arrays[path] = _array(tree, path, _filled(path, value))._replace(nan_is_missing=True)
    else:
        tree.arrays[path] = _array(tree, path, _indexable(path, value))


def _library(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


def _filled(path: str, masked: np.ma.MaskedArray) -> NDArray[Any]:
    is_number = masked.dtype.kind in "biufc"
    if not is_number or (masked.dtype.kind in "iu" and (abs(masked) > 2**53).any()):
        raise InputTypeError(
            f"{path!r} is a masked array whose values no floats can hold, so NaN cannot mark its "
            "missing cells. Give .filled(), and annotate its fill_value."
        )
    return np.ma.filled(masked.astype(np.promote_types(masked.dtype, np.float32)), np.nan)


def _indexable(path: str, value: Any) -> Any:
    is_whole = isinstance(value, np.memmap) and isinstance(value.base, mmap.mmap)
    if is_whole and value.mode == "r" and value.filename and value.ndim > 1:
        return _MemoryMap(value)
    cls: type = type(value)
    if adapter_for(cls) and _library(value) != "dask":
        return to_numpy(value)
    if isinstance(getattr(value, "dtype", None), np.dtype) and getattr(value, "shape", None):
        return value
    try:
        return np.asarray(value)
    except ValueError as error:
        raise InputError(
            f"{path!r} makes no array. For trajectories of several lengths, give a list of dicts."
        ) from error


def _add_variables(tree: Tree, prefix: str, variables: Mapping[Any, Any], coords: Any) -> None:
    beside = {name: one.dims for name, one in coords.variables.items() if one.dims != (name,)}
    for name, variable in variables.items():
        if variable.dtype.kind in "MO" and variable.ndim < 2 and _are_dates(variable):
            variable = _as_numbers(variable)
        path, dims = f"{prefix}{name}", tuple(map(str, variable.dims))
        values = variable.to_base_variable() if variable.ndim < 2 else variable
        values = variable.data if variable.chunks else values
        values = variable.values if variable.dtype.kind == "O" else values
        if path in tree.arrays and not variable.equals(_variable(tree.arrays[path])):
            raise InputError(f"Two different arrays are named {path!r}. Rename one coordinate.")
        attrs = dict(variable.attrs)
        # As its file would say it.
        placing = [str(one) for one, own in beside.items() if own and {*own} <= {*variable.dims}]
        if placing and name not in coords:
            attrs.setdefault("coordinates", " ".join(placing))
        coding = coding_after_xarray(variable)
        tree.arrays[path] = _array(tree, path, values)._replace(
            dims=dims, attrs=plain(attrs), coding=coding
        )


def _variable(array: Array) -> Any:
    return sys.modules["xarray"].Variable(tuple(map(str, array.dims)), array.address)


def _are_dates(variable: Any) -> bool:
    """Whether it holds cftime's dates, or NumPy's that xarray has decoded from a file's units."""
    if variable.dtype.kind == "M":
        return "units" in variable.encoding
    return variable.size > 0 and hasattr(variable.values.flat[0], "calendar")


def _as_numbers(variable: Any) -> Any:
    dates = variable.to_base_variable().copy()
    dates.encoding = {"units": "seconds since 1970-01-01", **dates.encoding, "dtype": "float64"}
    return sys.modules["xarray"].coders.CFDatetimeCoder().encode(dates)


def _array(tree: Tree, path: str, values: Any) -> Array:
    dtype, shape = values.dtype, tuple(values.shape)
    if dtype.kind == "T" or (
        dtype.kind == "O" and all(isinstance(one, str) for one in np.asarray(values).flat)
    ):
        dtype = TEXT
    is_masked = _library(values) == "dask" and np.ma.isMaskedArray(
        sys.modules["dask.array.utils"].meta_from_array(values)  # what its chunks will be
    )
    return Array(
        tree.file,
        path,
        shape,
        np.promote_types(dtype, np.float32) if is_masked else dtype,
        (None,) * len(shape),
        {},
        getattr(values, "chunksize", None),
        obstacle=NO_ARRAY if dtype != TEXT and dtype.hasobject else None,
        address=values,
        nan_is_missing=is_masked,
    )


def _fingerprint(tree: Tree) -> str:
    """Tells these arrays from others, and is the same for them in another run of the program."""
    digest = hashlib.sha256(repr(tree.attrs).encode())
    for path, array in tree.arrays.items():
        digest.update(repr((path, array.shape, array.dtype, _token(array))).encode())
    return digest.hexdigest()[:12]


def _token(array: Array) -> object:
    """Some of its values; or if those would have to be read or computed, where they come from."""
    values, encoding = array.address, getattr(array.address, "encoding", None)
    if _library(values) == "dask":
        return values.name  # its own token
    if not isinstance(encoding, dict):
        is_lazy = type(values) is not np.ndarray
        origin = [getattr(values, key, None) for key in ("filename", "name", "store_path")]
    else:
        is_lazy, origin = (
            bool(encoding.keys() & {"source", "preferred_chunks"}),
            [encoding.get("source")],
        )
    if array.obstacle or array.view or (is_lazy and math.prod(array.shape) > _SAMPLED):
        return list(map(str, origin))
    steps = (slice(None, None, size // 5 + 1) for size in array.shape)
    return np.asarray(values[tuple(steps)] if array.ndim else values).tolist()
