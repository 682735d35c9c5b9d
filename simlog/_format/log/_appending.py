"""Appending writes: any write from Python, and runs of them from the core."""

import functools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._codec import METHODS, Coded, Coder, can_lose, core, finite_range, joined
from simlog._format.journal import (
    PACK,
    PACKED_BELOW,
    Appender,
    EntryPlace,
    FastAppender,
    Head,
    WritePlan,
)
from simlog._format.log._columns import column_bytes
from simlog._format.log._write import Column
from simlog._model import EXACT, Coding, Limit, Loss, Node, Relative, Snapshot, limit_for
from simlog._storage import in_order, threads_for

_GROUP_BYTES = 1 << 20
_STRUCTURES_KEPT = 8
_THREADED_BYTES = 4 << 20  # From here on, a write's tiles repay several threads.


def _limit_of(coding: Coding, leaf: Node) -> Limit:
    """The error that a large leaf may have. 0 for one that stays exact."""
    if leaf.name in coding.losses:
        return coding.losses[leaf.name].bound
    if coding.tolerance is None or leaf.shared or not can_lose(leaf.dtype):
        return 0.0
    limit = limit_for(coding.tolerance, leaf.name)
    return 0.0 if limit == Relative(0) else limit


def _loss_of(coding: Coding, leaf: Node, array: NDArray[Any]) -> Loss:
    if leaf.name in coding.losses:
        return coding.losses[leaf.name]
    limit = _limit_of(coding, leaf)
    return Loss.of(limit, finite_range(array) if isinstance(limit, Relative) else None)


class CodingState:
    """What is remembered between the writes that have one structure and one set of shapes."""

    def __init__(self, snapshot: Snapshot, coding: Coding) -> None:
        layout, plan, kept = snapshot.layout, snapshot.plan, snapshot.kept or {}
        self._key = plan.encoded_shapes, set(kept)
        self.coders: dict[int, Coder] = {}  # for the pack, and the large leaves that are not kept
        if plan.pack_bytes >= (1 if plan.large else PACKED_BELOW):
            octet = np.dtype(np.uint8)
            self.coders[PACK] = Coder((plan.pack_bytes,), octet, compact=False, predicts=False)
        self.columns = [*self.coders, *plan.large]  # none if the pack lies in the entry
        for index in plan.large:
            if layout.leaves[index].name in kept:
                continue
            _, dtype, shape, *_ = plan.forms[index]
            is_lossy = bool(_limit_of(coding, layout.leaves[index]))
            compact = is_lossy or coding.compression == "small"
            raw = coding.compression == "none" and not is_lossy
            predicts = coding.keyframes > 1 and not raw
            self.coders[index] = Coder(shape, dtype, compact=compact, predicts=predicts, raw=raw)
        # The next write's depth, and the offset, length and seal of the last: `Chain` in writer.h.
        predicts = any(coder.contexts is not None for coder in self.coders.values())
        self.chain = np.zeros(4, np.uint64) if predicts else None

    def goes_on_from(self, place: EntryPlace, coding: Coding) -> None:
        if self.chain is not None:
            self.chain[:] = (int(self.chain[0]) + 1) % coding.keyframes, *place

    def suits(self, snapshot: Snapshot) -> bool:
        return self._key == (snapshot.plan.encoded_shapes, set(snapshot.kept or ()))


def _grouped(
    jobs: Iterable[tuple[int, range]], arrays: Mapping[int, NDArray[Any]]
) -> Iterator[list[tuple[int, range]]]:
    """Small leaves go to a thread together, since each hand-over costs."""
    group, size = [], 0
    for job in jobs:
        group.append(job)
        if (size := size + arrays[job[0]].nbytes) >= _GROUP_BYTES:
            yield group
            group, size = [], 0
    yield group


