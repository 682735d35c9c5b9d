"""Which axes of a file's arrays count frames and scenes, and which arrays are no leaves."""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from simlog._foreign._attributes import time_units_in
from simlog._foreign._builder import TrajectoryBuilder
from simlog._foreign._clocks import (
    Moment,
    clock_rank,
    has_dates,
    has_named_axes,
    is_clock,
    is_space,
    moment,
    read_times,
    time_dimension,
)
from simlog._foreign._leaf_readers import ArraySlice
from simlog._foreign.containers import (
    NEVER_WRITTEN,
    Array,
    Tree,
    endings,
    last,
    leaf_name,
    squeezed,
    was_never_written,
)
from simlog._model import XYZ, covers
from simlog.errors import InputError, suggest

GROUPS, FILES = "groups", "files"  # in place of an axis

_SCENES = ("sample", "trajectory", "traj", "run", "sim", "simulation", "scene", "batch")
_SCENES_TOO = ("member", "ensemble", "realization", "seed", "trajectorie")


class ReadOptions(NamedTuple):
    """The options of `Dataset.open` that say how to read arrays."""

    layout: str | None = None
    time_axis: int | str | None = None  # False if there is none
    scene_axis: int | str | None = None
    static: tuple[str, ...] = ()
    decode: bool = True

    def or_else(self, time_axis: str, scene_axis: str | None) -> "ReadOptions":
        """With a layout's own axes, where the user has named none."""
        return self._replace(
            time_axis=time_axis if self.time_axis in (None, FILES) else self.time_axis,
            scene_axis=scene_axis if self.scene_axis is None else self.scene_axis,
        )


class _SharedAxis:
    """One axis that the arrays share, found by its name or by its position and length."""

    def __init__(
        self,
        arrays: dict[str, Array],
        given: int | str,
        option: str,
        place: str,
        lengths: Collection[int] = (),
    ) -> None:
        self._given = given
        having = [one for one in arrays.values() if self._position(one) is not None]
        if not having:
            hint = suggest(given, sorted(_dims(arrays))) if isinstance(given, str) else ""
            raise InputError(f"No array in {place} has the {option} {given!r}.{hint}")
        # A static mesh may well be the largest array, so a list of times has the say.
        fitting = [one for one in having if one.ndim > 1 and self._length(one) in lengths]
        self.largest = max(fitting or having, key=_size)
        self.position = self._position(self.largest) or 0
        self.length, self.name = self._length(self.largest), self.largest.dims[self.position]

    def _length(self, array: Array) -> int:
        return array.shape[self._position(array) or 0]

    def _position(self, array: Array) -> int | None:
        if isinstance(self._given, str):
            return array.dims.index(self._given) if self._given in array.dims else None
        return self._given % array.ndim if -array.ndim <= self._given < array.ndim else None

    def find(self, array: Array) -> int | None:
        if self.name is not None and any(array.dims):
            return array.dims.index(self.name) if self.name in array.dims else None
        position = self._position(array)
        return position if position is not None and array.shape[position] == self.length else None


def _size(array: Array) -> int:
    return math.prod(array.shape)


def _dims(arrays: dict[str, Array]) -> list[str]:
    return list(dict.fromkeys(dim for one in arrays.values() for dim in one.dims if dim))


def time_lengths(arrays: dict[str, Array], scenes: _SharedAxis | None = None) -> list[int]:
    """How many times each array that seems to be a clock holds."""
    clocks = [one for path, one in arrays.items() if is_clock(path, one) or path == "frame"]
    clocks = [one for one in clocks if not any(is_space(dim, arrays) for dim in one.dims)]
    each = [one for one in clocks if one.ndim == 2 and scenes and scenes.find(one) is not None]
    return [one.shape[0] for one in clocks if one.ndim == 1] + [
        one.shape[not (scenes and scenes.find(one))] for one in each
    ]


def _axis_by_lengths(fields: list[Array], lengths: set[int], first: int) -> int | None:
    """The first axis or the last, if it alone is as long as the times."""
    largest = max(fields, key=_size)
    fields = [one for one in fields if one.ndim > first]
    agreeing = [one for one in fields if one.shape[first] in lengths]
    later = largest.shape[first + 1 :]
    if largest in agreeing:
        # A short axis at the end has components, even if there are as few frames.
        return None if {*later[:1], *(size for size in later if size > 3)} & lengths else first
    if not lengths.intersection(later):  # It may be a static mesh.
        # A writer that was stopped may have written the time of one more frame.
        is_behind = not any(lengths.intersection(one.shape) for one in fields) and any(
            one.shape[first] + 1 in lengths for one in fields
        )
        return first if agreeing or is_behind else None
    return None if agreeing or lengths.intersection(later[:-1]) else -1


