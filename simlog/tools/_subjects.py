"""What `render` draws of a leaf: which kind of picture, and each frame's values."""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._model import (
    STATIC,
    Axes,
    Interval,
    Mesh,
    MeshArrays,
    Survey,
    as_numbers,
    axes_of,
    axis_names,
    bounds_by_dim,
    centering_on,
    guessed_names,
    is_numeric,
    is_positions,
    mesh_arrays,
    mesh_axes,
    mesh_of,
    spatial_axes,
    spread,
)
from simlog._picture import drawn_names, outer_faces, planes
from simlog.arrays import at_centres
from simlog.errors import InputError, MissingDataError, suggest
from simlog.tools._options import refusal

Form = Literal["field", "mesh", "particles", "curve", "number"]

_PROBES = 5


class Origin(NamedTuple):
    """A run that values come from."""

    survey: Survey
    pairs: Mapping[int, int] | None = None  # its frame for each of the picture's, if they differ

    def own_frame(self, frame: int) -> int:
        return frame if self.pairs is None or frame == STATIC else self.pairs[frame]

    def read(self, name: str, frame: int) -> NDArray[Any]:
        frame = self.own_frame(frame)
        value = self.survey.source.leaves(frame, [name])[name].value
        return as_numbers([] if value is None else value, f"{name!r}{at_frame(frame)}")

    def frames_with(self, names: Sequence[str]) -> list[int]:
        """Of the picture's. [STATIC] if all the leaves are static."""
        if all(self.survey.leaves[name].static for name in names):
            return [STATIC]
        own = self.survey.frames_with([n for n in names if not self.survey.leaves[n].static])
        if self.pairs is None:
            return own.tolist()
        having = set(own.tolist())
        return [frame for frame, its in self.pairs.items() if its in having]


def at_frame(frame: int) -> str:
    return "" if frame == STATIC else f" at frame {frame}"


