"""Scenes that another program wrote, whose frames are known only from the names of their files."""

import contextlib
import math
import os
from collections import defaultdict

from simlog.errors import CorruptSceneError
from simlog.proto.scene_pb2 import Entry
from simlog.scene import _layout
from simlog.scene._appender import Appender
from simlog.scene._catalog import Catalog, segment_name
from simlog.scene._files import Files
from simlog.scene._layout import Item, Layout
from simlog.scene._leaves import Kind
from simlog.scene._npz_leaves import ForeignLeaf, Place, Source
from simlog.scene._npz_names import FRAME_FILE
from simlog.scene._rows import Row
from simlog.scene._scan import segment_numbers


def listed_catalog(files: Files, format: str) -> Catalog:
    """Each frame is one write, of leaves without a dtype, in a segment that does not exist."""
    stems: dict[int, list[str]] = defaultdict(list)
    for match in map(FRAME_FILE.fullmatch, files.list() or ()):
        if match and not match[1].startswith("._"):  # macOS puts those beside copied files.
            stems[int(match[2])].append(match[1])
    source = Source(files, (), is_current=lambda place: True)
    abouts: dict[str, str] = {}
    for frame in sorted(stems):
        for stem in stems[frame]:
            if stem not in abouts:
                node = _flat({stem: ""}).leaves[0]
                # Reading that frame reports the damage. Here the next frame's file will do.
                with contextlib.suppress(CorruptSceneError):
                    leaf = ForeignLeaf(source, Place(stem, frame, None), node, format)
                    abouts[stem] = leaf.node.about
    catalog = Catalog(files.path)
    for frame in sorted(stems):
        layout = _flat({stem: abouts.get(stem, "") for stem in sorted(stems[frame])})
        catalog.structures[layout.id] = layout.data
        catalog.add(Row(frame, layout.id, 0, 0, 1, 0, math.nan))
    return catalog


def _flat(abouts: dict[str, str]) -> Layout:
    leaves = [Item(stem, Kind.ARRAY, 0, None, text, False, False) for stem, text in abouts.items()]
    return _layout.from_items((Item(None, Kind.DICT, len(leaves), None, "", False, False), *leaves))


def discard_log(files: Files) -> None:
    """Remove what an interrupted adoption has left. Nothing but `adopt` has written to it."""
    for name in ("store/index", "store/mark", *map(segment_name, segment_numbers(files))):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(f"{files.path}/{name}")


def adopt(listed: Catalog, appender: Appender) -> None:
    """Enter the listed frames in a new log. Their files are neither read nor changed."""
    for frame, structure in listed.table()[["frame", "structure"]].tolist():
        layout, entry = _layout.parse(listed.structures[structure]), Entry()
        entry.write.frame = frame
        appender.commit(appender.write(entry, layout, ()), layout)
    appender.sync()
