"""The one rule that turns a shape, and what is said of a leaf, into its description."""

import json
import math
from collections.abc import Collection, Mapping, Sequence
from typing import TypeVar

import numpy as np

from simlog._model._meaning._annotation import Annotation
from simlog._model._meaning._boundaries import sides_of
from simlog._model._meaning._components import Components, components_of, labelled_axes
from simlog._model._meaning._description import Axis, Description, LeafKind, Role
from simlog._model._meaning._guess import guess_names
from simlog._model._meaning._mesh import Centering
from simlog._model._meaning._names import (
    CELLS,
    CLOCKS,
    NODES,
    PARTICLES,
    XYZ,
    Interval,
    direction_named,
    may_be_space,
    names_components,
    names_levels,
    names_vector,
)
from simlog.errors import InputError

T = TypeVar("T")
_PHIFLOW_ROLES: dict[str, Role] = {
    "batch": "batch",
    "channel": "component",
    "instance": "row",
    "spatial": "space",
}


def interpret(
    name: str,
    shape: tuple[int, ...],
    said: Annotation,
    *,
    row_axis: int | None = None,
    guess: Sequence[str] | None = None,
    placed: Mapping[str, str | None] = {},
) -> Description:
    """Describe a leaf by itself. Raises InputError if `said` does not fit the shape.

    The keywords have what its run knows: which axis counts points or nodes, the names that were
    guessed in another frame, and the axes that a leaf gives positions, perhaps with a direction.
    """
    if said.dims is not None and len(said.dims) != len(shape):
        raise InputError(
            f"The shape of {name!r} is {shape}, which does not fit its dims {list(said.dims)}."
        )
    names = said.dims if said.dims is not None else guess or guess_names(shape, said, row_axis)
    labelled = labelled_axes(shape, said.dims or guess, said.components)
    if said.components and not labelled:
        hint = "" if said.dims else " If it is neither the first nor the last, give dims."
        raise InputError(
            f"The shape of {name!r} is {shape}, so it has no axis for the {len(said.components)} "
            f"components {list(said.components)}.{hint}"
        )
    roles = _roles(shape, names, said, labelled, row_axis)
    if said.mesh and "row" not in roles:
        raise InputError(f"{name!r} is on a mesh, but its shape {shape} has no axis for that.")
    axes = [Axis(n, *one) for n, one in enumerate(zip(names, shape, roles, strict=True))]
    if "row" not in roles:
        axes = _on_grid(axes, said, placed)
    space = [axis.name for axis in axes if axis.role == "space"]
    components = tuple(
        _components(axis, space, said, axis.index in labelled)
        for axis in axes
        if axis.role == "component"
    )
    kind = _kind(axes, said)
    return Description(
        name,
        kind,
        tuple(axes),
        guessed=said.dims is None and math.prod(shape) != 1,
        components=components,
        units=said.units,
        pseudo=said.pseudo,
        missing=said.missing,
        boundary=said.boundary,
        centering=said.centering or _implied_centering(axes),
        staggered=said.staggered,
        mesh=said.mesh,
        box=_box(said, components) if kind == "points" else {},
    )


def _roles(
    shape: tuple[int, ...],
    names: Sequence[str],
    said: Annotation,
    labelled: Collection[int],
    row_axis: int | None,
) -> list[Role]:
    """Axes in space get "other" here, unless PhiFlow has typed them. `_on_grid` finds them."""
    roles = [_role_named(name, on_mesh=said.mesh is not None) for name in names]
    if len(said.axis_types) == len(shape):
        roles = [_PHIFLOW_ROLES.get(*pair) for pair in zip(said.axis_types, roles, strict=True)]
    for axis in labelled:
        roles[axis] = "component"
    free = [axis for axis, role in enumerate(roles) if role == "other"]
    if "row" in roles:
        row_axis = roles.index("row")
    elif (
        row_axis is None and free and (said.mesh or _is_table_of_points(shape, names, roles, said))
    ):
        row_axis = next((axis for axis in free if names[axis] == "n"), free[0])
    if row_axis is not None:
        roles = ["other" if role in ("row", "space") else role for role in roles]
        roles[row_axis] = "row"
    return roles


def _role_named(name: str, on_mesh: bool) -> Role:
    word = name.lower()
    if names_components(word):
        return "component"
    if word in PARTICLES or (on_mesh and word in NODES | CELLS):
        return "row"
    return "batch" if word == "batch" else "time" if word in CLOCKS else "other"


def _is_table_of_points(
    shape: tuple[int, ...], names: Sequence[str], roles: Sequence[Role], said: Annotation
) -> bool:
    """As the dims ("body", "vector") say, unless anything makes a grid of the first."""
    if sorted(roles) != ["component", "other"]:
        return False
    word = names[roles.index("other")].lower()
    is_bounded = word in said.bounds if isinstance(said.bounds, Mapping) else len(said.bounds) == 1
    if is_bounded or word in said.positions or said.coordinates or direction_named(word):
        return False
    has_channels = components_of(0, said.components, ()).channels
    is_vector = roles[1] == "component" and shape[1] in (2, 3) and not has_channels
    return word == "n" or (is_vector and not said.centering)


