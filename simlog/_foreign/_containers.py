"""HDF5 files and Zarr stores behind one face: named arrays with attributes and dimension names."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from simlog._storage import Storage
from simlog.errors import SimlogError, StorageError, import_extra

_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_ZARR_FILES = {"zarr.json", ".zgroup", ".zarray"}
# What HDF5, netCDF and xarray keep there for themselves.
_BOOKKEEPING = {"CLASS", "NAME", "REFERENCE_LIST", "DIMENSION_LIST", "DIMENSION_LABELS"}
_BOOKKEEPING |= {"_ARRAY_DIMENSIONS", "_Netcdf4Dimid", "_Netcdf4Coordinates", "_NCProperties"}
_WELL_GROUPS = ("t0_fields", "t1_fields", "t2_fields", "scalars", "dimensions")


class Member(NamedTuple):
    array: Any  # indexed like NumPy's, and read when it is
    dims: tuple[str | None, ...]
    attrs: dict[str, Any]


class Container(NamedTuple):
    members: dict[str, Member]  # by path
    attrs: dict[str, dict[str, Any]]  # of the groups, by path; "" is the root
    notes: list[str]


def container_kind(storage: Storage) -> str | None:
    """ "zarr", "hdf5", or None for anything else."""
    if names := storage.list():
        return "zarr" if _ZARR_FILES & set(names) else None
    no_file = contextlib.suppress(FileNotFoundError, IsADirectoryError, NotADirectoryError)
    with reading(storage.path), no_file, storage.stream("") as file:
        for offset in (0, 512, 1024, 2048):  # A block of the user's own may come first.
            file.seek(offset)
            if file.read(len(_HDF5_SIGNATURE)) == _HDF5_SIGNATURE:
                return "hdf5"
    return None


@contextlib.contextmanager
def reading(what: str) -> Iterator[None]:
    try:
        yield
    except SimlogError:
        raise
    except Exception as error:  # Each library and each of its codecs has exceptions of its own.
        raise StorageError(f"Cannot read {what}: {error or type(error).__name__}") from error


@contextlib.contextmanager
def opened(storage: Storage, kind: str) -> Iterator[Container]:
    with contextlib.ExitStack() as resources:
        with reading(storage.path):
            if kind == "zarr":
                container = _zarr(storage)
            else:
                source = resources.enter_context(storage.for_library())
                file = resources.enter_context(import_extra("h5py", "hdf5").File(source, "r"))
                container = _hdf5(file)
        yield container


def _zarr(storage: Storage) -> Container:
    zarr = import_extra("zarr", "zarr")
    options = dict(storage.options) if storage.options else None
    root = zarr.open(storage.path, mode="r", storage_options=options)
    container = Container({}, {}, [])
    alone = isinstance(root, zarr.Array)
    for path, node in [("unnamed", root)] if alone else [("", root), *root.members(max_depth=None)]:
        attrs = dict(node.attrs)
        if isinstance(node, zarr.Array):
            dims = getattr(node.metadata, "dimension_names", None) or attrs.get("_ARRAY_DIMENSIONS")
            container.members[path] = Member(node, tuple(dims or [None] * node.ndim), _plain(attrs))
        else:
            container.attrs[path] = _plain(attrs)
    # Zarr lists its members in no fixed order.
    return container._replace(members=dict(sorted(container.members.items())))


def _hdf5(file: Any) -> Container:
    h5py = import_extra("h5py", "hdf5")
    container = Container({}, {"": _plain(file.attrs)}, [])

    def visit(path: str, link: Any) -> None:
        if not isinstance(link, h5py.HardLink):
            container.notes.append(f"The link {path!r} is not followed.")
        elif isinstance(node := file[path], h5py.Group):
            container.attrs[path] = _plain(node.attrs)
        elif isinstance(node, h5py.Dataset) and node.shape is None:
            container.attrs[path] = _plain(node.attrs)  # It has no values, not even a shape.
        elif isinstance(node, h5py.Dataset) and "not a netCDF var" not in str(
            node.attrs.get("NAME")
        ):
            dims = [
                one.label or (len(one) and os.path.basename(one[0].name)) or None
                for one in node.dims
            ]
            if node.is_scale and node.ndim == 1:
                dims = [os.path.basename(path)]
            container.members[path] = Member(node, tuple(dims), _plain(node.attrs))

    file.visititems_links(visit)
    if {"n_trajectories", "n_spatial_dims"} <= container.attrs[""].keys() and "dimensions" in file:
        return _well(container)
    return container


def _well(container: Container) -> Container:
    """The Well says in attributes which axes an array has."""
    space = container.attrs["dimensions"]["spatial_dims"]
    members = {}
    for path, (array, _, attrs) in container.members.items():
        group, _, name = path.partition("/")
        flags = {**container.attrs.get(os.path.dirname(path), {}), **attrs}
        dims: list[Any] = ["sample"] * bool(flags.get("sample_varying"))
        if group == "dimensions":
            dims += ["time"] * (array.ndim > len(dims) + 1) + [name]
        else:
            dims += ["time"] * bool(flags.get("time_varying"))
            dims += [*space, "vector", "vector_2"] if group.endswith("_fields") else []
        dims = [*dims, *flags.get("associated_dims", ()), *[None] * array.ndim][: array.ndim]
        kept = {key: one for key, one in attrs.items() if not key.endswith("_varying")}
        short = group in _WELL_GROUPS and name not in members
        members[name if short else path] = Member(array, tuple(dims), kept)
    attrs = {path: one for path, one in container.attrs.items() if path not in _WELL_GROUPS}
    return container._replace(members=members, attrs=attrs)


def _plain(value: Any) -> Any:
    """Attributes as JSON data. What JSON has no form for becomes text."""
    if isinstance(value, Mapping):
        return {str(key): _plain(value[key]) for key in value if key not in _BOOKKEEPING}
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(one) for one in value]
    if isinstance(value, bytes):
        return value.decode("utf-8", "backslashreplace")
    return value if value is None or isinstance(value, str | int | float) else str(value)
