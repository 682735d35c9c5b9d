"""What becomes of each leaf in The Well, and what is lost there."""

import dataclasses
import functools
import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._frames import blocks
from simlog._model import XYZ, Axis, Conversion, TimeUnits, names_vector
from simlog.errors import InputError, listed
from simlog.export._columns import Columns
from simlog.export._fields import Field
from simlog.export._geometry import Geometry, Grid, agrees, locate
from simlog.export._target import Plan
from simlog.export._well_boundaries import Side, shared_boundary

_BAD_NAME = re.compile(r"\.?|.*[/\0\ud800-\udfff].*", re.DOTALL)
_RESERVED = {"dataset_name", "grid_type", "n_spatial_dims", "n_trajectories"}
_RESERVED |= {"simulation_parameters", "properties"}
_MAX_CHANNELS = 64
_CONDITION = re.compile(r"boundary_conditions\.[^.]+\.(mask|values)")


class WellArray(NamedTuple):
    """One HDF5 dataset: a field, or one component of it."""

    name: str
    group: str
    source: Field
    along: tuple[Axis, ...]  # the grid's axes along which it varies
    # For each of the field's `value_axes`: the one entry that is taken, or all in their new order.
    entries: tuple[int | list[int], ...]
    units: str | None  # those that it is written in
    conversion: Conversion = Conversion()  # to those from the field's own

    @property
    def components(self) -> tuple[int, ...]:
        return tuple(len(one) for one in self.entries if isinstance(one, list))

    def values(self, arranged: NDArray[Any]) -> NDArray[Any]:
        """From what `Field.arranged` gives for some frames."""
        for axis, entries in reversed(list(enumerate(self.entries, 1 + len(self.along)))):
            if entries != list(range(arranged.shape[axis])):
                arranged = arranged.take(entries, axis)
        directions = sorted(str(axis.direction) for axis in self.along)
        order = [1 + directions.index(str(axis.direction)) for axis in self.along]
        return self.conversion(np.moveaxis(arranged, order, sorted(order)))


@dataclass
class WellLayout:
    found: Columns
    grid: Grid
    dtype: str | None  # for all values, if the user has chosen one
    times: NDArray[np.float64]  # as they are written
    time_units: TimeUnits | None
    outputs: list[WellArray] = field(default_factory=list)
    parameters: dict[str, float] = field(default_factory=dict)
    sides: dict[Side, str] = field(default_factory=dict)

    @functools.cached_property
    def axes(self) -> tuple[Axis, ...]:
        """In the order x, y, z if those are their names, and else as they are stored."""
        axes = self.grid.axes
        is_xyz = all(axis.name in XYZ for axis in axes)
        return axes if is_xyz else tuple(sorted(axes, key=lambda axis: axis.index))

    def dtype_of(self, one: Field) -> np.dtype[Any]:
        return np.dtype(self.dtype or np.result_type(np.float32, *(c.dtype for c in one.columns)))

    def signature(self) -> dict[str, Any]:
        """What `WellDataset` needs to be the same in all files."""
        grid = [(axis.name, axis.length, axis.falls) for axis in self.axes]
        kinds = {one.name: (one.group, one.source.column.static) for one in self.outputs}
        return {"the grid": grid} | {repr(name): kind for name, kind in kinds.items()}


def lay_out(plan: Plan, found: Columns, dtype: str | None) -> WellLayout:
    """Decide what becomes of each leaf, and fill in the plan's obstacles and notes."""
    _drop_conditions(found, plan.notes)
    found, obstacles = _at_the_main_rate(found, plan.notes)
    geometry = locate(found)
    geometry.obstacles |= obstacles | plan.obstacles
    plan.obstacles = geometry.obstacles
    plan.notes += geometry.guesses
    layout = WellLayout(found, _main_grid(found, geometry), dtype, found.clock(), found.time_units)
    fields = _on_the_grid(layout, geometry)
    properties = found.run.properties
    values = [one for one in geometry.values if not _is_kept_otherwise(one, found, properties)]
    taken = set(found.columns)
    for one in (*fields, *values):
        if why := _obstacle(one):
            geometry.refuse(one, why)
            continue
        outputs = _outputs(one, layout)
        if any(out.name in taken and out.name not in one.leaves for out in outputs):
            geometry.refuse(one, "one of its components would take another leaf's name")
        else:
            layout.outputs += outputs
            taken.update(out.name for out in outputs)
    layout.parameters = _parameters(properties, layout)
    if 0 < np.isnan(found.times).sum() < len(found.times):
        plan.notes.append("Frame numbers stand for the times, which some frames lack.")
    elif not np.allclose(steps := np.diff(found.clock()), steps[0], rtol=1e-3, atol=0):
        plan.notes.append("The frames are not evenly spaced in time, as The Well assumes.")
    fields = [one for one in fields if one.column.name not in plan.obstacles]
    layout.sides = shared_boundary(fields, layout.axes, plan.notes)
    plan.notes += _losses(layout)
    return layout


