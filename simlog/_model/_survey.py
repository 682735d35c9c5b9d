"""A run, interpreted once: each leaf's description, and its values with their missing cells."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._model._extremes import extremes, ordinary
from simlog._model._inventory import Inventory
from simlog._model._leaves import Shape, Stored
from simlog._model._meaning import (
    Declared,
    Description,
    Interpreter,
    Mask,
    Mesh,
    MeshArrays,
    SplitVector,
    across_date_line,
    axis_names,
    mesh_arrays,
    mesh_axes,
    shared_axes,
    spread_over,
)
from simlog._model._regions import Picks, Region, slabs, take
from simlog._model._source import STATIC, Frames, Source, Wanted
from simlog._model._wording import type_name
from simlog.errors import CorruptSceneError, InputError, MissingDataError, suggest

_FEWEST = 4  # A stray NaN or two in the initial state are a fault.
_AT_ONCE = 1 << 22  # values


class Land(NamedTuple):
    """Cells that are NaN from the start, as in an ocean model that declares no mask."""

    cells: NDArray[np.bool]
    nonfinite: int  # what they add to a frame's count of values that are not finite


class Survey(Inventory):
    """An inventory that also describes leaves, and reads them with their missing cells masked.

    It is lazy, so it costs little to make one.
    """

    def __init__(self, source: Source, declared: Declared | None = None) -> None:
        super().__init__(source, declared)
        self._last_read: dict[str, tuple[int, NDArray[Any]]] = {}
        self._held: dict[str, tuple[int, Stored]] = {}
        self._lands: dict[str, Land | None] = {}

    def with_dims(self, name: str, dims: Sequence[str]) -> "Survey":
        """The same run, with these names for the axes of a leaf."""
        declared = dict(self._declared)
        for stored in (name,) if self.has_leaf(name) else self.describe(name).leaves:
            said: dict[str, Any] = {
                "dims": axis_names(self.typical_form(stored).shape, dims, repr(name))
            }
            if sorted(self.annotation(stored).dims or ()) == sorted(dims):
                axes = self.describe(stored).axes  # Bounds stay with their names.
                said["bounds"] = {axis.name: axis.bounds for axis in axes if axis.bounds}
            declared[stored] = {**declared.get(stored, {}), **said}
        return Survey(self.source, declared)

    @functools.cached_property
    def _interpreter(self) -> Interpreter:
        return Interpreter(self)

    def describe(self, name: str, frame: int | None = None) -> Description:
        """A leaf as it is in this frame, or else in `typical_frame`.

        `name` may also be that of a masked array, a DataArray or a vector in separate leaves.
        Raises InputError if what is said of the leaf does not fit it.
        """
        return self._interpreter.describe(name, frame)

    def describe_axes(self, name: str, frame: int) -> Description:
        """Enough to place a mask. Unlike `describe`, it does not go through all other leaves."""
        return self._interpreter.describe_axes(name, frame)

    @property
    def vectors(self) -> dict[str, SplitVector]:
        """By name, the vectors that are stored as one leaf for each component."""
        return self._interpreter.vectors

    def mesh_axes(self, mesh: Mesh, points: Shape, cells: Shape) -> tuple[int, int]:
        """From the two leaves' shapes, the axes that count the nodes and the cells."""
        said = self.annotation(mesh.points), self.annotation(mesh.cells)
        return mesh_axes(mesh, points, cells, *said)

    def read_mesh(self, mesh: Mesh, frame: int) -> MeshArrays:
        """As last written by this frame."""
        points, cells = (self.last_written(name, frame) for name in (mesh.points, mesh.cells))
        said = self.annotation(mesh.points), self.annotation(mesh.cells)
        where = "" if frame == STATIC else f" at frame {frame}"
        return mesh_arrays(mesh, points, cells, *said, where)

    def read(self, name: str, frame: int) -> NDArray[Any]:
        """One frame's array. It is a masked one if the leaf has land or can miss cells."""
        leaf = self.describe(name, frame)
        return self.read_region(leaf, frame, tuple(map(range, leaf.shape)))

    def read_region(self, leaf: Description, frame: int, picks: Picks) -> NDArray[Any]:
        """As `read`, for a part of a leaf that `leaf` describes in this frame."""
        if leaf.vector is None or leaf.leaves == (leaf.name,):
            return self._read_part(leaf.name, frame, Region(leaf.shape, picks))
        components = [
            self._read_component(leaf.vector, n, frame, Region(leaf.shape[:-1], picks[:-1]))
            for n in picks[-1]
        ]
        stack = np.ma.stack if any(map(np.ma.isMaskedArray, components)) else np.stack
        return stack(components, -1)

    def _read_component(
        self, vector: SplitVector, number: int, frame: int, cells: Region
    ) -> NDArray[Any]:
        name = vector.leaves[number]
        if not vector.faces:
            return self._read_part(name, frame, cells)
        axis, shape, picks = vector.faces[number], list(cells.shape), list(cells.picks)
        first, last = int(picks[axis][0]), int(picks[axis][-1])
        lower = np.subtract(picks[axis], first)
        shape[axis], picks[axis] = shape[axis] + 1, range(first, last + 2)
        faces = self._read_part(name, frame, Region(tuple(shape), tuple(picks)))
        return faces.take(lower, axis) / 2 + faces.take(lower + 1, axis) / 2

    def hold(self, name: str, frame: int, stored: Stored) -> None:
        """Give it values that the caller has read in a block, so that `read` needs no disk."""
        self._held[name], self._last_forms[name] = (frame, stored), (frame, stored.form)

    def _read_part(self, name: str, frame: int, region: Region) -> NDArray[Any]:
        held_frame, found = self._held.get(name, (None, None))
        if found is not None and held_frame == frame and region.suits(found.form):
            values = take(found.array, region.picks)
            return self.masked(name, [frame], values[None], region.picks)[0, ...]
        found = self.source.read([frame], [Wanted(name, None, region)])[name, 0]
        if not region.suits(found.form):
            raise InputError(
                f"{name!r} has the shape {found.form.shape} at frame {frame}, and not "
                f"{region.shape} as expected."
            )
        return self.masked(name, [frame], found.array[None], region.picks)[0, ...]

    def masked(
        self, name: str, frames: Frames, values: NDArray[Any], picks: Picks | None = None
    ) -> NDArray[Any]:
        """`values`, masked where they are missing or on land. See `missing_cells`."""
        if (missing := self.missing_cells(name, frames, values, picks)) is not None:
            return np.ma.MaskedArray(values, missing)
        land = self.land(name) if ordinary(values.dtype).kind in "fc" else None
        if land and land.cells.shape == self.form(name, int(frames[0])).shape:
            return np.ma.MaskedArray(values, np.isnan(values) & take(land.cells, picks))
        return values

    def land(self, name: str) -> Land | None:
        """The cells that look like land. Only pictures and the viewer trust this guess.

        A statistic must not drop a NaN unless the user has declared it missing.
        """
        if name not in self._lands:
            try:
                self._lands[name] = _find_land(self, name)
            except (CorruptSceneError, InputError):
                self._lands[name] = None
        return self._lands[name]

    def can_miss(self, name: str) -> bool:
        return bool(self.annotation(name).missing)

    def missing_cells(
        self, name: str, frames: Frames, values: NDArray[Any], picks: Picks | None = None
    ) -> NDArray[np.bool] | None:
        """Which of `values`, the leaf's in `frames` along a first axis, are missing.

        With `picks`, they are that region of the leaf. None if the leaf can have no missing cells.
        """
        if not (missing := self.annotation(name).missing):
            return None
        found = np.isnan(values) if missing.nan else np.zeros(values.shape, bool)
        for fill in missing.fill_values:
            with np.errstate(over="ignore"):
                found |= values == fill
        for mask in missing.masks:
            for rows, marks in self._marks(name, mask, frames, picks):
                found[rows] |= marks
        return found

    def _marks(
        self, name: str, mask: Mask, frames: Frames, picks: Picks | None
    ) -> Iterator[tuple[slice, NDArray[np.bool]]]:
        """Some of the rows, and what the mask marks as missing in them, ready to broadcast."""
        leaf = self.needed_leaf(mask.leaf, name, "valid cells")
        own, start = [self.frame_with(leaf, int(frame)) for frame in frames], 0
        for frame, same in itertools.groupby(own):
            rows = slice(start, start + len(list(same)))
            start = rows.stop
            shape = self.form(leaf, frame).shape
            axes, count = tuple(range(len(shape))), len(shape)
            if mask.marks_valid:
                served = self.describe_axes(name, int(frames[rows.start]))
                axes, count = self.mask_axes(served, leaf, frame), len(served.axes)
            if picks and tuple(len(picks[axis]) for axis in axes) != shape:
                region = Region(shape, tuple(picks[axis] for axis in axes))
                marks = self.source.read([frame], [Wanted(leaf, None, region)])[leaf, 0].array
            else:
                marks = self.last_written(leaf, frame)
            is_set = (marks != 0) & ~np.isnan(marks)
            yield rows, spread_over(is_set != mask.marks_valid, axes, count)

    def mask_axes(self, leaf: Description, mask: str, frame: int) -> tuple[int, ...]:
        """For each axis of the leaf that marks another's valid cells, the axis of that other."""
        form = self.form(mask, self.frame_with(mask, frame))
        if not form.is_numeric or form.dtype.kind not in "biuf":
            raise InputError(
                f"{mask!r} marks the valid cells of {leaf.name!r}, so it must hold real numbers, "
                f"not {type_name(form.kind, form.dtype)}."
            )
        return shared_axes(leaf, mask, form.shape, self.annotation(mask).dims)

    def read_beside(self, leaf: Description, other: str, frame: int) -> NDArray[Any]:
        """A leaf of curvilinear coordinates, so that it broadcasts against the leaf's values."""
        values, said = self.last_written(other, frame).astype(np.float64), self.annotation(other)
        axes = shared_axes(leaf, other, values.shape, said.dims)
        return spread_over(across_date_line(values, other, said.units), axes, len(leaf.axes))

    def last_written(self, name: str, frame: int) -> NDArray[Any]:
        """A leaf that serves others, as last written by this frame."""
        frame = self.frame_with(name, frame)
        known = self._last_read.get(name)
        if known is None or known[0] != frame:
            known = self._last_read[name] = frame, self.source.leaves(frame, [name])[name].array
        return known[1]

    def needed_leaf(self, name: str, client: str, what: str) -> str:
        if not self.has_leaf(name) and not self.said.main_leaf(name):
            raise MissingDataError(
                f"For its {what}, {client!r} needs the leaf {name!r}, which {self.source.path} "
                f"does not have.{suggest(name, self.leaves)}"
            )
        return self.leaf_for(name)


