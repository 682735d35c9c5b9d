"""One frame of a subject as panels: planes of a grid, views of a mesh, or of particles."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._model import (
    CELL_TYPES,
    XYZ,
    Axes,
    Interval,
    MeshArrays,
    as_reals,
    bounds_by_dim,
    centering_on,
    grid_coordinates,
    runs_downward,
    spatial_axes,
)
from simlog._picture import (
    Facets,
    Plane,
    corner_values,
    crowd,
    drawn_names,
    focus,
    mesh_focus,
    oblique,
    planes,
    section,
    surface,
)
from simlog.errors import InputError
from simlog.tools._options import refusal
from simlog.tools._subjects import Subject, at_frame

_FARTHEST = 1e150  # An axis that reaches further overflows.
_EYES = {"surface": oblique(-55, 24), "from behind": oblique(125, -24)}


class Panel(NamedTuple):
    """One view of one frame."""

    across: str  # empty for a number, and for a mesh that is seen aslant
    up: str  # empty also for a curve
    note: str
    # A field's cells with the top row first, a curve's samples, or a value for each of `points`.
    values: NDArray[Any]
    # From the left edge to the right, and from the bottom to the top. None: there is nothing.
    extent: tuple[Interval, Interval] | None
    points: NDArray[Any] | None = None  # [n, 2]: particles, or where a mesh has its values
    arrows: tuple[NDArray[Any], NDArray[Any]] | None = None  # rightward and upward, as `values`
    # For each axis of `values` whose cells are uneven or reach beyond the extent, where they lie.
    centres: tuple[NDArray[Any] | None, ...] = (None, None)
    edges: tuple[NDArray[Any] | None, ...] = (None, None)
    facets: Callable[[], Facets] | None = None  # of a mesh, in the panel's own axes
    eye: NDArray[Any] | None = None  # takes x, y, z to the axes of a mesh that is seen aslant
    is_cut: bool = False  # Then `points` do not all lie in the panel's plane.


def panels(subject: Subject, frame: int) -> list[Panel]:
    array = subject.values(frame)
    if not array.size:
        return []
    if subject.form == "particles":
        return _clouds(subject, array, frame)
    if subject.mesh is not None:
        return _on_mesh(subject, array, frame)
    if subject.form != "number":
        return _on_grid(subject, array, frame)
    if subject.channel is not None:
        array = _cut(subject, array, frame)[0]
    if array.size != 1:
        raise InputError(f"{subject.name!r} is one number at first, but not at frame {frame}.")
    return [Panel("", "", "", as_reals(array, subject.name).reshape(1).astype(float), None)]


def _cut(subject: Subject, array: NDArray[Any], frame: int) -> tuple[NDArray[Any], Axes, list[str]]:
    """The array with one entry left on each axis that the user or a channel cuts, and notes."""
    axes = subject.axes(array.shape)
    array, notes = array.reshape(axes.shape), ["magnitude"] * (array.dtype.kind == "c")
    cuts = {axes.names.index(name): n for name, n in subject.cuts.items() if name in axes.names}
    parts = {part.axis: part for part in axes.components}
    for part in axes.components:
        if subject.channel in part.channels:
            cuts.setdefault(part.axis, part.channels.index(subject.channel))
    for axis, index in cuts.items():
        name, size = axes.names[axis], array.shape[axis]
        if not -size <= index < size:
            raise refusal(
                "",
                f"slice={ {name: index} }",
                f" is outside {subject.name!r}, whose {name} has the length {size} at frame "
                f"{frame}.",
                f"--slice {name}={index}",
            )
        whole, array = array, array.take([index], axis)
        if axis not in parts or not parts[axis].channels:
            is_named = axis in parts and parts[axis].directions and "components" in subject.about
            notes.append(
                f"{parts[axis].labels[index]} component" if is_named else f"{name}={index % size}"
            )
            if np.isfinite(array).all() and not np.isfinite(whole).all():
                subject.hides = True
    return array, axes, notes


def _sliced(subject: Subject, frame: int, choose: Callable[[Any], Any]) -> Any:
    """The places of a frame's slices, chosen once, from those of the frame before."""
    if frame not in subject.slices:
        subject.slices[frame] = choose(next(reversed(subject.slices.values()), None))
    return subject.slices[frame]