@dataclass(eq=False)
class Subject:
    origin: Origin
    name: str
    about: dict[str, Any]  # what its array adapter said of it, overlaid with annotations
    cuts: dict[str, int]  # an index for some axes
    domain: dict[str, Interval]  # of the grids beside particles
    coordinates: Mapping[str, NDArray[np.float64]]
    limits: Interval | None = None
    colormap: str | None = None
    color_by: str | None = None
    log: bool = False
    channel: str | None = None  # the one that is drawn, of named ones
    mesh_origin: Origin | None = None
    # In a comparison. The truth and the error are described as the prediction is.
    role: Literal["", "prediction", "truth", "error"] = ""
    truth: Origin | None = None
    # The rest is found out.
    frames: list[int] = field(default_factory=list)  # those that have it, or [STATIC]
    form: Form = "field"
    shape: tuple[int, ...] = ()  # the largest in a few of its frames
    centering: str = "cell"  # on a mesh
    slices: dict[int, Any] = field(default_factory=dict)  # by frame, in the order of asking
    shown: list[int] = field(default_factory=list)  # the frames in the picture
    hides: bool = False  # whether a cut that the user chose misses a value that is not finite
    _faces: tuple[NDArray[Any], tuple[NDArray[Any], NDArray[Any]]] | None = None

    @property
    def units(self) -> str:
        return str(self.about.get("units", ""))

    @property
    def length_units(self) -> str:
        """Of the picture's axes, where a leaf holds the positions."""
        if self.mesh and self.mesh_origin:
            return str(self.mesh_origin.survey.about(self.mesh.points).get("units", ""))
        return self.units if self.form == "particles" else ""

    @property
    def title(self) -> str:
        name = self.name if self.channel is None else f"{self.name}.{self.channel}"
        return f"{name}: {self.role}" if self.role else name

    @property
    def mesh(self) -> Mesh | None:
        return mesh_of(self.about)

    @property
    def is_bare(self) -> bool:
        """Whether it is one of a mesh's own two leaves, so that there are no values to show."""
        return (mesh := self.mesh) is not None and self.name in (mesh.points, mesh.cells)

    def axes(self, shape: tuple[int, ...]) -> Axes:
        """Those of the shape to draw, in lower case. Unnamed axes of length 1 are dropped."""
        about, dims = self.about, self.about.get("dims")
        if dims is not None:
            about = {**about, "dims": axis_names(shape, dims, repr(self.name))}
            for key in ("bounds", "labels"):
                if isinstance(about.get(key), dict):
                    about[key] = {dim.lower(): one for dim, one in about[key].items()}
        elif not about.keys() & {"mesh", "components"} and self.form != "particles":
            shape = tuple(size for size in shape if size != 1) or (1,)
            about = {**about, "dims": names} if (names := guessed_names(shape)) else about
        format = getattr(self.origin.survey.source, "format", "")
        coordinates = {dim.lower(): one for dim, one in self.coordinates.items()}
        axes = axes_of(shape, about, repr(self.name), format, coordinates)
        if axes.guessed and axes.others:
            raise refusal(
                f"Cannot tell the axes of {self.name!r} from its shape {shape}. Name them, as in ",
                "dims=('batch', 'y', 'x', 'vector')",
                ".",
                "--dims batch,y,x,vector",
            )
        return dataclasses.replace(axes, guessed=dims is None)

    def values(self, frame: int, role: str | None = None) -> NDArray[Any]:
        """Of the leaf, or in a comparison of this role or else the subject's own."""
        role = self.role if role is None else role
        if role == "error":
            ours, true = self.values(frame, "prediction"), self.values(frame, "truth")
            with np.errstate(all="ignore"):
                return ours.astype(np.result_type(ours, np.float64)) - true
        if role != "truth":
            array = self.origin.read(self.name, frame)
            return _centred(array, self.origin.survey.about(self.name))
        assert self.truth is not None
        array, own = self.truth.read(self.name, frame), self.truth.survey.about(self.name)
        shape = self.values(frame, "prediction").shape
        array = _aligned(_centred(array, own), own, self.about) if array.size else array
        if array.shape != shape:
            raise InputError(
                f"{self.name!r} has the shape {shape}{at_frame(frame)}, and {array.shape} in "
                f"{self.truth.survey.source.path}, so the two cannot be compared."
            )
        return array

    def centred(self, array: NDArray[Any]) -> NDArray[Any]:
        """A part of the leaf, at its cells' centres if it is staggered."""
        return _centred(array, self.about)

    def mesh_at(self, frame: int) -> MeshArrays:
        mesh, origin = self.mesh, self.mesh_origin
        assert mesh is not None and origin is not None
        if self.truth and self.role == "truth" and _holds(self.truth, mesh):
            origin = self.truth
        points, cells = (origin.read(name, frame) for name in (mesh.points, mesh.cells))
        said = origin.survey.about(mesh.points), origin.survey.about(mesh.cells)
        return mesh_arrays(mesh, points, cells, *said, at_frame(frame))

    @functools.cached_property
    def plane(self) -> tuple[int, ...]:
        """The two axes in which a mesh lies, unless it leaves them in a frame that is shown."""
        assert self.mesh is not None and self.mesh_origin is not None
        is_static = self.mesh_origin.survey.leaves[self.mesh.points].static
        level = {0, 1, 2}
        for frame in self.shown[:1] if is_static else self.shown:
            if (points := self.mesh_at(frame).points).shape[1] < 3:
                return 0, 1
            if not (level := {axis for axis in level if len(np.unique(points[:, axis])) < 2}):
                return ()
        return tuple(sorted({0, 1, 2} - {max(level)}))

    def faces(self, mesh: MeshArrays) -> tuple[NDArray[Any], NDArray[Any]]:
        """The outer ones, which are slow to find, and last until the cells change."""
        if self._faces is None or not np.array_equal(self._faces[0], mesh.cells):
            self._faces = mesh.cells, outer_faces(mesh)
        return self._faces[1]


