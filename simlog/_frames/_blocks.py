"""Going through many frames of a source in bounded memory."""

import itertools
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._model import STATIC, Form, Frames, Region, Source, Stored, View, Wanted, decode

BLOCK_BYTES = 4 << 20
_LEAST_FRAME_BYTES = 256  # What a frame costs beside its values, so that tiny ones count too.
_GROWTH = 4


class Block(NamedTuple):
    """Successive frames that have the same leaves, each with one dtype and shape."""

    start: int  # the position of its first frame among those that were asked for
    frames: NDArray[np.int64]
    forms: dict[str, Form]  # in its first frame. Only text and the like may change their length.
    arrays: dict[str, NDArray[Any]]  # the leaves that are arrays or numbers, as [frames, *shape]
    others: dict[str, list[Stored]]  # the rest

    @property
    def positions(self) -> slice:
        return slice(self.start, self.start + len(self.frames))

    def stored(self, name: str, row: int) -> Stored:
        """Any leaf of one of its frames."""
        if name not in self.arrays:
            return self.others[name][row]
        form, array = self.forms[name], self.arrays[name][row, ...]
        return Stored(form, array, decode(form.kind, array))

    def part(self, start: int, stop: int) -> "Block":
        """Those of its frames that have these positions."""
        if (start, stop) == (self.start, self.start + len(self.frames)):
            return self
        rows = slice(start - self.start, stop - self.start)
        arrays = {name: array[rows] for name, array in self.arrays.items()}
        others = {name: values[rows] for name, values in self.others.items()}
        return Block(start, self.frames[rows], self.forms, arrays, others)


