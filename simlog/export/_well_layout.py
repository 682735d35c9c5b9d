"""What becomes of each leaf in The Well, and what is lost there."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from simlog.errors import InputError
from simlog.export._boundaries import Side, settled
from simlog.export._columns import Column, Columns
from simlog.export._geometry import Field, Grid, locate
from simlog.export._target import Plan

_BAD_NAME = re.compile(r"\.?|.*[/\0\ud800-\udfff].*", re.DOTALL)
_RESERVED = ("dataset_name", "grid_type", "n_spatial_dims", "n_trajectories")
_RESERVED_TOO = ("simulation_parameters", "properties")
_MAX_CHANNELS = 64
_CONDITION = re.compile(r"boundary_conditions\.[^.]+\.(mask|values)")


class Output(NamedTuple):
    """One HDF5 dataset: a leaf, or one component of it."""

    name: str
    group: str
    source: Field
    component: tuple[int, ...] | None
    components: tuple[int, ...]
    along: tuple[str, ...]  # the grid's axes along which it varies


@dataclass
class Layout:
    survey: Columns
    grid: Grid
    dtype: str | None  # for all values, if the user has chosen one
    outputs: list[Output] = field(default_factory=list)
    parameters: dict[str, float] = field(default_factory=dict)
    sides: dict[Side, str] = field(default_factory=dict)

    @property
    def cells(self) -> tuple[int, ...]:
        return tuple(length for length in self.grid.lengths if isinstance(length, int))

    def dtype_of(self, column: Column) -> np.dtype[Any]:
        return np.dtype(self.dtype or np.promote_types(column.dtype, np.float32))

    def signature(self) -> dict[str, Any]:
        """What `WellDataset` needs to be the same in all files."""
        grid = dict(zip(self.grid.dims, self.grid.lengths, strict=True))
        kinds = {one.name: (one.group, one.source.column.static) for one in self.outputs}
        return {"the grid": grid} | {repr(name): kind for name, kind in kinds.items()}


def lay_out(plan: Plan, found: Columns, dtype: str | None) -> Layout:
    """It fills in the plan's obstacles and notes."""
    _drop_conditions(found, plan.notes)
    geometry = locate(found)
    obstacles = plan.obstacles = geometry.obstacles
    for cloud in geometry.clouds:
        for one in (cloud.positions, *cloud.fields):
            obstacles[one.column.name] = (
                "it looks like particles; if it is a grid, annotate its dims as x, y, z"
            )
    plan.notes += [guess for guess in geometry.guesses if "staggered" in guess]
    placed = [(one, grid.dims) for grid in geometry.grids for one in grid.fields]
    values = [one for one in geometry.values if not _names_components(one.column, found)]
    for one, dims in (*placed, *((one, ()) for one in values)):
        if reason := _obstacle(one, dims):
            obstacles[one.column.name] = reason
    for grid in geometry.grids:
        grid.fields = [one for one in grid.fields if one.column.name not in obstacles]
    grids = sorted(geometry.grids, key=_weight, reverse=True)
    if not grids or not _weight(grids[0])[0] or len(found.frames) < 2:
        reasons = "".join(f" {name!r}: {reason}." for name, reason in obstacles.items())
        raise InputError(
            f"The Well needs a field on a grid in two or more frames, and {found.scene.path} "
            f"has none.{reasons}"
        )
    layout = Layout(found, grids[0], dtype)
    main = f"{layout.grid.fields[0].column.name!r}, {layout.grid.lengths}"
    fields = [(one, layout.grid.dims) for one in layout.grid.fields]
    for grid in grids[1:]:
        if _is_part(grid, layout.grid):
            fields += [(one, grid.dims) for one in grid.fields]
            continue
        for name in (*(one.column.name for one in grid.fields), *grid.axes):
            if name not in layout.grid.axes:
                obstacles[name] = f"its grid {grid.lengths} or its bounds differ from {main}"
    fields = [pair for pair in fields if not _is_coordinate(pair[0].column, layout)]
    properties = found.scene.properties
    values = [one for one in values if not _is_property(one.column, found, properties)]
    for one, dims in (*fields, *((one, ()) for one in values)):
        outputs = [] if one.column.name in obstacles else _outputs(one, dims, layout.grid)
        taken = {*found.columns, *(out.name for out in layout.outputs)} - {one.column.name}
        if any(out.name in taken for out in outputs):
            obstacles[one.column.name] = "one of its components would take another leaf's name"
        else:
            layout.outputs += outputs
    layout.parameters = _parameters(properties, layout)
    if 0 < np.isnan(found.times).sum() < len(found.times):
        plan.notes.append("Frame numbers stand for the times, which some frames lack.")
    elif not np.allclose(steps := np.diff(found.clock()), steps[0], rtol=1e-3, atol=0):
        plan.notes.append("The frames are not evenly spaced in time, as The Well assumes.")
    fields = [pair for pair in fields if pair[0].column.name not in obstacles]
    layout.sides = settled(fields, layout.grid.dims, plan.notes)
    plan.notes += _losses(layout)
    return layout


def _drop_conditions(found: Columns, notes: list[str]) -> None:
    """The masks that came from The Well are no fields. They are made anew from `boundary`."""
    names = list(filter(_CONDITION.fullmatch, found.columns))
    for column in map(found.columns.__getitem__, names):
        values = found.read_static(column) if column.static else np.ones(1)
        is_ends = column.static and column.name.endswith("mask") and values.ndim == 1
        if (values[1:-1] if is_ends else values).any():
            notes.append(f"Left out {column.name!r}: only the kind of each side is written.")
    found.drop(names)