def domain_of(annotations: Mapping[str, Mapping[str, Any]]) -> dict[str, Interval]:
    """The bounds of a run's grids, by axis. Particles are drawn within them."""
    grids = [bounds_by_dim(one) for one in annotations.values()]
    return {dim.lower(): ends for bounds in reversed(grids) for dim, ends in bounds.items()}


def bare_meshes(annotations: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    """For the two leaves of each mesh, the annotation that puts them on it."""
    said = [one["mesh"] for one in annotations.values() if one.get("mesh")]
    return {mesh[key]: {"mesh": mesh} for mesh in said for key in ("points", "cells")}


def _holds(origin: Origin | None, mesh: Mesh | None) -> bool:
    return bool(origin and mesh and {mesh.points, mesh.cells} <= origin.survey.leaves.keys())


def _centred(array: NDArray[Any], about: Mapping[str, Any]) -> NDArray[Any]:
    """A staggered grid at its cells' centres. Each component says across which faces it lies."""
    if not array.size or not about.get("staggered"):
        return array
    labels = {"labels": {"vector": about["components"]}} if "components" in about else {}
    return at_centres(array, {**about, **labels})


def _aligned(array: NDArray[Any], own: Mapping[str, Any], wanted: Mapping[str, Any]) -> Any:
    """Another run's leaf, with its axes and its components in the order that `wanted` says."""
    ours, theirs = list(wanted.get("dims", ())), list(own.get("dims", ()))
    if {len(ours), len(theirs)} - {0, array.ndim} or not own.keys() & {"dims", "components"}:
        return array
    labels = {part.axis: part.labels for part in axes_of(array.shape, own).components}
    # The two may have different words for the axes that are not in space.
    spare = iter(axis for axis, dim in enumerate(theirs) if dim not in ours)
    order = [theirs.index(dim) if dim in theirs else next(spare) for dim in ours if theirs]
    order = order or list(range(array.ndim))
    array = array.transpose(order)
    for part in axes_of(array.shape, wanted).components:
        if part.labels and (its := labels.get(order[part.axis])):
            if sorted(its) != sorted(part.labels):
                raise InputError(f"Cannot compare the components {part.labels} with {its}.")
            array = array.take(list(map(its.index, part.labels)), part.axis)
    return array


def _shapes(origin: Origin, name: str, frames: Sequence[int]) -> list[tuple[int, ...] | None]:
    forms = origin.survey.source.describe(list(map(origin.own_frame, frames)), [name])
    return [one.shape if one.is_numeric and is_numeric(one.dtype) else None for (one,) in forms]


def classify(subject: Subject) -> None:
    """Set the subject's frames and form, or raise InputError if it has none."""
    name, mesh = subject.name, subject.mesh
    subject.frames = subject.origin.frames_with([name])
    if subject.truth is not None and (true := subject.truth.frames_with([name])) != [STATIC]:
        ours = set(subject.frames)
        subject.frames = [frame for frame in true if frame in ours or STATIC in ours]
    if not subject.frames:
        raise InputError(f"The two runs have {name!r} in no frames that belong together.")
    probes = spread(subject.frames, _PROBES)
    shapes = [shape for shape in _shapes(subject.origin, name, probes) if shape is not None]
    if not shapes:
        subject.origin.survey.about(name)
        kind = subject.origin.survey.leaves[name].types[0]
        raise InputError(f"Cannot draw {name!r}: it holds {kind}, not numbers.")
    shape = subject.shape = max(shapes, key=math.prod)  # A cloud may begin empty.
    if not all(shape):
        raise InputError(f"There is nothing to draw in {name!r}: its shape is {shape}.")
    if mesh is not None:
        _classify_on_mesh(subject, mesh)
        return
    if math.prod(shape) == 1:
        subject.form = "number"
        if subject.frames == [STATIC]:
            raise InputError(f"There is nothing to draw in {name!r}: it is one number.")
        return
    if _holds_positions(subject):
        subject.form = "particles"
        return
    axes = subject.axes(shape)
    names = drawn_names(axes)
    if len(names) == 1 and axes.components and axes.components[0].channels:
        subject.form = "number"
        return
    if not spatial_axes(names):
        raise InputError(f"Cannot draw {name!r}: none of its axes {names} is in space.")
    sizes = [1 if dim in subject.cuts else n for dim, n in zip(axes.names, axes.shape, strict=True)]
    (plane, *_) = planes(np.zeros([min(size, 2) for size in sizes]), names, repr(name))
    subject.form = "field" if plane.up else "curve"


def _holds_positions(subject: Subject) -> bool:
    shape, dims = subject.shape, subject.about.get("dims")
    if len(shape) != 2:
        return False
    names = None if dims is None else axis_names(shape, dims, repr(subject.name))
    axes = axes_of(shape, subject.about, repr(subject.name))
    if any(part.channels for part in axes.components) or axes.centering:
        return False
    is_turned = axes.rows == 1 and bool(axes.components) and shape[0] in (2, 3)
    return is_turned or is_positions(shape, names)


def _classify_on_mesh(subject: Subject, mesh: Mesh) -> None:
    is_theirs = _holds(subject.truth, mesh) and not _holds(subject.origin, mesh)
    origin = subject.mesh_origin = subject.truth if subject.truth and is_theirs else subject.origin
    names = mesh.points, mesh.cells
    for name in names:
        if name not in origin.survey.leaves:
            raise MissingDataError(
                f"The mesh of {subject.name!r} needs the leaf {name!r}, which "
                f"{origin.survey.source.path} does not have.{suggest(name, origin.survey.leaves)}"
            )
    meshed = origin.frames_with(names)
    subject.frames = meshed if subject.frames == [STATIC] else subject.frames
    lacking = [] if meshed == [STATIC] else sorted({*subject.frames} - {*meshed})
    if lacking or not meshed:
        raise InputError(
            f"{subject.name!r} lacks its mesh{at_frame(min(lacking, default=STATIC))}. Write "
            f"{mesh.points!r} and {mesh.cells!r} with each frame, or as static leaves."
        )
    probes, counts = spread(subject.frames, _PROBES), []
    three = (
        _shapes(subject.origin, subject.name, probes),
        *(_shapes(origin, n, probes) for n in names),
    )
    for own, points, cells in zip(*three, strict=True):
        if points is None or cells is None:
            raise InputError(f"The mesh of {subject.name!r} must be two arrays of numbers.")
        nodes, rows = mesh_axes(mesh, points, cells, *map(origin.survey.about, names))
        subject.form = "mesh"
        if len(points) == 1 or points[1 - nodes] == 1:
            subject.form = "mesh" if subject.is_bare else "curve"
        if own and not subject.is_bare:
            counts.append((own[subject.axes(own).rows or 0], points[nodes], cells[rows]))
    if not subject.is_bare:
        said = subject.axes(subject.shape).centering
        subject.centering = centering_on(mesh, said, counts, repr(subject.name))


def channels(subject: Subject) -> list[str]:
    """The names of those that are drawn apart. A cut through their axis chooses one."""
    if subject.form == "particles" or subject.is_bare or math.prod(subject.shape) == 1:
        return []
    axes = subject.axes(subject.shape)
    for part in axes.components:
        if part.channels:
            index = subject.cuts.get(axes.names[part.axis])
            inside = index is not None and -len(part.channels) <= index < len(part.channels)
            return [part.channels[index or 0]] if inside else list(part.channels)
    return []


def require_axes(subjects: Sequence[Subject], cuts: Mapping[str, int]) -> None:
    cuttable = [one for one in subjects if one.form != "particles" and math.prod(one.shape) > 1]
    every = [one.axes(one.shape) for one in cuttable if not one.is_bare]
    known = {
        name: None
        for axes in every
        for axis, name in enumerate(axes.names)
        if not axes.mesh or axis != axes.rows
    }
    for axis in cuts:
        if axis not in known:
            hint = suggest(axis, known)
            raise refusal("", "slice", f" names {axis!r}, which is no axis of what is drawn.{hint}")
