"""What `render` can make of a leaf: which kind of picture, and each frame's panels."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog.arrays._staggered import at_centres
from simlog.errors import InputError, suggest
from simlog.export._survey import _about
from simlog.scene import Scene
from simlog.scene._annotations import bounds_by_dim
from simlog.scene._leaves import NUMERIC
from simlog.scene._overview import spread, type_name
from simlog.scene._rows import STATIC
from simlog.scene._store import StoredLeaf
from simlog.summary import _field
from simlog.summary._field import COMPONENT_AXES, Plane
from simlog.summary._input import as_numbers, as_reals, is_numeric

Interval = tuple[float, float]
Form = Literal["field", "particles", "curve", "number"]

_GRID_AXES = frozenset({"x", "y", "z", "row", "col", "column", "lat", "lon"})
_VECTOR_AXES = frozenset({"vector", "component", "components"})
_PROBES = 5
_FARTHEST = 1e150  # An axis that reaches further overflows.


class Panel(NamedTuple):
    """One view of one frame."""

    across: str
    up: str  # empty for a curve or a number
    note: str
    # A field's cells with the top row first, a curve's samples, or each particle's colour value.
    values: NDArray[Any]
    # From the left edge to the right, and from the bottom to the top. None: there is nothing.
    extent: tuple[Interval, Interval] | None
    points: NDArray[Any] | None = None  # [n, 2]
    arrows: tuple[NDArray[Any], NDArray[Any]] | None = None  # rightward and upward, as `values`


@dataclass(eq=False)
class Subject:
    scene: Scene
    name: str
    frames: list[int]  # those that have it; [STATIC] for a static leaf
    about: dict[str, Any]
    form: Form = "field"
    own: Mapping[str, Any] = field(default_factory=dict)  # what its array adapter said of it
    size: int = 0  # the most values seen in a frame
    cuts: dict[str, int] = field(default_factory=dict)  # an index for some axes
    colour_by: str | None = None
    domain: dict[str, Interval] = field(default_factory=dict)  # of the grids beside particles

    @property
    def units(self) -> str:
        return str(self.about.get("units", ""))

    def _read(self, name: str, frame: int) -> NDArray[Any]:
        store = self.scene._store
        if frame != STATIC:
            value = self.scene.read_array(name, frame)
            return as_numbers([] if value is None else value, f"{name!r} at frame {frame}")
        with store.open([store.static()], [name]) as ((leaf,),):
            return as_numbers(leaf.value(), repr(name))

    def axes(self, shape: tuple[int, ...]) -> tuple[tuple[int, ...], list[str]]:
        """The shape to draw, and the names of its axes. Unnamed axes of length 1 are dropped."""
        dims = self.about.get("dims")
        if dims is None:
            shape = tuple(size for size in shape if size != 1) or (1,)
        try:
            return shape, _field.axis_names(shape, dims, repr(self.name))
        except InputError:
            if dims is not None:
                raise
            raise InputError(
                f"Cannot tell the axes of {self.name!r} from its shape {shape}. Name them, as in "
                "--dims batch,y,x,vector."
            ) from None

    def panels(self, frame: int) -> list[Panel]:
        array = self._read(self.name, frame)
        if not array.size:
            return []
        if self.form == "particles":
            return self._clouds(array, frame)
        if self.form == "number" and array.size == 1:
            return [Panel("", "", "", as_reals(array, self.name).reshape(1).astype(float), None)]
        if self.form == "number":
            raise InputError(f"{self.name!r} is one number at first, but not at frame {frame}.")
        shape, names = self.axes(array.shape)
        array, notes = array.reshape(shape), ["magnitude"] * (array.dtype.kind == "c")
        array = at_centres(array, self.own)
        for axis, index in self.cuts.items():
            if axis in names:
                size = array.shape[names.index(axis)]
                if not -size <= index < size:
                    raise InputError(
                        f"--slice {axis}={index} is outside {self.name!r}, whose {axis} has the "
                        f"length {size} at frame {frame}."
                    )
                array = array.take([index], names.index(axis))
                notes.append(f"{axis}={index % size}")
        bounds = self.bounds(names)
        planes = _field.planes(array, names, repr(self.name))
        arrows = self._arrows(array, names, planes)
        return [
            _panel(plane, bounds, notes)._replace(arrows=pair)
            for plane, pair in zip(planes, arrows, strict=True)
        ]

    def bounds(self, names: Sequence[str]) -> dict[str, Interval]:
        space = [name for name in names if name in _field.spatial_axes(names)]
        found = bounds_by_dim({"dims": space, **self.about})
        return {dim.lower(): ends for dim, ends in found.items() if ends[0] != ends[1]}

    def _component_names(self, axis: str, count: int, space: Sequence[str]) -> list[str]:
        labels = self.own.get("labels", {}).get(axis)
        if labels and len(labels) == count:
            return [str(label).lower() for label in labels]
        # PhiFlow 1 has its components in the order of its axes: z, y, x.
        return sorted(space, reverse=self.scene.format == "phiflow1")

    def _arrows(self, array: NDArray[Any], names: list[str], planes: list[Plane]) -> list[Any]:
        """For each plane, the components that lie in it, if it is clear which those are."""
        axes = [name for name in names if name in COMPONENT_AXES]
        space = _field.spatial_axes(names)
        if len(axes) != 1 or axes[0] not in _VECTOR_AXES or array.dtype.kind == "c":
            return [None] * len(planes)
        position = names.index(axes[0])
        if array.shape[position] == 3 and "dims" in self.about and {*space} <= {*"xyz"}:
            space = list("xyz")
        order = self._component_names(axes[0], array.shape[position], space)
        if len(order) != array.shape[position] or not len(space) > 1 or not {*space} <= {*"xyz"}:
            return [None] * len(planes)
        parts = {
            label: _field.planes(array[(slice(None),) * position + (slice(n, n + 1),)], names)
            for n, label in enumerate(order)
        }
        return [
            (parts[plane.across][n].values, parts[plane.up][n].values)
            if {plane.across, plane.up} <= parts.keys()
            else None
            for n, plane in enumerate(planes)
        ]

    def _clouds(self, array: NDArray[Any], frame: int) -> list[Panel]:
        if array.ndim != 2 or array.shape[1] not in (2, 3):
            raise InputError(
                f"{self.name!r} holds positions at first, but has the shape {array.shape} at "
                f"frame {frame}. Choose frames with --frames."
            )
        points = as_reals(array, self.name).astype(float)
        count = points.shape[1]
        axis = (self.about.get("dims") or ["", "vector"])[-1]
        order = self._component_names(axis, count, "xyz"[:count])
        values, note = np.arange(len(points), dtype=float), "colour: particle number"
        if self.colour_by is not None:
            values = self._colours(self.colour_by, len(points), frame)
            note = f"colour: {self.colour_by}"
        bounds = bounds_by_dim({"dims": order, "bounds": self.about.get("bounds")})
        sound = (np.abs(points) < _FARTHEST).all(axis=1)
        points[~sound] = np.nan
        extents = []
        for label, column in zip(order, points[sound].T, strict=True):
            ends = (column.min(initial=math.inf), column.max(initial=-math.inf))
            room = self.domain.get(label)
            fits = room is not None and room[0] <= ends[0] and ends[1] <= room[1]
            ends = ends if sound.any() else (0.0, 0.0)
            extents.append(bounds.get(label) or (room if fits else None) or _padded(*ends))
        first, *others = sorted(range(count), key=order.__getitem__)
        pairs = [(first, other) for other in others] + [(others[0], others[-1])] * (count == 3)
        return [
            Panel(order[i], order[j], note, values, (extents[i], extents[j]), points[:, [i, j]])
            for i, j in pairs
        ]

    def _colours(self, name: str, count: int, frame: int) -> NDArray[Any]:
        values = as_reals(self._read(name, frame), name).astype(float)
        if values.shape[:1] != (count,):
            raise InputError(
                f"--color-by needs a value for each of the {count} particles of {self.name!r}, "
                f"and {name!r} has the shape {values.shape}."
            )
        values = values.reshape(count, -1)
        return values[:, 0] if values.shape[1] == 1 else np.linalg.norm(values, axis=1)


def _padded(low: float, high: float) -> Interval:
    margin = 0.03 * (high - low) or 0.5 * max(1.0, abs(low))
    return float(low - margin), float(high + margin)


def _panel(plane: Plane, bounds: Mapping[str, Interval], notes: list[str]) -> Panel:
    sizes = plane.values.shape[::-1]
    across = bounds.get(plane.across, (-0.5, sizes[0] - 0.5))
    up = bounds.get(plane.up, (-0.5, sizes[-1] - 0.5))
    up = up[::-1] if plane.up in _field._DOWNWARD else up
    note = ", ".join(dict.fromkeys(filter(None, [*plane.note.split(", "), *notes])))
    note = note.replace("=", " index ")  # Beside axes in metres, "z=12" would read as a place.
    return Panel(plane.across, plane.up, note, plane.values, (across, up))


def _probe(subject: Subject) -> tuple[int, ...]:
    """The largest of a few of its shapes, since a cloud may begin empty."""

    def shapes(found: list[list[StoredLeaf]]) -> list[tuple[int, ...]]:
        # Leaves from PhiFlow say more of themselves than annotations do.
        subject.own = _about(first.view, found[0][0])
        numeric = [one for (one,) in found if one.node.kind in NUMERIC and is_numeric(one.dtype)]
        if not numeric:
            held = type_name(found[0][0].node.kind, found[0][0].dtype)
            raise InputError(f"Cannot draw {subject.name!r}: it holds {held}, not numbers.")
        return [leaf.shape for leaf in numeric]

    store = subject.scene._store
    first = store.static() if subject.frames == [STATIC] else store.frame(subject.frames[0])
    if first.number == STATIC:
        with store.open([first], [subject.name]) as found:
            return shapes(found)[0]
    return max(store.read(spread(subject.frames, _PROBES), [subject.name], shapes), key=math.prod)


def classify(subject: Subject) -> None:
    """Set the subject's form, or raise InputError if it has none."""
    shape, dims = _probe(subject), subject.about.get("dims")
    subject.size = math.prod(shape)
    if not subject.size:
        raise InputError(f"There is nothing to draw in {subject.name!r}: its shape is {shape}.")
    if subject.size == 1:
        subject.form = "number"
        if subject.frames == [STATIC]:
            raise InputError(f"There is nothing to draw in {subject.name!r}: it is one number.")
        return
    named = [] if dims is None else _field.axis_names(shape, dims, repr(subject.name))
    listed = not named or (named[-1] in COMPONENT_AXES and _GRID_AXES.isdisjoint(named))
    if len(shape) == 2 and shape[1] in (2, 3) and listed:
        subject.form = "particles"
        return
    shape, names = subject.axes(shape)
    if not _field.spatial_axes(names):
        raise InputError(f"Cannot draw {subject.name!r}: none of its axes {names} is in space.")
    sizes = [1 if name in subject.cuts else size for name, size in zip(names, shape, strict=True)]
    (plane, *_) = _field.planes(
        np.zeros([min(size, 2) for size in sizes]), names, repr(subject.name)
    )
    subject.form = "field" if plane.up else "curve"


def require_axes(subjects: Sequence[Subject], cuts: Mapping[str, int]) -> None:
    grids = [one for one in subjects if one.form in ("field", "curve")]
    known = {name: None for one in grids for name in one.axes(_probe(one))[1]} if cuts else {}
    for axis in cuts:
        if axis not in known:
            hint = suggest(axis, known)
            raise InputError(f"--slice names {axis!r}, which is no axis of what is drawn.{hint}")
