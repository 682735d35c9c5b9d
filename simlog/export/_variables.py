"""A run as labelled arrays with axes of frames: what xarray shows, and NetCDF and Zarr hold."""

import json
import math
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from simlog._foreign import ADDED, GUESSED, JSON_KEYS, ORIGINAL
from simlog._model import Axis
from simlog.export._attributes import (
    all_properties,
    attributes_by_name,
    encoded,
    leaf_attributes,
    still_true,
    time_attributes,
    with_attributes,
    without_false_dates,
)
from simlog.export._columns import TEXT, Column, Columns, blank, cast, with_blanks, written_labels
from simlog.scene import source_of

_MAX_FRAMES_IN_CHUNK = 1024
_CHUNK_BYTES = 4 << 20
_BLOCK_BYTES = 128 << 20  # for a chunk of each variable


@dataclass
class Variable:
    name: str
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    attrs: dict[str, Any]  # as JSON has them


@dataclass
class Coordinate(Variable):
    """One that is no leaf: frame numbers, times, positions, labels or counts."""

    values: NDArray[Any]
    serves: str | None = None  # the dimension that it counts, or the leaf whose presence it tells


@dataclass
class LeafVariable(Variable):
    column: Column
    series: Columns  # the frames along its first axis, unless it is static

    def frames_in(self, size: int) -> int:
        """How many frames make a chunk of about `size` bytes."""
        frame = max(math.prod(self.column.shape) * self.dtype.itemsize, 1)
        return max(min(size // frame, _MAX_FRAMES_IN_CHUNK, self.shape[0]), 1)

    @property
    def blank(self) -> NDArray[Any]:
        return np.zeros((), self.dtype) if self.column.is_steady else blank(self.dtype)


# Makes a variable in a file, with chunks of that shape. Returns what stores values at an index.
Create: TypeAlias = Callable[[Variable, tuple[int, ...]], Callable[[Any, NDArray[Any]], None]]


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


class Variables:
    """The longest series lies along `frame`, and each other along a dimension of its own."""

    def __init__(self, found: Columns) -> None:
        self.found, columns = found, found.columns
        self.series = found.series() or [found.at(np.arange(len(found.frames)), ())]
        self.coordinates: dict[str, Coordinate] = {}
        self.clocks: list[Coordinate] = []  # those that hold times
        self.taken = set(columns)
        self._properties = all_properties(found)
        self._unplaced = attributes_by_name(self._properties)  # those that no variable has taken
        self._left_out = found.survey.leaves.keys() - columns.keys()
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
        self._recorded = [name for name, one in columns.items() if one.annotation.is_coordinate]
        self._named = {name: self._named_by(column) for name, column in columns.items()}
        named = set[str]().union(*self._named.values())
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
        self.leaves = [variables[name] for name in columns]

    def __iter__(self) -> Iterator[Variable]:
        return iter([*self.coordinates.values(), *self.leaves])

    def group_attributes(
        self, *, finite: bool = False, reserved: Collection[str] = ()
    ) -> dict[str, Any]:
        """The properties. `finite` is as for `encoded`, and a `reserved` key gets an underscore."""
        properties = with_attributes(self._properties, self._unplaced)
        renamed = {f"{key}_" if key in reserved else key: one for key, one in properties.items()}
        attributes = encoded(renamed, finite=finite)
        if changed := [key for key, one in renamed.items() if attributes[key] is not one]:
            self.coordinates["frame"].attrs[JSON_KEYS] = json.dumps(changed)
        return attributes

    def auxiliaries(self) -> list[Variable]:
        """The coordinates that have no dimension of their name."""
        each = (one for one in self if isinstance(one, Coordinate) or one.name in self.labels)
        return [one for one in each if one.dims != (one.name,) and len(one.name.split()) == 1]

    def lies_at(self, leaf: LeafVariable, auxiliary: Variable) -> bool:
        """Whether it is one of a leaf's own coordinates. The height of one may not be another's."""
        if isinstance(auxiliary, Coordinate):
            is_own = auxiliary.serves in (None, leaf.name, *leaf.dims)
        else:
            is_own = auxiliary.name in self._named[leaf.column.name]
        return is_own and {*auxiliary.dims} <= {*leaf.dims} and leaf.name not in self.labels

    def _named_by(self, column: Column) -> set[str]:
        """The leaves that it has for coordinates: by an annotation, a file or a recorded object."""
        listed = str(self._unplaced.get(column.name, {}).get("coordinates", "")).split()
        folder = column.name.rpartition(".")[0]
        recorded = (name for name in self._recorded if name.rpartition(".")[0] == folder)
        return {*column.annotation.coordinates.values(), *listed, *recorded}

    def claim(self, name: str) -> str:
        """A name like this one that nothing has yet."""
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name

    def _add(self, name: str, dim: str, values: NDArray[Any], **attrs: Any) -> Coordinate:
        attrs[ADDED] = "values"
        values = values.astype(TEXT) if values.dtype.kind == "U" else values
        self.coordinates[name] = Coordinate(name, (dim,), values.shape, values.dtype, attrs, values)
        return self.coordinates[name]

    def _frame_axis(self, series: Columns) -> str:
        """Add a series' frame numbers and times. Those of later ones are named for a leaf."""
        leaf = _word(next(iter(series.columns))) if self.coordinates else None

        def add(word: str, dim: str | None, values: NDArray[Any]) -> Coordinate:
            if leaf is None:
                self.taken.add(word)
                return self._add(word, dim or word, values)
            name = self.claim(f"{word}_{leaf}")
            return self._add(name, dim or name, values, **{ORIGINAL + "name": word})

        dim = add("frame", None, series.frames).name
        if not np.isnan(series.times).all():
            self.clocks.append(clock := add("time", dim, series.times))
            own = {} if clock.name in self.found.columns else self._own_attributes(clock.name)
            units = time_attributes(source_of(series.run).time_units())
            clock.attrs = without_false_dates(own | clock.attrs | units, series.times)
        return dim

    def _own_attributes(self, name: str, column: Column | None = None) -> dict[str, Any]:
        """Take a variable's attributes out of the properties, as far as they still hold."""
        given = self._unplaced.pop(name, {})
        attrs = still_true(given, column, self._left_out)
        self._unplaced[name] = {key: one for key, one in given.items() if key not in attrs}
        return attrs

    def _variable(self, column: Column, series: Columns, frame: str) -> LeafVariable:
        leaf = column.description
        name = self.claim(column.name) if column.name in self.coordinates else column.name
        dims = tuple(self._dimension(column, axis, frame) for axis in leaf.axes)
        if column.present is not None:
            self._add(self.claim(f"{name}_present"), frame, column.present).serves = name
        attrs = self._own_attributes(column.name, column) | leaf_attributes(column)
        if name != column.name:
            attrs[ORIGINAL + "leaf"] = column.name
        if leaf.guessed:
            attrs[GUESSED] = list(dims)
        elif dims != leaf.dims and (column.annotation.dims or leaf.purpose == "coordinate"):
            attrs[ORIGINAL + "dims"] = list(leaf.dims)
        dtype = column.dtype if column.is_steady else with_blanks(column.dtype)
        if dtype != column.dtype:
            attrs[ORIGINAL + "dtype"] = column.dtype.name
        if dtype.kind == "f" and (column.can_miss or not column.is_steady):
            attrs["_FillValue"] = math.nan  # Elsewhere, a NaN is a blow-up.
            attrs |= {} if column.can_miss else {ADDED: "_FillValue"}  # It only marks padding.
        shape = column.shape
        if not column.static:
            dims, shape = (frame, *dims), (len(series.frames), *shape)
        attrs = without_false_dates(attrs, [0.0])
        return LeafVariable(name, dims, shape, dtype, attrs, column, series)

    def _dimension(self, column: Column, axis: Axis, frame: str) -> str:
        """The name of the axis's dimension: that of another leaf's like axis, or a new one."""
        lengths, marks = column.lengths(axis.index), self._marks(column, axis)
        size = lengths if isinstance(lengths, int) else (frame, lengths)
        leaf = column.description
        is_faces = axis.on_nodes and axis.bounds and (leaf.staggered or leaf.centering != "node")
        wanted = f"{axis.name}_face" if is_faces else axis.name
        known = self._dimensions.setdefault(wanted, [])
        for dim in known:
            # An axis without positions may be on a grid. One without names need not have another's.
            has_names = any(isinstance(mark, str) for mark in (*marks[:1], *dim.marks[:1]))
            is_open = not (marks and dim.marks) and (not has_names or dim.name in self._indexes)
            if dim.lengths == size and (is_open or dim.marks == marks):
                break
        else:
            name = f"{wanted}_{_word(column.name)}" if wanted in self.taken else wanted
            known.append(dim := _Dimension(self.claim(name), size))
            if isinstance(lengths, tuple):
                self._add(
                    self.claim(f"{dim.name}_count"), frame, np.array(lengths)
                ).serves = dim.name
        if marks and dim.name not in self._indexes:
            dim.marks = marks
            units = {"units": axis.units} if axis.units else {}
            self._add(dim.name, dim.name, np.array(marks), **units)
        return dim.name

    def _marks(self, column: Column, axis: Axis) -> tuple[float, ...] | tuple[str, ...]:
        if not isinstance(column.lengths(axis.index), int):
            return ()
        for part in column.description.components:
            if part.axis == axis.index:
                return written_labels(part)
        is_moving = axis.coordinate and not self.found.survey.is_constant(axis.coordinate)
        if column.moves or is_moving or axis.positions is None:
            return ()
        return tuple(axis.positions.tolist())


def _word(leaf: str) -> str:
    """For the name of a dimension or a coordinate. Those are listed with spaces between them."""
    return re.sub(r"[\s/]", "_", leaf)


def _claim_rank(column: Column) -> tuple[bool, int]:
    leaf = column.description
    return leaf.guessed, -len(leaf.axes) if leaf.guessed else 0


def write_variables(variables: Variables, create: Create, advance: Callable[[int], object]) -> None:
    """Stream them into a file, a chunk at a time."""
    for coordinate in variables.coordinates.values():
        create(coordinate, _chunks(coordinate.shape, coordinate.dtype))(..., coordinate.values)
    writers: dict[str, _ChunkWriter] = {}
    # The more leaves are read at once, the fewer frames of each fit into memory.
    budget = min(_CHUNK_BYTES, _BLOCK_BYTES // max(len(variables.leaves), 1))
    for leaf in variables.leaves:
        if leaf.column.static:
            values = np.asarray(variables.found.read_static(leaf.column))
            create(leaf, _chunks(leaf.shape, leaf.dtype))(..., values)
        else:
            chunks = _chunks((leaf.frames_in(budget), *leaf.shape[1:]), leaf.dtype)
            writers[leaf.column.name] = _ChunkWriter(leaf, create(leaf, chunks), chunks[0])
    for series in variables.series:
        for positions, arrays in series.blocks(series.columns.values()):
            for name in series.columns:
                writers[name].add(positions, arrays.get(name))
            advance(len(positions) if series is variables.series[0] else 0)


def _chunks(shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[int, ...]:
    chunks = [max(length, 1) for length in shape]
    while math.prod(chunks) * dtype.itemsize > 2 * _CHUNK_BYTES:
        longest = chunks.index(max(chunks))
        chunks[longest] = math.ceil(chunks[longest] / 2)
    return tuple(chunks)


class _ChunkWriter:
    """Gathers a variable's frames, so that each chunk is written once, with its padding."""

    def __init__(self, variable: LeafVariable, store: Callable[..., None], frames: int) -> None:
        self._variable, self._store = variable, store
        self._chunk = np.full((frames, *variable.shape[1:]), variable.blank)

    def add(self, positions: range, values: NDArray[Any] | None) -> None:
        """The next frames. `values` is None if they lack the leaf."""
        start, variable = positions.start, self._variable
        while start < positions.stop:
            first = start - start % len(self._chunk)
            end = min(first + len(self._chunk), variable.shape[0])
            stop = min(end, positions.stop)
            if values is not None:
                some = values[start - positions.start : stop - positions.start]
                corner = slice(start - first, stop - first), *map(slice, some.shape[1:])
                self._chunk[corner] = cast(some, variable.dtype, variable.column.name)
            if stop == end:
                self._store(slice(first, end), self._chunk[: end - first])
                if not variable.column.is_steady:
                    self._chunk[...] = variable.blank
            start = stop
