"""One stream's values for a whole batch, and the reading of leaves into them."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog.data._windows import Window, Windows
from simlog.errors import InputError
from simlog.scene._leaves import NUMERIC
from simlog.scene._reading import join
from simlog.scene._store import StoredLeaf

_FRAMES_AT_ONCE = 256


class Column(NamedTuple):
    """`cells[example][frame]` is a value. Where shapes agree, `cells` may be one array."""

    cells: Any
    per_frame: bool = True  # If not, each example has one cell, which holds for all its frames.

    @property
    def is_dense(self) -> bool:
        return isinstance(self.cells, np.ndarray)


class Request:
    """The examples of one batch, and the columns that have been made for them."""

    def __init__(self, index: Windows, windows: Sequence[Window]) -> None:
        self.index = index
        self.windows = windows
        self.columns: dict[int, Column] = {}  # by the id of their stream
        self.leaves = self._read(index.needs.leaves, per_frame=True)
        self.static = self._read(index.needs.static, per_frame=False)

    def _read(self, names: Sequence[str], per_frame: bool) -> dict[str, Column]:
        if not names:
            return {}
        wanted = [window.frames if per_frame else window.frames[:1] for window in self.windows]
        lengths = [len(frames) for frames in wanted]
        targets = [_Target(lengths, self.index.dtypes[name]) for name in names]
        for example, (window, frames) in enumerate(zip(self.windows, wanted, strict=True)):
            store = self.index.store(window.scene)
            for start in range(0, len(frames), _FRAMES_AT_ONCE):
                consume = functools.partial(_deliver, targets, example, start)
                store.read(frames[start : start + _FRAMES_AT_ONCE], names, consume)
        columns = (Column(target.cells(), per_frame) for target in targets)
        return dict(zip(names, columns, strict=True))

    def place(self, example: int, frame: int | None) -> str:
        window = self.windows[example]
        path = self.index.scenes[window.scene].path
        return path if frame is None else f"frame {window.frames[frame]} of {path}"

    def each(self, columns: Sequence[Column], example: int) -> Iterator[tuple[Any, ...]]:
        """For each frame of an example, the cell of each column."""
        count = max(len(column.cells[example]) for column in columns)
        for frame in range(count):
            yield tuple(one.cells[example][frame if one.per_frame else 0] for one in columns)

    def stacked(self, column: Column, what: str) -> NDArray[Any]:
        """The column as one array of shape (examples, frames, ...)."""
        if column.is_dense:
            return column.cells
        first = column.cells[0]
        shape = np.shape(first[0])
        for example, row in enumerate(column.cells):
            if len(row) != len(first):
                raise InputError(
                    f"Cannot stack {what}: it has the shape {(len(first), *shape)} in "
                    f"{self.place(0, None)} and {(len(row), *np.shape(row[0]))} in "
                    f"{self.place(example, None)}, as the trajectories differ in length. Use "
                    "batches of one, or wrap it in simlog.data.PaddedStream or ListStream."
                )
            for frame, cell in enumerate(row):
                if np.shape(cell) != shape:
                    here, there = (0, frame) if column.per_frame else (None, None)
                    raise InputError(
                        f"Cannot stack {what}: it has the shape {shape} in {self.place(0, here)} "
                        f"and {np.shape(cell)} in {self.place(example, there)}. If its size "
                        "varies, wrap it in simlog.data.PaddedStream or ListStream."
                    )
        flat = join([cell for row in column.cells for cell in row], what)
        return flat.reshape(len(column.cells), len(first), *shape)


def _deliver(
    targets: list["_Target"], example: int, start: int, frames: list[list[StoredLeaf]]
) -> None:
    for target, leaves in zip(targets, zip(*frames, strict=True), strict=True):
        target.fill(example, start, leaves)


class _Target:
    """Where one leaf is decoded: into the batch, for as long as its shape stays the same."""

    __slots__ = ("_apart", "_dense", "_dtype", "_lengths", "_shape")

    def __init__(self, lengths: list[int], dtype: np.dtype[Any] | None) -> None:
        self._lengths = lengths
        self._dtype = dtype
        self._dense: Any = None
        self._shape: tuple[int, ...] | None = None
        self._apart: dict[tuple[int, int], Any] = {}

    def fill(self, example: int, start: int, leaves: Sequence[StoredLeaf]) -> None:
        first = leaves[0]
        if self._dense is None and first.node.kind in NUMERIC and len(set(self._lengths)) == 1:
            self._shape = first.shape
            dtype = first.dtype if self._dtype is None else self._dtype
            self._dense = np.empty((len(self._lengths), self._lengths[0], *first.shape), dtype)
        dense, shape = self._dense, self._shape
        for frame, leaf in enumerate(leaves, start):
            if leaf.shape == shape and leaf.dtype == dense.dtype and leaf.node.kind in NUMERIC:
                leaf.read_into(dense[example, frame, ...])
            elif leaf.node.kind not in NUMERIC:
                self._apart[example, frame] = leaf.value()
            elif self._dtype is None:
                self._apart[example, frame] = leaf.array()
            else:
                self._apart[example, frame] = leaf.array().astype(self._dtype, copy=False)

    def cells(self) -> Any:
        apart, dense = self._apart, self._dense
        if not apart:
            return dense
        return [
            [apart[n, t] if (n, t) in apart else dense[n, t, ...] for t in range(length)]
            for n, length in enumerate(self._lengths)
        ]