def _vector(subject: Subject, array: NDArray[Any], axes: Axes) -> dict[str, NDArray[Any]]:
    """Each component by its direction, if it is clear which those are."""
    left = [part for part in axes.components if array.shape[part.axis] > 1]
    if len(left) != 1 or array.dtype.kind == "c":
        return {}
    (part,), is_said = left, not axes.guessed or "components" in subject.about
    if not is_said and not axes.mesh and len(part.directions) != len(axes.space):
        return {}  # It may be a picture's red, green and blue.
    return {along: array.take([n], part.axis) for n, along in enumerate(part.directions)}


def _on_grid(subject: Subject, array: NDArray[Any], frame: int) -> list[Panel]:
    array, axes, notes = _cut(subject, array, frame)
    names, what = drawn_names(axes), repr(subject.name)
    at = _sliced(subject, frame, functools.partial(focus, as_reals(array, what), names))
    shown = planes(array, names, what, at)
    parts = {n: planes(one, names, what, at) for n, one in _vector(subject, array, axes).items()}
    space = [name for name in names if name in spatial_axes(names)]
    bounds = bounds_by_dim(subject.about, names if "dims" in subject.about else space)
    bounds = {dim.lower(): ends for dim, ends in bounds.items() if ends[0] != ends[1]}
    found = []
    for n, plane in enumerate(shown):
        panel = _plane_panel(plane, axes, bounds, notes)
        if {plane.across, plane.up} <= parts.keys():
            panel = panel._replace(
                arrows=(parts[plane.across][n].values, parts[plane.up][n].values)
            )
        # Bounds that the user has reversed are drawn so.
        panel = _upright(panel) if "xarray" in subject.about or axes.given else panel
        if panel.arrows and panel.extent:
            right, up = (np.sign(end - start) for start, end in panel.extent)
            panel = panel._replace(arrows=(right * panel.arrows[0], up * panel.arrows[1]))
        found.append(panel)
    return found


def _upright(panel: Panel) -> Panel:
    """With coordinates that rise to the right and upward, also where the stored ones fall."""
    assert panel.extent is not None
    (left, right), (bottom, top) = panel.extent
    across = 1 if left <= right else -1
    up = 1 if (bottom <= top) != runs_downward(panel.up) else -1
    steps = (up, across)[-panel.values.ndim :]
    index = tuple(slice(None, None, step) for step in steps)
    centres, edges = (
        tuple(one if one is None else one[part] for one, part in zip(each, index, strict=True))
        for each in (panel.centres, panel.edges)
    )
    return panel._replace(
        values=panel.values[index],
        extent=(
            (left, right) if across > 0 else (right, left),
            (bottom, top) if up > 0 else (top, bottom),
        ),
        arrows=panel.arrows and (panel.arrows[0][index], panel.arrows[1][index]),
        centres=centres,
        edges=edges,
    )


def edges_around(centres: NDArray[Any], closed: bool = False) -> NDArray[Any]:
    """Halfway between neighbours. If `closed`, the outer edges are the outer centres."""
    if len(centres) == 1:
        return centres + np.array([-0.5, 0.5]) * max(1.0, abs(centres[0]) * 1e-6)
    middles = centres[1:] / 2 + centres[:-1] / 2
    ends = centres[[0, -1]] + (not closed) * (centres[[0, -1]] - middles[[0, -1]])
    return np.concatenate([ends[:1], middles, ends[1:]])


def _along(
    name: str, size: int, axes: Axes, bounds: Mapping[str, Interval], step: int
) -> tuple[Interval, NDArray[Any] | None, NDArray[Any] | None]:
    """An axis's ends; and unless it has even cells, their centres and edges, taken by `step`."""
    places, is_node = axes.given.get(name), axes.centering == "node" and not axes.staggered
    if places is None and is_node:
        places = grid_coordinates(bounds.get(name, (0, size - 1)), size, "node")
    if places is not None and len(places) == size > 1 and np.isfinite(places).all():
        steps = np.diff(places)
        if (steps > 0).all() or (steps < 0).all():
            edges = edges_around(places, is_node)
            return (float(edges[0]), float(edges[-1])), places[::step], edges[::step]
    return bounds.get(name, (-0.5, size - 0.5)), None, None


