"""Which axes of a file's arrays count frames and scenes, and which arrays are no leaves."""

import math
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._foreign._attributes import time_units_in
from simlog._foreign._builder import TrajectoryBuilder
from simlog._foreign._parts import ArraySlice
from simlog._foreign._tree import Array, Tree, last, leaf_name
from simlog._model import XYZ, covers
from simlog.errors import InputError, suggest

CLOCKS = ("frame", "time", "t", "times", "t-coordinate", "sim_time", "valid_time")
_STEPS = ("step", "timestep", "time_step", "iteration", "snapshot")
_SCENES = ("sample", "trajectory", "traj", "run", "sim", "simulation", "scene", "batch")
_SCENES_TOO = ("member", "ensemble", "realization", "seed", "trajectories")


class ReadOptions(NamedTuple):
    """What the user has said of the arrays."""

    layout: str | None = None
    time_axis: int | str | None = None
    scene_axis: int | str | None = None
    static: tuple[str, ...] = ()
    decode: bool = True

    def or_else(self, time_axis: str, scene_axis: str | None) -> "ReadOptions":
        """With a layout's own axes, where the user has named none."""
        return self._replace(
            time_axis=time_axis if self.time_axis is None else self.time_axis,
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


def _word(path: str) -> str:
    """In lower case, but for a single letter: T is a temperature."""
    name = last(path)
    return name.lower() if len(name) > 1 else name


def _is_clock(path: str) -> bool:
    return _word(path) in CLOCKS


def named_time(arrays: dict[str, Array]) -> str | None:
    """The dimension that its name or its coordinate's CF attributes mark as time."""
    dims = {dim.lower(): dim for dim in _dims(arrays)}
    marked = [
        one.dims[0]
        for path, one in arrays.items()
        if one.dims == (last(path),)
        if one.attrs.get("axis") == "T"
        or one.attrs.get("standard_name") == "time"
        or " since " in str(one.attrs.get("units"))
        or one.dtype.kind == "M"
    ]
    along = [one.dims[0] for path, one in arrays.items() if _is_clock(path) and one.ndim == 1]
    clocks, steps = ([dims[name] for name in names if name in dims] for names in (CLOCKS, _STEPS))
    return next(filter(None, (*clocks, *marked, *steps, *along)), None)


def time_lengths(arrays: dict[str, Array], scenes: _SharedAxis | None = None) -> list[int]:
    """Of the arrays that seem to hold times."""
    clocks = [one for path, one in arrays.items() if _is_clock(path)]
    each = [one for one in clocks if one.ndim == 2 and scenes and scenes.find(one) is not None]
    return [one.shape[0] for one in clocks if one.ndim == 1] + [
        one.shape[not (scenes and scenes.find(one))] for one in each
    ]


def _first_axis(
    builder: TrajectoryBuilder, arrays: dict[str, Array], scenes: _SharedAxis | None
) -> int:
    """The axis that counts frames where no name says so, if the shapes bear that out."""
    first, place = int(scenes is not None and scenes.position == 0), builder.tree.file.path
    fields = [one for path, one in arrays.items() if one.ndim > 1 and not _is_clock(path)]
    lengths = time_lengths(arrays, scenes)
    if not fields:
        return first
    largest = max(fields, key=_size)
    agreeing = [one for one in fields if one.shape[first] in lengths]
    others = [one for one in fields if one not in agreeing and {*one.shape[first:]} & {*lengths}]
    is_space = str(largest.dims[first]).lower() in (*XYZ, "lat", "lon", "latitude", "longitude")
    # A short axis at the end has components, even if there are as few frames.
    later = [size for n, size in enumerate(largest.shape[first + 1 :]) if size > 3 or not n]
    has_rival = largest in others or bool({*later} & {*lengths})
    if agreeing and not has_rival:
        return first
    # As in (64, 64, 20), where a square grid comes before the frames.
    own = largest.shape[first:]
    is_time_last = len(own) > 2 and own[0] == own[-2] != own[-1] > 4
    if scenes is not None and not others and not is_space and not is_time_last:
        return first
    sizes = zip(largest.dims, largest.shape, strict=True)
    shape = ", ".join(f"{dim}={size}" if dim else str(size) for dim, size in sizes)
    what = f"{leaf_name(largest.path)!r}, of the shape ({shape})"
    raise InputError(
        f"Cannot tell which axis counts frames in {place}, which has {what}. Pass time_axis "
        "(--time-axis), and scene_axis (--scene-axis) if an axis counts trajectories."
    )


def cut(tree: Tree, reading: ReadOptions) -> TrajectoryBuilder:
    builder, place = TrajectoryBuilder(tree, reading.decode), tree.file.path
    builder.obstacles |= {
        leaf_name(p): one.obstacle for p, one in tree.arrays.items() if one.obstacle
    }
    arrays = {path: one for path, one in tree.arrays.items() if not one.obstacle}
    moving = {p: one for p, one in arrays.items() if not covers(reading.static, leaf_name(p))}
    if not any(one.ndim for one in moving.values()):
        raise _nothing_moves(builder)
    time_axis, scene_axis = reading.time_axis, reading.scene_axis
    if time_axis is None:
        time_axis = named_time(moving)
    if scene_axis is None and isinstance(time_axis, str):
        scene_axis = _named_scenes(moving, time_axis)
    scenes = None if scene_axis is None else _SharedAxis(arrays, scene_axis, "scene_axis", place)
    if time_axis is None:
        time_axis = _first_axis(builder, moving, scenes)
    time = _SharedAxis(moving, time_axis, "time_axis", place, time_lengths(moving, scenes))
    builder.numbers, builder.scenes = range(time.length), scenes.length if scenes else None
    cuts = {}
    for path, array in arrays.items():
        scene, step = _axes(path, array, scenes, time)
        cuts[path] = ArraySlice(
            array, scene, step if path in moving else None, decode=reading.decode
        )
        if step is not None and step == scene and path in moving:
            raise InputError(f"time_axis and scene_axis are the same axis of {path!r}.")
    _take_clocks(builder, cuts, time)
    for path, one in cuts.items():
        if not any(one.array.dims) and path in moving:
            _check_unnamed(builder, path, one, time, scenes, reading)
        counted = (one.time, time.length, "steps"), (one.scene, builder.scenes, "trajectories")
        for axis, length, what in counted:
            if axis is not None and one.array.shape[axis] != length:
                why = f"it has {one.array.shape[axis]} {what}, not {length}"
                builder.obstacles[leaf_name(path)] = why
        if leaf_name(path) not in builder.obstacles:
            builder.add(path, one)
    if not any(one.moves for one in cuts.values()):
        raise _nothing_moves(builder)
    return builder


def _nothing_moves(builder: TrajectoryBuilder) -> InputError:
    reasons = "".join(f" {name!r}: {why}." for name, why in builder.obstacles.items())
    return InputError(
        f"{builder.tree.file.path} has no array with a time axis that can be read."
        + (reasons or " Name one with time_axis.")
    )


def _named_scenes(arrays: dict[str, Array], time: str) -> str | None:
    before = (one.dims[: one.dims.index(time)] for one in arrays.values() if time in one.dims)
    names = (dim for dims in before for dim in dims if dim)
    known = (*_SCENES, *_SCENES_TOO)
    return next((dim for dim in names if dim.lower().removesuffix("s") in known), None)


def _frame_shape(time: _SharedAxis, scenes: _SharedAxis | None) -> tuple[int, ...]:
    taken = (time.position, scenes and scenes.find(time.largest))
    return tuple(size for axis, size in enumerate(time.largest.shape) if axis not in taken)


def _axes(
    path: str, array: Array, scenes: _SharedAxis | None, time: _SharedAxis
) -> tuple[int | None, int | None]:
    scene, step = scenes.find(array) if scenes else None, time.find(array)
    if any(array.dims):
        return scene, step
    if _is_clock(path) and array.shape == (time.length,):
        return None, 0
    if _is_clock(path) and scenes and array.shape == (scenes.length, time.length):
        return 0, 1
    if array.ndim == 1:
        is_coordinate = last(path).removesuffix("-coordinate") in XYZ
        if is_coordinate and array.shape[0] in _frame_shape(time, scenes):
            return None, None
        if scenes and step != scene and scene is None:
            return None, None
    return scene, step


def _check_unnamed(
    builder: TrajectoryBuilder,
    path: str,
    one: ArraySlice,
    time: _SharedAxis,
    scenes: _SharedAxis | None,
    reading: ReadOptions,
) -> None:
    """Only its lengths have told how to cut it."""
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


def _take_clocks(
    builder: TrajectoryBuilder, cuts: dict[str, ArraySlice], time: _SharedAxis
) -> None:
    """Take one array as the frame numbers and one as the times, and out of `cuts`."""
    scales = time.largest.scales[time.position] if time.largest.scales else ()
    own = _word(str(time.name))
    # Along `frame`, as in our own exports, an array named `t` is one of the simulation's leaves.
    names = (
        ["frame", "time"] if own == "frame" else [own, *CLOCKS] if own in CLOCKS else [*CLOCKS, own]
    )

    def rank(path: str) -> tuple[int, int]:
        name = _word(path)
        if name in names:
            return path.count("/"), names.index(name)
        return 1 << 16, scales.index(cuts[path].array.path)

    named = (p for p, one in cuts.items() if _word(p) in names or one.array.path in scales)
    is_numbered = False
    for path in sorted(named, key=rank):
        one = cuts[path]
        array = one.array
        if one.time is None or one.kept or array.shape[one.time] != time.length:
            continue
        if array.dtype.kind not in "fiumM":
            continue
        values = ArraySlice(array, decode=True).values()[0]
        values = (
            np.moveaxis(values, one.time, -1).reshape(-1, time.length) if values.size else values
        )
        if last(path) == "frame" and values.dtype.kind in "iu":
            numbers = values.reshape(-1).tolist()
            ascend = numbers == sorted(set(numbers)) and min(numbers, default=0) >= 0
            if ascend and not is_numbered and len(numbers) == time.length:
                builder.numbers, is_numbered = numbers, True
                builder.take(path, cuts.pop(path).array)
        elif builder.times is None and (seconds := _as_times(values)) is not None:
            builder.times = seconds.reshape(max(len(values), 1), time.length)
            units = {"M": "seconds since 1970-01-01", "m": "seconds"}.get(array.dtype.kind)
            attrs = array.attrs | {"units": units} if units else array.attrs
            builder.time_units = time_units_in(attrs)
            builder.take(path, cuts.pop(path).array._replace(attrs=attrs))


def _as_times(values: NDArray[Any]) -> NDArray[np.float64] | None:
    """None if a float cannot hold them."""
    if values.dtype.kind == "M":
        values = values.astype(np.promote_types(values.dtype, "M8[s]")) - np.datetime64(0, "s")
    if values.dtype.kind == "m":
        return values / np.timedelta64(1, "s")
    times = values.astype(np.float64)
    return None if (np.abs(times) > 2**53).any() else times
