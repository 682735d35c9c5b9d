"""Describes the leaves of a run, with what each learns from the others."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from simlog._model._meaning._annotation import Annotation, Missing
from simlog._model._meaning._components import components_of, split_components
from simlog._model._meaning._description import Axis, Description, SplitVector
from simlog._model._meaning._guess import MOST_VALUES_IN_A_ROW, guess_names
from simlog._model._meaning._mesh import Centering, Mesh, centering_on
from simlog._model._meaning._names import XYZ, direction_named, names_positions
from simlog._model._meaning._roles import interpret
from simlog._model._meaning._run_annotations import Purpose
from simlog._model._meaning._sharing import across_date_line, shared_axes, with_positions
from simlog.errors import InputError, SimlogError

if TYPE_CHECKING:
    from simlog._model import Form, Shape, Survey


class Interpreter:
    def __init__(self, run: Survey) -> None:
        self._run = run
        self._descriptions: dict[str, Description] = {}
        self._last_interpreted: tuple[object, Description] | None = None

    def describe(self, name: str, frame: int | None = None) -> Description:
        if not self._run.has_leaf(name) and name in self.vectors:
            return self._describe_vector(self.vectors[name], frame)
        name = self._run.leaf_for(name)
        found = self._describe_leaf(name, frame)
        vector = self._vector_of(name) if name in self._vector_members else None
        if vector is None:
            return found
        if not vector.faces:
            return dataclasses.replace(found, vector=vector)
        across = vector.faces[vector.leaves.index(name)]
        axes = (
            dataclasses.replace(a, on_nodes=a.on_nodes or a.index == across) for a in found.axes
        )
        return dataclasses.replace(found, axes=tuple(axes))

    def _describe_leaf(self, name: str, frame: int | None = None) -> Description:
        if frame is not None and not self._is_typical(name, frame):
            return self._interpret(name, frame)
        if name not in self._descriptions:
            self._descriptions[name] = self._interpret(name, self._run.typical_frame(name))
        return self._descriptions[name]

    def _shape(self, name: str, frame: int) -> Shape:
        """As last written by this frame."""
        return self._run.form(name, self._run.frame_with(name, frame)).shape

    def _is_typical(self, name: str, frame: int) -> bool:
        """Whether the description that is known holds for this frame too."""
        if (usual := self._descriptions.get(name)) is None or usual.rows:
            return False
        others = {axis.coordinate for axis in usual.axes} | set(usual.curvilinear.values())
        is_alike = self._run.form(name, frame) == self._run.typical_form(name)
        return is_alike and all(one is None or one in self._run.static.leaves for one in others)

    def _interpret(self, name: str, frame: int) -> Description:
        form = self._run.form(name, frame)
        said = self._run.annotation(name, form.about)
        service = self._run.said.services.get(name)
        purpose = service.purpose if service else "values"
        if not form.holds_numbers:
            return _without_numbers(name, form, said, purpose)
        if service and purpose == "mesh":
            said = dataclasses.replace(
                said, mesh=said.mesh or self._run.annotation(service.client).mesh
            )
        elif service and said.dims is None and purpose in ("mask", "coordinate"):
            served = self._like_client(name, form.shape, service.client)
            if served is not None:
                return dataclasses.replace(served, purpose=purpose, units=said.units)
        found = dataclasses.replace(
            self._on_its_axes(name, frame, form.shape, said), purpose=purpose
        )
        if purpose == "detail" and found.kind != "scalar":
            return dataclasses.replace(found, kind="other")
        if found.mesh:
            return self._on_mesh(found, frame)
        if found.kind == "points":
            return dataclasses.replace(found, positions=self._positions_of(name, found))
        if said.is_phiflow1 and self._is_unmarked_staggered(found):
            return dataclasses.replace(found, staggered=True)
        return self._with_coordinates(found, said, frame)

    def describe_axes(self, name: str, frame: int) -> Description:
        form = self._run.form(name, frame)
        said = self._run.annotation(name, form.about)
        found = self._on_its_axes(name, frame, form.shape, said)
        return self._with_coordinates(found, said, frame) if said.coordinates else found

    def _on_its_axes(self, name: str, frame: int, shape: Shape, said: Annotation) -> Description:
        """A leaf keeps the guess of its typical frame while only its cells or points change."""
        if said.dims is None and frame != self._run.typical_frame(name):
            usual = self._describe_leaf(name)
            fits = len(shape) == len(usual.axes) and all(
                axis.role in ("space", "row") or axis.length == shape[axis.index]
                for axis in usual.axes
            )
            if fits:
                rows = usual.rows.index if usual.rows else None
                return interpret(name, shape, said, row_axis=rows, guess=usual.dims)
        placed: dict[str, str | None] = dict.fromkeys(said.coordinates)
        placed |= {
            dim.lower(): None for dim in said.dims or () if self._run.said.axis_leaf(name, dim)
        }
        for key, leaf in said.coordinates.items():
            if key in XYZ and self._run.has_leaf(leaf):
                dims = self._run.annotation(leaf).dims or ()
                placed |= {dim.lower(): key if len(dims) == 1 else None for dim in dims}
        rows = self._row_axis(name, frame, shape, said)
        is_axis = name in XYZ and rows is None and self._run.said.axis_leaf(name, name) == name
        guess = [name] if is_axis and len(shape) == 1 else None
        if len(shape) > 1 and rows is None and not (said.dims or said.bounds or said.coordinates):
            guess = self._guess_by_lengths(name, shape, said)
        given, last = (shape, said, rows, guess, placed), self._last_interpreted
        if last is not None and last[0] == given:  # Hundreds of leaves are mostly alike.
            return dataclasses.replace(last[1], name=name)
        found = interpret(name, shape, said, row_axis=rows, guess=guess, placed=placed)
        self._last_interpreted = given, found
        return found

    def _guess_by_lengths(self, name: str, shape: Shape, said: Annotation) -> list[str] | None:
        """Leaves named x, y and z order the axes of a grid, if their lengths allow one order."""
        leaves = {dim: other for dim in XYZ if (other := self._run.said.axis_leaf(name, dim))}
        if not leaves:
            return None
        pairs = list(zip(guess_names(shape, said, None), shape, strict=True))
        space = {dim: (length,) for dim, length in pairs if dim in XYZ}
        dims = {self._run.typical_form(leaves[dim]).shape: dim for dim in space if dim in leaves}
        if len(space) < 2 or sorted(dims) != sorted(space.values()):
            return None
        return [dims[space[dim]] if dim in space else dim for dim, _ in pairs]

    def _like_client(self, name: str, shape: Shape, client: str) -> Description | None:
        """A mask or coordinates without dims have the axes of the leaf that they serve."""
        with contextlib.suppress(SimlogError):
            frame = self._run.typical_frame(client)
            form = self._run.form(client, frame)
            said = self._run.annotation(client, form.about)
            served = self._on_its_axes(client, frame, form.shape, said)
            keys = [key for key, leaf in said.coordinates.items() if leaf == name]
            keys += [dim for dim in served.dims if self._run.said.axis_leaf(client, dim) == name]
            if len(shape) == 1 and keys:
                dims: tuple[str, ...] = (self._axis_placed_by(served, keys[0].lower(), name).name,)
            elif shape == served.shape:
                return dataclasses.replace(served, name=name, missing=Missing())
            else:
                dims = tuple(served.dims[axis] for axis in shared_axes(served, name, shape, None))
            bounds = {axis.name.lower(): axis.bounds for axis in served.axes if axis.bounds}
            own = Annotation(dims, bounds=bounds, centering=said.centering, mesh=said.mesh)
            return dataclasses.replace(interpret(name, shape, own), guessed=served.guessed)
        return None

    # Grids.

    def _with_coordinates(self, leaf: Description, said: Annotation, frame: int) -> Description:
        axes, curvilinear = list(leaf.axes), []
        for axis in leaf.axes if said.dims else self._guessed_axes_with_leaves(leaf, said):
            if other := self._run.said.axis_leaf(leaf.name, axis.name):
                # An xarray object has said where its cells lie, so that need not be read.
                if self._run.annotation(other).is_coordinate and axis.positions is not None:
                    axes[axis.index] = dataclasses.replace(axis, coordinate=other)
                elif (values := self._run.last_written(other, frame)).shape == (axis.length,):
                    axes[axis.index] = with_positions(axis, other, values) or axis
        for key, given in said.coordinates.items():
            other = self._run.needed_leaf(given, leaf.name, "coordinates")
            shape = self._shape(other, frame)
            if len(shape) > 1:
                shared_axes(leaf, other, shape, self._run.annotation(other).dims)
                curvilinear.append((_direction(leaf, key), other))
                continue
            axis = self._axis_placed_by(leaf, key, other)
            if not (placed := with_positions(axis, other, self._run.last_written(other, frame))):
                raise InputError(
                    f"{other!r}, of the shape {shape}, cannot place the axis {axis.name!r} of "
                    f"{leaf.name!r}. That takes {axis.length} real numbers, or one more for the "
                    "cells' edges."
                )
            axes[axis.index] = placed
        axes = [self._as_its_leaf_says(axis) for axis in axes]
        return dataclasses.replace(leaf, axes=tuple(axes), curvilinear=dict(sorted(curvilinear)))

    def _as_its_leaf_says(self, axis: Axis) -> Axis:
        if axis.coordinate is None:
            return axis
        units = self._run.annotation(axis.coordinate).units or axis.units
        positions = np.frombuffer(axis.stored_positions)
        positions = across_date_line(positions, f"{axis.name}.{axis.coordinate}", units)
        is_down = axis.direction == "z" and axis.coordinate in self._downward_leaves
        return dataclasses.replace(
            axis, units=units, stored_positions=positions.tobytes(), counts_down=is_down
        )

    @functools.cached_property
    def _downward_leaves(self) -> set[str]:
        """The coordinates that had CF's attribute positive="down" in their file."""
        found = self._run.source.properties().get("attributes")
        each = found.items() if isinstance(found, dict) else ()
        return {name for name, one in each if type(one) is dict and one.get("positive") == "down"}

    def _guessed_axes_with_leaves(self, leaf: Description, said: Annotation) -> tuple[Axis, ...]:
        """Leaves named x, y and z place a guessed grid, if each of its axes has one that fits."""
        for axis in leaf.space:
            other = self._run.said.axis_leaf(leaf.name, axis.name)
            if said.bounds or not other or self._run.typical_form(other).shape != (axis.length,):
                return ()
        return leaf.space

    def _axis_placed_by(self, leaf: Description, key: str, coordinate: str) -> Axis:
        """`key` is an axis's name or a direction."""
        by_name = {axis.name.lower(): axis for axis in leaf.axes}
        by_direction = {axis.direction: axis for axis in leaf.space}
        own = (self._run.annotation(coordinate).dims or ("",))[0].lower()
        return by_name.get(key) or by_name.get(own) or by_direction.get(key) or leaf.axis(key)

    def _is_unmarked_staggered(self, leaf: Description) -> bool:
        """PhiFlow 1's staggered grids are vectors that are one longer than the centred grids."""
        if leaf.shape[-1] != len(leaf.space):
            return False
        cells = tuple(axis.length - 1 for axis in leaf.space)
        others = (
            self._run.typical_form(name).shape for name in self._run.leaves if name != leaf.name
        )
        return any(shape[-1 - len(cells) : -1] == cells for shape in others)

    # Points and meshes.

    @functools.cached_property
    def _position_leaves(self) -> list[Description]:
        """The tables that hold positions by their names, and then those that have the dims."""
        named = [name for name in self._run.leaves if names_positions(name)]
        found = []
        for name in dict.fromkeys(
            [*named, *(n for n in self._run.leaves if self._run.annotation(n).dims)]
        ):
            said = self._run.annotation(name)
            if not said.mesh and (said.dims is None or len(said.dims) == 2):
                with contextlib.suppress(SimlogError):
                    form = self._run.typical_form(name)
                    table = interpret(name, form.shape, said)
                    if form.holds_numbers and table.could_be_positions:
                        found.append(table)
        return found

    def _tables_with(self, rows: int, name: str, frame: int) -> list[Description]:
        """The leaves of positions that have so many rows, those nearest to `name` first."""
        found = []
        for table in self._position_leaves:
            shape = self._shape(table.name, frame)
            if table.rows and len(shape) == 2 and shape[table.rows.index] == rows:
                found.append(table)
        return sorted(
            found,
            key=lambda table: (not names_positions(table.name), -_kinship(name, table.name)),
        )

    def _row_axis(self, name: str, frame: int, shape: Shape, said: Annotation) -> int | None:
        """The axis that counts points or nodes, where another leaf tells."""
        if said.mesh and name in (said.mesh.points, said.mesh.cells):
            with contextlib.suppress(SimlogError):
                return self._mesh_rows(said.mesh, frame)[name == said.mesh.cells][0]
        is_grid = said.dims and direction_named(said.dims[0])
        is_placed = is_grid or said.mesh or said.bounds or said.centering or said.coordinates
        if is_placed or not shape or shape[0] < 2 or said.axis_types:
            return None
        if said.dims is None and max(shape[1:], default=1) > MOST_VALUES_IN_A_ROW:
            return None
        if said.dims is None and len(shape) == 1 and said.components:
            return None
        for table in self._tables_with(shape[0], name, frame):
            if said.dims is None and self._ends_with_as_many_rows(name, table):
                return 0
            if said.dims and table.rows and said.dims[0] == table.rows.name:
                return 0
        return None

    def _ends_with_as_many_rows(self, name: str, table: Description) -> bool:
        """A grid may by chance be as long as there are particles at first."""
        own = self._run.frames_of(name)
        frames = own if len(own) else self._run.frames_of(table.name)
        if not len(frames) or table.rows is None:
            return True
        leaf, positions = (self._shape(one, int(frames[-1])) for one in (name, table.name))
        return leaf[:1] == positions[table.rows.index :][:1]

    def _positions_of(self, name: str, leaf: Description) -> str | None:
        assert leaf.rows is not None
        is_table = leaf.could_be_positions
        if is_table and names_positions(name):
            return name
        rows = self._run.typical_form(name).shape[leaf.rows.index :][:1] or (0,)
        tables = [
            one.name for one in self._tables_with(rows[0], name, self._run.typical_frame(name))
        ]
        if tables and (names_positions(tables[0]) or not is_table):
            return tables[0]
        return name if is_table else None

    def _mesh_rows(self, mesh: Mesh, frame: int) -> list[tuple[int, int]]:
        """For the points and for the cells, the axis that counts them, and how many there are."""
        shapes = self._shape(mesh.points, frame), self._shape(mesh.cells, frame)
        axes = self._run.mesh_axes(mesh, *shapes)
        return [(axis, shape[axis]) for axis, shape in zip(axes, shapes, strict=True)]

    def _on_mesh(self, leaf: Description, frame: int) -> Description:
        """Add the centering. A faulty mesh raises only when it is read: statistics need none."""
        assert leaf.mesh is not None and leaf.rows is not None
        if leaf.purpose == "mesh":
            centering: Centering = "node" if leaf.name == leaf.mesh.points else "cell"
            return dataclasses.replace(leaf, centering=centering)
        with contextlib.suppress(SimlogError):
            (_, nodes), (_, cells) = self._mesh_rows(leaf.mesh, frame)
            counts = [(leaf.rows.length, nodes, cells)]
            found = centering_on(leaf.mesh, leaf.centering, counts, repr(leaf.name))
            return dataclasses.replace(leaf, centering=found)
        return leaf

    # Vectors in separate leaves.

    @functools.cached_property
    def _vector_members(self) -> dict[str, dict[str, str]]:
        """For each leaf that is named like a component, all of its kind by direction."""
        kinds: dict[str, dict[str, str]] = {}
        for name, entry in split_components(self._run.leaves, XYZ).items():
            if len(entry.directions) == 1:
                kinds.setdefault(entry.quantity, {})[entry.directions[0]] = name
        return {name: kin for kin in kinds.values() if len(kin) > 1 for name in kin.values()}

    def _vector_of(self, member: str) -> SplitVector | None:
        directions, leaves = zip(*sorted(self._vector_members[member].items()), strict=True)
        name = member[:-1].rstrip("_.")
        try:
            first, *others = parts = list(map(self._describe_leaf, leaves))
        except SimlogError:
            return None
        # Beside a leaf u, u_x and u_y are likelier to be its derivatives.
        is_field = first.kind in ("curve", "grid", "points", "mesh") and not first.components
        if self._run.has_leaf(name) or not is_field or first.purpose != "values":
            return None
        if all(_place(one) == _place(first) for one in others):
            return SplitVector(name, leaves, directions)
        faces = {axis.direction: axis.index for axis in first.space}
        if faces.keys() != set(directions) or any(one.dims != first.dims for one in others):
            return None
        across = tuple(faces[direction] for direction in directions)
        cells = [_place(_between_faces(*pair)) for pair in zip(parts, across, strict=True)]
        is_staggered = all(one == cells[0] for one in cells)
        return SplitVector(name, leaves, directions, across) if is_staggered else None

    @functools.cached_property
    def vectors(self) -> dict[str, SplitVector]:
        found = filter(None, map(self._vector_of, self._vector_members))
        return {vector.name: vector for vector in found}

    def _describe_vector(self, vector: SplitVector, frame: int | None) -> Description:
        first = self._describe_leaf(vector.leaves[0], frame)
        first = _between_faces(first, vector.faces[0]) if vector.faces else first
        axis = Axis(len(first.axes), "vector", len(vector.leaves), "component")
        components = components_of(axis.index, vector.directions, ())
        return dataclasses.replace(
            first,
            name=vector.name,
            axes=(*first.axes, axis),
            components=(components,),
            vector=vector,
        )


