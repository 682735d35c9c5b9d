"""One stream's values for a whole batch, and the reading of leaves into them."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog.data._direct import read_direct
from simlog.data._packs import read_packs
from simlog.data._windows import Window, Windows
from simlog.errors import InputError
from simlog.scene._fill import WORTH_A_JOB, Job, fill
from simlog.scene._leaves import NUMERIC
from simlog.scene._memory import Recycler
from simlog.scene._reading import join
from simlog.scene._store import StoredLeaf
from simlog.scene._threads import MOST_HELPERS, share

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

    def __init__(self, index: Windows, windows: Sequence[Window], slack: int = 0) -> None:
        self.index = index
        self.windows = windows
        self.slack = slack  # padding beyond the need, which shows the sizes that depend on it
        self.columns: dict[int, Column] = {}  # by the id of their stream
        self._leaves = _read_fast(index, windows) or self._read(index.needs.leaves, per_frame=True)
        self._static = self._read(index.needs.static, per_frame=False)

    def leaf(self, name: str) -> Column:
        return Column(self._leaves[name])

    def static(self, name: str) -> Column:
        return Column(self._static[name], per_frame=False)

    def dense_leaves(self) -> list[Any] | None:
        """The batch of each leaf, unless one could not be stacked as it was read."""
        batches = list(self._leaves.values())
        return None if list in map(type, batches) else batches

    def _read(self, names: Sequence[str], per_frame: bool) -> dict[str, Any]:
        """The cells of each leaf."""
        if not names:
            return {}
        wanted = [window.frames if per_frame else window.frames[:1] for window in self.windows]
        lengths = [len(frames) for frames in wanted]
        index = self.index
        targets = [_Target(lengths, index.dtypes[name], index.memory[name]) for name in names]

        def read(example: int, frames: Sequence[int]) -> None:
            store = index.store(self.windows[example].scene)
            for start in range(0, len(frames), _FRAMES_AT_ONCE):
                consume = functools.partial(_deliver, targets, example, start, index.is_local)
                store.read(frames[start : start + _FRAMES_AT_ONCE], names, consume)

        read(0, wanted[0])  # It sets the shapes, so that threads only ever fill the targets.
        if len(wanted) > 1:
            share(read, list(enumerate(wanted))[1:], 0 if index.is_local else MOST_HELPERS)
        return {name: target.cells() for name, target in zip(names, targets, strict=True)}

    def place(self, example: int, frame: int | None) -> str:
        window = self.windows[example]
        path = self.index.scenes[window.scene].path
        if frame is None or frame >= len(window.frames):  # Padding has no frame.
            return path
        return f"frame {window.frames[frame]} of {path}"

    def each(
        self, columns: Sequence[Column], example: int, stream: object
    ) -> Iterator[tuple[Any, ...]]:
        """For each frame of an example, the cell of each column."""
        count, *others = {len(one.cells[example]) for one in columns if one.per_frame} or {1}
        if others:
            raise InputError(
                f"{stream!r} mixes padded trajectories with others. Pad its result instead."
            )
        for frame in range(count):
            yield tuple(one.cells[example][frame if one.per_frame else 0] for one in columns)

    def stacked(self, column: Column, stream: object) -> NDArray[Any]:
        """The column as one array of shape (examples, frames, ...)."""
        if column.is_dense:
            return column.cells
        what, first = repr(stream), column.cells[0]
        shape = np.shape(first[0])
        for example, row in enumerate(column.cells):
            if len(row) != len(first):
                raise InputError(
                    f"Cannot stack {what}: it has the shape {(len(first), *shape)} in "
                    f"{self.place(0, None)} and {(len(row), *np.shape(row[0]))} in "
                    f"{self.place(example, None)}, as the trajectories differ in length. Use "
                    "batches of one, or wrap it in simlog.data.PaddedStream or ListStream."
                )
        for example, row in enumerate(column.cells):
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


def _read_fast(index: Windows, windows: Sequence[Window]) -> dict[str, Any] | None:
    """What does not fit once will seldom fit later, so a path that fails is not tried again."""
    if index.try_packs:
        if packs := read_packs(index, windows):
            return packs
        index.try_packs = False
    if index.try_direct:
        if arrays := read_direct(index, windows):
            return arrays
        index.try_direct = False
    return None


def _deliver(
    targets: list["_Target"], example: int, start: int, local: bool, frames: list[list[StoredLeaf]]
) -> None:
    large: list[Job] = []
    for target, leaves in zip(targets, zip(*frames, strict=True), strict=True):
        target.fill(example, start, leaves, large)
    if large:
        fill(large, local)


class _Target:
    """Where one leaf is decoded: into the batch, for as long as its shape stays the same."""

    __slots__ = ("_apart", "_dense", "_dtype", "_lengths", "_memory", "_shape")

    def __init__(self, lengths: list[int], dtype: np.dtype[Any] | None, memory: Recycler) -> None:
        self._lengths = lengths
        self._dtype = dtype
        self._memory = memory
        self._dense: Any = None
        self._shape: tuple[int, ...] | None = None
        self._apart: dict[tuple[int, int], Any] = {}

    def fill(
        self, example: int, start: int, leaves: Sequence[StoredLeaf], large: list[Job]
    ) -> None:
        """Decode these frames of an example, or add those to `large` that repay a thread."""
        first, lengths = leaves[0], self._lengths
        if example == start == 0 and first.node.kind in NUMERIC and min(lengths) == max(lengths):
            self._shape = first.shape
            dtype = first.dtype if self._dtype is None else self._dtype
            self._dense = self._memory.empty((len(lengths), lengths[0], *first.shape), dtype)
        dense, shape = self._dense, self._shape
        for frame, leaf in enumerate(leaves, start):
            if leaf.shape == shape and leaf.dtype == dense.dtype and leaf.node.kind in NUMERIC:
                out = dense[example, frame, ...]
                if out.nbytes in WORTH_A_JOB:
                    large.append((leaf, out))
                else:
                    leaf.read_into(out)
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
