"""Which picture suits a leaf: its kind, the axes that it shows, and the names of its entries."""

import contextlib
import itertools
from collections.abc import Collection, Sequence
from typing import Literal

from simlog._model import XYZ, Axis, Description, Mesh, Survey, few_frames
from simlog.errors import CorruptSceneError, InputError

PictureKind = Literal["number", "line", "plane", "volume", "particles", "mesh"]

_GRIDS: tuple[PictureKind, ...] = ("line", "plane", "volume")


def largest(survey: Survey, name: str, frames: Sequence[int]) -> Description:
    """The leaf where it is largest, of a few of its frames. A cloud may begin empty."""
    leaf, sizes = survey.describe(name).leaves[0], {}
    for frame in few_frames(frames):
        with contextlib.suppress(CorruptSceneError):  # That frame says so when it is shown.
            form = survey.form(leaf, frame)
            sizes[frame] = form.size if form.holds_numbers else -1
    return survey.describe(name, max(sizes, key=sizes.__getitem__, default=None)).at_centres()


def picture_kind(leaf: Description, survey: Survey, cut: Collection[str] = ()) -> PictureKind:
    """`cut` names axes that the user has cut. Raises InputError if there is nothing to draw."""
    if not leaf.size:
        raise InputError(f"There is nothing to draw in {leaf.name!r}: its shape is {leaf.shape}.")
    if leaf.mesh:
        is_curve = has_one_coordinate(leaf.mesh, survey, leaf.name) and not is_bare(leaf)
        return "line" if is_curve else "mesh"
    if leaf.size == 1 or all(axis.role == "component" for axis in leaf.axes):
        return "number"
    if holds_positions(leaf):
        return "particles"
    return _GRIDS[len(drawn_axes(leaf, cut)) - 1]


def has_one_coordinate(mesh: Mesh, survey: Survey, client: str = "a leaf") -> bool:
    names = [survey.needed_leaf(name, client, "mesh") for name in (mesh.points, mesh.cells)]
    forms = list(map(survey.typical_form, names))
    if not all(form.holds_numbers for form in forms):
        raise InputError(f"The mesh of {client!r} must be two arrays of numbers.")
    points, cells = (form.shape for form in forms)
    nodes, _ = survey.mesh_axes(mesh, points, cells)
    return len(points) == 1 or points[1 - nodes] == 1


def is_bare(leaf: Description) -> bool:
    """Whether it is one of a mesh's own two leaves, so that there are no values to show."""
    return leaf.purpose == "mesh"


def holds_positions(leaf: Description) -> bool:
    """Whether it is drawn as particles. Those with one coordinate are a curve."""
    return leaf.could_be_positions and leaf.shape[leaf.components[0].axis] > 1


def drawn_axes(leaf: Description, cut: Collection[str] = ()) -> list[Axis]:
    """Up to three axes, the horizontal one first. With only one in space, a time axis runs up."""
    space = [leaf.rows] if leaf.rows else list(leaf.space_xyz)
    if len(space) < 2:
        space += [axis for axis in leaf.axes if axis.role == "time"][:1]
    if not space and leaf.guessed and len(leaf.axes) == 1:
        return list(leaf.axes)  # a short list
    if not space:
        raise InputError(
            f"Cannot draw {leaf.name!r}: none of its axes {list(leaf.dims)} is in space."
        )
    return [axis for axis in space if axis.length > 1 and axis.name not in cut] or space[:1]


def entry_labels(leaf: Description) -> list[str]:
    """A label for each entry, which is one of the values that the leaf has at each place."""
    labels = [
        part.labels or map(str, range(leaf.shape[part.axis]))
        for part in leaf.components
        if leaf.shape[part.axis] != 1
    ]
    return [",".join(names) for names in itertools.product(*labels)]


def arrow_directions(leaf: Description) -> tuple[str, ...]:
    """ "x", "y" or "z" for each entry, if it is clear that the leaf is a vector."""
    directions = leaf.vector_directions
    if leaf.kind == "points":
        return directions or (XYZ[: len(entry_labels(leaf))] if holds_positions(leaf) else ())
    # Three entries behind a plane may be a picture's red, green and blue.
    is_photo = leaf.guessed and leaf.dims == ("y", "x", "vector") and len(directions) == 3
    return () if is_photo and leaf.components[0].guessed else directions