def _without_numbers(name: str, form: Form, said: Annotation, purpose: Purpose) -> Description:
    shape = form.shape if form.is_numeric else ()
    is_named = said.dims is not None and len(said.dims) == len(shape)
    names = said.dims if said.dims and is_named else [f"dim_{n}" for n in range(len(shape))]
    axes = tuple(Axis(n, names[n], length, "other") for n, length in enumerate(shape))
    return Description(name, "other", axes, False, units=said.units, purpose=purpose)


def _direction(leaf: Description, key: str) -> str:
    if direction := key if key in XYZ else leaf.axis(key).direction:
        return direction
    raise InputError(f"The axis {key!r} of {leaf.name!r} is not in space, and has no coordinates.")


def _between_faces(leaf: Description, across: int) -> Description:
    axes = tuple(axis.between_faces() if axis.index == across else axis for axis in leaf.axes)
    return dataclasses.replace(leaf, axes=axes)


def _place(leaf: Description) -> tuple[Any, ...]:
    """What the components of one vector have in common. Their boundaries may differ."""
    axes = [dataclasses.replace(axis, sides=(None, None)) for axis in leaf.axes]
    return axes, leaf.units, leaf.mesh, leaf.centering, leaf.curvilinear


def _kinship(one: str, other: str) -> int:
    """How many containers two leaves share."""
    return sum(itertools.takewhile(bool, map(operator.eq, one.split("."), other.split("."))))
