"""The default store, whose leaves lie in the log itself."""

from collections.abc import Iterator, Sequence

from simlog._model import Delivery, Form, Snapshot, Tolerance, Wanted
from simlog._store.journal import DAMAGE, Appender, Frame, Part, Row, Segments, Store, plan_of
from simlog._store.log._encoding import encode
from simlog._store.log._reading import Reading
from simlog._store.log._write import FETCH_AT_ONCE, Write
from simlog.proto.scene_pb2 import Entry


class LogStore(Store):
    def adapt(self, snapshot: Snapshot) -> Snapshot:
        return Snapshot(*snapshot[:3], plan_of(snapshot))

    def append(
        self,
        appender: Appender,
        entry: Entry,
        snapshot: Snapshot,
        compression: str,
        tolerance: Tolerance,
    ) -> None:
        layout = snapshot.layout
        entry.write.shapes = snapshot.plan.encoded_shapes
        blocks = encode(snapshot, compression, tolerance)
        appender.commit(appender.write(entry, layout, blocks), layout)

    def forms(
        self, frames: Sequence[Frame], names: tuple[str, ...], sizes: bool
    ) -> list[list[Form]]:
        result = []
        with Segments(self.storage) as segments:
            parts = [self.parts(frame, names) for frame in frames]
            pairs = list(zip(frames, parts, strict=True))
            segments.expect((frame.rows[part.index], 0) for frame, own in pairs for part in own)
            for frame, own in pairs:
                forms = {}
                for part in own:
                    write = _write(segments, frame, part)
                    for n, node in part.leaves:
                        forms[n] = write.sized_form(node) if sizes else write.plan.forms[node.index]
                result.append([forms[n] for n in range(len(names))])
        return result

    def fetch(
        self, frames: Sequence[Frame], wanted: Sequence[Wanted], delivery: Delivery, first: int
    ) -> None:
        names = tuple([one.name for one in wanted])
        with Segments(self.storage) as segments:
            segments.expect(self._stretches(frames, names, any(one.region for one in wanted)))
            reading = Reading(segments, wanted, delivery, self.requests == 1)
            for position, frame in enumerate(frames, first):
                for part in self.parts(frame, names):
                    reading.add(_write(segments, frame, part), part, position)
            reading.finish()

    def _stretches(
        self, frames: Sequence[Frame], names: tuple[str, ...], in_part: bool
    ) -> Iterator[tuple[Row, int]]:
        """Each write, and how many of the bytes before its entry to fetch together with it."""
        budget = FETCH_AT_ONCE
        for frame in frames:
            for part in self.parts(frame, names):
                row, layout = frame.rows[part.index], frame.view.layouts[part.index]
                everything = len(part.leaves) >= len(layout.leaves) and not in_part
                # A small write is fetched whole even for one leaf, as a request costs more.
                limit = budget if everything else min(budget, self.storage.request_bytes)
                before = row.blocks if row.blocks <= limit else 0
                budget -= before
                yield row, before


def _write(segments: Segments, frame: Frame, part: Part) -> Write:
    row = frame.rows[part.index]
    try:
        return Write(segments, row, frame.view.layouts[part.index])
    except DAMAGE as error:
        raise segments.damage(row, part.leaves[0][1].name, error) from None