def _are_no_times(arrays: dict[str, Array]) -> bool:
    """Whether all arrays named like a clock go up and down, as the birth times of stars do."""
    vectors = (one for path, one in arrays.items() if one.ndim == 1 and is_clock(path, one))
    steps = [np.diff(found[0]) for one in vectors if (found := read_times(one))]
    return bool(steps) and all(4 * (one < 0).sum() > len(one) for one in steps)


def _is_space_by_lengths(field: Array, arrays: dict[str, Array]) -> bool:
    """Whether the arrays x, y and z account for all its axes."""
    lengths = [arrays[dim].shape[0] for dim in XYZ if dim in arrays and arrays[dim].ndim == 1]
    return len(set(lengths)) > 1 and sorted(lengths) == sorted(field.shape)


def _unnamed_time_axis(
    tree: Tree, arrays: dict[str, Array], scenes: _SharedAxis | None, reading: ReadOptions
) -> int | None:
    """Find the axis of frames by lengths, where no name tells. None if the file is one frame."""
    if moment(tree) and _are_no_times(arrays):
        return None
    first, lengths = int(scenes is not None and scenes.position == 0), time_lengths(arrays, scenes)
    fields = [one for path, one in arrays.items() if one.ndim and not is_clock(path, one)]
    fields = [one for one in fields if one.ndim > 1] or fields
    if not fields:
        return 0 if lengths else None
    largest, axis = max(fields, key=_size), _axis_by_lengths(fields, set(lengths), first)
    # With more axes before the frames than a plane has, one may count trajectories.
    if axis == -1 and largest.ndim > 3 and scenes is None and "z" not in arrays:
        axis = None
    if _is_space_by_lengths(largest, arrays):
        axis = None
    if axis is not None and not any(is_space(dim, arrays) for dim in largest.dims[axis:][:1]):
        return axis
    has_times = max(lengths, default=0) > 1
    if has_named_axes(largest) or reading.time_axis == FILES or (moment(tree) and not has_times):
        return None
    # Axes of one length are those of a square grid, as in (64, 64) and (64, 64, 20).
    own = largest.shape[first:]
    if scenes is not None and own and own[0] not in own[1:] and not has_times:
        return first
    sizes = zip(largest.dims, largest.shape, strict=True)
    shape = ", ".join(f"{dim}={size}" if dim else str(size) for dim, size in sizes)
    raise InputError(
        f"Cannot tell which axis counts frames in {tree.file.path}, which has "
        f"{leaf_name(largest.path)!r}, of the shape ({shape}). Pass time_axis (--time-axis), and "
        "scene_axis (--scene-axis) if an axis counts trajectories. If the file is one frame, pass "
        f"time_axis=False, or time_axis={FILES!r} to make one run of several such files."
    )


def _readable(builder: TrajectoryBuilder) -> dict[str, Array]:
    arrays = builder.tree.arrays
    builder.obstacles |= {leaf_name(p): one.obstacle for p, one in arrays.items() if one.obstacle}
    return {path: one for path, one in arrays.items() if not one.obstacle}


def snapshot(tree: Tree, reading: ReadOptions, when: Moment | None) -> TrajectoryBuilder:
    """All of a tree as one frame."""
    builder = TrajectoryBuilder(tree, [0])
    arrays, axis, static = _readable(builder), reading.scene_axis, list(reading.static)
    scenes = None if axis is None else _SharedAxis(arrays, axis, "scene_axis", tree.file.path)
    builder.scenes = scenes.length if scenes else None
    if when is not None:
        builder.times, builder.time_units = np.array([[when.time]]), when.units
        if when.path is not None:
            builder.take(when.path, arrays.pop(when.path))
    for path, array in arrays.items():
        if was_never_written(array):
            builder.notes.append(f"{leaf_name(path)!r} is left out: {NEVER_WRITTEN}.")
            continue
        name = builder.add(path, ArraySlice(array, scenes.find(array) if scenes else None))
        if array.dims == (last(path),):
            static.append(name)
    builder.hold_one_frame(static)
    return builder


