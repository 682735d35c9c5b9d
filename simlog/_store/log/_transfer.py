"""Taking writes of format version 2 from one log to another, with their tiles as they are."""

from simlog._model import Layout
from simlog._store.journal import Appender, Base, Catalog, Head, Row, Segments
from simlog._store.log._version2 import Write2


class Transfer:
    """It must be given the writes in the order of the log."""

    def __init__(self, segments: Segments, catalog: Catalog, appender: Appender) -> None:
        self._segments, self._catalog, self._appender = segments, catalog, appender
        # Where the writes that others may be predicted from now lie, by segment and old offset.
        self._moved: dict[tuple[int, int], Base] = {}

    def add(self, row: Row, layout: Layout) -> None:
        """Raises one of DAMAGE."""
        write = Write2(self._segments, self._catalog, row, layout)
        structure = self._appender.structure(layout, self._catalog.usual_shapes[row.structure])
        usual = self._appender.catalog.usual_shapes[structure]
        self._hide_bases(write, usual)
        head = self._put_tiles(write, usual)._replace(time=row.time)
        size = write.plan.total_bytes
        self._note(write, self._appender.finish(row.frame, structure, head, write.body, size))

    def _hide_bases(self, write: Write2, usual: bytes) -> None:
        """Those that it is predicted from, and that are frames no more."""
        missing = []
        while (base := write.head.base) and (write.row.segment, base.offset) not in self._moved:
            missing.append(write := write.base())
        for one in reversed(missing):
            self._note(one, self._appender.finish_hidden(self._put_tiles(one, usual), one.body))

    def _put_tiles(self, write: Write2, usual: bytes) -> Head:
        """Returns the head that goes with them."""
        segment, base, shapes = write.row.segment, write.head.base, write.plan.encoded_shapes
        if write.columns:
            for record in self._segments.records(segment, write.offsets[0], write.sizes):
                self._appender.put([record])
        return write.head._replace(
            shapes=None if shapes == usual else shapes,
            base=base and self._moved[segment, base.offset],
        )

    def _note(self, write: Write2, place: Base) -> None:
        if write.head.depth is not None:
            self._moved[write.row.segment, write.place.offset] = place
