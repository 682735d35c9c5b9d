"""Arrays whose values follow from another's, and are worked out when they are read."""

import bisect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from simlog._foreign.containers._tree import TEXT, Array, File
from simlog._model import Picks, Shape, take

# Puts what the stored values stand for into the second array, which may be the first.
Elementwise = Callable[[NDArray[Any], NDArray[Any]], None]


class Held(NamedTuple):
    """Values that are in memory already. A single one fills any shape."""

    values: NDArray[Any]

    def read(self, array: Array, picks: Picks, out: NDArray[Any]) -> None:
        out[...] = take(self.values, picks) if self.values.ndim else self.values


def held(file: File, path: str, values: Any, shape: Shape | None = None) -> Array:
    values = np.asarray(values)
    shape = values.shape if shape is None else shape
    return Array(file, path, shape, values.dtype, (None,) * len(shape), {}, view=Held(values))


class _Mapped(NamedTuple):
    stored: Array
    function: Elementwise

    def read(self, array: Array, picks: Picks, out: NDArray[Any]) -> None:
        is_same = out.dtype == self.stored.dtype
        self.stored.read(picks, room := out if is_same else np.empty(out.shape, self.stored.dtype))
        self.function(room, out)


def _cast(stored: NDArray[Any], out: NDArray[Any]) -> None:
    out[...] = stored


def mapped(array: Array, dtype: DTypeLike, function: Elementwise = _cast) -> Array:
    return array._replace(dtype=np.dtype(dtype), view=_Mapped(array, function))


class _Rearranged(NamedTuple):
    stored: Array
    axes: list[int]  # of the stored array, in their new order. The others have the length 1.

    def read(self, array: Array, picks: Picks, out: NDArray[Any]) -> None:
        chosen = dict(zip(self.axes, picks, strict=True))
        own = tuple(chosen.get(axis, range(1)) for axis in range(self.stored.ndim))
        self.stored.read(own, room := np.empty(tuple(map(len, own)), out.dtype))
        out[...] = np.moveaxis(room, self.axes, range(len(self.axes))).reshape(out.shape)


def _rearranged(array: Array, axes: list[int]) -> Array:
    def ordered(values: Any) -> Any:
        return values and tuple(values[axis] for axis in axes)

    along = {key: ordered(getattr(array, key)) for key in ("shape", "dims", "chunks", "scales")}
    fill = array.zero_fill and array.zero_fill._replace(axes=ordered(array.zero_fill.axes))
    return array._replace(**along, view=_Rearranged(array, axes), zero_fill=fill)


def transposed(array: Array) -> Array:
    return _rearranged(array, list(reversed(range(array.ndim))))


def squeezed(array: Array) -> Array:
    """A row or a column as a vector, and a matrix of one number as that."""
    if array.ndim != 2 or 1 not in array.shape:
        return array
    return _rearranged(array, [axis for axis in (0, 1) if array.shape[axis] != 1])


class _Concatenated(NamedTuple):
    parts: list[Array]

    def read(self, array: Array, picks: Picks, out: NDArray[Any]) -> None:
        pick, start = picks[0], 0
        for part in self.parts:
            low, high = (bisect.bisect_left(pick, n) for n in (start, start + part.shape[0]))
            if low < high:
                own: Any = pick[low:high]
                is_range = type(own) is range
                own = (
                    range(own.start - start, own.stop - start, own.step)
                    if is_range
                    else own - start
                )
                part.read((own, *picks[1:]), out[low:high])
            start += part.shape[0]


def concatenated(parts: list[Array]) -> Array:
    """The arrays joined along their first axis."""
    first = parts[0]
    obstacle = next((one.obstacle for one in parts if one.obstacle), None)
    if len({(one.shape[1:], one.dtype) for one in parts}) > 1:
        obstacle = obstacle or "its parts differ in shape or dtype"
    shape = (sum(sum(one.shape[:1]) for one in parts), *first.shape[1:])
    return first._replace(
        shape=shape, chunks=None, obstacle=obstacle, view=_Concatenated(parts), zero_fill=None
    )


class _Text(NamedTuple):
    characters: Array

    def read(self, array: Array, picks: Picks, out: NDArray[Any]) -> None:
        width, dtype = self.characters.shape[-1], self.characters.dtype
        rows = np.zeros((*out.shape, width), dtype)
        if width:
            self.characters.read((*picks, range(width)), rows)
        encoding = "utf-8" if dtype.itemsize == 1 else "utf-16-le"
        texts = [row.tobytes().decode(encoding, "replace") for row in rows.reshape(out.size, width)]
        out[...] = np.reshape([text.partition("\0")[0] for text in texts], out.shape)


def as_text(array: Array) -> Array:
    """An array of strings, from one whose last axis runs over their characters."""
    along = {"shape": array.shape[:-1], "dims": array.dims[:-1], "scales": array.scales[:-1]}
    return array._replace(**along, dtype=TEXT, chunks=None, view=_Text(array))  # type: ignore[arg-type]


def with_strings(arrays: dict[str, Array]) -> dict[str, Array]:
    """netCDF's arrays of characters as text, unless their last axis is also one of numbers."""
    letters = {path for path, one in arrays.items() if one.dtype == "S1" and one.ndim}
    taken = {dim for path, one in arrays.items() if path not in letters for dim in one.dims}
    return arrays | {p: as_text(arrays[p]) for p in letters if arrays[p].dims[-1] not in taken}
