"""Taking a write of format version 1 to a log of today's version."""

import math

from simlog._codec import stored_extremes
from simlog._format.journal import Frame, Row, Segments, Store
from simlog._format.log._appending import TileAppender
from simlog._format.log._version1 import Version1Write
from simlog._model import Coding, Layout, Snapshot, view_of


def upgrade_write(
    store: Store, segments: Segments, appender: TileAppender, row: Row, layout: Layout
) -> None:
    """Exact leaves are coded anew. Lossy ones keep their blocks, and so their values and size."""
    names = [leaf.name for leaf in layout.leaves]
    found = store.leaves_of(Frame(row.frame, view_of((layout,), ()), [row]), names)
    write, kept = Version1Write(segments, row, layout), {}
    for leaf in layout.leaves:
        if (tiles := write.kept(leaf)) is not None:
            column = tiles.column._replace(extremes=stored_extremes(found[leaf.name].array))
            kept[leaf.name] = tiles._replace(column=column)
    arrays = [found[name].array for name in names]
    snapshot = Snapshot((), layout, arrays, write.plan, kept=kept or None)
    time = None if math.isnan(row.time) else row.time
    appender.add(snapshot, row.frame, time, Coding(store.manifest.compression, None, 1))