def block_length(frame_bytes: int, limit: int = BLOCK_BYTES) -> int:
    """How many frames of this size make a block."""
    return max(limit // max(frame_bytes, _LEAST_FRAME_BYTES), 1)


def blocks(
    source: Source, frames: Frames, names: Collection[str], limit: int = BLOCK_BYTES
) -> Iterator[Block]:
    """Each of `frames` once and in their order, with those of `names` that it has.

    A block holds about `limit` bytes, but at least one frame, or as many as the source stores
    together. Its arrays are the caller's own. `[STATIC]` gives the static leaves.
    """
    numbers = np.asarray(frames, np.int64)
    if not len(numbers):
        return
    groups, leaves = _groups_of_like_leaves(source, numbers, names)
    chunk_ends = _chunk_ends(source, numbers, names)
    frame_bytes = np.full(len(leaves), -1)  # of each group, once one of its frames has been seen
    # Only a first frame's size is known before a read. So reads grow from the last one's length.
    start, most = 0, _GROWTH
    while start < len(numbers):
        (first,) = source.describe(numbers[start : start + 1], leaves[groups[start]])
        frame_bytes[groups[start]] = sum(form.nbytes for form in first)
        sizes = frame_bytes[groups[start : start + min(most, block_length(0, limit))]]
        sizes = np.where(sizes < 0, limit, np.maximum(sizes, _LEAST_FRAME_BYTES))
        end = start + max(int(np.searchsorted(np.cumsum(sizes), limit, "right")), 1)
        if chunk_ends is not None:
            end = int(chunk_ends[np.searchsorted(chunk_ends, end)])
        found: list[Block] = []
        for group in np.unique(groups[start:end]).tolist():
            positions = start + np.flatnonzero(groups[start:end] == group)
            forms = first if group == groups[start] else None
            found += _read(source, numbers, positions, leaves[group], forms, limit)
        found.sort(key=lambda block: block.start, reverse=True)
        before = start
        while found and found[-1].start == start:  # A gap is a frame that did not fit in memory.
            start = found[-1].positions.stop
            yield found.pop()
        most = _GROWTH * (start - before)


def paired_blocks(
    a: Source, b: Source, frames: Frames, partners: Frames, names: Collection[str]
) -> Iterator[tuple[Block, Block]]:
    """The blocks of two runs side by side, cut so that both hold the same pairs of frames."""
    theirs = blocks(b, partners, names)
    other = None
    for own in blocks(a, frames, names):
        start = own.start
        while start < own.positions.stop:
            if other is None or other.positions.stop == start:
                other = next(theirs)
            stop = min(own.positions.stop, other.positions.stop)
            yield own.part(start, stop), other.part(start, stop)
            start = stop


def _groups_of_like_leaves(
    source: Source, frames: NDArray[np.int64], names: Collection[str]
) -> tuple[NDArray[np.intp], list[list[str]]]:
    """A group for each frame, and each group's leaves. Leaves that are not wanted do not count."""
    views = [(source.view(STATIC), np.array([STATIC]))]
    if frames.max() != STATIC:
        ends = frames.min(), frames.max() + 1  # A short job must not pay for a long run.
        views += [(view, some[slice(*some.searchsorted(ends))]) for view, some in source.views()]
    known = np.concatenate([having for _, having in views])
    order = np.argsort(known, kind="stable")
    found = order[np.searchsorted(known[order], frames).clip(max=len(known) - 1)]
    if len(absent := frames[known[found] != frames]):
        raise source.missing_frame(int(absent[0]))
    view_numbers = np.repeat(np.arange(len(views)), [len(having) for _, having in views])[found]
    groups: dict[tuple[Any, ...], int] = {}
    group_of_view = np.zeros(len(views), np.intp)
    for number in np.flatnonzero(np.bincount(view_numbers)):
        group_of_view[number] = groups.setdefault(_likeness(views[number][0], names), len(groups))
    return group_of_view[view_numbers], [[name for name, *_ in likeness] for likeness in groups]


def _likeness(view: View, names: Collection[str]) -> tuple[Any, ...]:
    present = ((name, view.leaves[name][1]) for name in names if name in view.leaves)
    return tuple((name, node.kind, node.about) for name, node in present)


def _chunk_ends(
    source: Source, frames: NDArray[np.int64], names: Collection[str]
) -> NDArray[np.intp] | None:
    """Where the frames that are stored together end. A read that ended inside would be repeated."""
    together = 1 if frames[0] == STATIC else source.frames_at_once(names)
    if together == 1:
        return None
    chunks = np.searchsorted(source.frames(), frames) // together
    return np.append(np.flatnonzero(np.diff(chunks)) + 1, len(frames))


def _read(
    source: Source,
    all_frames: NDArray[np.int64],
    positions: NDArray[np.intp],
    names: list[str],
    first: list[Form] | None,
    limit: int,
) -> Iterator[Block]:
    """Frames with the same leaves. One with other forms than the first is a block by itself."""
    frames = all_frames[positions]
    forms = dict(zip(names, first or source.describe(frames[:1], names)[0], strict=True))
    stacks = {
        name: np.empty((len(frames), *form.shape), form.dtype)
        for name, form in forms.items()
        if _is_stackable(form)
    }
    wanted = [
        Wanted(name, stacks[name], Region.whole(form)) if name in stacks else Wanted(name)
        for name, form in forms.items()
    ]
    apart = source.read(frames, wanted) if wanted else {}
    misfits: dict[int, int] = {}  # by row, the bytes
    for (name, row), stored in apart.items():
        if name in stacks or _is_stackable(stored.form):
            misfits[row] = misfits.get(row, 0) + stored.form.nbytes
    if misfits:
        odd = sorted(misfits)
        count = np.searchsorted(np.cumsum([misfits[row] for row in odd]), limit, "right")
        yield from _read_one_by_one(source, all_frames, positions[odd[: max(int(count), 1)]], names)
    fitting = np.delete(np.arange(len(frames)), list(misfits))
    edges = [0, *(np.flatnonzero(np.diff(positions[fitting]) > 1) + 1).tolist(), len(fitting)]
    for low, high in itertools.pairwise(edges) if len(fitting) else ():
        rows = range(int(fitting[low]), int(fitting[low]) + high - low)
        arrays = {name: stack[rows.start : rows.stop] for name, stack in stacks.items()}
        others = {name: [apart[name, row] for row in rows] for name in names if name not in stacks}
        yield Block(
            int(positions[rows.start]), frames[rows.start : rows.stop], forms, arrays, others
        )


def _read_one_by_one(
    source: Source, all_frames: NDArray[np.int64], positions: NDArray[np.intp], names: list[str]
) -> Iterator[Block]:
    found = source.read(all_frames[positions], list(map(Wanted, names)))
    for row, position in enumerate(positions.tolist()):
        leaves = {name: found[name, row] for name in names}
        forms = {name: leaf.form for name, leaf in leaves.items()}
        arrays = {
            name: leaf.array[None] for name, leaf in leaves.items() if _is_stackable(leaf.form)
        }
        others = {name: [leaf] for name, leaf in leaves.items() if name not in arrays}
        yield Block(position, all_frames[position : position + 1], forms, arrays, others)


def _is_stackable(form: Form) -> bool:
    return form.is_numeric and form.dtype.itemsize > 0
