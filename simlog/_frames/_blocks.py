"""Going through many frames of a source in bounded memory."""

import itertools
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._model import STATIC, Form, Frames, Region, Source, Stored, View, Wanted, decode

BLOCK_BYTES = 4 << 20
_LEAST_FRAME_BYTES = 1 << 10  # What a frame costs beside its values, so that tiny ones count too.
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
    with source.held():
        for start, stop, present in _spans_of_like_leaves(source, numbers, names):
            yield from _blocks_of_span(source, numbers, start, stop, present, limit)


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


def _spans_of_like_leaves(
    source: Source, frames: NDArray[np.int64], names: Collection[str]
) -> Iterator[tuple[int, int, list[str]]]:
    """Frames that differ only in leaves that are not wanted belong to one span."""
    if not len(frames):
        return
    views = [(source.view(STATIC), np.array([STATIC])), *source.views()]
    known = np.concatenate([having for _, having in views])
    order = np.argsort(known, kind="stable")
    found = order[np.searchsorted(known, frames, sorter=order).clip(max=len(known) - 1)]
    if len(absent := frames[known[found] != frames]):
        raise source.missing_frame(int(absent[0]))
    view_numbers = np.repeat(np.arange(len(views)), [len(having) for _, having in views])[found]
    groups: dict[tuple[Any, ...], int] = {}
    group_of_view = np.zeros(len(views), np.intp)
    for number in np.unique(view_numbers):
        group_of_view[number] = groups.setdefault(_likeness(views[number][0], names), len(groups))
    group_numbers, likenesses = group_of_view[view_numbers], list(groups)
    edges = [0, *(np.flatnonzero(np.diff(group_numbers)) + 1).tolist(), len(frames)]
    for start, stop in itertools.pairwise(edges):
        yield start, stop, [name for name, *_ in likenesses[group_numbers[start]]]


def _likeness(view: View, names: Collection[str]) -> tuple[Any, ...]:
    present = ((name, view.leaves[name][1]) for name in names if name in view.leaves)
    return tuple((name, node.kind, node.about) for name, node in present)


def _blocks_of_span(
    source: Source, frames: NDArray[np.int64], start: int, stop: int, names: list[str], limit: int
) -> Iterator[Block]:
    together = 1 if frames[start] == STATIC else source.frames_at_once(names)
    chunks = (
        np.searchsorted(source.frames(), frames[start:stop]) // together if together > 1 else ()
    )
    # Where each of the source's chunks ends. A block that ended inside one would decode it twice.
    ends = np.append(np.flatnonzero(np.diff(chunks)) + 1 + start, stop)
    # A change of shape ends a block, and wastes what was read after it. So blocks grow only from
    # the length that has just succeeded.
    most = _GROWTH
    while start < stop:
        (described,) = source.describe(frames[start : start + 1], names)
        length = min(block_length(sum(form.nbytes for form in described), limit), most)
        end = min(start + length, stop)
        if together > 1:
            end = int(ends[np.searchsorted(ends, end)])
        block = _read(source, start, frames[start:end], dict(zip(names, described, strict=True)))
        start += len(block.frames)
        most = _GROWTH * len(block.frames)
        yield block
        del block  # Or it would stay in memory beside the next.


def _read(source: Source, start: int, frames: NDArray[np.int64], forms: dict[str, Form]) -> Block:
    """The frames before the first in which a leaf has another form."""
    arrays = {
        name: np.empty((len(frames), *form.shape), form.dtype)
        for name, form in forms.items()
        if _is_stackable(form)
    }
    # Asking for all of one shape keeps a frame of another, which may be huge, from being decoded.
    wanted = [
        Wanted(name, arrays[name], Region(form.shape, tuple(map(range, form.shape))))
        if name in arrays
        else Wanted(name)
        for name, form in forms.items()
    ]
    apart = source.read(frames, wanted) if wanted else {}
    misfits = (
        row for (name, row), one in apart.items() if name in arrays or _is_stackable(one.form)
    )
    length = min(misfits, default=len(frames))
    if not length:  # A writer has replaced the first frame meanwhile.
        (described,) = source.describe(frames[:1], list(forms))
        return _read(source, start, frames[:1], dict(zip(forms, described, strict=True)))
    arrays = {name: array[:length] for name, array in arrays.items()}
    others = {
        name: [apart[name, row] for row in range(length)] for name in forms if name not in arrays
    }
    return Block(start, frames[:length], forms, arrays, others)


def _is_stackable(form: Form) -> bool:
    return form.is_numeric and form.dtype.itemsize > 0
