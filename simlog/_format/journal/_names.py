"""The names of a scene's own files."""

import re

from simlog._storage import Storage

MANIFEST = "store/manifest"
PENDING_MANIFEST = f"{MANIFEST}.pending"
ANNOTATIONS = "store/annotations"
INDEX = "store/index"
MARK = "store/mark"
CHECKPOINTS = "store/checkpoints"
PARTS = "store/parts"
DESCRIPTION = "description.json"
UNFINISHED = "store/unfinished"  # in a sweep's scene, until its run has finished
# A leaf of one frame in the npz store.
FRAME_FILE = re.compile(r"([^/]+)_(\d{6}|[1-9]\d{6,17})\.npz", re.ASCII)

_PART_FILE = 1 << 62
_SEGMENT = re.compile(r"(\d{6}|[1-9]\d{6,17})\.log", re.ASCII)


def part_file(segment: int, rank: int) -> int:
    """The number that stands for a rank's file of parts, wherever a segment's number may."""
    return _PART_FILE | segment << 32 | rank


def segment_name(number: int) -> str:
    if number >> 62 == 1:
        return f"{PARTS}/{(number ^ _PART_FILE) >> 32:06d}.{number & 0xFFFFFFFF:06d}.log"
    return f"store/{number:06d}.log"


def segment_numbers(storage: Storage, first: int = 1, known: int = 0) -> list[int]:
    """Those from `first` on. Without a listing, all up to `known` are taken to be there."""
    if storage.can_list:
        matches = map(_SEGMENT.fullmatch, storage.list("store") or ())
        return sorted(int(match[1]) for match in matches if match and int(match[1]) >= first)
    last = max(first - 1, known)
    while storage.has_file(segment_name(last + 1)):
        last += 1
    return list(range(first, last + 1))
