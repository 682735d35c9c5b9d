"""Streams for values whose size varies, and for trajectories whose length does."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._model import whole_number
from simlog.data._columns import BatchRequest, Column
from simlog.data._space import cast
from simlog.data._streams import DataStream, as_stream
from simlog.errors import InputError


def _corner(shape: tuple[int, ...]) -> tuple[slice, ...]:
    return tuple(slice(size) for size in shape)


class PaddedStream(DataStream):
    """A stream whose sizes vary, filled up so that it can be stacked.

    Whole trajectories are also filled up to the longest in the batch.

    Args:
        stream: A stream, or a leaf's name.
        size: The length to fill up to, or one for each of several axes. By default, the largest in
            the batch. Reading a larger frame raises `InputError`.
        fill: The value to fill with.
        axes: How many of a frame's first axes to fill. By default one, or as many as `size` has.

    Example:
        >>> with simlog.Scene.create("runs") as scene:
        ...     for count in (1, 3):
        ...         _ = scene.write({"mass": np.ones(count)})
        >>> padded = PaddedStream("mass")
        >>> mass, mask = BatchReader(scene, [padded, padded.mask])[:]
        >>> mass.tolist(), mask.sum(axis=1).tolist()
        ([[1.0, 0.0, 0.0], [1.0, 1.0, 1.0]], [1, 3])
    """

    def __init__(
        self,
        stream: str | DataStream,
        *,
        size: int | Sequence[int] | None = None,
        fill: Any = 0,
        axes: int | None = None,
    ) -> None:
        self._inputs = [as_stream(stream)]
        self._fill = fill
        sizes = size if isinstance(size, Sequence) else [size]
        self._size = None if size is None else tuple(whole_number("size", n, 0) for n in sizes)
        self._axes = len(sizes) if axes is None else whole_number("axes", axes, 0)
        if self._size is not None and len(self._size) != self._axes:
            raise InputError(f"size={size!r} must give one size for each of the {axes} axes.")

    @property
    def mask(self) -> DataStream:
        """True for data and False for filling. Its shape ends with the last padded axis."""
        return _Mask(self)

    def _extent(self, request: BatchRequest) -> tuple[Column, tuple[int, ...]]:
        """The input's column, and the shape of the mask."""
        column = self._inputs[0]._column(request)
        axes, first = self._axes, np.shape(column.cells[0][0])
        largest = self._size or (0,) * axes
        for example, row in enumerate(column.cells):
            for frame, shape in enumerate(map(np.shape, row)):
                problem = ""
                if len(shape) < axes:
                    problem = "It has too few axes: pass axes=0 to pad only the frames."
                elif shape[axes:] != first[axes:]:
                    problem = f"It has {first} in {request.place(0, None)}: pad more axes."
                elif self._size and any(map(int.__gt__, shape, self._size)):
                    problem = f"That exceeds the size {self._size}, and nothing is cut off."
                if problem:
                    place = request.place(example, frame if column.per_frame else None)
                    raise InputError(
                        f"Cannot pad {self._inputs[0]!r}: it has the shape {shape} in {place}. "
                        f"{problem}"
                    )
                largest = tuple(map(max, largest, shape))
        largest = self._size or tuple(size + request.slack for size in largest)
        return column, (len(column.cells), max(map(len, column.cells)), *largest)

    def _compute(self, request: BatchRequest) -> Column:
        column, extent = self._extent(request)
        rows = [[np.asarray(cell) for cell in row] for row in column.cells]
        dtype = np.result_type(*{cell.dtype for row in rows for cell in row})
        out = np.full((*extent, *rows[0][0].shape[self._axes :]), self._filling(dtype), dtype)
        what = repr(self._inputs[0])
        for example, row in enumerate(rows):
            for frame, cell in enumerate(row):
                out[example, frame, ...][_corner(cell.shape)] = cast(cell, dtype, what)
        return Column(out, column.per_frame)

    def _filling(self, dtype: np.dtype[Any]) -> NDArray[Any]:
        with np.errstate(invalid="ignore"):
            value = np.asarray(self._fill).astype(dtype)
        if dtype.kind in "biu" and np.any(value != self._fill):
            raise InputError(f"{self._inputs[0]!r} is {dtype}, which cannot hold {self._fill!r}.")
        return value

    def __repr__(self) -> str:
        return f"PaddedStream({self._inputs[0]!r})"


class _Mask(DataStream):
    def __init__(self, padded: PaddedStream) -> None:
        self._padded = padded
        self._inputs = [padded]

    def _compute(self, request: BatchRequest) -> Column:
        column, extent = self._padded._extent(request)
        out = np.zeros(extent, bool)
        for example, row in enumerate(column.cells):
            for frame, cell in enumerate(row):
                out[example, frame, ...][_corner(np.shape(cell)[: len(extent) - 2])] = True
        return Column(out, column.per_frame)

    def __repr__(self) -> str:
        return f"{self._padded!r}.mask"


class ListStream(DataStream):
    """A stream that is not stacked: a list of examples, which for windows are lists of frames.

    Args:
        stream: A stream, or a leaf's name.
    """

    def __init__(self, stream: str | DataStream) -> None:
        self._inputs = [as_stream(stream)]

    def _compute(self, request: BatchRequest) -> Column:
        return self._inputs[0]._column(request)

    def _batch(self, request: BatchRequest) -> Any:
        return [
            [cell.copy() if isinstance(cell, np.ndarray) else cell for cell in row]
            for row in self._column(request).cells
        ]

    def __repr__(self) -> str:
        return f"ListStream({self._inputs[0]!r})"
