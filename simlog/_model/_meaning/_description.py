"""What a leaf is: its axes, its components, where its cells lie and which of them are missing."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._model._meaning._annotation import Missing
from simlog._model._meaning._components import Components
from simlog._model._meaning._mesh import Centering, Mesh
from simlog._model._meaning._names import XYZ, Interval
from simlog._model._meaning._run_annotations import Purpose
from simlog.errors import InputError, suggest

LeafKind = Literal["scalar", "curve", "grid", "points", "mesh", "other"]
# A "row" is a particle, or a node or cell of a mesh.
Role = Literal["space", "component", "row", "batch", "time", "other"]


def grid_coordinates(bounds: Interval, count: int, centering: str | None) -> NDArray[np.float64]:
    """Cells share the room between the bounds. The first and the last node lie on them."""
    lower, upper = bounds
    if centering == "node":
        return np.linspace(lower, upper, count)
    return lower + (np.arange(count) + 0.5) * ((upper - lower) / max(count, 1))


@dataclass(frozen=True)
class Axis:
    index: int
    name: str
    length: int
    role: Role
    direction: str | None = None  # "x", "y" or "z", for each axis in space
    bounds: Interval | None = None
    on_nodes: bool = False  # whether the first and the last value lie on the bounds
    coordinate: str | None = None  # the leaf that holds its positions
    units: str | None = None  # of its positions
    stored_positions: bytes = b""  # of float64. Unlike an array, bytes compare and hash by value.
    sides: tuple[str | None, str | None] = (None, None)  # each end's kind of boundary
    counts_down: bool = False  # as CF's attribute `positive` says of its coordinate

    @property
    def is_stretched(self) -> bool:
        """Whether its positions are stored, and so need not be even."""
        return bool(self.stored_positions)

    @property
    def positions(self) -> NDArray[np.float64] | None:
        """Where the values lie, if that is known. On a staggered grid, the faces."""
        if self.stored_positions:
            return np.frombuffer(self.stored_positions)
        if self.bounds is None:
            return None
        return grid_coordinates(self.bounds, self.length, "node" if self.on_nodes else "cell")

    @property
    def falls(self) -> bool:
        """Whether the position gets less along it, as a latitude often does."""
        ends = np.frombuffer(self.stored_positions) if self.stored_positions else self.bounds
        return ends is not None and bool(ends[-1] < ends[0])

    @property
    def is_periodic(self) -> bool:
        return self.sides == ("periodic", "periodic")

    def between_faces(self) -> "Axis":
        """The cells, if its own values lie on their faces."""
        faces = np.frombuffer(self.stored_positions)
        middles = (faces[:-1] / 2 + faces[1:] / 2).tobytes()
        length = max(self.length - 1, 0)
        return dataclasses.replace(self, length=length, on_nodes=False, stored_positions=middles)


class SplitVector(NamedTuple):
    """A vector that has a leaf for each component, all on one grid."""

    name: str  # "velocity" for velocity_x and velocity_y
    leaves: tuple[str, ...]
    directions: tuple[str, ...]
    # On a staggered grid, each leaf lies on the faces across one axis, and is one longer along it.
    # The vector is then the mean of each cell's two faces.
    faces: tuple[int, ...] = ()


@dataclass(frozen=True)
class Description:
    """All that pictures, statistics, scores, symmetries and exports need to know of a leaf."""

    name: str
    kind: LeafKind
    axes: tuple[Axis, ...]
    guessed: bool  # whether the axes' names are the guess
    components: tuple[Components, ...] = ()  # none for a scalar field, two for a tensor
    units: str | None = None
    pseudo: bool | None = None
    purpose: Purpose = "values"
    missing: Missing = field(default_factory=Missing)
    boundary: str | None = None  # as JSON, to be handed on. The axes have what it means.
    centering: Centering | None = None
    staggered: bool = False  # Then each axis in space has one entry more than it has cells.
    mesh: Mesh | None = None
    positions: str | None = None  # of points, the leaf that says where they are
    # By direction: the bounds within which points lie, and the leaves of positions that vary along
    # several axes.
    box: Mapping[str, Interval] = field(default_factory=dict, hash=False)
    curvilinear: Mapping[str, str] = field(default_factory=dict, hash=False)
    vector: SplitVector | None = None  # of which it is the whole, or a component at the same cells

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.length for axis in self.axes)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dims(self) -> tuple[str, ...]:
        return tuple(axis.name for axis in self.axes)

    @property
    def space(self) -> tuple[Axis, ...]:
        return tuple(axis for axis in self.axes if axis.role == "space")

    @property
    def space_xyz(self) -> tuple[Axis, ...]:
        return tuple(sorted(self.space, key=lambda axis: axis.direction or ""))

    @property
    def rows(self) -> Axis | None:
        return next((axis for axis in self.axes if axis.role == "row"), None)

    @property
    def others(self) -> tuple[Axis, ...]:
        return tuple(axis for axis in self.axes if axis.role in ("batch", "time", "other"))

    @property
    def leaves(self) -> tuple[str, ...]:
        """The stored leaves that hold its values."""
        is_whole = self.vector is not None and self.vector.name == self.name
        return self.vector.leaves if self.vector and is_whole else (self.name,)

    @property
    def vector_directions(self) -> tuple[str, ...]:
        """ "x", "y" or "z" for each entry, if the leaf is one vector."""
        if len(self.components) != 1:
            return ()
        by_name = {axis.name.lower(): axis.direction for axis in self.space}
        named = [one.lower() for one in self.components[0].directions]
        found = tuple(by_name.get(one) or one for one in named)
        return found if len(set(found) & set(XYZ)) == len(found) else ()

    @property
    def could_be_positions(self) -> bool:
        """Whether each row is a point. Velocities are too, in a space of their own."""
        if self.kind != "points" or len(self.axes) != 2 or len(self.components) != 1:
            return False
        (part,) = self.components
        return self.shape[part.axis] <= len(XYZ) and not part.channels

    def axis(self, name: str) -> Axis:
        for axis in self.axes:
            if axis.name.lower() == name.lower():
                return axis
        raise InputError(
            f"{self.name!r} has no axis {name!r}, only {list(self.dims)}.{suggest(name, self.dims)}"
        )

    def centred(self, array: NDArray[Any]) -> NDArray[Any]:
        """Its values, or a part of them, at the cells' centres. Leading axes pass through."""
        if not self.staggered or not array.size:
            return array
        components, across = self._faces()
        shift = len(self.axes)
        cells = [slice(-1 if axis.role == "space" else None) for axis in self.axes]
        parts = []
        for faces, axis in zip(
            np.split(array, len(across), components - shift), across, strict=True
        ):
            upper = [slice(1, None) if n == axis else one for n, one in enumerate(cells)]
            parts.append(0.5 * faces[..., *cells] + 0.5 * faces[..., *upper])
        join = np.ma.concatenate if np.ma.isMaskedArray(array) else np.concatenate
        return join(parts, components - shift)

    def _faces(self) -> tuple[int, list[int]]:
        """The axis of components, and for each of those the axis across which its faces lie."""
        names = {axis.name.lower(): axis.index for axis in self.space}
        for part in self.components:
            directions = [one.lower() for one in part.directions]
            if sorted(directions) == sorted(names):
                return part.axis, [names[one] for one in directions]
        raise InputError(
            f"{self.name!r} is a staggered grid of the shape {self.shape} with the axes "
            f"{list(self.dims)}, and lacks a component for each of {list(names)}."
        )

    def at_centres(self) -> "Description":
        """The description of what `centred` gives."""
        if not self.staggered:
            return self
        axes = tuple(axis.between_faces() if axis.role == "space" else axis for axis in self.axes)
        return dataclasses.replace(self, axes=axes, staggered=False, centering="cell")