def cut(tree: Tree, reading: ReadOptions) -> TrajectoryBuilder:
    """Cut a tree's arrays into scenes and frames, along the axes that are given or found."""
    builder, place = TrajectoryBuilder(tree), tree.file.path
    arrays, time_axis, scene_axis = _readable(builder), reading.time_axis, reading.scene_axis
    for path, array in arrays.items():  # Times may be a column or a row.
        if is_clock(path, array) and not any(array.dims) and scene_axis is None:
            arrays[path] = squeezed(array)
    moving = {p: one for p, one in arrays.items() if not covers(reading.static, leaf_name(p))}
    if not moving:
        raise _nothing_moves(builder)
    if time_axis in (None, FILES):
        time_axis = time_dimension(moving)
    if scene_axis is None and isinstance(time_axis, str):
        scene_axis = _named_scenes(moving, time_axis)
    scenes = None if scene_axis is None else _SharedAxis(arrays, scene_axis, "scene_axis", place)
    if time_axis is None:
        time_axis = _unnamed_time_axis(tree, moving, scenes, reading)
    if time_axis is None or time_axis is False:
        return snapshot(tree, reading, moment(tree))
    time = _SharedAxis(moving, time_axis, "time_axis", place, time_lengths(moving, scenes))
    builder.scenes, cuts = scenes.length if scenes else None, {}
    for path, array in arrays.items():
        scene, step = _axes(path, array, scenes, time)
        cuts[path] = ArraySlice(array, scene, step if path in moving else None)
        if step is not None and step == scene and path in moving:
            raise InputError(f"time_axis and scene_axis are the same axis of {path!r}.")
    clocks = _clocks(cuts, time)
    # Along a named axis, a writer that was stopped leaves some arrays shorter than others.
    lengths = {
        path: one.array.shape[one.time] for path, one in cuts.items() if one.time is not None
    }
    counted = [length for path, length in lengths.items() if path not in clocks]
    builder.numbers = range(max(counted, default=time.length))
    _take_clocks(builder, cuts, clocks)
    if not any(one.moves for one in cuts.values()):
        if time.length > 1 or not cuts:
            raise _nothing_moves(builder)
        if time.length == 1:
            return snapshot(tree, reading._replace(scene_axis=scene_axis), moment(tree))
    for path, one in cuts.items():
        if not any(one.array.dims) and path in moving:
            _check_unnamed(builder, path, one, time, scenes, reading)
        if one.scene is not None and (count := one.array.shape[one.scene]) != builder.scenes:
            builder.obstacles[leaf_name(path)] = (
                f"it has {count} trajectories, not {builder.scenes}"
            )
            continue
        if lengths.get(path) == 0 and builder.numbers:
            builder.notes.append(f"{leaf_name(path)!r} is left out: it was never written.")
            continue
        if was_never_written(one.array):
            builder.notes.append(f"{leaf_name(path)!r} is left out: {NEVER_WRITTEN}.")
            continue
        name = builder.add(path, one)
        if lengths.get(path, math.inf) < len(builder.numbers):
            builder.stretches[name] = [(range(lengths[path]), one)]
            builder.notes.append(ends_early(name, lengths[path]))
    # Times may be written in advance, so they do not show that a frame was.
    leaves = {
        leaf_name(path): (one.array, one.scene, one.time)
        for path, one in cuts.items()
        if one.time is not None and path not in clocks
        if one.scene is None or one.array.shape[one.scene] == builder.scenes
    }
    builder.endings = endings(leaves, builder.scenes or 1, len(builder.numbers), builder.times)
    return builder


def ends_early(name: str, count: int) -> str:
    return f"{name!r} is only in the first {count} frames."


def _nothing_moves(builder: TrajectoryBuilder) -> InputError:
    reasons = "".join(f" {name!r}: {why}." for name, why in builder.obstacles.items())
    return InputError(
        f"{builder.tree.file.path} has no array with a time axis that can be read."
        + (reasons or " Name one with time_axis.")
    )


def _named_scenes(arrays: dict[str, Array], time: str) -> str | None:
    before = (one.dims[: one.dims.index(time)] for one in arrays.values() if time in one.dims)
    names = (dim for dims in before for dim in dims if dim)
    return next(filter(names_scenes, names), None)


def names_scenes(name: str) -> bool:
    return name.lower().removesuffix("s") in (*_SCENES, *_SCENES_TOO)


def _frame_shape(time: _SharedAxis, scenes: _SharedAxis | None) -> tuple[int, ...]:
    taken = (time.position, scenes and scenes.find(time.largest))
    return tuple(size for axis, size in enumerate(time.largest.shape) if axis not in taken)


