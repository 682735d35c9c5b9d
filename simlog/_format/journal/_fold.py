"""A small scene as one file: its manifest and index end the log, and its mark fills a slot there.

Many short episodes would otherwise spend most of their time on files, and use up a disk's inodes.
"""

import contextlib
import struct
from typing import NamedTuple

from google.protobuf.message import DecodeError

from simlog import records
from simlog._format.journal._names import INDEX, MARK, segment_name
from simlog._storage import Handle, Storage
from simlog.errors import Malformed
from simlog.proto.scene_pb2 import Index, Position
from simlog.records import Buffer

FOLDED = segment_name(1)
MOST_FOLDED_BYTES = 16 << 20

_SLOT_BYTES = 400  # With the starts before it, it lies in one sector, which is written whole.
_SLOT_HEAD = struct.Struct("<BQI")  # 1 once it is filled; where the tail begins; a manifest's bytes
_SECTOR = 512


class Fold(NamedTuple):
    mark: Position
    manifests: list[Buffer]  # copies of its record, which may be damaged
    index: Buffer  # likewise


class _Slot(NamedTuple):
    mark: Position
    tail: int
    manifest_bytes: int
    manifests: list[Buffer]  # the spare copy, if it fitted


def empty_slot() -> bytes:
    """Not zeros, which beside damage would pass for a loss of power."""
    return records.frame(b"\0".ljust(_SLOT_BYTES))


def filled_slot(mark: Position, tail: int, manifest: bytes) -> bytes:
    """`tail` is where the two copies of the record `manifest` begin, which the index follows."""
    payload = _SLOT_HEAD.pack(1, tail, len(manifest)) + records.frame(mark.SerializeToString())
    if len(payload) + len(manifest) <= _SLOT_BYTES:  # So a file that is cut short still has one.
        payload += manifest
    return records.frame(payload.ljust(_SLOT_BYTES))


def read_fold(storage: Storage, *, searches: bool = False, indexed: bool = True) -> Fold | None:
    """With `searches`, it is also found if the slot is damaged, or was lost with the power.

    Unless it is to be `indexed`, the tail is read only for a manifest that the slot lacks.
    """
    with contextlib.suppress(FileNotFoundError), contextlib.closing(storage.open(FOLDED)) as file:
        slot = _slot_in(file) or (_slot_by_last_record(file) if searches else None)
        if slot is not None and slot.tail < slot.mark.offset <= 2 * MOST_FOLDED_BYTES:
            if slot.manifests and not indexed:
                return Fold(slot.mark, slot.manifests, b"")
            tail, size = file.read(slot.tail, slot.mark.offset - slot.tail), slot.manifest_bytes
            manifests = [*slot.manifests, tail[:size], tail[size : 2 * size]]
            return Fold(slot.mark, manifests, tail[2 * size :])
    return None


def copy_mark_and_index(scene: Storage, copy: Storage) -> None:
    """Give a folded scene's copy those files. At a URL they spare each reader four requests."""
    if not scene.has_file(MARK) and (fold := read_fold(scene, searches=True)):
        copy.replace(MARK, records.frame(fold.mark.SerializeToString()))
        with contextlib.suppress(Malformed, DecodeError):  # Then the log is read instead.
            index = Index.FromString(records.unframe(fold.index))
            index.position.CopyFrom(fold.mark)
            copy.replace(INDEX, records.frame(index.SerializeToString()), durable=False)


def _slot_in(file: Handle) -> _Slot | None:
    """None if it is empty or damaged."""
    head, offset = file.read(0, _SECTOR), 0
    try:
        for _ in range(2):  # the starts
            offset += int.from_bytes(head[offset : offset + 8], "little") + records.OVERHEAD
        slot = records.unframe(head, offset)
        if len(slot) != _SLOT_BYTES or slot[0] != 1:
            return None
        _, tail, size = _SLOT_HEAD.unpack_from(slot)
        mark = records.unframe(slot, _SLOT_HEAD.size)
        spare = slot[_SLOT_HEAD.size + len(mark) + records.OVERHEAD :]
        return _Slot(Position.FromString(mark), tail, size, [spare] if size <= len(spare) else [])
    except (Malformed, DecodeError):
        return None


def _slot_by_last_record(file: Handle) -> _Slot | None:
    """What it would say, if the file ends in an index."""
    size, last = file.size(), 0
    if size > 2 * MOST_FOLDED_BYTES:
        return None
    for block in records.blocks(file.read, 0, size):
        if len(block.starts):
            last = block.offset + int(block.starts[-1]) - records.HEAD
    try:
        index = Index.FromString(records.unframe(file.read(last, size - last)))
    except (Malformed, DecodeError):
        return None
    mark, tail = index.position, index.position.offset
    mark.offset = size
    return _Slot(mark, tail, (last - tail) // 2, []) if mark.segment == 1 else None
