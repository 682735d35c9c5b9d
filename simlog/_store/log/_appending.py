"""Appending writes of format version 2: any write from Python, and runs of them from the core."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._codec import METHODS, Coded, Coder, core, joined
from simlog._model import Coding, Layout, Snapshot
from simlog._storage import in_order, threads_for
from simlog._store.journal import PACKED_BELOW, Appender, Base, Head, Plan
from simlog._store.log._bounds import bound_of, limit_of
from simlog._store.log._version2 import column_bytes
from simlog._store.log._write import PACK, Column

_STRUCTURES_KEPT = 8
_THREADED_BYTES = 4 << 20  # From here on, a write's tiles repay several threads.


class _Series:
    """What is remembered between the writes that have one structure and one set of shapes."""

    def __init__(self, layout: Layout, plan: Plan, coding: Coding) -> None:
        self.shapes = plan.encoded_shapes
        self.coders: dict[int, Coder] = {}  # none if the pack lies in the entry
        if plan.pack_bytes >= (1 if plan.large else PACKED_BELOW):
            octet = np.dtype(np.uint8)
            self.coders[PACK] = Coder((plan.pack_bytes,), octet, compact=False, predicts=False)
        for index in plan.large:
            _, dtype, shape, *_ = plan.forms[index]
            is_lossy = limit_of(coding.tolerance, layout.leaves[index])[0] > 0
            compact = is_lossy or coding.compression == "small"
            raw = coding.compression == "none" and not is_lossy
            predicts = coding.keyframes > 1 and not raw
            self.coders[index] = Coder(shape, dtype, compact=compact, predicts=predicts, raw=raw)
        # The next write's depth, and the offset, length and seal of the last: `Chain` in writer.h.
        predicts = any(coder.contexts is not None for coder in self.coders.values())
        self.chain = np.zeros(4, np.uint64) if predicts else None


class TileAppender(Appender):
    @functools.cached_property
    def _series(self) -> dict[tuple[int, int, bool], _Series]:
        return {}

    def _series_of(self, structure: int, snapshot: Snapshot, coding: Coding) -> _Series:
        """An exact write has other settings, so it belongs to a series of its own."""
        key, plan = (structure, coding.keyframes, coding.tolerance is None), snapshot.plan
        series = self._series.pop(key, None)
        if series is None or series.shapes != plan.encoded_shapes:
            series = _Series(snapshot.layout, plan, coding)
        self._series[key] = series
        if len(self._series) > _STRUCTURES_KEPT:
            del self._series[next(iter(self._series))]
        return series

    def _unusual(self, structure: int, plan: Plan) -> bytes | None:
        shapes = plan.encoded_shapes
        return None if shapes == self.catalog.usual_shapes[structure] else shapes

    def add(self, snapshot: Snapshot, frame: int, time: float | None, coding: Coding) -> None:
        plan, arrays = snapshot.plan, snapshot.arrays
        structure = self.structure(snapshot.layout, plan.encoded_shapes)
        series, start = self._series_of(structure, snapshot, coding), self.offset
        depth, *last = (None,) if series.chain is None else series.chain.tolist()
        body = pack = b"".join([arrays[index].tobytes() for index in plan.packed])
        if series.coders:
            body = b"".join(
                self._put_columns(snapshot, np.frombuffer(pack, np.uint8), series, coding, depth)
            )
        head = Head(
            math.nan if time is None else time,
            self._unusual(structure, plan),
            depth,
            Base(*last) if depth else None,
            self.offset - start if series.coders else None,
        )
        place = self.finish(frame, structure, head, body, plan.total_bytes)
        if series.chain is not None:
            series.chain[:] = ((depth or 0) + 1) % coding.keyframes, *place

    def _put_columns(
        self,
        snapshot: Snapshot,
        pack: NDArray[Any],
        series: _Series,
        coding: Coding,
        depth: int | None,
    ) -> Iterator[bytes]:
        """Append the tiles, of which only a few are in memory at a time. Gives the columns."""
        leaves, kept = snapshot.layout.leaves, snapshot.kept or {}
        arrays = {
            index: pack if index == PACK else snapshot.arrays[index] for index in series.coders
        }
        taken = (
            {leaf.index: kept[leaf.name] for leaf in leaves if leaf.name in kept} if kept else {}
        )
        bounds = {
            index: 0.0 if index == PACK else bound_of(coding.tolerance, leaves[index], array)
            for index, array in arrays.items()
        }

        def encode(job: tuple[int, range]) -> Coded:
            index, batch = job
            if index in taken:
                return Coded.of(taken[index].payloads, [arrays[index]])
            coder = series.coders[index]
            return coder.encode(arrays[index], batch, coding.compression, bounds[index], depth)

        batches = {
            n: coder.batches[: 1 if n in taken else None] for n, coder in series.coders.items()
        }
        jobs = ((index, batch) for index, some in batches.items() for batch in some)
        coded: dict[int, list[Coded]] = {index: [] for index in batches}
        owners = (index for index, some in batches.items() for _ in some)
        for one in in_order(encode, jobs, threads_for(snapshot.plan.total_bytes // 2)):
            self.put(one.records)
            coded[next(owners)].append(one._replace(records=[]))
        for index, parts in coded.items():
            coder, codecs = series.coders[index], 0
            for part in parts:
                codecs |= part.codecs
            found = [part.extremes for part in parts if part.extremes and index != PACK]
            column = Column(
                0, 0, coder.shape, coder.tile, 0, is_lossy=bounds[index] > 0 and codecs > 1
            )
            column = taken[index].column if index in taken else column
            column = column._replace(codecs=codecs, extremes=joined(found) if found else None)
            yield column_bytes(column, arrays[index].dtype, b"".join(part.sizes for part in parts))

    def lane(
        self, snapshot: Snapshot, frame: int, coding: Coding, queue_bytes: int
    ) -> "NativeLane | None":
        """For a write that goes on with the run that the log ends in."""
        plan, trail = snapshot.plan, self.catalog.position.trail
        step, structure = frame - trail.frame, self.declared(snapshot.layout)
        goes_on = trail.count == 1 or (trail.count > 1 and step == trail.step)
        is_highest = step > 0 and 0 <= trail.frame == self.catalog.rows.last_frame()
        if structure is None or not (
            goes_on and is_highest and structure == trail.structure and core()
        ):
            return None
        series = self._series_of(structure, snapshot, coding)
        is_native = all(coder.type is not None for coder in series.coders.values())
        if not is_native or plan.total_bytes >= _THREADED_BYTES or self.file.descriptor is None:
            return None
        leaves = snapshot.layout.leaves
        columns = []
        for index, coder in series.coders.items():
            limit = (0.0, False) if index == PACK else limit_of(coding.tolerance, leaves[index])
            columns.append((index, coder.type, coder.shape, coder.tile, *limit, coder.contexts))
        native = core().Lane(
            self.file.descriptor,
            (self.marker, self.segment, self.offset, structure),
            (trail.changes, trail.count, trail.step, trail.revised, trail.frame),
            step,
            self._unusual(structure, plan),
            tuple([(form.shape, form.dtype.itemsize) for form in plan.forms]),
            tuple(columns),
            METHODS[coding.compression],
            coding.keyframes,
            series.chain,
            queue_bytes,
        )
        return NativeLane(self, snapshot.layout, step, native)

    def close(self) -> None:
        self._series.clear()
        super().close()


class NativeLane:
    def __init__(self, appender: Appender, layout: Layout, step: int, native: Any) -> None:
        self._appender, self.layout, self.step, self.native = appender, layout, step, native

    def collect(self) -> None:
        if rows := self.native.collect():
            self._appender.adopt(rows, self.step)