def _plane_panel(
    plane: Plane, axes: Axes, bounds: Mapping[str, Interval], notes: list[str]
) -> Panel:
    steps = 1, 1 if runs_downward(plane.up) else -1
    each = zip((plane.across, plane.up), plane.values.shape[::-1], steps, strict=False)
    found = [_along(name, size, axes, bounds, step) for name, size, step in each]
    ends, centres, edges = zip(*found, strict=True)
    up = ends[-1][::-1] if runs_downward(plane.up) else ends[-1]
    note = ", ".join(dict.fromkeys(filter(None, [*plane.note.split(", "), *notes])))
    note = note.replace("=", " index ")  # Beside axes in metres, "z=12" would read as a place.
    panel = Panel(plane.across, plane.up, note, plane.values, (ends[0], up))
    return panel._replace(centres=centres[::-1], edges=edges[::-1])


def _magnitudes(values: NDArray[Any]) -> NDArray[Any]:
    """One number for each row."""
    values = values.reshape(len(values), -1).astype(float)
    with np.errstate(over="ignore"):
        return values[:, 0] if values.shape[1] == 1 else np.hypot.reduce(values, axis=1)


def _sound(points: NDArray[Any]) -> tuple[NDArray[Any], list[Interval]]:
    """The points, with NaN for those that cannot be placed, and where most of them are."""
    sound = (np.abs(points) < _FARTHEST).all(axis=1)
    return np.where(sound[:, None], points, np.nan), crowd(points[sound])


def _padded(low: float, high: float, share: float = 0.03) -> Interval:
    margin = share * (high - low) if low < high else 0.5 * max(1.0, abs(low))
    return float(low - margin), float(high + margin)


def _clouds(subject: Subject, array: NDArray[Any], frame: int) -> list[Panel]:
    axes = subject.axes(array.shape) if array.ndim == 2 else None
    is_turned = axes is not None and axes.rows == 1
    if axes is None or array.shape[not is_turned] not in (2, 3):
        raise refusal(
            f"{subject.name!r} holds positions at first, but has the shape {array.shape} at "
            f"frame {frame}. Choose frames with ",
            "frames=",
            ".",
        )
    places = subject.values(frame, "truth") if subject.role == "error" else array
    points, ends = _sound(as_reals(places.T if is_turned else places, subject.name).astype(float))
    count = points.shape[1]
    order = [one.lower() for one in axes.components[-1].directions] or list(XYZ[:count])
    values, note = np.arange(len(points), dtype=float), "colour: particle number"
    if subject.role == "error":
        values, note = _magnitudes(np.abs(array.T if is_turned else array)), "colour: distance"
    elif subject.color_by is not None:
        values, note = _colours(subject, len(points), frame), f"colour: {subject.color_by}"
    bounds, extents = bounds_by_dim(subject.about, order), []
    for label, (low, high) in zip(order, ends, strict=True):
        room = subject.domain.get(label)
        fits = room is not None and room[0] <= low and high <= room[1]
        extents.append(bounds.get(label) or (room if fits else None) or _padded(low, high))
    return [
        Panel(order[i], order[j], note, values, (extents[i], extents[j]), points[:, [i, j]])
        for i, j in itertools.combinations(sorted(range(count), key=order.__getitem__), 2)
    ]


def _colours(subject: Subject, count: int, frame: int) -> NDArray[Any]:
    name = str(subject.color_by)
    origin = subject.truth if subject.truth and subject.role == "truth" else subject.origin
    values = as_reals(origin.read(name, frame), name)
    if values.ndim == 2 and len(values) != count:
        values = values.T if origin.survey.axes(name, values.shape).rows == 1 else values
    if values.shape[:1] != (count,):
        raise refusal(
            "",
            "color_by",
            f" needs a value for each of the {count} particles of {subject.name!r}, "
            f"and {name!r} has the shape {values.shape}.",
        )
    return _magnitudes(values)