def _axes(
    path: str, array: Array, scenes: _SharedAxis | None, time: _SharedAxis
) -> tuple[int | None, int | None]:
    scene, step = scenes.find(array) if scenes else None, time.find(array)
    if any(array.dims):
        return scene, step
    if is_clock(path, array) and array.shape in ((time.length,), (time.length + 1,)):
        return None, 0
    if path == "frame" and array.shape == (time.length,):
        return None, 0
    if is_clock(path, array) and scenes and array.shape == (scenes.length, time.length):
        return 0, 1
    if array.ndim == 1:
        is_coordinate = last(path).removesuffix("-coordinate") in XYZ
        if is_coordinate and array.shape[0] in _frame_shape(time, scenes):
            return None, None
        if scenes and step != scene and scene is None:
            return None, None
        if not scenes and array.shape == (time.length,):  # MATLAB's row has become a vector.
            return None, 0
    if step is None and not scenes and _is_a_frame_behind(array, time):
        return None, 0
    return scene, step


def _is_a_frame_behind(array: Array, time: _SharedAxis) -> bool:
    """A writer may have been stopped between two fields of the same grid."""
    frame, count = _frame_shape(time, None), time.length - 1
    is_on_grid = bool(frame) and array.shape[: len(frame) + 1] == (count, *frame)
    return time.position == 0 and is_on_grid and count > 3 and count not in frame


def _check_unnamed(
    builder: TrajectoryBuilder,
    path: str,
    one: ArraySlice,
    time: _SharedAxis,
    scenes: _SharedAxis | None,
    reading: ReadOptions,
) -> None:
    """Warn of, or refuse, a doubtful cut of an array whose axes have no names."""
    name, shape, frame = leaf_name(path), one.array.shape, _frame_shape(time, scenes)
    is_told = not one.kept or (len(shape) == 1 and name in XYZ)
    if not one.moves and not is_told:
        builder.notes.append(f"{name!r} is stored once, as a static leaf, without a time axis.")
    own = tuple(size for axis, size in enumerate(shape) if axis != one.scene)
    is_like_a_frame = own == frame or (len(shape) > 1 and shape == frame)
    if one.moves and is_like_a_frame:
        doubt = (
            f"{name!r} has the shape of one frame of {leaf_name(time.largest.path)!r}, and also "
            "as many entries as there are frames. If it does not change, name it in static "
            "(--static)."
        )
        if reading.time_axis is None:
            raise InputError(f"In {builder.tree.file.path}, {doubt} If it does, pass time_axis.")
        builder.notes.append(f"{doubt} It was cut into frames.")


def _clocks(cuts: dict[str, ArraySlice], time: _SharedAxis) -> list[str]:
    """The arrays that may hold the times or the frame numbers, the likeliest first."""
    scales = time.largest.scales[time.position] if time.largest.scales else ()
    along = {path: one.array for path, one in cuts.items() if one.moves and not one.kept}
    # Along `frame`, as in our own exports, `t` and `solver/time` are among the simulation's leaves.
    if time.name == "frame":
        return [path for path in along if path.lower() in ("frame", "time")]
    numbers = [path for path in along if last(path) == "frame"]
    named = [path for path, one in along.items() if is_clock(path, one)]
    named.sort(
        key=lambda path: (_is_apart(along[path], time.largest), clock_rank(path, along[path]))
    )
    own = [path for path, one in along.items() if last(path) == time.name or one.path in scales]
    dated = [path for path in own if has_dates(along[path])]
    return list(dict.fromkeys([*numbers, *dated, *named, *own]))


def _is_apart(clock: Array, field: Array) -> bool:
    """Whether it lies in a group that does not hold the field, and may have its own frames."""
    return not field.path.startswith(clock.path.removesuffix(last(clock.path)))


def _take_clocks(
    builder: TrajectoryBuilder, cuts: dict[str, ArraySlice], clocks: list[str]
) -> None:
    """Move one array out of `cuts` to be the frame numbers, and one to be the times."""
    count, is_numbered = len(builder.numbers), False
    for path in clocks:
        array, axis = cuts[path].array, cuts[path].time or 0
        if last(path) == "frame" and array.dtype.kind in "iu":
            numbers = array.whole()[:count].tolist() if array.ndim == 1 else []
            ascend = numbers == sorted(set(numbers)) and min(numbers, default=0) >= 0
            if ascend and not is_numbered and len(numbers) == count:
                builder.numbers, is_numbered = numbers, True
                builder.take(path, cuts.pop(path).array)
        elif (
            builder.times is None and not was_never_written(array) and (found := read_times(array))
        ):
            times = np.atleast_2d(np.moveaxis(found[0], axis, -1))[:, :count]
            builder.times = np.pad(
                times, [(0, 0), (0, count - times.shape[1])], constant_values=np.nan
            )
            builder.time_units, builder.clock_path = time_units_in(found[1].attrs), path
            builder.take(path, found[1])
            del cuts[path]
