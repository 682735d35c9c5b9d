"""The log that both stores keep: its entries, the index over them, and the manifest."""

from simlog._format.journal._annotations import Annotations
from simlog._format.journal._appender import Appender, FastAppender
from simlog._format.journal._catalog import Catalog, Outdated, Writes, damage, place_of
from simlog._format.journal._description import read_properties, update_properties
from simlog._format.journal._entries import (
    HIDDEN,
    Cursor,
    EntryPlace,
    Head,
    seal_of,
    unknown_feature,
    varints,
)
from simlog._format.journal._fold import FOLDED, copy_mark_and_index
from simlog._format.journal._frame import Frame, LeafGroup
from simlog._format.journal._locking import WRITE_LOCK, editing, take_lock
from simlog._format.journal._manifest import (
    FORMATS,
    VERSION,
    checked_format,
    manifest_and_fold,
    manifest_bytes,
    new_manifest,
    read_manifest,
    require_scene,
)
from simlog._format.journal._names import (
    CHECKPOINTS,
    DESCRIPTION,
    FRAME_FILE,
    INDEX,
    MANIFEST,
    MARK,
    PARTS,
    PENDING_MANIFEST,
    UNFINISHED,
    part_file,
    segment_name,
    segment_numbers,
)
from simlog._format.journal._plan import (
    PACK,
    PACKED_BELOW,
    WritePlan,
    encode_shapes,
    plan_of,
    stored_plan,
)
from simlog._format.journal._replaced import ReplacedWrites
from simlog._format.journal._rows import (
    MAX_FRAME,
    ROW_BYTES,
    Place,
    Row,
    is_from,
    row_at,
    row_bytes,
    rows_in,
    table_of,
)
from simlog._format.journal._scan import (
    Complete,
    advance,
    compacted_segment,
    is_torn,
    read_mark,
    read_start,
    segment_size,
)
from simlog._format.journal._segments import DAMAGE, Segments
from simlog._format.journal._store import FRAMES_AT_ONCE, Replaced, Store
from simlog._format.journal._tables import TIME_BYTES