def _mesh_values(
    subject: Subject, array: NDArray[Any], mesh: MeshArrays, frame: int
) -> tuple[NDArray[Any], dict[str, NDArray[Any]], list[str]]:
    """A number for each node or cell, a vector's components, and notes."""
    if subject.is_bare:
        return np.zeros(len(mesh.cells)), {}, []
    array, axes, notes = _cut(subject, array, frame)
    assert axes.rows is not None and axes.mesh is not None
    for axis in axes.others:
        if (size := array.shape[axis]) > 1:
            bad = ~np.isfinite(np.moveaxis(array, axis, 0)).reshape(size, -1).all(axis=1)
            index = int(bad.argmax()) if bad.any() else size // 2
            array = array.take([index], axis)
            notes.append(f"{axes.names[axis]}={index}")
    counts = array.shape[axes.rows], len(mesh.points), len(mesh.cells)
    centering_on(axes.mesh, subject.centering, [counts], f"{subject.name!r}{at_frame(frame)}")
    notes += ["magnitude"] * (array.size > counts[0])
    parts = {along: one.ravel() for along, one in _vector(subject, array, axes).items()}
    values = _magnitudes(np.moveaxis(as_reals(array, subject.name), axes.rows, 0))
    return values, parts, [note.replace("=", " index ") for note in dict.fromkeys(notes)]


def _on_mesh(subject: Subject, array: NDArray[Any], frame: int) -> list[Panel]:
    mesh = subject.mesh_at(frame)
    values, parts, notes = _mesh_values(subject, array, mesh, frame)
    points, ends = _sound(
        np.pad(mesh.points.astype(float), [(0, 0), (0, 3 - mesh.points.shape[1])])
    )
    mesh, centering = mesh._replace(points=points), subject.centering
    places = points if centering == "node" else points[mesh.cells].mean(axis=1)
    if subject.form == "curve":
        return _along_line(mesh, places[:, 0], values, centering, ", ".join(notes))

    dimension = CELL_TYPES[mesh.cell_type].dimension

    def outside() -> Facets:
        return surface(mesh, subject.faces(mesh), values, centering)

    def flat(i: int, j: int, facets: Callable[[], Facets], more: Sequence[str] = ()) -> Panel:
        margin = 0.04 * (mesh.cell_type == "line")
        extent = _padded(*ends[i], margin), _padded(*ends[j], margin)
        arrows = (parts[XYZ[i]], parts[XYZ[j]]) if {XYZ[i], XYZ[j]} <= parts.keys() else None
        seen = functools.partial(_seen, facets, np.eye(3)[:, [i, j]])
        return Panel(
            XYZ[i], XYZ[j], ", ".join([*notes, *more]), values, extent, places[:, [i, j]],
            None if more else arrows, facets=seen, is_cut=bool(more),
        )  # fmt: skip

    def aslant(name: str) -> Panel:
        eye = _EYES[name]
        across, up = (_padded(*one) for one in crowd(points[~np.isnan(points[:, 0])] @ eye[:, :2]))
        seen, note = (
            functools.partial(_seen, outside, eye),
            ", ".join([*notes, *[name] * (dimension > 1)]),
        )
        return Panel("", "", note, values, (across, up), places @ eye[:, :2], facets=seen, eye=eye)

    if dimension < 3:
        if subject.plane:
            return [flat(subject.plane[0], subject.plane[1], outside)]
        return list(map(aslant, list(_EYES)[:dimension]))
    if subject.is_bare:
        return list(map(aslant, _EYES))
    own, middle = corner_values(mesh, values, centering), [a / 2 + b / 2 for a, b in ends]
    at = _sliced(subject, frame, lambda before: mesh_focus(mesh, own, middle, before or middle))
    cuts = [
        flat(i, j, functools.partial(section, mesh, own, k, at[k]), [f"{XYZ[k]} = {at[k]:.3g}"])
        for i, j, k in ((0, 1, 2), (0, 2, 1), (1, 2, 0))
    ]
    return [aslant("surface"), *cuts]


def _seen(facets: Callable[[], Facets], eye: NDArray[Any]) -> Facets:
    found = facets()
    return found._replace(corners=found.corners @ eye)


def _along_line(
    mesh: MeshArrays, places: NDArray[Any], values: NDArray[Any], centering: str, note: str
) -> list[Panel]:
    """A mesh with one coordinate is a grid of uneven cells."""
    if np.isnan(places).any():
        raise InputError("Some nodes of a mesh with one coordinate are at NaN or infinity.")
    order = places.argsort()
    edges = edges_around(places[order], closed=True)
    if centering == "cell":
        ends = np.sort(mesh.points[mesh.cells[order], 0], axis=1)
        edges = np.append(ends[:, 0], ends[-1, 1])
    extent = _padded(edges[0], edges[-1], 0.0)
    return [
        Panel(
            "x", "", note, values[order], (extent, extent), centres=(places[order],), edges=(edges,)
        )
    ]
