"""A run as labelled arrays with a `frame` axis: what xarray shows, and what Zarr holds."""

import dataclasses
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._foreign import GUESSED, ORIGINAL
from simlog._model import Axis, TimeUnits
from simlog.export._columns import Column, Columns, blank, with_blanks, written_labels
from simlog.scene import source_of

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

    @property
    def blank(self) -> NDArray[Any]:
        return np.zeros((), self.dtype) if self.column.is_steady else blank(self.dtype)

    @property
    def has_fill_value(self) -> bool:
        """Whether a NaN stands for a missing cell or for padding, and so is no blow-up."""
        return self.dtype.kind == "f" and (self.column.can_miss or not self.column.is_steady)


class Coordinate(NamedTuple):
    dim: str
    values: NDArray[Any]
    attrs: Mapping[str, Any] = {}


@dataclass
class _Dimension:
    name: str
    lengths: int | tuple[int, ...]
    marks: tuple[float, ...] | tuple[str, ...] = ()  # its positions or its labels


def obstacles(found: Columns) -> dict[str, str]:
    reasons = {}
    for name, column in found.columns.items():
        if column.obstacle:
            reasons[name] = column.obstacle
        elif not column.is_steady and column.dtype.kind == "V":
            reasons[name] = "its records would need padding, and have no value for 'missing'"
    return reasons


class XarrayLayout:
    def __init__(self, found: Columns) -> None:
        self._found = found
        self.coordinates = {"frame": Coordinate("frame", found.frames)}
        if not np.isnan(found.times).all():
            attrs = time_attributes(source_of(found.run).time_units())
            if "since" in attrs.get("units", "") and not _are_dates(found):
                attrs[ORIGINAL + "units"] = attrs.pop("units")
            self.coordinates["time"] = Coordinate("frame", found.times, attrs)
        columns = found.columns
        self._taken = {*self.coordinates, *columns}
        # The leaves that are the coordinate of the dimension with their name.
        self._indexes = {
            name for name, one in columns.items() if one.static and one.description.dims == (name,)
        } - self.coordinates.keys()
        # By the name that was asked for, the dimensions that differ in length or marks.
        self._dimensions = {
            name: [_Dimension(name, columns[name].shape[0])] for name in self._indexes
        }
        # The leaves that serve as coordinates.
        named = {leaf for one in columns.values() for leaf in one.annotation.coordinates.values()}
        self.labels = self._indexes | (named & columns.keys() - self.coordinates.keys())
        clock = columns.get("time")
        if clock and not (clock.static or clock.shape or "time" in self.coordinates):
            self.labels.add("time")
        # Named axes have the first claim to their names, and then those of the larger shapes.
        ranked = sorted(columns.values(), key=_claim_rank)
        variables = {column.name: self._variable(column) for column in ranked}
        self.variables = [variables[name] for name in columns]

    def _claim(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def _variable(self, column: Column) -> Variable:
        leaf = column.description
        name = self._claim(column.name) if column.name in self.coordinates else column.name
        dims = tuple(self._dimension(column, axis) for axis in leaf.axes)
        if column.present is not None:
            self.coordinates[self._claim(f"{name}_present")] = Coordinate("frame", column.present)
        attrs = _attributes(column)
        if leaf.guessed:
            attrs[GUESSED] = list(dims)
        elif dims != leaf.dims and column.annotation.dims:
            attrs[ORIGINAL + "dims"] = list(leaf.dims)
        dtype = column.dtype if column.is_steady else with_blanks(column.dtype)
        if column.static:
            return Variable(name, dims, column.shape, dtype, attrs, column)
        shape = (len(self._found.frames), *column.shape)
        return Variable(name, ("frame", *dims), shape, dtype, attrs, column)

    def _dimension(self, column: Column, axis: Axis) -> str:
        """One that other leaves have for the same axis, or else a new one."""
        lengths, marks = column.lengths(axis.index), self._marks(column, axis)
        is_faces = column.description.staggered and axis.bounds is not None
        wanted = f"{axis.name}_face" if is_faces else axis.name
        known = self._dimensions.setdefault(wanted, [])
        for dim in known:
            # An axis without positions may be on a grid. One without names need not have another's.
            has_names = any(isinstance(mark, str) for mark in (*marks[:1], *dim.marks[:1]))
            is_open = not (marks and dim.marks) and (not has_names or dim.name in self._indexes)
            if dim.lengths == lengths and (is_open or dim.marks == marks):
                break
        else:
            name = f"{wanted}_{column.name}" if wanted in self._taken else wanted
            known.append(dim := _Dimension(self._claim(name), lengths))
            if isinstance(lengths, tuple):
                counts = Coordinate("frame", np.array(lengths))
                self.coordinates[self._claim(f"{dim.name}_count")] = counts
        if marks and dim.name not in self._indexes:
            dim.marks = marks
            attrs = {"units": axis.units} if axis.units else {}
            self.coordinates[dim.name] = Coordinate(dim.name, np.array(marks), attrs)
        return dim.name

    def _marks(self, column: Column, axis: Axis) -> tuple[float, ...] | tuple[str, ...]:
        if not isinstance(column.lengths(axis.index), int):
            return ()
        for part in column.description.components:
            if part.axis == axis.index:
                return written_labels(part)
        is_moving = axis.coordinate and not self._found.survey.is_constant(axis.coordinate)
        if column.moves or is_moving or axis.positions is None:
            return ()
        return tuple(axis.positions.tolist())


def _are_dates(found: Columns) -> bool:
    """xarray decodes all units with "since", and opens nothing if that fails."""
    try:
        import xarray

        attrs = time_attributes(source_of(found.run).time_units())
        xarray.coders.CFDatetimeCoder().decode(xarray.Variable("frame", found.times, attrs)).load()
    except ImportError:
        return True
    except (ValueError, OverflowError):
        return False
    return True


def _claim_rank(column: Column) -> tuple[bool, int]:
    leaf = column.description
    return leaf.guessed, -len(leaf.axes) if leaf.guessed else 0


def time_attributes(units: TimeUnits | None) -> dict[str, str]:
    """As CF has them."""
    if units is None:
        return {}
    return {"units": units.text} | ({"calendar": units.calendar} if units.has_dates else {})


def _attributes(column: Column) -> dict[str, Any]:
    """All that simlog needs to read the leaf back with its meaning."""
    said, leaf = column.annotation, column.description
    labels = {written_labels(part) for part in leaf.components}
    components = said.components or (labels.pop() if len(labels) == 1 else ())
    valid = [mask.leaf for mask in said.missing.masks if mask.marks_valid]
    attrs = {
        "units": leaf.units,
        "boundary": said.boundary and json.loads(said.boundary),
        "staggered": leaf.staggered or None,
        "components": list(components) or None,
        "centering": said.centering,
        "pseudo": said.pseudo,
        "mesh": said.mesh and dataclasses.asdict(said.mesh),
        # In the CF conventions, `bounds` and `coordinates` have meanings of their own.
        "domain_bounds": None if column.moves else said.bounds or None,
        ORIGINAL + "coordinates": said.coordinates or None,
        ORIGINAL + "valid": valid[0] if valid else None,
    }
    return {key: value for key, value in attrs.items() if value is not None}