def _losses(layout: Layout) -> Iterator[str]:
    def names(test: Callable[[Output], Any]) -> str:
        leaves = (one.source.column.name for one in layout.outputs if test(one))
        return ", ".join(map(repr, dict.fromkeys(leaves)))

    wide = names(lambda one: layout.dtype_of(one.source.column) == np.float64)
    if wide and not layout.dtype:
        yield (
            f"The Well's specification asks for float32, and these are written as float64: "
            f"{wide}. Pass dtype='float32' (--dtype) to round them, or 'float64' to keep them."
        )
    if staggered := names(lambda one: one.source.staggered):
        yield f"The Well has no staggered grids, so these are averaged to the cells: {staggered}."
    if apart := names(lambda one: one.component is not None and _is_directed(one.source)):
        yield (
            f"The Well's vectors have one component for each axis. These do not, and become "
            f"scalar fields: {apart}."
        )
    if pseudo := names(lambda one: one.source.column.about.get("pseudo")):
        yield (
            f"The Well's loader has no pseudo-quantities, and would mirror these wrongly: "
            f"{pseudo}. That they are is kept as an attribute."
        )


def _obstacle(one: Field, dims: Sequence[str]) -> str | None:
    column = one.column
    if column.dtype.kind == "T":
        return "it is text"
    if column.present is not None:
        return "some frames lack it"
    if column.shapes is not None:
        return "its shape changes"
    if not 0 < math.prod(one.components) <= _MAX_CHANNELS or 0 in column.shape:
        return f"its shape {column.shape} gives it no components, or too many"
    if "time" in dims or any(map(_BAD_NAME.fullmatch, (column.name, *dims))):
        return "its name, or that of one of its dims, cannot name a dataset there"
    return None


def _weight(grid: Grid) -> tuple[bool, int]:
    moving = any(not one.column.static for one in grid.fields)
    return moving, sum(math.prod(one.column.shape) for one in grid.fields)


def _is_part(grid: Grid, main: Grid) -> bool:
    """Whether it has some of the main grid's axes, as that of a profile has."""
    axes = dict(zip(main.dims, zip(main.lengths, main.bounds, strict=True), strict=True))
    own = zip(grid.dims, grid.lengths, grid.bounds, strict=True)
    is_named = all(one.column.dims for one in grid.fields)
    return (
        is_named
        and list(grid.dims) == [dim for dim in main.dims if dim in grid.dims] != list(main.dims)
        and all(
            axes[dim][0] == size and bounds in (None, axes[dim][1]) for dim, size, bounds in own
        )
        and (grid.nodes == main.nodes or not any(grid.bounds))
    )


def _is_coordinate(column: Column, layout: Layout) -> bool:
    """Whether it is PDEBench's name for what goes to `dimensions`."""
    grid, dim = layout.grid, column.name.removesuffix("-coordinate")
    if not (column.static and column.dims == (dim,) and dim in grid.dims):
        return False
    grid.axes.setdefault(dim, column)
    return True


def _names_components(column: Column, found: Columns) -> bool:
    """Whether it has the labels that become the names of other leaves' fields."""
    others = (one for one in found.columns.values() if column.name in (one.dims or ()))
    is_labels = column.static and column.dtype.kind == "T" and column.dims == (column.name,)
    return is_labels and any("components" in one.about for one in others)


def _is_property(column: Column, found: Columns, properties: dict[str, Any]) -> bool:
    """A parameter of a file that was read in place is both. It becomes a parameter again."""
    value = properties.get(column.name)
    is_number = column.static and not column.shape and column.dtype.kind == "f"
    if not is_number or not isinstance(value, int | float) or abs(value) > 3e38:
        return False
    # In a parameter, float64 would be rounded.
    return bool(found.read_static(column) == np.float32(value))


def _labels(one: Field) -> Sequence[str]:
    """Of the last of its components, in the order in which they are arranged."""
    labels = one.channels or one.column.about.get("components", ())
    is_moved = one.order is not None and not one.channels and len(labels) == len(one.order)
    labels = [labels[n] for n in one.order or ()] if is_moved else labels
    return labels if one.components[-1:] == (len(labels),) else ()


def _is_directed(one: Field) -> bool:
    is_vector = "vector" in (one.column.dims or ()) or _labels(one)
    return bool(one.space and is_vector and not one.channels)


def _outputs(one: Field, along: tuple[str, ...], grid: Grid) -> list[Output]:
    name, shape, count = one.column.name, one.components, len(grid.dims) * bool(along)
    labels = _labels(one)
    is_grids = not labels or [label.lower() for label in labels] == [d.lower() for d in grid.dims]
    if not shape or (shape in ((count,), (count, count)) and is_grids and not one.channels):
        group = f"t{len(shape)}_fields" if count else "scalars"
        return [Output(name, group, one, None, shape, along)]
    words = [list(map(str, range(length))) for length in shape]
    if labels and not any(map(_BAD_NAME.fullmatch, labels)):
        words[-1] = list(labels)
    return [
        Output(
            "_".join([name, *(own[n] for own, n in zip(words, index, strict=True))]),
            "t0_fields" if count else "scalars",
            one,
            index,
            (),
            along,
        )
        for index in np.ndindex(shape)
    ]


def _parameters(properties: dict[str, Any], layout: Layout) -> dict[str, float]:
    taken = {*_RESERVED, *_RESERVED_TOO, *(one.name for one in layout.outputs)}
    return {
        key: float(value)
        for key, value in properties.items()
        if isinstance(value, int | float) and not abs(value) > 3e38
        if key not in taken and not _BAD_NAME.fullmatch(key)
    }
