"""A scene as labelled arrays with a `frame` axis: what xarray shows, and what Zarr holds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._foreign import ORIGINAL
from simlog._model import Picks, axes_of, bounds_by_dim, export_is_positions, grid_coordinates
from simlog.errors import InputError
from simlog.export._columns import Block, Column, Columns

_MAX_FRAMES_IN_CHUNK = 1024
_ATTRIBUTES = ("units", "boundary", "staggered", "components", "centering", "pseudo", "mesh")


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
    marks: tuple[Any, ...] | None = None  # its bounds and centering, or its labels or places


def obstacles(survey: Columns) -> dict[str, str]:
    found = {}
    for name, column in survey.columns.items():
        if column.obstacle:
            found[name] = column.obstacle
        elif not column.is_steady and column.dtype.kind == "V":
            found[name] = "its records would need padding, and have no value for 'missing'"
    return found


class Table:
    def __init__(self, survey: Columns) -> None:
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
        # The bounds of positions are not those of their axes.
        is_table = export_is_positions(column) or "mesh" in about
        bounds = {} if is_table else bounds_by_dim(about, wanted)
        dims = [self._dim(column, axis, dim, bounds.get(dim)) for axis, dim in enumerate(wanted)]
        if column.present is not None:
            self.coordinates[self._claim(f"{name}_present")] = Coordinate("frame", column.present)
        attrs = {key: one for key, one in about.items() if key in _ATTRIBUTES}
        if "components" not in attrs and (labels := _phiflow_labels(column, self.survey)):
            attrs["components"] = labels
        if column.dims and tuple(dims) != column.dims:
            attrs[ORIGINAL + "dims"] = list(column.dims)
        if "bounds" in about:  # In the CF conventions, `bounds` is the name of another variable.
            attrs["domain_bounds"] = about["bounds"]
        dtype = column.dtype
        if not column.is_steady and dtype.kind in "biu":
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
        centering = "node" if faces else column.about.get("centering", "cell")
        labels = column.about.get("components", [])
        parts = _components(column, self.survey) if labels else ()
        is_labelled = any(one.axis == axis and list(one.labels) == labels for one in parts)
        uneven = tuple(column.about.get("coordinates", {}).get(wanted, ()))
        marks = tuple(labels) if is_labelled else (bounds and (bounds, centering)) or uneven or None
        known = self._dims.setdefault(wanted, [])
        for dim in known:
            # An axis without bounds may be on a grid. One without names need not have another's.
            is_names = is_labelled or (dim.marks and isinstance(dim.marks[0], str))
            is_free = None in (marks, dim.marks) and (not is_names or dim.name in self.labels)
            if dim.lengths == lengths and (is_free or dim.marks == marks):
                break
        else:
            name = f"{wanted}_{column.name}" if wanted in self._taken else wanted
            known.append(dim := _Dim(self._claim(name), lengths))
            if isinstance(lengths, tuple):
                counts = Coordinate("frame", np.array(lengths))
                self.coordinates[self._claim(f"{dim.name}_count")] = counts
        if marks and isinstance(lengths, int) and dim.name not in self.labels:
            dim.marks = marks
            is_grid = bounds and not is_labelled
            values = grid_coordinates(marks[0], lengths, centering) if is_grid else np.array(marks)
            self.coordinates[dim.name] = Coordinate(dim.name, values)
        return dim.name


def _components(column: Column, survey: Columns) -> tuple[Any, ...]:
    try:
        return axes_of(column.shape, column.about, column.name, survey.scene.format).components
    except InputError:  # The annotation does not fit, and is an attribute only.
        return ()


def _phiflow_labels(column: Column, survey: Columns) -> list[str]:
    """PhiFlow names a vector's entries in words of its own, or has them in its axes' order."""
    if not column.about.keys() & {"labels", "types", "phiflow"} or not column.dims:
        return []
    parts = _components(column, survey)
    return list(parts[0].labels) if len(parts) == 1 else []


def read_blocks(
    survey: Columns, variables: Sequence[Variable], positions: Sequence[int], picks: Picks = ()
) -> list[NDArray[Any]]:
    """Some frames of each variable; with `picks`, only those parts of them."""
    blocks = []
    for variable in variables:
        own = picks or tuple(map(range, variable.column.shape))
        make = np.empty if variable.column.is_steady else _blank
        out = make((len(positions), *map(len, own)), variable.dtype)
        blocks.append(Block(variable.column, out, own))
    if filled := [block for block in blocks if block.out.size]:
        survey.fetch(positions, filled)
    return [block.out for block in blocks]


def _blank(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    missing = {"f": np.nan, "c": np.nan, "m": "NaT", "M": "NaT"}.get(dtype.kind, "")
    return np.full(shape, missing, dtype)
