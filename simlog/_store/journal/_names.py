"""The names of a scene's own files."""

import re

from simlog._storage import Storage

MANIFEST = "store/manifest"
INDEX = "store/index"
MARK = "store/mark"
DESCRIPTION = "description.json"
UNFINISHED = "store/unfinished"  # in a sweep's scene, until its run has finished
# A leaf of one frame in the npz store.
FRAME_FILE = re.compile(r"([^/]+)_(\d{6}|[1-9]\d{6,17})\.npz", re.ASCII)

_SEGMENT = re.compile(r"(\d{6}|[1-9]\d{6,17})\.log", re.ASCII)


def segment_name(number: int) -> str:
    return f"store/{number:06d}.log"


def segment_numbers(storage: Storage) -> list[int]:
    matches = map(_SEGMENT.fullmatch, storage.list("store") or ())
    return sorted(int(match[1]) for match in matches if match and int(match[1]))
