"""One stream's values for a whole batch, and the reading of leaves into them."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._frames import LinedUpRun
from simlog._model import Form, Stored, Wanted, join
from simlog._storage import each, threads_for
from simlog.data._space import cast
from simlog.data._windows import Window, WindowIndex, native
from simlog.errors import InputError


class Column(NamedTuple):
    """`cells[example][frame]` is a value. Where shapes agree, `cells` may be one array."""

    cells: Any
    per_frame: bool = True  # If not, each example has one cell, which holds for all its frames.

    @property
    def is_dense(self) -> bool:
        return isinstance(self.cells, np.ndarray)


class BatchRequest:
    """The examples of one batch, and the columns that have been made for them."""

    def __init__(
        self,
        index: WindowIndex,
        windows: Sequence[Window],
        draws: Sequence[int] = (),
        slack: int = 0,
    ) -> None:
        self.index = index
        self.windows = windows
        self.draws = draws  # each example's random bits, if the reader needs any
        self.slack = slack  # padding beyond the need, which shows the sizes that depend on it
        self.columns: dict[int, Column] = {}  # by the id of their stream
        frames = [window.frames for window in windows]
        self._leaves = self._read(index.needs.leaves, frames)
        self._static = self._read(index.needs.static, [some[:1] for some in frames])

    def leaf(self, name: str) -> Column:
        return Column(self._leaves[name])

    def static(self, name: str) -> Column:
        return Column(self._static[name], per_frame=False)

    def dense_leaves(self) -> list[Any] | None:
        """The batch of each leaf, unless one could not be stacked as it was read."""
        batches = list(self._leaves.values())
        return None if list in map(type, batches) else batches

    def _read(self, names: Sequence[str], frames: list[Sequence[int]]) -> dict[str, Any]:
        """The cells of each leaf, in these frames of each example."""
        if not (names and self.index.cutters):
            return self._read_whole(names, frames)
        moved = self.index.cutters[self.windows[0].scene].shapes
        cells = self._read_whole([name for name in names if name not in moved], frames)
        cells |= self._cut([name for name in names if name in moved], frames)
        return {name: cells[name] for name in names}

    def _cut(self, names: Sequence[str], frames: list[Sequence[int]]) -> dict[str, Any]:
        if not names:
            return {}
        index = self.index
        cutters = [index.cutters[scene] for scene, _ in self.windows]
        alignments = [index.alignments.get(scene, {}) for scene, _ in self.windows]
        cells: dict[str, Any] = {}
        for name in names:
            shapes = [
                (len(some), *index.cut_shape(window.scene, name))
                for some, window in zip(frames, self.windows, strict=True)
            ]
            if (dtype := index.dtypes[name]) is None:
                dtype = native(np.result_type(*{one.dtypes[name] for one in cutters}))
            if len(set(shapes)) == 1:
                cells[name] = index.memory[name].empty((len(shapes), *shapes[0]), dtype)
            else:
                cells[name] = [np.empty(shape, dtype) for shape in shapes]

        def cut(n: int) -> None:
            outs = {name: cells[name][n] for name in names}
            cutter, as_stored = cutters[n], alignments[n].keys() & outs.keys()
            for name in as_stored:
                outs[name] = np.empty((len(frames[n]), *cutter.shapes[name]), outs[name].dtype)
            source = index.source(self.windows[n].scene)
            cutter.fill(source, frames[n], self.draws[n], outs)
            for name in as_stored:
                lined_up = LinedUpRun(source, alignments[n].get)
                cells[name][n][...] = lined_up.aligned(name, outs[name], alignments[n][name])

        size = sum([one[0].nbytes for one in cells.values()]) * len(frames)
        each(cut, range(len(frames)), min(max(index.requests, threads_for(size)), len(frames)))
        return cells

    def _read_whole(self, names: Sequence[str], frames: list[Sequence[int]]) -> dict[str, Any]:
        if not names:
            return {}
        index = self.index
        starts = list(itertools.accumulate(map(len, frames), initial=0))
        reads = _by_scene([window.scene for window in self.windows], frames, starts)
        is_even = len(set(map(len, frames))) == 1
        forms = index.expected(names, self.windows[0])
        wanted = [
            Wanted(name, self._room(name, form, starts[-1]) if is_even else None)
            for name, form in zip(names, forms, strict=True)
        ]
        apart: dict[str, dict[int, Stored]] = {}

        def read(scene: int) -> None:
            numbers, rows = reads[scene]
            found = index.aligned_source(scene).read(numbers, wanted, rows)
            for (name, position), stored in found.items():
                apart.setdefault(name, {})[rows[position]] = stored

        size = sum([one.out.nbytes for one in wanted if one.out is not None]) * (len(reads) > 1)
        each(read, reads, min(max(index.requests, threads_for(size)), len(reads)))
        return {one.name: self._cells(one, apart.get(one.name), starts) for one in wanted}

    def _room(self, name: str, form: Form | None, count: int) -> NDArray[Any] | None:
        dtype = self.index.dtypes[name]
        if form is None or not form.is_numeric:
            return None
        if dtype is None or (not form.dtype.isnative and native(form.dtype) == dtype):
            dtype = form.dtype
        return self.index.memory[name].empty((count, *form.shape), dtype)

    def _cells(self, wanted: Wanted, apart: dict[int, Stored] | None, starts: list[int]) -> Any:
        """One array, for as long as the leaf's shape stays the same."""
        name, dense, _ = wanted
        if dense is not None and not dense.dtype.isnative:
            dense = dense.astype(native(dense.dtype))
        if dense is not None and not apart:
            return dense.reshape(len(starts) - 1, starts[1], *dense.shape[1:])
        assert apart is not None
        if 0 in apart:
            self.index.forms[name] = apart[0].form
        dtype = self.index.dtypes[name]
        return [
            [
                _cell(name, apart[n], dtype) if n in apart else dense[n, ...]  # type: ignore[index]
                for n in range(start, stop)
            ]
            for start, stop in itertools.pairwise(starts)
        ]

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


def _by_scene(
    scenes: list[int], frames: list[Sequence[int]], starts: list[int]
) -> dict[int, tuple[Sequence[int], Sequence[int]]]:
    """The frames to read from each scene, and where each goes, counted through the batch."""
    if len(set(scenes)) == 1:
        return {scenes[0]: (list(itertools.chain.from_iterable(frames)), range(starts[-1]))}
    reads: dict[int, Any] = {}
    for scene, some, start in zip(scenes, frames, starts, strict=False):
        numbers, rows = reads.setdefault(scene, ([], []))
        numbers += some
        rows += range(start, start + len(some))
    return reads


def _cell(name: str, stored: Stored, dtype: np.dtype[Any] | None) -> Any:
    if not stored.form.is_numeric:
        return stored.value
    return cast(stored.array, native(stored.form.dtype) if dtype is None else dtype, repr(name))