class TileAppender(Appender):
    can_fold = True

    @functools.cached_property
    def _states(self) -> dict[tuple[int, int, bool], CodingState]:
        return {}

    def _state_of(self, structure: int, snapshot: Snapshot, coding: Coding) -> CodingState:
        """An exact write has other settings, so it has a state of its own."""
        key = structure, coding.keyframes, coding.tolerance is None
        state = self._states.pop(key, None)
        if state is None or not state.suits(snapshot):
            state = CodingState(snapshot, coding)
        self._states[key] = state
        if len(self._states) > _STRUCTURES_KEPT:
            del self._states[next(iter(self._states))]
        return state

    def _unusual(self, structure: int, plan: WritePlan) -> bytes | None:
        shapes = plan.encoded_shapes
        return None if shapes == self.catalog.usual_shapes[structure] else shapes

    def add(self, snapshot: Snapshot, frame: int, time: float | None, coding: Coding) -> None:
        plan = snapshot.plan
        structure = self.structure(snapshot.layout, plan.encoded_shapes)
        state = self._state_of(structure, snapshot, coding)
        when, shapes = math.nan if time is None else time, self._unusual(structure, plan)
        head, body, _ = self.put_tiles(snapshot, state, coding, when, shapes)
        state.goes_on_from(self.finish(frame, structure, head, body, plan.total_bytes), coding)

    def put_tiles(
        self,
        snapshot: Snapshot,
        state: CodingState,
        coding: Coding,
        time: float = math.nan,
        shapes: bytes | None = None,
    ) -> tuple[Head, bytes, list[Column]]:
        """Returns what goes in their entry."""
        start, arrays = self.offset, snapshot.arrays
        depth, *last = (None,) if state.chain is None else state.chain.tolist()
        base = EntryPlace(*last) if depth else None
        pack = b"".join([arrays[index].tobytes() for index in snapshot.plan.packed])
        if not state.columns:
            return Head(time, shapes, depth, base, None), pack, []
        found = self._put_columns(snapshot, np.frombuffer(pack, np.uint8), state, coding, depth)
        columns, described = zip(*found, strict=True)
        is_parted = any(column.parts for column in columns)
        head = Head(time, shapes, depth, base, self.offset - start, is_parted)
        return head, b"".join(described), list(columns)

    def _put_columns(
        self,
        snapshot: Snapshot,
        pack: NDArray[Any],
        state: CodingState,
        coding: Coding,
        depth: int | None,
    ) -> Iterator[tuple[Column, bytes]]:
        """Append the tiles, of which only a few are in memory at a time. Gives the columns."""
        leaves, coders = snapshot.layout.leaves, state.coders
        arrays = {n: pack if n == PACK else snapshot.arrays[n] for n in state.columns}
        kept = {n: snapshot.kept[leaves[n].name] for n in state.columns if n not in coders}
        losses = {n: EXACT if n == PACK else _loss_of(coding, leaves[n], arrays[n]) for n in coders}

        def encode(job: tuple[int, range]) -> Coded:
            index, batch = job
            if index in kept:
                return Coded.of(kept[index].payloads)
            array, loss = arrays[index], losses[index]
            return coders[index].encode(array, batch, coding.compression, loss, depth)

        batches = {n: [range(0)] if n in kept else coders[n].batches for n in state.columns}
        jobs = ((index, batch) for index, some in batches.items() for batch in some)
        coded: dict[int, list[Coded]] = {index: [] for index in batches}
        owners = (index for index, some in batches.items() for _ in some)
        threads = threads_for(sum(arrays[index].nbytes for index in coders) // 2)
        for some in in_order(lambda some: list(map(encode, some)), _grouped(jobs, arrays), threads):
            for one in some:
                self.put(one.records)
                coded[next(owners)].append(one._replace(records=[]))
        for index, parts in coded.items():
            if index in kept:
                column = kept[index].column
            else:
                coder, codecs = coders[index], 0
                for part in parts:
                    codecs |= part.codecs
                is_lossy = losses[index].bound > 0 and codecs > 1
                ends = None if index == PACK else joined(part.extremes for part in parts)
                column = Column(0, 0, coder.shape, coder.tile, 0, codecs, is_lossy, ends)
            sizes = b"".join(part.sizes for part in parts)
            yield column, column_bytes(column, arrays[index].dtype, sizes)

    def fast_appender(
        self, snapshot: Snapshot, frame: int, coding: Coding, queue_bytes: int
    ) -> FastAppender | None:
        """For a write that goes on with the run that the log ends in."""
        plan, trail = snapshot.plan, self.catalog.position.trail
        step, structure = frame - trail.frame, self.declared(snapshot.layout)
        goes_on = trail.count == 1 or (trail.count > 1 and step == trail.step)
        is_highest = step > 0 and 0 <= trail.frame == self.catalog.rows.last_frame()
        if structure is None or not (
            goes_on and is_highest and structure == trail.structure and core()
        ):
            return None
        state = self._state_of(structure, snapshot, coding)
        is_native = all(coder.type is not None for coder in state.coders.values())
        if not is_native or plan.total_bytes >= _THREADED_BYTES or self.file.descriptor is None:
            return None
        leaves = snapshot.layout.leaves
        columns = []
        for index, coder in state.coders.items():
            given = 0.0 if index == PACK else _limit_of(coding, leaves[index])
            limit = (given.fraction, True) if isinstance(given, Relative) else (given, False)
            columns.append((index, coder.type, coder.shape, coder.tile, *limit, coder.contexts))
        native = core().FastAppender(
            self.file.descriptor,
            (self.marker, self.segment, self.offset, structure),
            (trail.changes, trail.count, trail.step, trail.revised, trail.frame),
            step,
            self._unusual(structure, plan),
            tuple([(form.shape, form.dtype, form.dtype.itemsize) for form in plan.forms]),
            tuple(columns),
            METHODS[coding.compression],
            coding.keyframes,
            state.chain,
            self.streak.shared,
            queue_bytes,
        )
        return FastAppender(self, snapshot.layout, step, native)

    def close(self) -> None:
        self._states.clear()
        super().close()
