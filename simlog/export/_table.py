"""A run as labelled arrays with axes of frames: what xarray shows, and what Zarr holds."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._foreign import GUESSED, ORIGINAL
from simlog._model import Axis
from simlog.export._attributes import clock_attributes, leaf_attributes
from simlog.export._columns import Column, Columns, blank, with_blanks, written_labels

_MAX_FRAMES_IN_CHUNK = 1024


class Variable(NamedTuple):
    name: str
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    attrs: dict[str, Any]
    column: Column
    series: Columns  # the frames along its first axis, unless it is static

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
    lengths: int | tuple[str, tuple[int, ...]]  # if they change, along which series and how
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
    """The longest series lies along `frame`, and each other along a dimension of its own."""

    def __init__(self, found: Columns) -> None:
        self._found, columns = found, found.columns
        self.series = found.series() or [found.at(np.arange(len(found.frames)), ())]
        self.coordinates: dict[str, Coordinate] = {}
        self.clocks: list[str] = []  # the coordinates that hold times
        self._taken = set(columns)
        axes = [self._frame_axis(one) for one in self.series]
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
        places = {name: (column, self.series[0], "frame") for name, column in columns.items()}
        for series, axis in zip(self.series, axes, strict=True):
            places |= {name: (column, series, axis) for name, column in series.columns.items()}
        # Named axes have the first claim to their names, and then those of the larger shapes.
        ranked = sorted(columns.values(), key=_claim_rank)
        variables = {one.name: self._variable(*places[one.name]) for one in ranked}
        self.variables = [variables[name] for name in columns]

    def _frame_axis(self, series: Columns) -> str:
        """Add a series' frame numbers and times. Those of later ones are named for a leaf."""
        is_first = not self.coordinates

        def add(word: str, dim: str | None, values: NDArray[Any], attrs: dict[str, str]) -> str:
            name = word if is_first else self._claim(f"{word}_{next(iter(series.columns))}")
            self._taken.add(name)
            attrs = attrs if is_first else attrs | {ORIGINAL + "name": word}
            self.coordinates[name] = Coordinate(dim or name, values, attrs)
            return name

        dim = add("frame", None, series.frames, {})
        if not np.isnan(series.times).all():
            self.clocks.append(add("time", dim, series.times, clock_attributes(series)))
        return dim

    def _claim(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def _variable(self, column: Column, series: Columns, frame: str) -> Variable:
        leaf = column.description
        name = self._claim(column.name) if column.name in self.coordinates else column.name
        dims = tuple(self._dimension(column, axis, frame) for axis in leaf.axes)
        if column.present is not None:
            self.coordinates[self._claim(f"{name}_present")] = Coordinate(frame, column.present)
        attrs = leaf_attributes(column)
        if leaf.guessed:
            attrs[GUESSED] = list(dims)
        elif dims != leaf.dims and column.annotation.dims:
            attrs[ORIGINAL + "dims"] = list(leaf.dims)
        dtype = column.dtype if column.is_steady else with_blanks(column.dtype)
        if column.static:
            return Variable(name, dims, column.shape, dtype, attrs, column, series)
        shape = (len(series.frames), *column.shape)
        return Variable(name, (frame, *dims), shape, dtype, attrs, column, series)

    def _dimension(self, column: Column, axis: Axis, frame: str) -> str:
        """One that other leaves have for the same axis, or else a new one."""
        lengths, marks = column.lengths(axis.index), self._marks(column, axis)
        size = lengths if isinstance(lengths, int) else (frame, lengths)
        is_faces = column.description.staggered and axis.bounds is not None
        wanted = f"{axis.name}_face" if is_faces else axis.name
        known = self._dimensions.setdefault(wanted, [])
        for dim in known:
            # An axis without positions may be on a grid. One without names need not have another's.
            has_names = any(isinstance(mark, str) for mark in (*marks[:1], *dim.marks[:1]))
            is_open = not (marks and dim.marks) and (not has_names or dim.name in self._indexes)
            if dim.lengths == size and (is_open or dim.marks == marks):
                break
        else:
            name = f"{wanted}_{column.name}" if wanted in self._taken else wanted
            known.append(dim := _Dimension(self._claim(name), size))
            if isinstance(lengths, tuple):
                counts = Coordinate(frame, np.array(lengths))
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


def _claim_rank(column: Column) -> tuple[bool, int]:
    leaf = column.description
    return leaf.guessed, -len(leaf.axes) if leaf.guessed else 0
