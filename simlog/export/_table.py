"""A scene as labelled arrays with a `frame` axis: what xarray shows, and what Zarr holds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog.export._geometry import centres, is_positions
from simlog.export._survey import Column, Survey, array_of, cast
from simlog.scene._annotations import bounds_by_dim
from simlog.scene._leaves import Kind
from simlog.scene._store import StoredLeaf

_MAX_FRAMES_IN_CHUNK = 1024


class Variable(NamedTuple):
    name: str
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    attrs: dict[str, Any]
    column: Column

    def frames_in(self, size: int) -> int:
        """How many frames make a chunk of about `size` bytes."""
        frame = max(math.prod(self.column.shape) * self.dtype.itemsize, 1)
        return max(min(size // frame, _MAX_FRAMES_IN_CHUNK, self.shape[0]), 1)


class Coordinate(NamedTuple):
    dim: str
    values: NDArray[Any]


@dataclass
class _Dim:
    name: str
    lengths: int | tuple[int, ...]
    bounds: tuple[float, float] | None = None


def padded(column: Column) -> bool:
    return column.present is not None or column.shapes is not None


def obstacles(survey: Survey) -> dict[str, str]:
    found = {}
    for name, column in survey.columns.items():
        if column.obstacle:
            found[name] = column.obstacle
        elif padded(column) and column.dtype.kind == "V":
            found[name] = "its records would need padding, and have no value for 'missing'"
    return found


class Table:
    def __init__(self, survey: Survey) -> None:
        self.survey = survey
        self.coordinates = {"frame": Coordinate("frame", survey.frames)}
        if not np.isnan(survey.times).all():
            self.coordinates["time"] = Coordinate("frame", survey.times)
        columns = survey.columns.values()
        self._taken = {*self.coordinates, *survey.columns}
        # By the name that was asked for, the dimensions that differ in length or bounds.
        self._dims: dict[str, list[_Dim]] = {}
        # The leaves that serve as coordinates.
        self.labels = {one.name for one in columns if one.static and one.dims == (one.name,)}
        self.labels -= self.coordinates.keys()
        for name in self.labels:
            self._dims[name] = [_Dim(name, survey.columns[name].shape[0])]
        clock = survey.columns.get("time")
        if clock and not (clock.static or clock.shape or "time" in self.coordinates):
            self.labels.add("time")
        self.variables = [self._variable(column) for column in columns]

    def _claim(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def _variable(self, column: Column) -> Variable:
        about = column.about
        name = self._claim(column.name) if column.name in self.coordinates else column.name
        wanted = column.dims or tuple(f"dim_{axis}" for axis in range(len(column.shape)))
        bounds = {} if is_positions(column) else bounds_by_dim({**about, "dims": wanted})
        dims = [self._dim(column, axis, dim, bounds.get(dim)) for axis, dim in enumerate(wanted)]
        if column.present is not None:
            self.coordinates[self._claim(f"{name}_present")] = Coordinate("frame", column.present)
        attrs = {
            key: one for key, one in about.items() if key in ("units", "boundary", "staggered")
        }
        if "bounds" in about:  # In the CF conventions, `bounds` is the name of another variable.
            attrs["domain_bounds"] = about["bounds"]
        dtype = column.dtype
        if padded(column) and dtype.kind in "biu":
            dtype = np.promote_types(dtype, np.float32)
        if column.static:
            return Variable(name, tuple(dims), column.shape, dtype, attrs, column)
        shape = (len(self.survey.frames), *column.shape)
        return Variable(name, ("frame", *dims), shape, dtype, attrs, column)

    def _dim(
        self, column: Column, axis: int, wanted: str, bounds: tuple[float, float] | None
    ) -> str:
        lengths = column.lengths(axis)
        faces = bool(column.about.get("staggered")) and bounds is not None
        wanted = f"{wanted}_face" if faces else wanted
        known = self._dims.setdefault(wanted, [])
        for dim in known:
            if dim.lengths == lengths and (bounds is None or dim.bounds in (None, bounds)):
                break
        else:
            name = f"{wanted}_{column.name}" if wanted in self._taken else wanted
            known.append(dim := _Dim(self._claim(name), lengths))
            if isinstance(lengths, tuple):
                counts = Coordinate("frame", np.array(lengths))
                self.coordinates[self._claim(f"{dim.name}_count")] = counts
        if bounds and isinstance(lengths, int) and dim.name not in self.labels:
            dim.bounds = bounds
            values = np.linspace(*bounds, lengths) if faces else centres(bounds, lengths)
            self.coordinates[dim.name] = Coordinate(dim.name, values)
        return dim.name


def read_block(
    survey: Survey,
    variables: Sequence[Variable],
    positions: Sequence[int],
    region: Sequence[slice | NDArray[np.intp]] = (),
) -> list[NDArray[Any]]:
    """Some frames of each variable. `region` indexes the other axes, each by itself."""
    blocks = {}
    for variable in variables:
        shape = list(variable.column.shape)
        for axis, index in enumerate(region):
            shape[axis] = len(range(shape[axis])[index] if isinstance(index, slice) else index)
        make = _blank if padded(variable.column) else np.empty
        blocks[variable.column.name] = make((len(positions), *shape), variable.dtype)

    def use(n: int, column: Column, leaf: StoredLeaf) -> None:
        _fill(blocks[column.name][n, ...], column, leaf, region)

    columns = [one.column for one in variables if blocks[one.column.name].size]
    survey.visit(positions, columns, use)
    return list(blocks.values())


def _blank(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    return np.full(
        shape, {"f": np.nan, "c": np.nan, "m": "NaT", "M": "NaT"}.get(dtype.kind, ""), dtype
    )


def _fill(
    out: NDArray[Any], column: Column, leaf: StoredLeaf, region: Sequence[slice | NDArray[np.intp]]
) -> None:
    rest, rows = list(region), range(column.shape[0]) if column.shape else range(0)
    if leaf.node.kind is Kind.ARRAY and leaf.shape and leaf.shape == column.shape:
        # Only the rows that are asked for are decoded.
        if rest and isinstance(rest[0], slice):
            chosen = rows[rest[0]]
            rows, rest[0] = range(chosen[0], chosen[-1] + 1), slice(None, None, chosen.step)
        shape = (len(rows), *leaf.shape[1:])
        whole = out.shape == shape and all(isinstance(index, slice) for index in rest)
        array = out if whole and out.dtype == leaf.dtype else np.empty(shape, leaf.dtype)
        leaf.read_into(array, rows.start)
        if array is out:
            return
    else:
        array = array_of(leaf)
        if array.shape != column.shape:
            held, array = array, _blank(column.shape, out.dtype)
            array[tuple(map(slice, held.shape))] = cast(held, out.dtype, column.name)
    out[...] = cast(take(array, rest), out.dtype, column.name)


def take(array: NDArray[Any], region: Sequence[slice | NDArray[np.intp]]) -> NDArray[Any]:
    for axis, index in enumerate(region):
        array = array[(*[slice(None)] * axis, index)]
    return array