def _at_the_main_rate(found: Columns, notes: list[str]) -> tuple[Columns, dict[str, str]]:
    """The Well has one time axis: that of the fields with the most values. Others may not fit."""

    def weight(series: Columns) -> tuple[bool, int]:
        leaves = [one.description for one in series.columns.values() if one.description.space]
        count = len(series.frames)
        return count > 1 and bool(leaves), count * sum(leaf.size for leaf in leaves)

    each = found.series()
    if not each:
        return found, {}
    main = max(each, key=weight)
    obstacles: dict[str, str] = {}
    thinned: list[str] = []
    first = max(main.columns.values(), key=lambda column: column.description.size).name
    for series in each:
        if not np.isin(main.frames, series.frames).all():
            why = f"some frames of {first!r} lack it, and The Well has one time axis"
            obstacles |= dict.fromkeys(series.columns, why)
        elif series is not main:
            thinned += series.columns
    if thinned:
        notes.append(
            f"The Well has one time axis, so these are taken only in the frames of {first!r}: "
            f"{listed(thinned)}."
        )
    kept = [name for name in found.columns if name not in obstacles]
    return found.at(np.searchsorted(found.frames, main.frames), kept), obstacles


def _main_grid(found: Columns, geometry: Geometry) -> Grid:
    """The one with the most values. What is on no grid that The Well can hold is refused."""
    for particles in geometry.particles:
        for one in (particles.positions, *particles.fields):
            geometry.refuse(one, "it looks like particles; if it is a grid, annotate its dims")
    for name, column in found.columns.items():
        if column.description.mesh:
            geometry.obstacles[name] = "it belongs to a mesh, which VTK can hold"
    for grid in geometry.grids:
        moving = "its cells move" if _moves(found, grid) else None
        for one in grid.fields:
            if why := _obstacle(one) or moving:
                geometry.refuse(one, why)
        grid.fields = [one for one in grid.fields if one.column.name not in geometry.obstacles]
    main = max(geometry.grids, key=_weight, default=None)
    if main is None or not _weight(main)[0] or len(found.frames) < 2:
        reasons = "".join(f" {name!r}: {why}." for name, why in geometry.obstacles.items())
        raise InputError(
            f"The Well needs a field on a grid in two or more frames, and {found.run.path} "
            f"has none.{reasons}"
        )
    return main


def _moves(found: Columns, grid: Grid) -> bool:
    """Whether its cells do. Coordinates may be written with each frame, and yet stay the same."""
    for name in filter(None, (axis.coordinate for axis in grid.axes)):
        if not found.survey.is_constant(name):
            own = np.unique([found.survey.frame_with(name, frame) for frame in found.frames])
            first = found.survey.last_written(name, own[0])
            for block in blocks(found.survey.source, own, [name]):
                if not all(np.array_equal(first, one) for one in block.arrays[name]):
                    return True
    return grid.first.column.moves


def _on_the_grid(layout: WellLayout, geometry: Geometry) -> list[Field]:
    """Its own fields, and profiles. A list of numbers that is neither becomes scalars."""
    main = layout.grid
    fields = list(main.fields)
    for one in (one for grid in geometry.grids if grid is not main for one in grid.fields):
        leaf = one.description
        if _is_profile(layout, one):
            fields.append(one)
        elif (
            leaf.guessed
            and leaf.kind == "curve"
            and len(main.axes) > 1
            and not leaf.space[0].bounds
        ):
            geometry.values.append(Field(dataclasses.replace(leaf, kind="other"), one.columns))
        else:
            why = f"its grid {one.lengths} or its bounds differ from {main.first.name!r}"
            hint = "; its axes are guessed, so annotate its dims" if leaf.guessed else ""
            geometry.refuse(one, f"{why}, {main.first.lengths}{hint}")
    return fields


def _drop_conditions(found: Columns, notes: list[str]) -> None:
    """The masks that came from The Well are no fields. They are made anew from `boundary`."""
    names = list(filter(_CONDITION.fullmatch, found.columns))
    for column in map(found.columns.__getitem__, names):
        values = found.read_static(column) if column.static else np.ones(1)
        is_ends = column.static and column.name.endswith("mask") and values.ndim == 1
        if (values[1:-1] if is_ends else values).any():
            notes.append(f"Left out {column.name!r}: only the kind of each side is written.")
    found.drop(names)


def _losses(layout: WellLayout) -> Iterator[str]:
    def names(test: Callable[[WellArray], Any]) -> str:
        leaves = (one.source.name for one in layout.outputs if test(one))
        return ", ".join(map(repr, dict.fromkeys(leaves)))

    wide = names(lambda one: layout.dtype_of(one.source) == np.float64)
    if wide and not layout.dtype:
        yield (
            f"The Well's specification asks for float32, and these are written as float64: "
            f"{wide}. Pass dtype='float32' (--dtype) to round them, or 'float64' to keep them."
        )
    if staggered := names(lambda one: one.source.description.staggered):
        yield f"The Well has no staggered grids, so these are averaged to the cells: {staggered}."
    if apart := names(lambda one: one.along and not one.components and _is_directed(one.source)):
        yield (
            f"The Well's vectors have one component for each axis. These do not, and become "
            f"scalar fields: {apart}."
        )
    if pseudo := names(lambda one: one.source.description.pseudo):
        yield (
            f"The Well's loader has no pseudo-quantities, and would mirror these wrongly: "
            f"{pseudo}. That they are is kept as an attribute."
        )


