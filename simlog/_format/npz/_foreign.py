"""Scenes that another program wrote, whose frames are known only from the names of their files."""

import contextlib
import math
from collections import defaultdict

from simlog._format.journal import (
    FRAME_FILE,
    INDEX,
    MARK,
    Appender,
    Catalog,
    Row,
    segment_name,
    segment_numbers,
)
from simlog._format.npz._leaves import LeafFile, Place
from simlog._model import flat_layout, parse_layout
from simlog._storage import Storage
from simlog.errors import CorruptSceneError
from simlog.proto.scene_pb2 import Write


def listed_catalog(storage: Storage, format: str) -> Catalog:
    """Each frame is one write, of leaves without a dtype, in a segment that does not exist."""
    stems: dict[int, list[str]] = defaultdict(list)
    for match in map(FRAME_FILE.fullmatch, storage.list() or ()):
        if match and not match[1].startswith("._"):  # macOS puts those beside copied files.
            stems[int(match[2])].append(match[1])
    abouts: dict[str, str] = {}
    for frame in sorted(stems):
        for stem in stems[frame]:
            if stem not in abouts:
                file = LeafFile(
                    storage, format, lambda _: True, stem, Place(stem, frame, None), None
                )
                # Reading that frame reports the damage. Here the next frame's file will do.
                with contextlib.suppress(CorruptSceneError):
                    abouts[stem] = file.describe(sizes=False).about
    catalog = Catalog(storage.path)
    for frame in sorted(stems):
        layout = flat_layout({stem: abouts.get(stem, "") for stem in sorted(stems[frame])})
        catalog.declare(layout.data)
        catalog.add(Row(frame, layout.id, 0, 0, 1, 0, math.nan))
    return catalog


def discard_log(storage: Storage) -> None:
    """Remove what an interrupted adoption has left. Nothing but `adopt` has written to it."""
    for name in (INDEX, MARK, *map(segment_name, segment_numbers(storage))):
        storage.delete(name)


def adopt(listed: Catalog, appender: Appender) -> None:
    """Enter the listed frames in a new log. Their files are neither read nor changed."""
    for frame, structure in listed.rows.table()[["frame", "structure"]].tolist():
        appender.list_files(Write(frame=frame), parse_layout(listed.structures[structure]))
    appender.sync()
