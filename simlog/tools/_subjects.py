"""What `render` can make of a leaf: which kind of picture, and each frame's panels."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._model import (
    STATIC,
    XYZ,
    Interval,
    Survey,
    as_numbers,
    as_reals,
    axis_names,
    bounds_by_dim,
    component_order,
    guessed_names,
    is_numeric,
    is_positions,
    runs_downward,
    spatial_axes,
    spread,
    vector_axis,
)
from simlog._picture import Plane, planes
from simlog.arrays import at_centres
from simlog.errors import InputError, suggest
from simlog.scene import Scene, store_of
from simlog.tools._options import refusal

Form = Literal["field", "particles", "curve", "number"]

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
    cuts: dict[str, int]  # an index for some axes
    domain: dict[str, Interval]  # of the grids beside particles
    limits: Interval | None
    colormap: str | None
    color_by: str | None
    form: Form = "field"
    own: Mapping[str, Any] = field(default_factory=dict)  # what its array adapter said of it
    shape: tuple[int, ...] = ()  # the largest in a few of its frames

    @property
    def units(self) -> str:
        return str(self.about.get("units", ""))

    def _read(self, name: str, frame: int) -> NDArray[Any]:
        value = store_of(self.scene).leaves(frame, [name])[name].value
        what = repr(name) if frame == STATIC else f"{name!r} at frame {frame}"
        return as_numbers([] if value is None else value, what)

    def axes(self, shape: tuple[int, ...]) -> tuple[tuple[int, ...], list[str]]:
        """The shape to draw, and the names of its axes. Unnamed axes of length 1 are dropped."""
        dims = self.about.get("dims")
        if dims is None:
            shape = tuple(size for size in shape if size != 1) or (1,)
            if not guessed_names(shape):
                raise refusal(
                    f"Cannot tell the axes of {self.name!r} from its shape {shape}. Name them, "
                    "as in ",
                    "dims=('batch', 'y', 'x', 'vector')",
                    ".",
                    "--dims batch,y,x,vector",
                )
        return shape, axis_names(shape, dims, repr(self.name))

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
                    raise refusal(
                        "",
                        f"slice={ {axis: index} }",
                        f" is outside {self.name!r}, whose {axis} has the length {size} at frame "
                        f"{frame}.",
                        f"--slice {axis}={index}",
                    )
                array = array.take([index], names.index(axis))
                notes.append(f"{axis}={index % size}")
        bounds = self.bounds(names)
        shown = planes(array, names, repr(self.name))
        arrows = self._arrows(array, names, shown)
        return [
            _panel(plane, bounds, notes)._replace(arrows=pair)
            for plane, pair in zip(shown, arrows, strict=True)
        ]

    def bounds(self, names: Sequence[str]) -> dict[str, Interval]:
        space = [name for name in names if name in spatial_axes(names)]
        found = bounds_by_dim({"dims": space, **self.about})
        return {dim.lower(): ends for dim, ends in found.items() if ends[0] != ends[1]}

    def _arrows(self, array: NDArray[Any], names: list[str], shown: list[Plane]) -> list[Any]:
        """For each plane, the components that lie in it, if it is clear which those are."""
        axis, space = vector_axis(names), spatial_axes(names)
        if axis is None or array.dtype.kind == "c":
            return [None] * len(shown)
        position = names.index(axis)
        if array.shape[position] == 3 and "dims" in self.about and {*space} <= {*XYZ}:
            space = list(XYZ)
        order = component_order(self.own, axis, array.shape[position], space, self.scene.format)
        if len(order) != array.shape[position] or not len(space) > 1 or not {*space} <= {*XYZ}:
            return [None] * len(shown)
        parts = {
            label: planes(array[(slice(None),) * position + (slice(n, n + 1),)], names)
            for n, label in enumerate(order)
        }
        return [
            (parts[plane.across][n].values, parts[plane.up][n].values)
            if {plane.across, plane.up} <= parts.keys()
            else None
            for n, plane in enumerate(shown)
        ]

    def _clouds(self, array: NDArray[Any], frame: int) -> list[Panel]:
        if array.ndim != 2 or array.shape[1] not in (2, 3):
            raise refusal(
                f"{self.name!r} holds positions at first, but has the shape {array.shape} at "
                f"frame {frame}. Choose frames with ",
                "frames=",
                ".",
            )
        points = as_reals(array, self.name).astype(float)
        count = points.shape[1]
        axis = (self.about.get("dims") or ["", "vector"])[-1]
        order = component_order(self.own, axis, count, XYZ[:count], self.scene.format)
        values, note = np.arange(len(points), dtype=float), "colour: particle number"
        if self.color_by is not None:
            values = self._colours(self.color_by, len(points), frame)
            note = f"colour: {self.color_by}"
        bounds = bounds_by_dim(self.about, order)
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
            raise refusal(
                "",
                "color_by",
                f" needs a value for each of the {count} particles of {self.name!r}, "
                f"and {name!r} has the shape {values.shape}.",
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
    up = up[::-1] if runs_downward(plane.up) else up
    note = ", ".join(dict.fromkeys(filter(None, [*plane.note.split(", "), *notes])))
    note = note.replace("=", " index ")  # Beside axes in metres, "z=12" would read as a place.
    return Panel(plane.across, plane.up, note, plane.values, (across, up))


def classify(subject: Subject, survey: Survey) -> None:
    """Set the subject's form, or raise InputError if it has none."""
    survey.look(spread(subject.frames, _PROBES), [subject.name])
    leaf, dims = survey.leaves[subject.name], subject.about.get("dims")
    shapes = [form.shape for form in leaf.forms if form.is_numeric and is_numeric(form.dtype)]
    if not shapes:
        raise InputError(f"Cannot draw {subject.name!r}: it holds {leaf.types[0]}, not numbers.")
    shape = subject.shape = max(shapes, key=math.prod)  # A cloud may begin empty.
    subject.own = leaf.about  # Leaves from PhiFlow say more of themselves than annotations do.
    if not all(shape):
        raise InputError(f"There is nothing to draw in {subject.name!r}: its shape is {shape}.")
    if math.prod(shape) == 1:
        subject.form = "number"
        if subject.frames == [STATIC]:
            raise InputError(f"There is nothing to draw in {subject.name!r}: it is one number.")
        return
    if is_positions(shape, None if dims is None else axis_names(shape, dims, repr(subject.name))):
        subject.form = "particles"
        return
    shape, names = subject.axes(shape)
    if not spatial_axes(names):
        raise InputError(f"Cannot draw {subject.name!r}: none of its axes {names} is in space.")
    sizes = [1 if name in subject.cuts else size for name, size in zip(names, shape, strict=True)]
    (plane, *_) = planes(np.zeros([min(size, 2) for size in sizes]), names, repr(subject.name))
    subject.form = "field" if plane.up else "curve"


def require_axes(subjects: Sequence[Subject], cuts: Mapping[str, int]) -> None:
    grids = [one for one in subjects if one.form in ("field", "curve")]
    known = {name: None for one in grids for name in one.axes(one.shape)[1]}
    for axis in cuts:
        if axis not in known:
            hint = suggest(axis, known)
            raise refusal("", "slice", f" names {axis!r}, which is no axis of what is drawn.{hint}")