def _obstacle(one: Field) -> str | None:
    column, dims = one.column, [axis.name for axis in one.place_axes]
    if column.dtype.kind == "T":
        return "it is text"
    if column.present is not None:
        return "some frames lack it"
    if column.shapes is not None:
        return "its shape changes"
    if math.prod(axis.length for axis in one.value_axes) > _MAX_CHANNELS or 0 in column.shape:
        return f"its shape {column.shape} gives it no components, or too many"
    if "time" in dims or any(map(_BAD_NAME.fullmatch, (one.name, *dims))):
        return "its name, or that of one of its dims, cannot name a dataset there"
    return None


def _weight(grid: Grid) -> tuple[bool, int]:
    moving = any(not one.column.static for one in grid.fields)
    return moving, sum(one.description.size for one in grid.fields)


def _is_profile(layout: WellLayout, one: Field) -> bool:
    """Whether its dims are some of the grid's."""
    own = {(axis.direction, axis.name, axis.length) for axis in one.description.at_centres().space}
    is_part = own < {(axis.direction, axis.name, axis.length) for axis in layout.axes}
    return is_part and not one.description.guessed and agrees(layout.found, one, layout.grid)


def _is_kept_otherwise(one: Field, found: Columns, properties: Mapping[str, Any]) -> bool:
    """Whether the file has it already: as other fields' names, a NaN in them, or a parameter."""
    column, leaf = one.column, one.description
    if leaf.purpose == "detail" and leaf.name.endswith("fill_value"):
        return True
    if leaf.purpose == "coordinate" and column.dtype.kind == "T":
        return any(other.annotation.components for other in found.columns.values())
    # A parameter of a file that was read in place is a leaf and a property.
    value = properties.get(column.name)
    is_number = column.static and not column.shape and column.dtype.kind == "f"
    if not is_number or not isinstance(value, int | float) or abs(value) > 3e38:
        return False
    # In a parameter, float64 would be rounded.
    return bool(found.read_static(column) == np.float32(value))


def _is_directed(one: Field) -> bool:
    axes = one.value_axes
    return not one.channels and any(one.directions(a) or names_vector(a.name) for a in axes)


def _outputs(one: Field, layout: WellLayout) -> list[WellArray]:
    own = {axis.direction for axis in one.place_axes}
    along = tuple(axis for axis in layout.axes if axis.direction in own)
    orders = [_order_on_grid(one, axis, layout.axes) for axis in one.value_axes]
    if not orders or (along and len(orders) <= 2 and all(orders)):
        group = f"t{len(orders)}_fields" if along else "scalars"
        return [WellArray(one.name, group, one, along, tuple(orders), one.description.units)]
    if len(one.columns) > 1:
        leaves = (Field(column.description, (column,)) for column in one.columns)
        return [output for leaf in leaves for output in _outputs(leaf, layout)]
    return [
        WellArray(
            "_".join([one.name, *(word for _, word in entries)]),
            "t0_fields" if along else "scalars",
            one,
            along,
            tuple(n for n, _ in entries),
            one.description.units,
        )
        for entries in itertools.product(*(_words(one, axis) for axis in one.value_axes))
    ]


def _order_on_grid(one: Field, axis: Axis, grid: Sequence[Axis]) -> list[int]:
    """For each of the grid's axes, the entry that points along it. Empty unless each has one."""
    wanted, directions = [str(along.direction) for along in grid], one.directions(axis)
    if sorted(directions) == sorted(wanted):
        return list(map(directions.index, wanted))
    is_unlabelled = names_vector(axis.name) and not directions and not one.labels(axis)
    return list(range(axis.length)) if is_unlabelled and axis.length == len(grid) else []


def _words(one: Field, axis: Axis) -> list[tuple[int, str]]:
    """Each entry with its part of a name, in the order x, y, z if they have directions."""
    labels, directions = one.labels(axis), one.directions(axis)
    if not labels or any(map(_BAD_NAME.fullmatch, labels)):
        labels = tuple(map(str, range(axis.length)))
    return sorted(enumerate(labels), key=lambda entry: directions[entry[0]] if directions else "")


def _parameters(properties: dict[str, Any], layout: WellLayout) -> dict[str, float]:
    taken = _RESERVED | {one.name for one in layout.outputs}
    return {
        key: float(value)
        for key, value in properties.items()
        if isinstance(value, int | float) and not abs(value) > 3e38
        if key not in taken and not _BAD_NAME.fullmatch(key)
    }