def _find_land(run: Survey, name: str) -> Land | None:
    """The cells of a field that are NaN in both of its first two frames, beside some that are not.

    One frame cannot tell land from a blow-up. So a leaf that is static or was written once has land
    only if its NaNs lie on that of another leaf.
    """
    leaf, frames = run.describe(name), run.frames_of(name)
    if leaf.missing or leaf.purpose == "mesh" or not (leaf.space or leaf.mesh):
        return None
    if (first := _nans(run, name, run.frame_with(name, 0))) is None:
        return None
    if len(frames) < 2:
        others = (other for other in run.leaves if len(run.frames_of(other)) > 1)
        alike = (run.land(other) for other in others if run.typical_form(other).shape == leaf.shape)
        is_known = any(land and land.cells[first.cells].all() for land in alike)
        return first if is_known else None
    second = _nans(run, name, int(frames[1]))
    if second is None or second.cells.shape != first.cells.shape:
        return None
    cells = first.cells & second.cells
    count = int(np.count_nonzero(cells))
    # Both parts of a complex number may count.
    parts = round(first.nonfinite / int(np.count_nonzero(first.cells)))
    return Land(cells, parts * count) if count >= _FEWEST else None


def _nans(run: Survey, name: str, frame: int) -> Land | None:
    """None if the frame has too few to be land, or nothing else."""
    ((form,),) = run.source.describe([frame], [name], sizes=True)
    if not form.holds_numbers or ordinary(form.dtype).kind not in "fc":
        return None
    if form.extremes is not None and form.extremes[2] < _FEWEST:
        return None
    cells, nonfinite = np.zeros(form.shape, bool), 0
    for picks in slabs(form.shape, _AT_ONCE):
        wanted = Wanted(name, None, Region(form.shape, picks))
        values: NDArray[Any] = run.source.read([frame], [wanted])[name, 0].array
        if (nans := np.isnan(values)).any():
            cells[tuple(slice(pick.start, pick.stop) for pick in picks)] = nans
            nonfinite += extremes(values[nans])[2]
    return Land(cells, nonfinite) if nonfinite >= _FEWEST and not cells.all() else None
