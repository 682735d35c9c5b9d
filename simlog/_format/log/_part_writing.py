"""One rank's file of parts."""

import contextlib
from typing import Any

from numpy.typing import NDArray

from simlog._codec import stored_extremes
from simlog._format.journal import PARTS, Catalog, part_file, plan_of, segment_name
from simlog._format.log._appending import CodingState, TileAppender
from simlog._format.log._parts import WrittenPart, part_layout
from simlog._model import UNNAMED, Coding, Loss, Snapshot
from simlog._storage import Disk

_WRITES_REMEMBERED = 8


class PartWriter:
    """It goes with one segment of the scene's log. After any error it must be closed."""

    def __init__(self, disk: Disk, segment: int, marker: int, rank: int) -> None:
        self.segment, self._disk = segment, disk
        number, catalog = part_file(segment, rank), Catalog(disk.path)
        disk.make_folder(PARTS, parents=False)
        self._appender = TileAppender(disk, catalog, number, segment_name(number), marker=marker)
        self._is_named = False
        self._writes = 0
        # Each with the last write that used it.
        self._states: dict[tuple[Any, ...], tuple[int, CodingState]] = {}

    def add(
        self, name: str, start: object, array: NDArray[Any], coding: Coding, loss: Loss
    ) -> WrittenPart:
        coding = coding._replace(losses={UNNAMED: loss})
        snapshot = Snapshot((), part_layout(array.dtype, array.ndim)[0], [array])
        snapshot = snapshot._replace(plan=plan_of(snapshot))
        key = name, start, array.dtype, coding.keyframes, coding.tolerance is None
        _, state = self._states.get(key, (0, None))
        if state is None or not state.suits(snapshot):
            state = CodingState(snapshot, coding)
        self._states[key] = self._writes, state
        head, body, columns = self._appender.put_tiles(snapshot, state, coding)
        state.goes_on_from(place := self._appender.finish_hidden(head, body), coding)
        described = columns[0][5:8] if columns else (1, False, stored_extremes(array))
        return WrittenPart(place.offset, place.length, head.blocks or 0, *described)

    def end_write(self) -> None:
        """Forget the boxes that have moved on, and the leaves that have gone."""
        names = {key[0] for key, (used, _) in self._states.items() if used == self._writes}
        self._states = {
            key: (used, state)
            for key, (used, state) in self._states.items()
            if self._writes - used < (2 if key[0] in names else _WRITES_REMEMBERED)
        }
        self._writes += 1

    def sync(self) -> None:
        self._appender.file.sync()
        self._appender.require_in_place()
        if not self._is_named:
            self._disk.sync(PARTS)
            self._disk.sync("store")
            self._is_named = True

    def close(self) -> None:
        with contextlib.closing(self._appender):
            self.sync()
