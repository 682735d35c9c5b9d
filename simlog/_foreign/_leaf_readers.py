"""How a leaf comes from a file's arrays: cut from one, repeated along axes, or stacked."""

import abc
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._foreign.containers import Array, File, held
from simlog._model import Form, Kind, Picks, Shape
from simlog.errors import InputError

_ONCE = range(1)


class LeafReader(abc.ABC):
    form: Form  # of one frame
    moves = False  # whether it has a time axis
    chunk = 1  # how many frames are stored together
    tile: Shape | None = None

    @abc.abstractmethod
    def fill(self, scene: int, steps: range, picks: Picks, out: NDArray[Any]) -> None:
        """`out` is C-contiguous and not empty. Its first axis runs over `steps`."""

    def values(
        self, scene: int = 0, steps: range = _ONCE, picks: Picks | None = None
    ) -> NDArray[Any]:
        picks = tuple(map(range, self.form.shape)) if picks is None else picks
        out = np.empty((len(steps), *map(len, picks)), self.form.dtype)
        if out.size:
            self.fill(scene, steps, picks, out)
        return out


class ArraySlice(LeafReader):
    """`scene` and `time` are axes of the array. `fixed` has an index along some others."""

    def __init__(
        self,
        array: Array,
        scene: int | None = None,
        time: int | None = None,
        *,
        fixed: dict[int, int] | None = None,
    ) -> None:
        self.array, self.scene, self.time = array, scene, time
        fixed = fixed or {}
        self.kept = [axis for axis in range(array.ndim) if axis not in (scene, time, *fixed)]
        self._picks: list[Any] = [
            range(fixed.get(n, 0), fixed.get(n, 0) + 1) for n in range(array.ndim)
        ]
        self.form = Form(Kind.ARRAY, array.dtype, tuple(array.shape[axis] for axis in self.kept))
        self.moves = time is not None
        self._lead = 0 if time is None else sum(axis < time for axis in self.kept)
        if array.chunks:
            self.chunk = 1 if time is None else array.chunks[time]
            self.tile = tuple(min(array.chunks[n], array.shape[n]) for n in self.kept)

    @property
    def dims(self) -> list[str | None]:
        return [self.array.dims[axis] for axis in self.kept]

    def fixing(self, axis: int, index: int) -> "ArraySlice":
        """One slice across an axis of the leaf."""
        fixed = {self.kept[axis]: index}
        return ArraySlice(self.array, self.scene, self.time, fixed=fixed)

    def fill(self, scene: int, steps: range, picks: Picks, out: NDArray[Any]) -> None:
        array, chosen = self.array, self._picks.copy()
        for axis, pick in zip(self.kept, picks, strict=True):
            chosen[axis] = pick
        if self.scene is not None:
            chosen[self.scene] = range(scene, scene + 1)
        if self.time is not None:
            chosen[self.time] = steps
        sizes, count = tuple(map(len, chosen)), len(out) if self.moves else 1
        if count == len(out) and (count == 1 or not self._lead):
            array.read(tuple(chosen), out.reshape(sizes))
            return
        array.read(tuple(chosen), stored := np.empty(sizes, array.dtype))
        shape = (*out.shape[1 : 1 + self._lead], count, *out.shape[1 + self._lead :])
        out[...] = np.moveaxis(stored.reshape(shape), self._lead, 0)


def constant(file: File, value: Any, shape: Shape | None = None) -> ArraySlice:
    """A leaf whose value is in memory. With `shape`, a single value fills that."""
    return ArraySlice(held(file, "", value, shape))


class Repeated(LeafReader):
    """`inner` along the leaf's axes `along`, and the same along the others or where it has one."""

    def __init__(self, inner: LeafReader, shape: Shape, along: Sequence[int]) -> None:
        self._inner, self._along = inner, along
        self.form = inner.form._replace(shape=shape)
        self.moves, self.chunk = inner.moves, inner.chunk

    def fill(self, scene: int, steps: range, picks: Picks, out: NDArray[Any]) -> None:
        pairs = zip(self._along, self._inner.form.shape, strict=True)
        own = {axis: picks[axis] if size > 1 else _ONCE for axis, size in pairs}
        values = self._inner.values(scene, steps, tuple(own.values()))
        out[...] = values.reshape(-1, *(len(own.get(n, _ONCE)) for n in range(len(picks))))


class Stacked(LeafReader):
    """Parts of one form, along a new last axis."""

    def __init__(self, parts: Sequence[LeafReader]) -> None:
        self._parts, first = parts, parts[0]
        dtype = np.result_type(*(part.form.dtype for part in parts))
        self.form = Form(Kind.ARRAY, dtype, (*first.form.shape, len(parts)))
        self.moves, self.chunk = first.moves, first.chunk

    def fill(self, scene: int, steps: range, picks: Picks, out: NDArray[Any]) -> None:
        for position, index in enumerate(picks[-1]):
            out[..., position] = self._parts[index].values(scene, steps, picks[:-1])


class Excerpt(LeafReader):
    """The frames of `inner` from a later one on; with `shape`, only a corner of each."""

    def __init__(
        self, inner: LeafReader, first: int, shape: Shape | None = None, dtype: Any = None
    ) -> None:
        self._inner, self._first, self.moves = inner, first, inner.moves
        self.form, self.tile = inner.form, inner.tile
        if shape is not None:
            self.form, self.tile = Form(Kind.ARRAY, dtype, shape), None

    def fill(self, scene: int, steps: range, picks: Picks, out: NDArray[Any]) -> None:
        own = range(steps.start + self._first, steps.stop + self._first, steps.step)
        if out.dtype == self._inner.form.dtype:
            self._inner.fill(scene, own, picks, out)
        else:
            out[...] = self._inner.values(scene, own, picks)


class Refused(LeafReader):
    """Frames of `inner` whose values are not known."""

    def __init__(self, inner: LeafReader, message: str) -> None:
        self._message = message
        self.form, self.moves, self.tile = inner.form, inner.moves, inner.tile

    def fill(self, scene: int, steps: range, picks: Picks, out: NDArray[Any]) -> None:
        raise InputError(self._message)


class Computed(LeafReader):
    """`function` of the values of readers that have one shape, taken cell by cell."""

    def __init__(self, function: Callable[..., NDArray[Any]], *inputs: LeafReader) -> None:
        self._function, self._inputs, first = function, inputs, inputs[0]
        dtype = function(*(np.empty(0, one.form.dtype) for one in inputs)).dtype
        self.form = first.form._replace(dtype=dtype)
        self.moves, self.chunk, self.tile = first.moves, first.chunk, first.tile

    def fill(self, scene: int, steps: range, picks: Picks, out: NDArray[Any]) -> None:
        out[...] = self._function(*(one.values(scene, steps, picks) for one in self._inputs))
