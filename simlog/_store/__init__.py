"""Frames on a disk: making, opening, recording, copying and examining scenes."""

from simlog._format.journal import (
    CHECKPOINTS,
    DESCRIPTION,
    FOLDED,
    FORMATS,
    FRAME_FILE,
    MANIFEST,
    UNFINISHED,
    VERSION,
    WRITE_LOCK,
    Annotations,
    Frame,
    Row,
    Store,
    checked_format,
    compacted_segment,
    copy_mark_and_index,
    manifest_bytes,
    new_manifest,
    read_manifest,
    read_properties,
    take_lock,
    update_properties,
)
from simlog._store._admission import alone, require_own_constants
from simlog._store._checkpoints import Saved, checkpoints_in, moment_of, open_checkpoint
from simlog._store._checksums import Damage
from simlog._store._compacting import copy_log, has_withdrawn
from simlog._store._copying import Copy
from simlog._store._directory import (
    SCENE_NAME,
    check_removable,
    claim_scene,
    create_scene,
    empty_store,
    inherit_from,
    inner_path,
    is_scene,
    is_vacant,
    listing,
    next_number,
    open_store,
    remove_scene,
    scene_name,
    scenes_in,
)
from simlog._store._examination import Examination, damage_in
from simlog._store._files import (
    RECEIPT,
    UPLOADING,
    copy_checkpoints,
    copy_named_files,
    copy_side_files,
    event_files,
    file_names,
    side_files,
    store_first,
    summary_keys,
)
from simlog._store._identity import Identity
from simlog._store._moments import (
    EarlierView,
    Positions,
    Repeated,
    cut,
    note_positions,
    note_recoded,
    positions_in,
    writes_after,
)
from simlog._store._recorder import Recorder
from simlog._store._snapshots import snapshots_of
from simlog._store._upload import PENDING, clear, publish, send, send_scene, upload
