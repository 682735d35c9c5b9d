"""The log that both stores keep: its entries, the index over them, and the manifest."""

from simlog._store.journal._appender import Appender, Block
from simlog._store.journal._catalog import Catalog, damage
from simlog._store.journal._description import read_properties, update_properties
from simlog._store.journal._locking import WRITE_LOCK, take_lock
from simlog._store.journal._manifest import (
    FORMATS,
    VERSION,
    checked_format,
    declared_in,
    manifest_bytes,
    new_manifest,
    read_manifest,
)
from simlog._store.journal._names import (
    DESCRIPTION,
    FRAME_FILE,
    INDEX,
    MANIFEST,
    MARK,
    UNFINISHED,
    segment_name,
    segment_numbers,
)
from simlog._store.journal._plan import BLOCK_BYTES, PACKED_BELOW, Cut, Plan, plan_of, stored_plan
from simlog._store.journal._rows import MAX_FRAME, Row
from simlog._store.journal._scan import advance, read_mark, read_start
from simlog._store.journal._segments import DAMAGE, Segments
from simlog._store.journal._store import Frame, Part, Replaced, Store

__all__ = [
    "BLOCK_BYTES",
    "DAMAGE",
    "DESCRIPTION",
    "FORMATS",
    "FRAME_FILE",
    "INDEX",
    "MANIFEST",
    "MARK",
    "MAX_FRAME",
    "PACKED_BELOW",
    "UNFINISHED",
    "VERSION",
    "WRITE_LOCK",
    "Appender",
    "Block",
    "Catalog",
    "Cut",
    "Frame",
    "Part",
    "Plan",
    "Replaced",
    "Row",
    "Segments",
    "Store",
    "advance",
    "checked_format",
    "damage",
    "declared_in",
    "manifest_bytes",
    "new_manifest",
    "plan_of",
    "read_manifest",
    "read_mark",
    "read_properties",
    "read_start",
    "segment_name",
    "segment_numbers",
    "stored_plan",
    "take_lock",
    "update_properties",
]