def _on_grid(axes: list[Axis], said: Annotation, placed: Mapping[str, str | None]) -> list[Axis]:
    """The same axes, with those in space marked and placed."""
    bounds = _by_axis(axes, said.bounds)
    units = said.bounds_units
    units = dict.fromkeys(bounds, units) if isinstance(units, str) else _by_axis(axes, units)
    space = _space(axes, {*bounds, *said.positions, *placed})
    directions = _directions(space, placed)
    boundary = json.loads(said.boundary or "null")
    dims, space_names = [axis.name for axis in axes], [axis.name for axis in space]

    def on_grid(axis: Axis) -> Axis:
        positions = said.positions.get(axis.name.lower(), ())
        return Axis(
            axis.index,
            axis.name,
            axis.length,
            role="space" if axis in space else "other" if axis.role == "space" else axis.role,
            direction=directions.get(axis.index),
            bounds=bounds.get(axis.name.lower()),
            units=units.get(axis.name.lower()) or None,
            on_nodes=said.centering == "node" or (said.staggered and axis in space),
            stored_positions=np.array(positions if len(positions) == axis.length else ()).tobytes(),
            sides=sides_of(boundary, axis.name, space_names, dims),
        )

    return [axis if axis.role == "component" else on_grid(axis) for axis in axes]


def _by_axis(axes: Sequence[Axis], values: Mapping[str, T] | Sequence[T]) -> Mapping[str, T]:
    """A list, such as one of bounds, belongs to the axes that are likeliest to be in space."""
    if isinstance(values, Mapping):
        return values
    names = [axis.name.lower() for axis in axes if axis.role != "component"]
    for test in (direction_named, may_be_space):
        if len(space := list(filter(test, names))) == len(values):
            names = space
    return dict(zip(names, values, strict=False))


def _space(axes: Sequence[Axis], placed: Collection[str]) -> list[Axis]:
    """Up to three. `placed` names the axes that have bounds or positions."""
    if typed := [axis for axis in axes if axis.role == "space"]:
        return typed[-3:]
    free = [axis for axis in axes if axis.role == "other" and may_be_space(axis.name)]
    named = [axis for axis in free if direction_named(axis.name)]
    bounded = [axis for axis in free if axis.name.lower() in placed]
    if len(named) > 1 or bounded:
        levels = [axis for axis in free if names_levels(axis.name)]
        if any(direction_named(axis.name) == "z" for axis in named):
            levels = []
        likeliest = list(dict.fromkeys([*named[::-1], *bounded[::-1], *levels]))[:3]
        return [axis for axis in free if axis in likeliest]
    return free if len(free) <= 3 else named


def _directions(space: Sequence[Axis], placed: Mapping[str, str | None]) -> dict[int, str]:
    """By axis. Those whose names do not tell take the free directions, the last axis first."""
    found: dict[int, str] = {}
    for axis in sorted(space, key=lambda axis: axis.name.lower() not in XYZ):
        direction = direction_named(axis.name) or placed.get(axis.name.lower())
        direction = direction or ("z" if len(space) > 1 and names_levels(axis.name) else None)
        if direction and direction not in found.values():
            found[axis.index] = direction
    unnamed = [axis.index for axis in reversed(space) if axis.index not in found]
    free = [direction for direction in XYZ if direction not in found.values()]
    return found | dict(zip(unnamed, free, strict=False))


def _components(axis: Axis, space: list[str], said: Annotation, is_labelled: bool) -> Components:
    labels = said.components if is_labelled else said.labels.get(axis.name.lower(), ())
    if len(labels) == axis.length:
        return components_of(axis.index, labels, space)
    usual = _usual_labels(axis.length, space, said) if names_vector(axis.name) else []
    return components_of(axis.index, usual, space)._replace(guessed=True)


def _usual_labels(count: int, space: list[str], said: Annotation) -> list[str]:
    """Those of a vector without any: x, y, z, unless its library or its axes say otherwise."""
    if said.axis_types and count == len(space):
        return space  # PhiFlow's follow its axes.
    if not all(name.lower() in XYZ for name in space):
        # On (lat, lon) or (row, col), either order is common.
        is_clear = count == len(space) and not any(map(direction_named, space))
        return space if is_clear else []
    order = sorted(space, key=str.lower) if count == len(space) else list(XYZ[:count])
    if len(order) != count or not {*map(str.lower, space)} <= {*map(str.lower, order)}:
        return []
    return order[::-1] if said.reversed_components else order


def _kind(axes: Sequence[Axis], said: Annotation) -> LeafKind:
    roles = [axis.role for axis in axes]
    if "row" in roles:
        return "mesh" if said.mesh else "points"
    if "space" not in roles:
        return "scalar" if all(axis.length == 1 for axis in axes) else "other"
    if said.dims is None and any(axis.role == "other" and axis.length > 1 for axis in axes):
        return "other"
    return "curve" if roles.count("space") == 1 else "grid"


def _implied_centering(axes: Sequence[Axis]) -> Centering | None:
    words = {axis.name.lower() for axis in axes if axis.role == "row"}
    return "node" if words & NODES else "cell" if words & CELLS else None


def _box(said: Annotation, components: Sequence[Components]) -> dict[str, Interval]:
    if isinstance(said.bounds, Mapping):
        return {key: ends for key, ends in said.bounds.items() if key in XYZ}
    order = [one.lower() for one in components[-1].directions] if components else []
    return dict(zip(order or XYZ, said.bounds, strict=False))
